//! Priorities within a frame, and background jobs that are polled, waited for and cancelled.

use std::sync::Mutex;

use engine_jobs::{BoxError, ErrorKind, FrameGraph, JobSystem, Priority};

fn priorities() -> Result<(), BoxError> {
    let order = Mutex::new(Vec::new());
    let mut graph = FrameGraph::new();
    for (name, priority) in [("stats", Priority::Low), ("audio", Priority::High)] {
        let order = &order;
        graph.job(name).priority(priority).run(move |_| order.lock().unwrap().push(name));
    }
    // With a second worker they would run side by side.
    JobSystem::builder().workers(1).build()?.run(&mut graph.compile()?, &mut ())?;
    assert_eq!(*order.lock().unwrap(), ["audio", "stats"]);
    Ok(())
}

fn main() -> Result<(), BoxError> {
    priorities()?;

    let mut jobs = JobSystem::builder().max_background(4).build()?;
    let level = jobs.background("load level").spawn(|cx| {
        // Each yield lets a frame have the worker, and fails once the job is cancelled.
        (0..100).take_while(|_| cx.yield_now().is_ok()).count()
    });
    let bake = jobs.background("bake").priority(Priority::Low).spawn(|cx| {
        loop {
            cx.yield_now()?;
        }
    });

    let mut graph = FrameGraph::new();
    graph.job("loading screen").run(|_| {});
    let mut frame = graph.compile()?;
    let chunks = loop {
        jobs.run(&mut frame, &mut ())?;
        if let Some(chunks) = level.try_take() {
            break chunks?;
        }
    };
    println!("loaded {chunks} chunks");
    assert_eq!(chunks, 100);

    bake.cancel();
    // The outer error says that it never started, the inner one that a yield failed.
    let baked: engine_jobs::Result<()> = jobs.enter(|cx| bake.wait(cx))?.flatten();
    assert_eq!(baked.unwrap_err().kind(), ErrorKind::Cancelled);

    // Dropping the system cancels whatever is left, and waits for it.
    let autosave = jobs.background("autosave").spawn(|cx| cx.sleep(std::time::Duration::MAX));
    while jobs.pump(std::time::Duration::from_millis(1))? != engine_jobs::Pumped::Blocked {}
    drop(jobs);
    assert!(autosave.is_finished());
    Ok(())
}
