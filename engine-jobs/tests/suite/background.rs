use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use engine_jobs::{
    Cx, ErrorKind, FiberCounter, FiberEvent, FiberMutex, FiberSemaphore, FrameGraph, Idle,
    JobSystem, Priority, Pumped, ThisThread,
};

use crate::support::*;

fn pump_until(jobs: &mut JobSystem, state: Pumped) {
    while jobs.pump(ms(1)).unwrap() != state {
        thread::yield_now();
    }
}

check!(fn background_work_advances_under_back_to_back_frames(jobs in ANY) {
    let mut graph = FrameGraph::new();
    (0..64).for_each(|_| _ = graph.job("busy").run(|_| burn(ms(1) / 100)));
    let (mut frame, workers) = (graph.compile().unwrap(), jobs.workers());
    let job = jobs.background("load").spawn(move |cx| {
        let items = Count::default();
        for _ in 0..5 {
            cx.yield_now().unwrap();
            cx.for_each(0..8, |cx, _| {
                assert!((workers..cx.workers()).contains(&cx.worker()));
                cx.yield_now().unwrap();
                items.bump();
            });
        }
        items.get()
    });
    while !job.is_finished() {
        jobs.run(&mut frame, &mut ()).unwrap();
    }
    assert_eq!(job.try_take().unwrap().unwrap(), 40);
    assert!(job.try_take().is_none());
});

check!(fn frames_run_while_background_jobs_fill_the_pool(jobs in ANY) {
    let spin = |cx: &Cx| while cx.yield_now().is_ok() {
        burn(ms(1) / 10);
    };
    let all: Vec<_> = (0..32).map(|_| jobs.background("spin").spawn(spin)).collect();
    let ran = Count::default();
    let mut graph = FrameGraph::new();
    graph.job("loop").run(|cx| cx.for_each(0..100, |cx, _| (cx.yield_now().unwrap(), ran.bump()).0));
    warm_up(jobs, &mut graph.compile().unwrap(), &mut ());
    assert!(ran.get() == 1200 && all.iter().all(|job| !job.is_finished()));
    all.iter().for_each(|job| job.cancel());
    pump_until(jobs, Pumped::Done);
    assert!(all.iter().all(|job| job.is_finished()));
});

check!(fn a_background_panic_goes_to_its_owner_alone(jobs in ANY) {
    let job = jobs.background("decode").spawn(|_| -> u8 { panic!("bad png") });
    let mut frame = FrameGraph::new().compile().unwrap();
    while !job.is_finished() {
        jobs.run(&mut frame, &mut ()).unwrap();
    }
    let error = job.wait(&ThisThread).unwrap_err();
    assert_eq!((error.kind(), error.job()), (ErrorKind::Panicked, Some("decode")));
});

check!(fn priorities_order_the_start_and_the_cap_holds(builder: Builder in ANY) {
    let mut jobs = builder.max_background(1).build().unwrap();
    let (go, order) = (Arc::new(FiberEvent::new()), Arc::new(Mutex::new(Vec::new())));
    let first = go.clone();
    let _ = jobs.background("first").spawn(move |cx| first.wait(cx));
    pump_until(&mut jobs, Pumped::Blocked);
    for priority in [Priority::Low, Priority::Normal, Priority::High] {
        let order = order.clone();
        let _ = jobs.background("ranked").priority(priority).spawn(move |cx| {
            cx.yield_now().unwrap();
            order.lock().unwrap().push(priority);
        });
    }
    pump_until(&mut jobs, Pumped::Blocked);
    assert!(order.lock().unwrap().is_empty());
    go.set();
    pump_until(&mut jobs, Pumped::Done);
    assert_eq!(*order.lock().unwrap(), [Priority::High, Priority::Normal, Priority::Low]);
});

check!(fn the_job_that_a_frame_waits_for_goes_first(builder: Builder in ANY) {
    let mut jobs = builder.max_background(1).build().unwrap();
    let (never, started) = (Arc::new(FiberEvent::new()), Arc::new(Count::default()));
    let _ = jobs.background("holds the cap").spawn(move |cx| never.wait(cx));
    pump_until(&mut jobs, Pumped::Blocked);
    let all: Vec<_> = (0..100).map(|_| {
        let started = started.clone();
        jobs.background("low").priority(Priority::Low).spawn(move |_| started.bump())
    }).collect();
    let indirect = jobs.background("waits too").spawn(move |cx| all[77].wait(cx).unwrap());
    assert_eq!(jobs.enter(|cx| indirect.wait(cx)).unwrap().unwrap(), 0);
    assert_eq!(started.get(), 1);
});

check!(fn a_started_job_that_is_waited_for_overtakes_the_others(jobs in ANY) {
    let (turns, hurry) = (Arc::new(Count::default()), Arc::new(FiberEvent::new()));
    let (seen, wait) = (turns.clone(), hurry.clone());
    let job = jobs.background("wanted").priority(Priority::Low).spawn(move |cx| {
        wait.wait(cx).unwrap();
        let before = seen.get();
        (0..200).for_each(|_| cx.yield_now().unwrap());
        seen.get() - before
    });
    pump_until(jobs, Pumped::Blocked);
    for _ in 0..jobs.workers() {
        let turns = turns.clone();
        let _ = jobs.background("hog").priority(Priority::High).spawn(move |cx| {
            while cx.yield_now().is_ok() {
                turns.bump();
            }
        });
    }
    let lone = jobs.workers() <= 2;
    let others = jobs.enter(|cx| {
        assert_eq!(job.wait_timeout(cx, ms(1)).unwrap_err().kind(), ErrorKind::TimedOut);
        hurry.set();
        job.wait(cx).unwrap()
    });
    // At its own priority it would get one turn in 32.
    assert!(!lone || others.unwrap() < 2000);
});

check!(fn any_thread_and_any_job_can_submit(jobs in SEVERAL) {
    let handle = jobs.handle();
    let outer = thread::spawn(move || {
        let job = handle.background("outer").spawn(|cx| cx.handle().background("inner").spawn(|_| 7).wait(cx));
        job.wait(&ThisThread).unwrap().unwrap()
    });
    assert_eq!(outer.join().unwrap(), 7);
});

check!(fn the_game_thread_can_block_on_any_job_but_its_own(jobs in ANY) {
    assert_eq!(jobs.background("load").spawn(|_| 1).wait(&ThisThread).unwrap(), 1);
    let job = jobs.background("upload").main_thread().spawn(|_| 1);
    assert_eq!(job.wait(&ThisThread).unwrap_err().kind(), ErrorKind::InvalidCall);
    assert_eq!(jobs.enter(|cx| job.wait(cx)).unwrap().unwrap(), 1);
});

check!(fn dropping_the_system_ends_every_job_and_drops_each_capture_once(builder: Builder in ANY) {
    let mut jobs = builder.max_background(20).build().unwrap();
    let (capture, handle) = (Arc::new(FiberEvent::new()), jobs.handle());
    let spawn = |handle: &engine_jobs::Handle| {
        let never = capture.clone();
        handle.background("stream").spawn(move |cx| cx.join(|cx| never.wait(cx), |cx| cx.sleep(ms(1 << 30))).0)
    };
    let mut all: Vec<_> = (0..50).map(|_| spawn(&handle)).collect();
    pump_until(&mut jobs, Pumped::Blocked);
    all[49].cancel();
    assert!(all[49].is_finished() && Arc::strong_count(&capture) == 50);
    forget(all.remove(0));
    drop(jobs);
    all.push(spawn(&handle));
    assert_eq!(Arc::strong_count(&capture), 1);
    let cancelled = |job: &engine_jobs::BackgroundJob<engine_jobs::Result<()>>| job.try_take().unwrap().flatten().unwrap_err().kind();
    assert!(all.iter().all(|job| cancelled(job) == ErrorKind::Cancelled));
});

check!(fn a_system_can_be_dropped_by_a_panic(builder: Builder in ANY) {
    let capture = Arc::new(FiberEvent::new());
    let never = capture.clone();
    let game = std::panic::AssertUnwindSafe(move || {
        let mut jobs = builder.build().unwrap();
        let _ = jobs.background("stream").spawn(move |cx| cx.for_each(0..9, |cx, _| _ = never.wait(cx)));
        pump_until(&mut jobs, Pumped::Blocked);
        panic!("the game");
    });
    assert!(std::panic::catch_unwind(game).is_err());
    assert_eq!(Arc::strong_count(&capture), 1);
});

check!(fn a_deadlock_between_background_jobs_is_found(builder: Builder in ANY) {
    let mut jobs = builder.stall_after(ms(40)).build().unwrap();
    let shared = Arc::new(([FiberMutex::new(()), FiberMutex::new(())], FiberCounter::new()));
    shared.1.add(2);
    let both = [0, 1].map(|first| {
        let shared = shared.clone();
        jobs.background("locker").spawn(move |cx| {
            let _first = shared.0[first].lock(cx)?;
            shared.1.done();
            shared.1.wait(cx)?;
            shared.0[1 - first].lock(cx).map(drop)
        })
    });
    pump_until(&mut jobs, Pumped::Done);
    let errors: Vec<_> = both.iter().filter_map(|job| job.try_take()?.unwrap().err()).collect();
    assert!(matches!(&errors[..], [error] if error.kind() == ErrorKind::Deadlock));
});

check!(fn pumping_keeps_to_its_budget_and_tells_when_nothing_can_move(jobs in &[1]) {
    assert_eq!(jobs.pump(ms(1)).unwrap(), Pumped::Done);
    let (turns, go) = (Arc::new(Count::default()), Arc::new(FiberEvent::new()));
    let (counted, awaited) = (turns.clone(), go.clone());
    let _ = jobs.background("steps").spawn(move |cx| {
        (0..3).for_each(|_| (counted.bump(), cx.yield_now().unwrap()).1);
        awaited.wait(cx)
    });
    assert_eq!((jobs.pump(ms(0)).unwrap(), turns.get()), (Pumped::MoreToDo, 1));
    assert_eq!((jobs.pump(ms(0)).unwrap(), turns.get()), (Pumped::MoreToDo, 2));
    assert_eq!((jobs.pump(ms(60_000)).unwrap(), turns.get()), (Pumped::Blocked, 3));
    go.set();
    assert_eq!(jobs.pump(ms(60_000)).unwrap(), Pumped::Done);
});

check!(fn a_job_at_the_cap_can_wait_for_another(builder: Builder in ANY) {
    let mut jobs = builder.max_background(1).build().unwrap();
    let inner = |cx: &Cx| cx.handle().background("inner").spawn(|_| 7).wait(cx);
    let outer = jobs.background("outer").spawn(inner);
    pump_until(&mut jobs, Pumped::Done);
    assert_eq!(outer.try_take().unwrap().unwrap().unwrap(), 7);
});

check!(fn the_cap_does_not_hold_up_a_future_that_has_started(builder: Builder in ANY) {
    let mut jobs = builder.max_background(1).build().unwrap();
    let shared = Arc::new((FiberSemaphore::new(1), FiberEvent::new()));
    let (first, second) = (shared.clone(), shared.clone());
    let _ = jobs.background("holds the permit").spawn_future(async move {
        let _permit = first.0.acquire_async().await;
        first.1.wait_async().await;
    });
    pump_until(&mut jobs, Pumped::Blocked);
    let wanter = jobs.background("holds the cap").spawn(move |cx| {
        second.1.set();
        second.0.acquire(cx).map(drop)
    });
    pump_until(&mut jobs, Pumped::Done);
    wanter.try_take().unwrap().unwrap().unwrap();
});

check!(fn no_priority_starves(jobs in ANY) {
    let turns = Arc::new(<[Count; 3]>::default());
    for priority in [Priority::High, Priority::Low, Priority::Normal] {
        let turns = turns.clone();
        let _ = jobs.background("poll").priority(priority).spawn(move |cx| {
            while turns.iter().any(|turns| turns.get() < 10) {
                turns[priority as usize].bump();
                cx.yield_now().unwrap();
            }
        });
    }
    pump_until(jobs, Pumped::Done);
    let [low, normal, high] = turns.each_ref().map(Count::get);
    // Priorities share out a thread. With several, each job may have one to itself.
    assert!(jobs.workers() > 1 || high > 10 * low.max(normal), "{high}, {normal}, {low}");
});

check!(fn the_children_of_a_main_thread_job_run_while_everyone_sleeps(builder: Builder in ANY) {
    let mut jobs = builder.idle(Idle::Sleep).build().unwrap();
    for _ in 0..200 {
        let parent = jobs.background("parent").main_thread().spawn(|cx| {
            // Counted by hand, so that the parent cannot run them itself.
            let children = FiberCounter::new();
            children.add(20);
            cx.scope(|s| {
                (0..20).for_each(|_| s.spawn(|_| children.done()));
                children.wait(cx)
            })
        });
        jobs.enter(|cx| parent.wait(cx)).unwrap().unwrap().unwrap();
    }
});

check!(fn woken_jobs_go_on_between_calls_that_never_wait(jobs in ANY) {
    for builder in [jobs.background("upload").main_thread(), jobs.background("load")] {
        let job = builder.spawn(|cx| cx.sleep(ms(20)));
        while !job.is_finished() {
            jobs.enter(|_| ()).unwrap();
        }
    }
});

check!(fn the_children_of_a_job_that_holds_its_thread_are_rescued(builder: Builder in &[3, 8]) {
    let mut jobs = builder.idle(Idle::Sleep).build().unwrap();
    let parent = jobs.background("parent").spawn(|cx| {
        let ended = Count::default();
        let child = |_: &Cx| {
            burn(ms(1));
            ended.bump();
        };
        cx.scope(|s| {
            (0..200).for_each(|_| s.spawn(child));
            block_until(|| ended.get() == 200);
        });
    });
    jobs.enter(|cx| parent.wait(cx)).unwrap().unwrap();
});

check!(fn a_main_thread_job_that_queues_itself_again_lets_frames_end(jobs in ANY) {
    fn again(cx: &Cx) {
        cx.handle().background("again").main_thread().spawn(again);
    }
    let (ran, mut graph) = (&Count::default(), FrameGraph::new());
    let first = graph.job("first").run(|_| _ = ran.bump());
    graph.job("tied").after(first).main_thread().try_run(|cx| {
        ran.bump();
        Ok(cx.yield_now()?)
    });
    let mut frame = graph.compile().unwrap();
    jobs.background("again").main_thread().spawn(again);
    (0..20).for_each(|_| jobs.run(&mut frame, &mut ()).unwrap());
    assert_eq!(ran.get(), 40);
});

check!(fn frames_go_on_while_jobs_that_never_yield_hold_every_background_thread(builder: Builder in ANY) {
    let mut jobs = builder.named_worker("render").build().unwrap();
    let (held, over) = (Arc::new(Count::default()), Arc::new(Flag::default()));
    let hold = |_| {
        let (held, over) = (held.clone(), over.clone());
        jobs.background("decode").spawn(move |cx| cx.for_each(0..4, |_, _| {
            held.bump();
            block_until(|| over.get());
        }))
    };
    let all: Vec<_> = (0..3 * jobs.workers()).map(hold).collect();
    let (ran, mut graph) = (Count::default(), FrameGraph::new());
    graph.job("loop").run(|cx| cx.for_each(0..100, |_, _| _ = ran.bump()));
    graph.job("draw").on_worker("render").run(|_| _ = ran.bump());
    let mut frame = graph.compile().unwrap();
    while held.get() < jobs.workers() {
        jobs.run(&mut frame, &mut ()).unwrap();
    }
    ran.take();
    warm_up(&mut jobs, &mut frame, &mut ());
    assert_eq!(ran.get(), 12 * 101);
    over.put(true);
    all.iter().for_each(|job| job.wait(&ThisThread).unwrap());
});

check!(fn a_shared_lock_serves_the_frame_before_the_background(jobs in ANY) {
    let order = Arc::new(FiberMutex::new(Vec::new()));
    let held = order.lock(&ThisThread).unwrap();
    for order in vec![order.clone(); 20] {
        jobs.background("load").spawn(move |cx| order.lock(cx).unwrap().push("load"));
    }
    pump_until(jobs, Pumped::Blocked);
    let (mut held, mut graph) = (Some(held), FrameGraph::new());
    graph.job("frame").main_thread().run(|cx| order.lock(cx).unwrap().push("frame"));
    // It starts once the first has suspended.
    graph.job("unlock").main_thread().priority(Priority::Low).run(|_| drop(held.take()));
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    pump_until(jobs, Pumped::Done);
    let order = order.lock(&ThisThread).unwrap();
    assert_eq!((order[0], order.len()), ("frame", 21));
});

check!(fn no_two_threads_share_a_worker_number(jobs in ANY) {
    let owners: Arc<[OnceLock<_>]> = (0..jobs.threads()).map(|_| OnceLock::new()).collect();
    let claim = move |cx: &Cx| cx.for_each(0..500, |cx, _| {
        let me = thread::current().id();
        assert!(cx.worker() < cx.workers() && *owners[cx.worker()].get_or_init(|| me) == me);
        burn(ms(1) / 100);
    });
    let job = jobs.background("load").spawn(claim.clone());
    jobs.enter(claim).unwrap();
    job.wait(&ThisThread).unwrap();
});

check!(fn background_work_that_is_out_of_fibers_fails_while_frames_run(builder: Builder in ANY) {
    let (mut jobs, mut graph) = (builder.max_fibers(16).build().unwrap(), FrameGraph::new());
    graph.job("system").run(|cx| cx.for_each(0..100, |_, _| {}));
    let (mut frame, all) = (graph.compile().unwrap(), FiberCounter::new());
    all.add(100);
    let crowd = jobs.background("crowd").spawn(move |cx| {
        cx.group(|g| (0..100).for_each(|_| g.spawn(|cx| (all.done(), Ok(all.wait(cx)?)).1)))
    });
    while !crowd.is_finished() {
        jobs.run(&mut frame, &mut ()).unwrap();
        thread::sleep(ms(5));
    }
    let error = crowd.try_take().unwrap().unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::OverBudget && error.to_string().contains("max_fibers"), "{error}");
});
