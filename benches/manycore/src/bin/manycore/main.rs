//! `manycore`: races engine-jobs against rayon on simulated cores.

mod calibration;
mod chart;
mod race;
mod simulator;
mod stalls;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use engine_jobs_benches::{cli, report};
use engine_jobs_manycore::frames::Frame;
use engine_jobs_tools::startup::count_up_to;

use race::Race;
use simulator::Simulator;
use stalls::SourceLines;

/// Races engine-jobs against rayon on simulated cores. The same build always gives the same figures.
#[derive(Parser)]
#[command(name = "manycore", version)]
struct Options {
    /// `layered`, `tree`, `loops`, `waits`, `futures`, `paced` or a workload file, each with the mean
    /// nanoseconds of its jobs after a colon, if that is to be changed
    #[arg(value_name = "FRAME[:NS]")]
    #[arg(default_values = ["layered:1000", "layered:5000", "tree:1000", "loops:1000", "waits:1000", "futures:1000", "paced:10000"])]
    frames: Vec<Frame>,

    /// The machines' cores
    #[arg(long, value_name = "N,..", value_delimiter = ',', default_value = "4,8,16,32,64")]
    #[arg(value_parser = count_up_to(120))]
    cores: Vec<usize>,

    /// Nanoseconds for a cache line to go from one core to another. The targets hold at 25, 50 and 100
    #[arg(long, value_name = "NS,..", value_delimiter = ',', default_value = "50")]
    #[arg(value_parser = clap::value_parser!(u64).range(..=10_000))]
    transfer: Vec<u64>,

    /// In each frame, make every job's cost differ at random by up to this many percent
    #[arg(long, value_name = "PERCENT", default_value_t = 0)]
    #[arg(value_parser = clap::value_parser!(u64).range(..=100))]
    jitter: u64,

    /// Name this many source lines at which engine-jobs waits longest for cache lines
    #[arg(long, value_name = "N", default_value_t = 0)]
    stalls: usize,

    /// Draw speed-up against cores in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,

    /// Exit with a failure if a target is missed
    #[arg(long)]
    check: bool,

    /// Compare two simulated cores with two real ones instead. Run nothing else meanwhile
    #[arg(long, conflicts_with_all = ["cores", "transfer", "jitter", "stalls", "chart", "check"])]
    calibrate: bool,
}

fn main() -> ExitCode {
    cli::exit_code(run(Options::parse()))
}

fn run(mut options: Options) -> Result<bool> {
    options.frames.iter().try_for_each(|frame| frame.workload().map(drop))?;
    options.cores.sort_unstable();
    let simulator = Simulator::build()?;
    if options.calibrate {
        options.frames.retain(|frame| !frame.is_paced());
        return calibration::calibrate(&simulator, &options.frames).map(|()| true);
    }
    let lines = SourceLines::of(&simulator.executable)?;
    let (mut races, mut verdicts) = (Vec::new(), Vec::new());
    println!("{}", race::HEADER);
    for &transfer_ns in &options.transfer {
        for frame in &options.frames {
            let race = Race::run(&simulator, frame, (transfer_ns, options.jitter), &options.cores)?;
            for cell in &race.cells {
                println!("{}", race.row(cell));
                lines.worst(cell, options.stalls).iter().for_each(|line| println!("{line}"));
                verdicts.extend(race.verdicts(cell));
            }
            races.push(race);
        }
    }
    println!("{}", report::summary(&verdicts));
    if let Some(path) = &options.chart {
        let failure = || format!("cannot write {}", path.display());
        std::fs::write(path, chart::speed_ups(&races)?).with_context(failure)?;
    }
    Ok(!options.check || verdicts.iter().all(|verdict| verdict.met))
}
