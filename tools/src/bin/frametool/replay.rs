//! `frametool replay`.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use engine_jobs::JobSystem;
use engine_jobs_tools::floor::floor_us;
use engine_jobs_tools::replay::{WARM_UP_FRAMES, replay};
use engine_jobs_tools::startup::{Startup, count_up_to};
use engine_jobs_tools::stats::FrameStats;
use engine_jobs_tools::workload::Workload;
use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;

use crate::number_up_to;
use crate::output::{ensure_apart, print};

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Options {
    /// The workload, as JSON of at most 256 MiB
    file: PathBuf,

    /// Frames to time, after the warm-up
    #[arg(long, value_name = "N", default_value_t = 300, value_parser = count_up_to(10_000_000))]
    frames: usize,

    /// Multiply every cost by this
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = number_up_to(1e6))]
    scale: f64,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    startup: Startup,
}

#[derive(Serialize)]
struct Report<'a> {
    name: &'a str,
    jobs: usize,
    edges: usize,
    workers: usize,
    frames: usize,
    work_us: f64,
    floor_us: f64,
    frame_us: FrameStats,
}

pub fn run(options: &Options) -> Result<()> {
    options.startup.record.iter().try_for_each(|record| ensure_apart(&options.file, record))?;
    let file = options.file.display();
    let workload = Workload::load(&options.file)?
        .scaled(options.scale)
        .with_context(|| format!("{file} at --scale {}", options.scale))?;
    let mut started = options.startup.start(JobSystem::builder(), options.frames)?;

    // The bar draws only when standard error is a terminal.
    let bar = ProgressBar::new((WARM_UP_FRAMES + options.frames) as u64)
        .with_finish(ProgressFinish::AndClear);
    let times = replay(&mut started.jobs, &workload, options.frames, move || bar.inc(1))
        .with_context(|| file.to_string())?;
    let workers = started.jobs.workers();
    started.finish()?;

    let report = Report {
        name: workload.name(),
        jobs: workload.jobs().len(),
        edges: workload.edges(),
        workers,
        frames: times.len(),
        work_us: workload.work_us(),
        floor_us: floor_us(&workload, workers),
        frame_us: FrameStats::of(&times).context("no frames ran")?,
    };
    print(&report, options.json)
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, jobs, edges, workers, frames, work_us, floor_us, frame_us } = self;
        writeln!(f, "workload  {name}: {jobs} jobs, {edges} edges, {work_us:.1} µs of work")?;
        writeln!(f, "frames    {frames}, each in the declared order")?;
        writeln!(f, "workers   {workers}")?;
        writeln!(f, "floor     {floor_us:.1} µs")?;
        writeln!(f, "frame     {frame_us}")?;
        write!(f, "overhead  {:.1} µs at p50", frame_us.p50 - floor_us)
    }
}
