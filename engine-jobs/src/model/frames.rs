//! The claim of a batch's remainder, and the hand-over between frames.

use std::time::Duration;

use super::support::*;
use crate::base::atomic::{AtomicBool, Relaxed};
use crate::{Cx, FiberEvent, Frame, FrameGraph, JobSystem};

/// Jobs take no time in a model, so this leaves them all in one batch.
fn learn_costs(jobs: &mut JobSystem, frame: &mut Frame<'_>) {
    let pool = pool_of(jobs);
    let batches_run = || pool.workers.iter().map(|shared| shared.counts.jobs.get()).sum::<u64>();
    let is_one_batch = |_| {
        let before = batches_run();
        jobs.run(frame, &mut ()).unwrap();
        batches_run() == before + 1
    };
    // Under shuttle a job can be timed while another thread spins, and so stay out of the batch.
    unexplored(|| assert!((0..4).any(is_one_batch) || !Model::is_on_loom()));
    stir(jobs);
}

/// Runs a batch of two free jobs and one that follows both. `hitch` is called in each of the two.
fn batch_with(workers: usize, hitch: impl Fn(&Cx, usize) + Sync) {
    with_system(builder(workers), |jobs| {
        let (is_warm, runs) = (AtomicBool::new(false), [(); 3].map(|()| Tracked::new(0)));
        let (is_warm, runs, hitch, mut graph) = (&is_warm, &runs, &hitch, FrameGraph::new());
        let free = [0, 1].map(|job| {
            graph.job("free").run(move |cx| {
                is_warm.load(Relaxed).then(|| hitch(cx, job));
                runs[job].bump();
            })
        });
        graph.job("last").after_all(free).run(|_| {
            runs[2].bump();
            assert!(runs.iter().all(|run| run.get() == runs[2].get()));
        });
        let mut frame = graph.compile().unwrap();
        learn_costs(jobs, &mut frame);
        let before = runs[2].get();
        is_warm.store(true, Relaxed);
        jobs.run(&mut frame, &mut ()).unwrap();
        assert!(runs.iter().all(|run| run.get() == before + 1));
    });
}

check!(
    blocked_batch,
    SHORT_TIMERS,
    shuttle(800),
    loom(192, [1, 1]),
    loom_self_fencing(192, [1, 1])
);
fn blocked_batch() {
    let started = Meeting::default();
    batch_with(2, |_, _| {
        started.arrive();
        started.hold_for(2);
    });
}

// The batch goes on just as the watcher decides that it will not.
check!(slow_batch, SHORT_TIMERS, shuttle(1500), loom(192, [1, 2]), loom_self_fencing(192, [1, 1]));
fn slow_batch() {
    batch_with(2, |_, job| {
        if job == 0 {
            settle();
            pass_time(Duration::from_micros(100));
        }
    });
}

check!(suspended_batch, SHORT_TIMERS, shuttle(800), loom(192, [1, 1]));
fn suspended_batch() {
    let events = [FiberEvent::new(), FiberEvent::new()];
    batch_with(2, |cx, job| {
        events[job].set();
        events[1 - job].wait(cx).unwrap();
    });
}

check!(suspended_batch_among_three, SHORT_TIMERS, shuttle(600));
fn suspended_batch_among_three() {
    let events = [FiberEvent::new(), FiberEvent::new()];
    batch_with(3, |cx, job| {
        events[job].set();
        events[1 - job].wait(cx).unwrap();
    });
}

/// Declares a job for each count, and drops the frame as soon as it has run.
fn run_once(jobs: &mut JobSystem, runs: &[Tracked<usize>]) {
    let mut graph = FrameGraph::new();
    runs.iter().for_each(|run| _ = graph.job("job").run(move |_| run.bump()));
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
}

// A worker that is still leaving one frame meets the next, which needs larger queues.
check!(hand_over, NO_TIMERS, shuttle(1500), loom(192, [1, 1]));
fn hand_over() {
    with_system(builder(2).shuffle(Model::rng().u64(..)), |jobs| {
        let runs = [(); 5].map(|()| Tracked::new(0));
        run_once(jobs, &runs[..2]);
        run_once(jobs, &runs);
        run_once(jobs, &runs[..1]);
        assert_eq!(runs.map(|run| run.get()), [3, 2, 1, 1, 1]);
    });
}

// A searcher takes hold of one frame as it ends and the next begins.
check!(search_across_frames, SHORT_TIMERS, shuttle(1000), loom(192, [1, 2]));
fn search_across_frames() {
    with_system(builder(2), |jobs| {
        let (runs, mut graph) = ([(); 2].map(|()| Tracked::new(0)), FrameGraph::new());
        runs.iter().for_each(|run| _ = graph.job("job").run(move |_| run.bump()));
        let mut frame = graph.compile().unwrap();
        learn_costs(jobs, &mut frame);
        for _ in 0..2 {
            let before = runs[0].get();
            jobs.run(&mut frame, &mut ()).unwrap();
            assert!(runs.iter().all(|run| run.get() == before + 1));
        }
    });
}
