//! `versus`: races engine-jobs against its peers and prints the ratios.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use engine_jobs_benches::cases::{self, Case};
use engine_jobs_benches::{method, report, targets};
use engine_jobs_tools::startup::count_up_to;
use engine_jobs_tools::workload::Workload;
use indicatif::{ProgressBar, ProgressFinish};

/// Races engine-jobs against its peers. Run nothing else meanwhile.
///
/// Build with `--features all-peers` to race the cases that wait against tokio, bevy_tasks and may.
#[derive(Parser)]
#[command(name = "versus", version)]
struct Options {
    /// Parts of case names to run (such as `wide`, `tree/0` or `real`), and workload files (ending
    /// in `.json`) to add as real cases
    #[arg(value_name = "FILTER|FILE")]
    words: Vec<String>,

    /// Job sizes, in steps of the job body; a step is about 1.4 ns
    #[arg(long, value_name = "N,..", value_delimiter = ',', default_value = "0,30,200,2000")]
    #[arg(value_parser = clap::value_parser!(u64).range(..=1_000_000))]
    rounds: Vec<u64>,

    /// Threads for every system, the caller included. The targets are set for two
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = count_up_to(256))]
    workers: usize,

    /// Time for each case
    #[arg(long, value_name = "X", default_value = "1.8", value_parser = seconds)]
    seconds: Duration,

    /// Print every system's times as JSON
    #[arg(long)]
    json: bool,

    /// Exit with a failure if a target is missed
    #[arg(long)]
    check: bool,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn main() -> ExitCode {
    run(&Options::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    let cases = select(options)?;
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build; use --release for times that mean something");
    }
    let width = cases.iter().map(|case| case.name.chars().count()).max().unwrap_or(0);
    let bar = ProgressBar::new(cases.len() as u64).with_finish(ProgressFinish::AndClear);
    let print = |text: String| bar.suspend(|| writeln!(io::stdout(), "{text}"));

    if !options.json {
        print(report::header(width))?;
    }
    let mut cells = Vec::new();
    for case in cases {
        let cell = method::race(&case, options.seconds)?;
        if !options.json {
            print(report::row(&cell, width))?;
        }
        cells.push(cell);
        bar.inc(1);
    }
    let verdicts = targets::judge_all(&cells);
    print(if options.json { report::json(&cells, &verdicts) } else { report::summary(&verdicts) })?;

    let failed = options.check && verdicts.iter().any(|verdict| !verdict.met);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn select(options: &Options) -> Result<Vec<Case>> {
    let (files, filters): (Vec<_>, Vec<_>) =
        options.words.iter().map(String::as_str).partition(|word| word.ends_with(".json"));
    let real: Result<Vec<_>> = files.iter().map(|file| Workload::load(Path::new(file))).collect();
    let mut cases = cases::all(options.workers, &options.rounds, &real?)?;
    for filter in &filters {
        ensure!(
            cases.iter().any(|case| case.name.contains(filter)),
            "no case matches {filter:?}; the cases are {}",
            cases.iter().map(|case| case.name.as_str()).collect::<Vec<_>>().join(", ")
        );
    }
    cases.retain(|case| filters.is_empty() || filters.iter().any(|part| case.name.contains(part)));
    Ok(cases)
}
