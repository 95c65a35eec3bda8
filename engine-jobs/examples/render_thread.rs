//! A worker that owns a graphics context, and a thread started from it that does not share its pin.

use std::cell::Cell;
use std::sync::mpsc;
use std::thread;

use engine_jobs::{BoxError, FrameGraph, JobSystem};

/// The first name goes to the first spawned worker.
const RENDER_WORKER: usize = 1;

thread_local! {
    /// Stands in for a context that is current on one thread, and counts its draws.
    static CONTEXT: Cell<Option<u32>> = const { Cell::new(None) };
}

fn main() -> Result<(), BoxError> {
    let (report, draws) = mpsc::channel();
    // Hooks run on spawned workers only, so there must be one.
    let mut jobs = JobSystem::builder()
        .workers(2)
        .named_worker("render")
        .on_worker_start(|worker| CONTEXT.set((worker == RENDER_WORKER).then_some(0)))
        .on_worker_stop(move |_| _ = report.send(CONTEXT.take()))
        .build()?;
    println!("pinned to {:?}", jobs.pinned_cpus());

    let mut compiler = None;
    let mut graph = FrameGraph::new();
    let cull = graph.job("cull").run(|_| {});
    graph.job("draw").after(cull).on_worker("render").run(|_| {
        assert_eq!(thread::current().name(), Some("render"));
        CONTEXT.set(CONTEXT.get().map(|draws| draws + 1));
    });
    graph.job("shaders").on_worker("render").run(|cx| {
        compiler.get_or_insert_with(|| cx.unpinned(|| thread::spawn(|| "compiled")));
    });

    let mut frame = graph.compile()?;
    (0..3).try_for_each(|_| jobs.run(&mut frame, &mut ()))?;
    drop((frame, jobs));
    assert_eq!(draws.recv()?, Some(3));
    assert_eq!(compiler.and_then(|thread| thread.join().ok()), Some("compiled"));
    Ok(())
}
