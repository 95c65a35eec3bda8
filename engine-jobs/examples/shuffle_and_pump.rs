//! Shuffling finds a missing edge, and a host with one thread runs background work by hand.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use engine_jobs::{BoxError, FiberEvent, FrameGraph, JobSystem, Pumped};

/// The frames, out of 32, that drew before they had culled.
fn bad_frames(seed: u64, with_edge: bool) -> engine_jobs::Result<Vec<u32>> {
    let culled = AtomicBool::new(false);
    let mut graph = FrameGraph::new();
    let cull = graph.job("cull").run(|_| culled.store(true, Relaxed));
    let draw = graph.job("draw").after_all(with_edge.then_some(cull));
    draw.try_run(|_| if culled.load(Relaxed) { Ok(()) } else { Err("too early".into()) });

    let mut jobs = JobSystem::builder().workers(1).shuffle(seed).build()?;
    let mut frame = graph.compile()?;
    let fails = |_: &u32| {
        culled.store(false, Relaxed);
        jobs.run(&mut frame, &mut ()).is_err()
    };
    Ok((0..32).filter(fails).collect())
}

fn pump_until_still(jobs: &mut JobSystem) -> engine_jobs::Result<Pumped> {
    loop {
        match jobs.pump(Duration::from_millis(1))? {
            Pumped::MoreToDo => {} // The host would do its own work here.
            still => return Ok(still),
        }
    }
}

fn main() -> Result<(), BoxError> {
    let bad = bad_frames(7, false)?;
    println!("without the edge, these frames fail: {bad:?}");
    assert!(!bad.is_empty());
    assert_eq!(bad_frames(7, false)?, bad);
    assert!(bad_frames(7, true)?.is_empty());

    let mut jobs = JobSystem::builder().workers(1).build()?;
    let arrived = Arc::new(FiberEvent::new());
    let decode = jobs.background("decode").spawn({
        let arrived = arrived.clone();
        move |cx| arrived.wait(cx).map(|()| 42)
    });
    assert_eq!(pump_until_still(&mut jobs)?, Pumped::Blocked);
    arrived.set();
    assert_eq!(pump_until_still(&mut jobs)?, Pumped::Done);
    assert_eq!(decode.try_take().ok_or("it has not finished")???, 42);
    Ok(())
}
