//! Frames to run, and the loop that times them.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use engine_jobs::{Cx, Frame, FrameGraph};
use engine_jobs_benches::cases::{Node, lay_out};
use engine_jobs_benches::work::Work;
use engine_jobs_tools::generate::{Recipe, Shape};
use engine_jobs_tools::spin::Calibration;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::bench::WORKERS;

/// Frames at the start of each round, in which a system learns the costs and the rhythm.
pub const WARM_UP: usize = 10;
const PERIOD: Duration = Duration::from_nanos(1_000_000_000 / 60);

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Hz60,
    BackToBack,
}

/// Calls `frame` with its number, for the warm-up and `count` more, and returns the latter's times.
pub fn time(
    pace: Pace,
    count: usize,
    mut frame: impl FnMut(usize) -> Result<()>,
) -> Result<Vec<Duration>> {
    let mut times = Vec::with_capacity(WARM_UP + count);
    let mut due = Instant::now();
    for number in 0..WARM_UP + count {
        let start = Instant::now();
        frame(number)?;
        times.push(start.elapsed());
        if pace == Pace::Hz60 {
            due += PERIOD;
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    }
    Ok(times.split_off(WARM_UP))
}

/// A graph of 200 jobs with `work_us` in all.
pub fn generated(
    shape: Shape,
    work_us: f64,
    calibration: Calibration,
) -> Result<(Vec<Node>, Work)> {
    let spread = if shape == Shape::Game { 1.0 } else { 0.0 };
    let workload = Recipe { spread, ..Recipe::uniform(shape, 200) }.generate()?;
    let scale = work_us / workload.work_us();
    Ok(lay_out(&workload, |job| calibration.rounds(job.cost_us * scale)))
}

/// A frame of `count` independent jobs.
pub fn flat<'a>(count: usize, job: &'a (impl Fn(&Cx, usize) + Sync)) -> Result<Frame<'a, ()>> {
    let mut graph = FrameGraph::new();
    for index in 0..count {
        graph.job("job").run(move |cx| job(cx, index));
    }
    Ok(graph.compile()?)
}

/// The same frame on rayon, where any job can be stolen by itself. Call it inside the pool.
pub fn flat_on_rayon(count: usize, job: impl Fn(usize) + Send + Sync) {
    (0..count).into_par_iter().with_max_len(1).for_each(job);
}

/// Runs a whole round inside a new pool, so that no frame pays to get in, and ends its threads.
pub fn on_rayon<R: Send>(round: impl FnOnce() -> Result<R> + Send) -> Result<R> {
    let inside = |pool: &ThreadPool| pool.install(round);
    ThreadPoolBuilder::new().num_threads(WORKERS).build_scoped(|thread| thread.run(), inside)?
}
