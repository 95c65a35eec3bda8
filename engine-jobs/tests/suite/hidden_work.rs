//! The plan is a hint: a job that could run does run, whatever is slow or suspended.
//!
//! Each test lets the plan batch some tiny jobs, then has one depend on another in secret. If the
//! other stayed hidden, the frame would never end.

use engine_jobs::{Cx, FiberCounter, FiberEvent, FrameGraph, JobSystem};

use crate::support::*;

const JOBS: usize = 300;

/// Runs quiet frames, and then one in which `stuck` waits for all the other jobs, for several
/// choices of the stuck job. Each job has a follower, and some are main-thread jobs.
fn all_others_overtake(jobs: &mut JobSystem, tied: bool, stuck: fn(&Cx, &FiberCounter)) {
    for culprit in [0, 1, JOBS / 2, JOBS - 1] {
        let (armed, others) = (Flag::default(), FiberCounter::new());
        let mut graph = FrameGraph::new();
        let root = graph.job("root").run(|_| {});
        for index in 0..JOBS {
            let (armed, others) = (&armed, &others);
            let job = graph.job("tiny").after(root).run(move |cx| {
                if armed.get() && index == culprit {
                    stuck(cx, others);
                }
            });
            let follow = move |_: &Cx| {
                if armed.get() && index != culprit {
                    others.done();
                }
            };
            match graph.job("follower").after(job) {
                follower if tied && index % 50 == 7 => follower.main_thread().run(follow),
                follower => follower.run(follow),
            };
        }
        let mut frame = graph.compile().unwrap();
        for _ in 0..3 {
            warm_up(jobs, &mut frame, &mut ());
            armed.put(true);
            others.add(JOBS - 1);
            jobs.run(&mut frame, &mut ()).unwrap();
            armed.put(false);
            assert_eq!(others.count(), 0);
        }
    }
}

check!(fn a_tiny_job_that_turns_slow_holds_up_nothing(jobs in SEVERAL) {
    all_others_overtake(jobs, false, |_, others| block_until(|| others.try_wait()));
});

check!(fn a_tiny_job_that_starts_to_wait_holds_up_nothing(jobs in ANY) {
    all_others_overtake(jobs, true, |cx, others| others.wait(cx).unwrap());
});

check!(fn a_tiny_job_that_starts_to_poll_holds_up_nothing(jobs in ANY) {
    all_others_overtake(jobs, true, |cx, others| while !others.try_wait() {
        cx.yield_now().unwrap();
    });
});

check!(fn sleeping_workers_wake_for_hidden_work(jobs in SEVERAL) {
    let (armed, second_ran) = (Flag::default(), Flag::default());
    let mut graph = FrameGraph::new();
    graph.job("first").run(|_| block_until(|| !armed.get() || second_ran.get()));
    graph.job("second").run(|_| _ = second_ran.put(true));
    let mut frame = graph.compile().unwrap();
    for _ in 0..20 {
        warm_up(jobs, &mut frame, &mut ());
        std::thread::sleep(ms(2));
        second_ran.put(false);
        armed.put(true);
        jobs.run(&mut frame, &mut ()).unwrap();
        assert!(armed.put(false) && second_ran.get());
    }
});

check!(fn children_are_not_stuck_behind_a_busy_parent(jobs in SEVERAL) {
    for _ in 0..20 {
        let ran = Count::default();
        jobs.enter(|cx| cx.scope(|s| {
            (0..1000).for_each(|_| s.spawn(|_| _ = ran.bump()));
            block_until(|| ran.get() == 1000);
        })).unwrap();
        assert_eq!(ran.get(), 1000);
    }
});

check!(fn a_loop_that_was_quick_is_shared_when_it_turns_slow(jobs in SEVERAL) {
    let arrived = Count::default();
    for slow in [[false; 50].as_slice(), &[true]].concat().repeat(5) {
        jobs.enter(|cx| cx.for_each(0..2, |_, _| {
            arrived.bump();
            block_until(|| !slow || arrived.get() == 2);
        })).unwrap();
        assert_eq!(arrived.take(), 2);
    }
});

// The loop is too short to share at first, and then has larger and smaller pieces.
check!(fn an_item_that_turns_slow_holds_up_only_its_neighbours(jobs in SEVERAL) {
    let runs = Vec::from_iter((0..256).map(|_| Count::default()));
    for steps in [0, 1, 10, 100] {
        for is_slow in [[false; 50].as_slice(), &[true]].concat().repeat(3) {
            jobs.enter(|cx| cx.for_each(0..runs.len(), |_, item| {
                (0..steps).for_each(|step| _ = std::hint::black_box(step));
                runs[item].bump();
                if is_slow && item == 0 {
                    block_until(|| runs[40].get() == 1);
                }
            })).unwrap();
            assert!(runs.iter().all(|runs| runs.take() == 1));
        }
    }
});

// On another thread an item could wait for this one, which cannot switch while it unwinds.
check!(fn a_quick_loop_that_turns_slow_during_a_panic_keeps_to_its_thread(jobs in SEVERAL) {
    struct Loops<'a>(&'a Cx, &'a Count);
    impl Drop for Loops<'_> {
        fn drop(&mut self) {
            let (home, moved, is_slow) = (self.0.worker(), self.1, std::thread::panicking());
            self.0.for_each(0..4, |cx, _| {
                if is_slow {
                    (cx.worker() != home).then(|| moved.bump());
                    burn(ms(2));
                }
            });
        }
    }
    let moved = Count::default();
    let panics = |cx: &Cx| {
        (0..200).for_each(|_| drop(Loops(cx, &moved)));
        let _loops = Loops(cx, &moved);
        std::panic::resume_unwind(Box::new("on purpose"))
    };
    jobs.enter::<()>(panics).unwrap_err();
    assert_eq!(moved.get(), 0);
});

check!(fn fibers_that_wake_each_other_let_new_jobs_in(jobs in ANY) {
    let (ping, pong) = Default::default();
    let (stop, ended) = (FiberEvent::new(), Count::default());
    let play = |cx: &Cx, mine: &engine_jobs::FiberAutoResetEvent, theirs: &engine_jobs::FiberAutoResetEvent| {
        while !stop.try_wait() {
            theirs.set();
            mine.wait(cx).unwrap();
        }
        theirs.set();
        ended.bump();
    };
    jobs.enter(|cx| cx.scope(|s| {
        s.spawn(|_| stop.set());
        s.spawn(|cx| play(cx, &ping, &pong));
        s.spawn(|cx| play(cx, &pong, &ping));
    })).unwrap();
    assert_eq!(ended.get(), 2);
});
