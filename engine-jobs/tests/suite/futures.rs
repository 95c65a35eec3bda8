use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use engine_jobs::{
    CancelToken, Cx, ErrorKind, FiberAutoResetEvent, FiberCounter, FiberEvent, FiberSemaphore,
    FrameGraph, Pumped, access,
};

use crate::support::*;

async fn yield_once() {
    let mut yielded = false;
    let poll = |task: &mut Context<'_>| match std::mem::replace(&mut yielded, true) {
        true => Poll::Ready(()),
        false => (task.waker().wake_by_ref(), Poll::Pending).1,
    };
    poll_fn(poll).await;
}

check!(fn pending_futures_borrow_and_hold_no_fiber(builder: Builder in ANY) {
    let mut jobs = builder.max_fibers(2).build().unwrap();
    let (all, mut results) = (FiberCounter::new(), vec![0; 5000]);
    all.add(5000);
    jobs.enter(|cx| cx.scope(|s| for (index, result) in results.iter_mut().enumerate() {
        let all = &all;
        s.spawn_future(async move {
            yield_once().await;
            all.done();
            all.wait_async().await;
            *result = index + all.count();
        });
    })).unwrap();
    assert!(results.into_iter().eq(0..5000));
});

check!(fn futures_and_fibers_wake_each_other_and_let_others_in(jobs in ANY) {
    let ([ping, pong, echo], stop) = (<[FiberAutoResetEvent; 3]>::default(), Flag::default());
    jobs.enter(|cx| cx.scope(|s| {
        s.spawn(|cx| for _ in 0..2000 {
            ping.set();
            echo.wait(cx).unwrap();
        });
        s.spawn_future(async { for _ in 0..2000 {
            ping.wait_async().await;
            pong.set();
        }});
        s.spawn_future(async {
            for _ in 0..2000 {
                pong.wait_async().await;
                echo.set();
            }
            stop.put(true);
        });
        s.spawn_future(async { while !stop.get() { yield_once().await } });
    })).unwrap();
    assert!(stop.get());
});

check!(fn a_full_scope_hands_a_future_back_or_waits_for_room(builder: Builder in ANY) {
    let mut jobs = builder.max_jobs(8).fixed_budget().build().unwrap();
    let (go, ran) = (FiberEvent::new(), Count::default());
    let work = || async { (go.wait_async().await, ran.bump()).0 };
    jobs.enter(|cx| cx.scope(|s| {
        let refused: Vec<_> = (0..20).filter_map(|_| s.try_spawn_future(work()).err()).collect();
        assert!(refused.len() >= 12 && ran.get() == 0);
        refused.into_iter().for_each(|future| s.spawn_future(future));
        go.set();
    })).unwrap();
    assert_eq!(ran.get(), 20);
});

check!(fn a_group_stops_its_futures_and_joins_them_first(jobs in ANY) {
    let drops = Count::default();
    let outcome = |cx: &Cx, last: u8| cx.group(|g| {
        for _ in 0..100 {
            let capture = drops.on_drop();
            g.spawn_future(async move {
                let _capture = capture;
                if last > 0 { pending().await } else { Ok(()) }
            });
        }
        g.spawn_future(async move {
            yield_once().await;
            assert_ne!(last, 3, "boom");
            if last == 1 { Err("bad mesh".into()) } else { Ok(()) }
        });
        if last == 2 {
            g.cancel();
        }
    });
    let expected = [None, Some(ErrorKind::Failed), Some(ErrorKind::Cancelled), Some(ErrorKind::Panicked)];
    for (last, expected) in (0..).zip(expected) {
        let kind = jobs.enter(|cx| outcome(cx, last)).flatten().err().map(|error| error.kind());
        assert_eq!((kind, drops.take()), (expected, 100));
    }
});

check!(fn no_wake_or_permit_is_lost_to_a_cancellation(jobs in ANY) {
    let mut rng = fastrand::Rng::with_seed(11);
    let (permits, [taken, drops]) = (FiberSemaphore::new(0), <[Count; 2]>::default());
    for round in 0..3000 {
        let (token, cancels) = (CancelToken::new(), round % 2 == 0);
        let [a, b] = [(); 2].map(|()| Duration::from_nanos(rng.u64(..6000)));
        jobs.enter(|cx| cx.scope(|s| {
            s.spawn(|_| (0..4).for_each(|_| (burn(a / 4), permits.release(1)).0));
            s.spawn(|_| if cancels { (burn(b), token.cancel()).0 });
            _ = cx.with_token(&token, |cx| (cx.scope(|s| for _ in 0..4 {
                let (capture, permits, taken) = (drops.on_drop(), &permits, &taken);
                s.spawn_future(async move {
                    let _capture = capture;
                    permits.acquire_async().await.forget();
                    taken.bump();
                });
            }), cx.check_cancelled()));
        })).unwrap();
        let left = std::iter::from_fn(|| permits.try_acquire().map(|permit| permit.forget())).count();
        assert!(taken.take() + left == 4 && (cancels || left == 0), "round {round}");
        assert_eq!(drops.take(), 4);
    }
});

#[test]
fn a_future_dropped_after_its_signal_passes_that_on() {
    let event = FiberAutoResetEvent::new();
    let task = &mut Context::from_waker(Waker::noop());
    let (mut first, mut second) = (Box::pin(event.wait_async()), pin!(event.wait_async()));
    assert!(first.as_mut().poll(task).is_pending() && second.as_mut().poll(task).is_pending());
    event.set();
    assert!(second.as_mut().poll(task).is_pending());
    drop(first);
    assert!(second.poll(task).is_ready() && !event.try_wait());
}

check!(fn a_graphs_future_keeps_its_fields_and_is_dropped_within_its_frame(jobs in ANY) {
    #[derive(Default)]
    struct World {
        mode: u8,
        score: u32,
        seen: u32,
    }
    struct Doubles<'a>(&'a mut u32);
    impl Drop for Doubles<'_> {
        fn drop(&mut self) {
            *self.0 *= 2;
        }
    }
    let (caller, mut graph) = (thread::current().id(), FrameGraph::<World>::new());
    let job = graph.job("stream").access(access!(World: &mode, &mut score));
    job.run_async(async |(mode, score)| {
        *score = 3;
        let _doubles = Doubles(score);
        yield_once().await;
        match mode {
            0 => Ok(()),
            1 => Err("no disk".into()),
            2 => panic!("boom"),
            _ => pending().await,
        }
    });
    graph.job("read").access(access!(World: &score, &mut seen)).run(|_, (score, seen)| *seen = *score);
    graph.job("ui").main_thread().run_async(|| async move {
        let home = std::rc::Rc::new(caller);
        yield_once().await;
        assert_eq!(thread::current().id(), *home);
        Ok(())
    });
    let mut frame = graph.compile().unwrap();
    for mode in [0, 0, 1, 0, 2, 0, 3].repeat(4) {
        let mut world = World { mode, ..World::default() };
        let deadline = Instant::now() + ms(if mode == 3 { 20 } else { 1 << 20 });
        let result = jobs.cancellable().deadline(deadline).run(&mut frame, &mut world);
        assert_eq!((result.is_ok(), world.seen), (mode == 0, if mode == 0 { 6 } else { 0 }));
        assert!(world.score == 6 || mode == 3 && world.score == 0);
    }
});

check!(fn a_background_future_hops_between_the_workers_and_the_main_thread(jobs in ANY) {
    let (handle, caller) = (jobs.handle(), thread::current().id());
    let is_main = move |_: &Cx| thread::current().id() == caller;
    let trip = jobs.background("trip").spawn_future(async move {
        let decoded = handle.background("decode").spawn(is_main).wait_async().await?;
        let uploaded = handle.background("upload").main_thread().spawn(is_main).wait_async().await?;
        engine_jobs::Result::<_>::Ok((decoded, uploaded))
    });
    let mut frame = FrameGraph::new().compile().unwrap();
    while !trip.is_finished() {
        jobs.run(&mut frame, &mut ()).unwrap();
    }
    assert_eq!(trip.try_take().unwrap().unwrap().unwrap(), (false, true));
});

check!(fn pending_background_futures_are_dropped_by_cancel_and_by_shutdown(builder: Builder in ANY) {
    let (mut jobs, capture) = (builder.max_background(2).build().unwrap(), Arc::new(Count::default()));
    let hold = |held: Arc<Count>| async move { (held.bump(), pending::<()>().await, held).1 };
    let all: Vec<_> = (0..50).map(|_| jobs.background("socket").spawn_future(hold(capture.clone()))).collect();
    let nested = hold(capture.clone());
    let _ = jobs.background("scope").spawn(|cx| cx.scope(|s| s.spawn_future(nested)));
    while jobs.pump(ms(1)).unwrap() != Pumped::Blocked || capture.get() < 51 {}
    all[0].cancel();
    assert_eq!(jobs.enter(|cx| all[0].wait(cx)).unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    let _ = jobs.background("late").main_thread().spawn_future(hold(capture.clone()));
    drop(jobs);
    assert!(Arc::strong_count(&capture) == 1 && all.iter().all(|job| job.is_finished()));
});

check!(fn tokio_can_await_every_primitive_and_a_job(jobs in SEVERAL) {
    let shared = Arc::new((FiberCounter::new(), FiberEvent::new(), FiberSemaphore::new(0), FiberEvent::new()));
    let ours = shared.clone();
    shared.0.add(1);
    let job = jobs.background("signals").spawn(move |cx| {
        ours.3.wait(cx).unwrap();
        ours.0.done();
        cx.sleep(ms(1)).unwrap();
        ours.1.set();
        cx.sleep(ms(1)).unwrap();
        ours.2.release(1);
        cx.sleep(ms(1)).map(|()| 7)
    });
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let task = runtime.spawn(async move {
        shared.3.set();
        shared.0.wait_async().await;
        shared.1.wait_async().await;
        shared.2.acquire_async().await.forget();
        job.wait_async().await
    });
    assert_eq!(runtime.block_on(task).unwrap().unwrap().unwrap(), 7);
});

#[cfg(feature = "io")]
check!(fn a_blocking_call_frees_the_worker_and_outlasts_a_cancellation(jobs in ANY) {
    let (token, released, mut buffer) = (CancelToken::new(), Flag::default(), [0u8; 4]);
    let result = jobs.cancellable().token(&token).enter(|cx| {
        let read = || (block_until(|| released.get()), buffer.fill(7)).0;
        cx.join(|cx| cx.blocking(read), |cx| (token.cancel(), cx.yield_now(), released.put(true)).0);
        assert_eq!(buffer, [7; 4]);
        cx.blocking(|| panic!("no disk"))
    });
    assert!(result.unwrap_err().to_string().contains("no disk"));
});

#[cfg(feature = "rayon")]
check!(fn rayons_iterators_run_on_our_workers_alone(jobs in ANY) {
    use rayon::prelude::*;
    for len in [0, 1, 77, 100_000].repeat(2) {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut values: Vec<f32> = (0..len).map(|_| (rng.f32() - 0.5) * 1e6).collect();
        let before = values.clone();
        jobs.enter(|cx| {
            cx.par_for_each(values.par_chunks_mut(7).with_min_len(3), |chunk| {
                assert!(rayon::current_thread_index().is_none() && Cx::with_current(|_| ()).is_some());
                chunk.iter_mut().for_each(|value| *value *= 2.0);
            });
            assert_eq!(cx.par_collect(values.par_iter().map(|value| value / 2.0)), before);
            let ours = cx.reduce(0..len, || 0.0, |_, i| values[i], |a, b| a + b);
            assert_eq!(cx.par_reduce(values.par_iter().copied(), || 0.0, |a, b| a + b), ours);
        }).unwrap();
    }
});

check!(fn no_wake_is_lost_when_a_crowd_is_signalled_cancelled_or_changes_its_waker(jobs in ANY) {
    let mut rng = fastrand::Rng::with_seed(13);
    let passed = Count::default();
    for _ in 0..600 {
        let (event, token, crowd) = (FiberEvent::new(), CancelToken::new(), rng.usize(1..200));
        let [a, b] = [(); 2].map(|()| Duration::from_micros(rng.u64(..60)));
        let wait = || async {
            let mut waiting = pin!(event.wait_async());
            let first = poll_fn(|task| Poll::Ready(waiting.as_mut().poll(task))).await;
            let mut elsewhere = || waiting.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            if first.is_pending() && (crowd % 2 == 0 || elsewhere().is_pending()) {
                waiting.await;
            }
        };
        jobs.enter(|cx| cx.scope(|s| {
            s.spawn(|cx| (cx.yield_now(), burn(a), event.set()).2);
            s.spawn(|cx| (cx.yield_now(), burn(b), token.cancel()).2);
            s.spawn(|cx| _ = cx.with_token(&token, |cx| (cx.scope(|s| for _ in 0..crowd {
                s.spawn_future(event.wait_async());
            }), cx.check_cancelled())));
            for _ in 0..crowd {
                s.spawn_future(async {
                    wait().await;
                    assert!(event.try_wait());
                    passed.bump();
                });
            }
        })).unwrap();
        assert_eq!(passed.take(), crowd);
    }
});

check!(fn a_future_that_polls_starves_nothing_and_can_be_cancelled_at_any_moment(jobs in ANY) {
    let flag = Arc::new(Flag::default());
    let poll = |flag: Arc<Flag>| async move { while !flag.get() { yield_once().await } };
    let mut graph = FrameGraph::new();
    graph.job("polls").main_thread().run_async(|| async { (poll(flag.clone()).await, Ok(())).1 });
    graph.job("sets").main_thread().run(|_| _ = flag.put(true));
    let mut frame = graph.compile().unwrap();
    for _ in 0..20 {
        flag.put(false);
        let _ = jobs.background("polls too").main_thread().spawn_future(poll(flag.clone()));
        jobs.run(&mut frame, &mut ()).unwrap();
    }
    let mut graph = FrameGraph::new();
    (0..4).for_each(|_| _ = graph.job("spins").run_async(|| async { loop { yield_once().await } }));
    let mut frame = graph.compile().unwrap();
    for micros in 0..500 {
        let soon = Instant::now() + Duration::from_micros(micros % 100);
        let late = jobs.cancellable().deadline(soon).run(&mut frame, &mut ());
        assert_eq!(late.unwrap_err().kind(), ErrorKind::Cancelled);
    }
});

check!(fn a_waker_may_drop_its_task_on_the_spot(_jobs in &[1]) {
    type Waits = Vec<std::pin::Pin<Box<dyn Future<Output = ()> + Send>>>;
    struct Dropper(std::sync::Mutex<Waits>);
    impl std::task::Wake for Dropper {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().clear();
        }
    }
    static EVENT: FiberEvent = FiberEvent::new();
    let task = Arc::new(Dropper(Default::default()));
    for _ in 0..50 {
        let mut wait = Box::pin(EVENT.wait_async());
        assert!(wait.as_mut().poll(&mut Context::from_waker(&task.clone().into())).is_pending());
        task.0.lock().unwrap().push(wait);
    }
    EVENT.set();
    assert!(task.0.lock().unwrap().is_empty());
});

check!(fn the_children_of_a_main_thread_background_job_all_run(builder: Builder in ANY) {
    let mut jobs = builder.idle(engine_jobs::Idle::Sleep).build().unwrap();
    let job = jobs.background("upload").main_thread().spawn(|cx| {
        let ran = Count::default();
        cx.scope(|s| (0..500).for_each(|_| s.spawn_future(async { _ = ran.bump() })));
        ran.get()
    });
    assert_eq!(jobs.enter(|cx| job.wait(cx)).unwrap().unwrap(), 500);
});
