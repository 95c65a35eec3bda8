//! Measures a play session, then runs it within a fixed budget, on the engine's own threads.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use engine_jobs::{BoxError, FrameGraph, JobSystem};

const WORKERS: usize = 2;
const AGENTS: usize = 40;
const FRAMES: usize = 10;

fn play(jobs: &mut JobSystem) -> Result<(), BoxError> {
    let moves = AtomicUsize::new(0);
    let mut graph = FrameGraph::new();
    graph.job("agents").try_run(|cx| {
        Ok(cx.group(|group| {
            for _ in 0..AGENTS {
                group.spawn(|cx| {
                    cx.sleep(Duration::from_millis(1))?; // Waits for a path query.
                    moves.fetch_add(1, Relaxed);
                    Ok(())
                });
            }
        })?)
    });
    let mut frame = graph.compile()?;
    for _ in 0..FRAMES {
        jobs.run(&mut frame, &mut ())?;
    }
    assert_eq!(moves.load(Relaxed), AGENTS * FRAMES);
    Ok(())
}

fn main() -> Result<(), BoxError> {
    // During development the pools grow as needed.
    let mut jobs = JobSystem::builder().workers(WORKERS).build()?;
    play(&mut jobs)?;
    let measured = jobs.stats();
    println!("{measured:#?}");
    drop(jobs);

    // The shipped game reserves twice the peaks at the start.
    let (started, threads) = mpsc::channel();
    let mut jobs = JobSystem::builder()
        .workers(WORKERS)
        .max_fibers(2 * measured.peak_fibers)
        .max_jobs(2 * measured.peak_jobs)
        .max_large_stacks((2 * measured.peak_large_stacks).max(1))
        .fixed_budget()
        .spawn_with(move |spec| {
            println!("the engine starts {}", spec.name());
            let thread = thread::Builder::new().name(spec.name().into()).spawn(|| spec.run())?;
            started.send(thread).map_err(std::io::Error::other)
        })
        .build()?;
    play(&mut jobs)?;
    assert!(jobs.stats().peak_jobs <= 2 * measured.peak_jobs);

    drop(jobs); // Each `spec.run()` now returns.
    let ended = threads.try_iter().filter_map(|thread| thread.join().ok()).count();
    assert_eq!(ended, 2 * WORKERS, "the watchdog, the background threads and the other workers");
    Ok(())
}
