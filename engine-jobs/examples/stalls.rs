//! A stall is reported and goes on waiting; a deadlock fails the frame. Both name jobs and lines.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use engine_jobs::{
    BoxError, ErrorKind, FiberCounter, FiberEvent, FiberMutex, FrameGraph, JobSystem,
};

fn stall() -> Result<(), BoxError> {
    let fence = Arc::new(FiberEvent::new());
    let (log, reports) = mpsc::channel();
    let mut jobs = JobSystem::builder()
        .stall_after(Duration::from_millis(100))
        .on_stall({
            let fence = fence.clone();
            move |report| {
                let _ = log.send(report.clone());
                fence.set(); // The slow GPU of this example answers only now.
            }
        })
        .build()?;

    let mut graph = FrameGraph::new();
    graph.job("read back").try_run(|cx| Ok(fence.wait(cx)?));
    jobs.run(&mut graph.compile()?, &mut ())?;

    let report = reports.try_iter().last().expect("the stall was reported");
    print!("stalled:\n{report}");
    assert_eq!(&*report.jobs[0].name, "read back");
    // Any thread can ask for the same report at any time.
    assert!(jobs.handle().dump().jobs.is_empty());
    Ok(())
}

fn deadlock() -> Result<(), BoxError> {
    let (bodies, sounds) = (FiberMutex::new(()), FiberMutex::new(()));
    // Makes the unlucky timing certain: each job has one lock before either asks for the other.
    let both_locked = &FiberCounter::new();
    both_locked.add(2);

    let mut graph = FrameGraph::new();
    for (name, first, second) in [("physics", &bodies, &sounds), ("audio", &sounds, &bodies)] {
        graph.job(name).try_run(move |cx| {
            let _first = first.lock(cx)?;
            both_locked.done();
            both_locked.wait(cx)?;
            let _second = second.lock(cx)?;
            Ok(())
        });
    }
    let error = JobSystem::new()?.run(&mut graph.compile()?, &mut ()).unwrap_err();
    println!("{error}");
    assert_eq!(error.kind(), ErrorKind::Deadlock);
    Ok(())
}

fn main() -> Result<(), BoxError> {
    stall()?;
    deadlock()
}
