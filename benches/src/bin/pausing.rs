//! `pausing`: what it costs to pause a task as a graph edge, a fiber or a future.
//!
//! Empty tasks start, all pause at once, and end. There is one worker, so that a time is the whole
//! cost. Each way gets its own process, so that it reuses no other's memory.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use engine_jobs::{FiberEvent, FrameGraph, JobSystem};
use engine_jobs_tools::stats::percentile;

const TASKS: usize = 10_000;
const FRAMES: usize = 51;

/// Prints the time and the resident memory of a paused task. Run nothing else meanwhile.
#[derive(Parser)]
#[command(name = "pausing", version)]
struct Options {
    /// The one way to measure; all of them by default
    way: Option<Way>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Way {
    Edge,
    Fiber,
    ScopedFuture,
    GraphFuture,
    BackgroundFuture,
}

/// Where the tasks pause until the last has come.
struct Meeting {
    arrived: AtomicUsize,
    complete: FiberEvent,
    /// Resident bytes when the first frame's tasks had all arrived.
    resident: OnceLock<Option<usize>>,
}

impl Meeting {
    fn arrive(&self) -> &FiberEvent {
        // With one worker, a load and a store are enough.
        let arrived = self.arrived.load(Relaxed) + 1;
        self.arrived.store(arrived, Relaxed);
        if arrived == TASKS {
            self.resident.get_or_init(resident_bytes);
            self.complete.set();
        }
        &self.complete
    }

    /// The median time of `frame`, in nanoseconds a task.
    fn time(&self, mut frame: impl FnMut() -> engine_jobs::Result<()>) -> Result<f64> {
        let mut times = Vec::new();
        for _ in 0..FRAMES {
            let start = Instant::now();
            frame()?;
            times.push(start.elapsed().as_nanos() as f64 / TASKS as f64);
            ensure!(self.arrived.swap(0, Relaxed) == TASKS, "a task did not run once");
            self.complete.reset();
        }
        percentile(&mut times, 50).context("no frame ran")
    }
}

fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}

fn time(way: Way, jobs: &mut JobSystem, meeting: &Arc<Meeting>) -> Result<f64> {
    let mut graph = FrameGraph::new();
    match way {
        Way::Edge => {
            let starts: Vec<_> =
                (0..TASKS).map(|_| graph.job("start").run(|_| _ = meeting.arrive())).collect();
            let met = graph.job("meet").after_all(starts).run(|_| {});
            (0..TASKS).for_each(|_| _ = graph.job("end").after(met).run(|_| {}));
        }
        Way::Fiber => {
            graph.job("spawn").run(|cx| {
                let task = |cx: &_| meeting.arrive().wait(cx).expect("nothing cancels the wait");
                cx.scope(|s| (0..TASKS).for_each(|_| s.spawn(move |cx| task(cx))));
            });
        }
        Way::ScopedFuture => {
            graph.job("spawn").run(|cx| {
                let task = || async { meeting.arrive().wait_async().await };
                cx.scope(|s| (0..TASKS).for_each(|_| s.spawn_future(task())));
            });
        }
        Way::GraphFuture => {
            for _ in 0..TASKS {
                graph.job("task").run_async(|| async {
                    meeting.arrive().wait_async().await;
                    Ok(())
                });
            }
        }
        Way::BackgroundFuture => {
            let task = |meeting: Arc<Meeting>| async move { meeting.arrive().wait_async().await };
            return meeting.time(|| {
                let spawn = |_| jobs.background("task").spawn_future(task(meeting.clone()));
                let tasks: Vec<_> = (0..TASKS).map(spawn).collect();
                while !tasks.iter().all(|task| task.is_finished()) {
                    jobs.pump(std::time::Duration::from_secs(1))?;
                }
                Ok(())
            });
        }
    }
    let mut frame = graph.compile()?;
    meeting.time(|| jobs.run(&mut frame, &mut ()))
}

fn measure(way: Way) -> Result<()> {
    let mut jobs = JobSystem::builder().workers(1).build()?;
    jobs.enter(|_| {})?;
    let (arrived, resident) = Default::default();
    let meeting = Arc::new(Meeting { arrived, complete: FiberEvent::new(), resident });
    let before = resident_bytes();
    let ns = time(way, &mut jobs, &meeting)?;
    let bytes = match before.zip(meeting.resident.get().copied().flatten()) {
        Some((before, paused)) => (paused.saturating_sub(before) / TASKS).to_string(),
        None => "-".to_owned(),
    };
    println!("{:16} {ns:8.1} ns {bytes:>6} bytes a task", format!("{way:?}"));
    Ok(())
}

fn main() -> Result<()> {
    if let Some(way) = Options::parse().way {
        return measure(way);
    }
    for way in Way::value_variants().iter().filter_map(Way::to_possible_value) {
        let status = Command::new(std::env::current_exe()?).arg(way.get_name()).status()?;
        ensure!(status.success(), "measuring {} failed", way.get_name());
    }
    Ok(())
}
