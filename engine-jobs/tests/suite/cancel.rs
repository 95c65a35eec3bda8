use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use engine_jobs::{
    CancelToken, ErrorKind, FiberCounter, FiberEvent, FiberMutex, FiberSemaphore, FrameGraph,
};

use crate::support::*;

check!(fn cancelling_a_frame_wakes_waits_stays_in_force_and_skips_the_rest(jobs in ANY) {
    let (token, go, waiting) = (CancelToken::new(), FiberEvent::new(), Flag::default());
    let [drops, later, looped] = <[Count; 3]>::default();
    let mut graph = FrameGraph::new();
    let stubborn = graph.job("stubborn").run(|cx| {
        let _local = drops.on_drop();
        waiting.put(true);
        if go.wait(cx).is_err() {
            let again = [go.wait(cx), FiberCounter::new().wait(cx), cx.yield_now(), cx.check_cancelled()];
            assert!(again.into_iter().all(|result| result.unwrap_err().kind() == ErrorKind::Cancelled));
            cx.for_each(0..100, |_, _| _ = looped.bump());
        }
    });
    graph.job("later").after(stubborn).run(|_| _ = later.bump());
    let mut frame = graph.compile().unwrap();
    let error = thread::scope(|s| {
        s.spawn(|| (block_until(|| waiting.get()), token.cancel()));
        jobs.cancellable().token(&token.child()).run(&mut frame, &mut ()).unwrap_err()
    });
    assert_eq!((error.kind(), error.job()), (ErrorKind::Cancelled, Some("later")));
    assert_eq!((drops.take(), later.take(), looped.take()), (1, 0, 100));
    go.set();
    jobs.run(&mut frame, &mut ()).unwrap();
    assert_eq!((drops.get(), later.get(), looped.get()), (1, 1, 0));
});

check!(fn cancelling_stops_a_batch_at_the_next_job(jobs in ANY) {
    let (token, armed, ran) = (CancelToken::new(), Flag::default(), Count::default());
    let mut graph = FrameGraph::new();
    (0..200).fold(None, |last, _| Some(graph.job("link").after_all(last).run(|_| {
        if ran.bump() == 50 && armed.get() {
            token.cancel();
        }
    })));
    let mut frame = graph.compile().unwrap();
    warm_up(jobs, &mut frame, &mut ());
    ran.take();
    armed.put(true);
    assert!(jobs.cancellable().token(&token).run(&mut frame, &mut ()).is_err());
    assert_eq!(ran.get(), 51);
});

check!(fn a_deadline_cancels_a_frame(jobs in ANY) {
    let (never, later) = (FiberEvent::new(), Count::default());
    let mut graph = FrameGraph::new();
    let late = graph.job("late").try_run(|cx| Ok(cx.join(|_| (), |cx| never.wait(cx)).1?));
    graph.job("later").after(late).run(|_| _ = later.bump());
    let deadline = Instant::now() + ms(5);
    let error = jobs.cancellable().deadline(deadline).run(&mut graph.compile().unwrap(), &mut ());
    assert!(Instant::now() >= deadline && later.get() == 0);
    assert!(error.is_err_and(|e| e.kind() == ErrorKind::Cancelled && e.job() == Some("late")));
});

check!(fn cancellation_goes_down_the_tree_and_not_up(jobs in ANY) {
    let (parent, never) = (CancelToken::new(), FiberEvent::new());
    let (child, sibling) = (parent.child(), parent.child());
    child.cancel();
    assert!(!parent.is_cancelled() && !sibling.is_cancelled());
    jobs.enter(|cx| {
        assert!(cx.with_token(&child, |cx| never.wait(cx)).is_err());
        assert!(cx.with_deadline(Instant::now() + ms(1), |cx| never.wait(cx)).is_err());
        assert!(cx.check_cancelled().is_ok());
        let group = cx.with_token(&sibling, |cx| cx.group(|g| {
            g.spawn(|cx| Ok(never.wait(cx)?));
            g.spawn(|_| {
                parent.cancel();
                Ok(())
            });
        }));
        assert_eq!(group.unwrap_err().kind(), ErrorKind::Cancelled);
    }).unwrap();
});

check!(fn a_group_stops_at_its_first_error_and_drops_each_member_once(jobs in ANY) {
    let (never, [drops, late_starts]) = (FiberEvent::new(), <[Count; 2]>::default());
    let result = jobs.enter(|cx| {
        let result = cx.group(|g| {
            for _ in 0..100 {
                let (capture, never) = (drops.on_drop(), &never);
                g.spawn(move |cx| Ok((never.wait(cx), capture).0?));
            }
            g.spawn(|_| Err("bad mesh".into()));
            assert!(never.wait(cx).is_err());
            let (capture, late_starts) = (drops.on_drop(), &late_starts);
            g.spawn(move |_| {
                let _started = (late_starts.bump(), capture);
                Ok(())
            });
        });
        assert!(cx.check_cancelled().is_ok());
        result
    });
    assert!(result.unwrap().unwrap_err().to_string().contains("bad mesh"));
    assert_eq!((drops.get(), late_starts.get()), (101, 0));
});

check!(fn a_group_can_gather_every_error(jobs in ANY) {
    let results = Mutex::new(Vec::new());
    let errors = jobs.enter(|cx| cx.group_all(|g| for i in 0..30 {
        let results = &results;
        g.spawn(move |cx| {
            cx.yield_now()?;
            results.lock().unwrap().push(i);
            if i % 3 == 0 { Err(format!("bad {i}").into()) } else { Ok(()) }
        });
    })).unwrap().unwrap_err();
    assert_eq!((errors.len(), results.lock().unwrap().len()), (10, 30));
    assert_eq!(jobs.enter(|cx| cx.group(|g| (g.spawn(|_| Ok(())), 7).1)).unwrap().unwrap(), 7);
});

check!(fn a_members_panic_cancels_its_group(jobs in ANY) {
    let never = FiberEvent::new();
    let result = jobs.enter(|cx| cx.group_all(|g| {
        g.spawn(|_| panic!("boom"));
        g.spawn(|cx| Ok(never.wait(cx)?));
    }));
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Panicked);
});

check!(fn nothing_is_lost_when_a_signal_races_a_cancel(jobs in ANY) {
    let mut rng = fastrand::Rng::with_seed(5);
    let (permits, mutex, taken) = (FiberSemaphore::new(0), FiberMutex::new(0), Count::default());
    for _ in 0..2000 {
        let token = CancelToken::new();
        let [a, b] = [(); 2].map(|()| Duration::from_nanos(rng.u64(..4000)));
        jobs.enter(|cx| cx.scope(|s| {
            let guard = mutex.lock(cx).unwrap();
            s.spawn(|_| (burn(a), token.cancel()).0);
            s.spawn(|cx| cx.with_token(&token, |cx| _ = mutex.lock(cx)));
            s.spawn(|cx| cx.with_token(&token, |cx| {
                _ = permits.acquire(cx).map(|permit| (permit.forget(), taken.bump()));
            }));
            cx.yield_now().unwrap();
            burn(b);
            permits.release(1);
            drop(guard);
        })).unwrap();
        assert_eq!(taken.take() + permits.try_acquire().map_or(0, |p| (p.forget(), 1).1), 1);
    }
});
