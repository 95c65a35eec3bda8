//! Frames that jobs run, and work that other threads bring.

use std::sync::Mutex;
use std::thread;

use engine_jobs::{
    AnyWorker, CancelToken, Cx, ErrorKind, FiberEvent, Frame, FrameGraph, FrameSlice, access,
};

use crate::support::{ANY, Count, Flag, SEVERAL, block_until, burn, check, ms};

/// Four jobs side by side, between two others.
fn diamond<'env>(work: &'env (impl Fn(&Cx) + Sync)) -> Frame<'env, [u64; 1], AnyWorker> {
    let mut graph = FrameGraph::new();
    let seed =
        graph.job("seed").access(access!([u64; 1]: &self)).produce(|_, state, n| *n = state[0]);
    let [a, b, c, d] = [1, 2, 3, 4].map(|add| {
        graph.job("part").access(seed).produce(move |cx, seed, part: &mut u64| {
            work(cx);
            *part = seed + add;
        })
    });
    let sum = graph.job("sum").access((a, b, c, d, access!([u64; 1]: &mut self)));
    sum.run(|_, (a, b, c, d, state)| state[0] = (a + b + c + d - 6) / 4);
    graph.compile_send().unwrap()
}

check! {
    fn jobs_run_frames_of_their_own_side_by_side(jobs in ANY) {
        let work = |cx: &Cx| {
            burn(ms(1) / 100);
            if fastrand::u8(..16) == 0 {
                cx.yield_now().unwrap();
            }
        };
        let mut rooms: Vec<_> = (0..5).map(|_| (diamond(&work), [0])).collect();
        for _ in 0..100 {
            let each = |cx: &Cx, _, (frame, state): &mut (Frame<'_, _, AnyWorker>, _)| cx.run(frame, state).unwrap();
            jobs.enter(|cx| cx.for_each_mut(&mut rooms, each)).unwrap();
        }
        assert!(rooms.iter().all(|room| room.1 == [100]));
    }
}

check! {
    fn a_nested_frame_uses_the_other_workers(jobs in SEVERAL) {
        let (arrived, is_meeting) = (Count::default(), Flag::default());
        let work = |_: &Cx| {
            if is_meeting.get() {
                arrived.bump();
                block_until(|| arrived.get() > 1);
            }
        };
        let (mut frame, mut state) = (diamond(&work), [0]);
        // The plan for trivial jobs keeps them on one worker.
        for round in 0..40 {
            is_meeting.put(round % 10 == 0);
            arrived.take();
            jobs.try_enter(|cx| cx.run(&mut frame, &mut state)).unwrap();
        }
        assert_eq!(state, [40]);
    }
}

check! {
    fn a_threads_lock_may_be_held_across_a_nested_frame(jobs in ANY) {
        let work = |_: &Cx| burn(ms(1) / 50);
        let room = Mutex::new((diamond(&work), [0]));
        let tick = |cx: &Cx, _| {
            let (frame, state) = &mut *room.lock().unwrap();
            cx.run(frame, state).unwrap();
        };
        (0..50).for_each(|_| jobs.enter(|cx| cx.for_each(0..6, tick)).unwrap());
        assert_eq!(room.into_inner().unwrap().1, [300]);
    }
}

check! {
    fn a_nested_frames_failure_is_its_callers_to_handle(jobs in ANY) {
        let (mut graph, ran) = (FrameGraph::new(), Count::default());
        let bad = graph.job("bad").try_run(|_| Err("no".into()));
        graph.job("skipped").after(bad).run(|_| unreachable!());
        graph.job("other").run(|_| _ = ran.bump());
        let mut frame = graph.compile().unwrap();
        let handled = jobs.try_enter(|cx| {
            let error = cx.run(&mut frame, &mut ()).unwrap_err();
            cx.sleep(ms(1)).map(|()| error)
        });
        assert_eq!((handled.unwrap().job(), ran.get()), (Some("bad"), 1));
    }
}

check! {
    fn a_nested_frame_has_futures_main_thread_jobs_and_cancellation(jobs in ANY) {
        let (go, token) = (FiberEvent::new(), CancelToken::new());
        let nested = |cx: &Cx| {
            let (mut graph, home) = (FrameGraph::new(), thread::current().id());
            graph.job("future").run_async(async || {
                go.wait_async().await;
                Ok(())
            });
            graph.job("local").main_thread().run(|_| assert_eq!(thread::current().id(), home));
            cx.run(&mut graph.compile()?, &mut ())
        };
        let with = |cx: &Cx, signal: &(dyn Fn() + Sync)| {
            let signal = |cx: &Cx| (cx.sleep(ms(2)).unwrap(), signal());
            cx.join(signal, nested).1
        };
        jobs.try_enter(|cx| with(cx, &|| go.set())).unwrap();
        go.reset();
        let cancelled = jobs.cancellable().token(&token).enter(|cx| with(cx, &|| token.cancel()));
        assert_eq!(cancelled.flatten().unwrap_err().kind(), ErrorKind::Cancelled);
        let sealed = jobs.try_enter(|_| Cx::with_current(nested).unwrap());
        assert_eq!(sealed.unwrap_err().kind(), ErrorKind::InvalidCall);
    }
}

check! {
    fn nested_frames_do_not_age_frame_slices(jobs in ANY) {
        let (work, mut state) = (|_: &Cx| {}, [0]);
        let mut frame = diamond(&work);
        let kept = jobs.try_enter(|cx| {
            let slice = cx.frame_slice([1, 2, 3])?;
            (0..10).try_for_each(|_| cx.run(&mut frame, &mut state))?;
            Ok(slice.get(cx).map(<[u8]>::to_vec))
        });
        assert_eq!(kept.unwrap().unwrap(), [1, 2, 3]);
    }
}

check! {
    fn a_frame_is_built_on_one_thread_and_run_on_another(jobs in ANY) {
        let mut frame = thread::spawn(|| diamond(&|_| {})).join().unwrap();
        let mut state = [0];
        jobs.run(&mut frame, &mut state).unwrap();
        assert_eq!(state, [1]);

        let (mut graph, mut module) = (FrameGraph::<()>::new(), FrameGraph::new());
        module.job("gl").main_thread().run(|_| {});
        graph.subgraph("module", module).add();
        assert_eq!(graph.compile_send().unwrap_err().job(), Some("gl"));
    }
}

check! {
    fn another_thread_runs_borrowed_work_while_frames_go_on(jobs in ANY) {
        let (handle, main, is_done) = (jobs.handle(), thread::current().id(), Flag::default());
        let work = |cx: &Cx| {
            assert_ne!(thread::current().id(), main);
            burn(ms(1) / 50);
            cx.for_each(0..4, |_, _| assert_ne!(thread::current().id(), main));
        };
        let (mut frame, mut state) = (diamond(&|_| burn(ms(1) / 100)), [0]);
        thread::scope(|s| {
            let guest = s.spawn(|| {
                let (mut frame, mut state) = (diamond(&work), [0]);
                let ran = (0..200).try_for_each(|_| handle.enter(|cx| cx.run(&mut frame, &mut state))?);
                is_done.put(true);
                ran.map(|()| state)
            });
            while !is_done.get() {
                jobs.run(&mut frame, &mut state).unwrap();
            }
            assert_eq!(guest.join().unwrap().unwrap(), [200]);
        });
    }
}

check! {
    fn no_frame_waits_for_a_guest_and_shutdown_cancels_it(builder: Builder in ANY) {
        let (mut jobs, never, has_begun) = (builder.build().unwrap(), FiberEvent::new(), Flag::default());
        let (handle, slice) = (jobs.handle(), jobs.try_enter(|cx| cx.frame_slice([1])).unwrap());
        let wait = |cx: &Cx, slice: FrameSlice<u8>| {
            assert!(slice.get(cx).is_none() && cx.frame_slice([2]).is_err());
            has_begun.put(true);
            never.wait(cx)
        };
        thread::scope(|s| {
            let guest = s.spawn(|| handle.enter(|cx| wait(cx, slice)).flatten());
            block_until(|| has_begun.get());
            let inside = jobs.try_enter(|_| handle.enter(|_| ()));
            assert_eq!(inside.unwrap_err().kind(), ErrorKind::InvalidCall);
            assert_eq!(handle.enter(|_| panic!("no")).unwrap_err().kind(), ErrorKind::Panicked);
            drop(jobs);
            assert_eq!(guest.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
        });
        assert_eq!(handle.enter(|_| ()).unwrap_err().kind(), ErrorKind::Cancelled);
    }
}

check! {
    fn spawned_work_runs_without_a_frame_and_ends_before_the_system(builder: Builder in ANY) {
        let (mut jobs, (sender, ran)) = (builder.build().unwrap(), std::sync::mpsc::channel());
        let (handle, second) = (jobs.handle(), sender.clone());
        jobs.try_enter(|cx| cx.handle().spawn(move |cx| sender.send(cx.worker()).unwrap())).unwrap();
        assert_ne!(ran.recv().unwrap(), 0);

        let endless = move |cx: &Cx| {
            second.send(0).unwrap();
            second.send(FiberEvent::new().wait(cx).map_or(1, |()| 0)).unwrap();
        };
        handle.spawn(endless).unwrap();
        ran.recv().unwrap();
        drop(jobs);
        assert_eq!(ran.try_recv(), Ok(1));
        assert_eq!(handle.spawn(|_| {}).unwrap_err().kind(), ErrorKind::Cancelled);
    }
}
