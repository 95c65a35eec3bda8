//! One compiled graph that varies: a fixed step, a job that can be switched off, and a GPU fence.

use std::sync::Arc;
use std::thread;

use engine_jobs::{BoxError, FiberCounter, FrameGraph, JobSystem, access};

const STEP_MS: usize = 10;
const MOST_STEPS: usize = 4;

#[derive(Default)]
struct World {
    lag_ms: usize,
    ticks: usize,
    debug: bool,
    overlays: usize,
}

/// A module builds its jobs without knowing the rest of the frame.
fn physics<'env>() -> FrameGraph<'env, World> {
    let mut graph = FrameGraph::new();
    graph.job("integrate").access(access!(World: &mut ticks)).run(|_, ticks| *ticks += 1);
    graph
}

fn main() -> Result<(), BoxError> {
    let fence = Arc::new(FiberCounter::new());
    let mut graph = FrameGraph::new();
    let due = graph.job("clock").access(access!(World: &mut lag_ms)).decide(|_, lag_ms| {
        let steps = (*lag_ms / STEP_MS).min(MOST_STEPS);
        *lag_ms -= steps * STEP_MS;
        steps
    });
    let physics = graph.subgraph("physics", physics()).repeat(due, MOST_STEPS).add();

    let debug = graph.job("debug?").access(access!(World: &debug)).decide(|_, debug| *debug);
    let overlay = graph.job("overlay").run_if(debug).access(access!(World: &mut overlays));
    let overlay = overlay.run(|_, overlays| *overlays += 1);

    let submit = graph.job("submit").after_all([physics, overlay]).run(|cx| {
        let ticket = fence.owned_ticket();
        cx.unpinned(|| thread::spawn(|| drop(ticket))); // stands in for the driver
    });
    let drawn = graph.job("fence").after(submit).gate(&*fence);
    graph.job("read back").after(drawn).run(|_| assert_eq!(fence.count(), 0));

    let (mut jobs, mut frame, mut world) = (JobSystem::new()?, graph.compile()?, World::default());
    for (elapsed_ms, debug, ticks) in [(4, false, 0), (16, true, 2), (100, false, 6)] {
        world.lag_ms += elapsed_ms;
        world.debug = debug;
        jobs.run(&mut frame, &mut world)?;
        println!("after {elapsed_ms} ms more: {} ticks", world.ticks);
        assert_eq!(world.ticks, ticks);
    }
    assert_eq!(world.overlays, 1);
    Ok(())
}
