//! `versus`: races engine-jobs against its peers and prints the ratios.

mod chart;
mod growth;
mod heap;
mod paced;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use engine_jobs_benches::cases::{self, Case, Kind};
use engine_jobs_benches::cli::{self, Filter, Progress};
use engine_jobs_benches::method::{self, Cell, Rules, State};
use engine_jobs_benches::report;
use engine_jobs_benches::systems::Peer;
use engine_jobs_benches::targets::{self, Verdict};
use engine_jobs_tools::startup::count_up_to;
use engine_jobs_tools::workload::Workload;
use serde::Serialize;

/// Races engine-jobs against its peers. Run nothing else meanwhile.
///
/// Every peer but rayon and chili needs a build with `--features all-peers`, and those in C++ also
/// need `benches/install-cpp-peers`.
#[derive(Parser)]
#[command(name = "versus", version)]
struct Options {
    /// Parts of case names to run (such as `wide`, `tree/0` or `real`), and workload files (ending
    /// in `.json`) to add as real cases
    #[arg(value_name = "FILTER|FILE")]
    words: Vec<String>,

    /// Job sizes, in steps of the job body; a step is a little over 1 ns
    #[arg(long, value_name = "N,..", value_delimiter = ',', default_value = "0,30,200,2000")]
    #[arg(value_parser = clap::value_parser!(u64).range(..=1_000_000))]
    rounds: Vec<u64>,

    /// Threads for every system, the caller included. The targets are set for two
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = count_up_to(256))]
    workers: usize,

    /// Time for each case
    #[arg(long, value_name = "X", default_value = "1.5", value_parser = cli::seconds)]
    seconds: Duration,

    /// Race only these peers
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    peers: Option<Vec<Peer>>,

    /// Wait a while for rounds in this state of the machine
    #[arg(long)]
    state: Option<State>,

    /// Write every time and verdict to this file; `-` prints them instead of the table
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Draw the `efficiency` cases in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,

    /// Exit with a failure if a target is missed, or a peer that it needs is absent
    #[arg(long)]
    check: bool,
}

/// All that a run has found; also its JSON.
#[derive(Default, Serialize)]
struct Findings {
    cells: Vec<Cell>,
    paced: Vec<paced::Side>,
    growth: Vec<growth::Step>,
    targets: Vec<Verdict>,
    absent: BTreeSet<String>,
}

fn main() -> ExitCode {
    cli::exit_code(run(&Options::parse()))
}

fn run(options: &Options) -> Result<bool> {
    let (files, parts): (Vec<_>, Vec<_>) =
        options.words.iter().cloned().partition(|word| word.ends_with(".json"));
    let real: Result<Vec<_>> = files.iter().map(|file| Workload::load(Path::new(file))).collect();
    let mut cases = cases::all(options.workers, &options.rounds, &real?)?;
    let others = growth::CASES.map(|(name, _)| name).into_iter().chain([paced::NAME]);
    let names = cases.iter().map(|case| case.name.as_str());
    let filter = Filter::new(&parts, names.chain(others.clone().map(|name| name as &str)))?;
    cases.retain(|case| filter.admits(&case.name));
    let sizes = cases.iter().filter(|case| case.kind == Kind::Efficiency).count();
    ensure!(options.chart.is_none() || sizes > 1, "--chart needs the `efficiency` cases");

    let json_only = options.json.as_deref() == Some(Path::new("-"));
    let count = cases.len() + others.filter(|name| filter.admits(name)).count();
    let progress = Progress::new(count, json_only)?;
    let findings = measure(options, &cases, &filter, &progress)?;
    progress.print(report::summary(&findings.targets))?;
    if !findings.absent.is_empty() {
        let absent = Vec::from_iter(findings.absent.iter().cloned()).join(", ");
        progress.print(format!("absent, so their targets are not settled: {absent}"))?;
    }
    drop(progress);

    let json = serde_json::to_string_pretty(&findings)?;
    match &options.json {
        Some(_) if json_only => writeln!(io::stdout(), "{json}")?,
        Some(path) => save(path, &json)?,
        None => {}
    }
    if let Some(path) = &options.chart {
        save(path, &chart::efficiency(&findings.cells)?)?;
    }
    let all_met = findings.targets.iter().all(|verdict| verdict.met);
    Ok(!options.check || all_met && findings.absent.is_empty())
}

fn save(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// Cases that miss a target are raced twice more, and the median counts.
fn race_again_if_missed(cases: &[Case], rules: Rules) -> Result<Vec<Cell>> {
    let mut races = vec![method::race(cases, rules)?];
    if targets::worst_ratio(&races[0]) > 1.0 {
        races.extend([method::race(cases, rules)?, method::race(cases, rules)?]);
        races.sort_by(|a, b| targets::worst_ratio(a).total_cmp(&targets::worst_ratio(b)));
    }
    Ok(races.swap_remove(races.len() / 2))
}

fn measure(
    options: &Options,
    cases: &[Case],
    filter: &Filter,
    progress: &Progress,
) -> Result<Findings> {
    let peers = options.peers.as_deref().unwrap_or(Peer::all());
    let rules = Rules { time: options.seconds, peers, state: options.state };
    let mut findings = Findings::default();
    let width = cases.iter().map(|case| case.name.chars().count()).max();
    width.map_or(Ok(()), |width| progress.print(report::header(width)))?;
    for together in cases.chunk_by(|a, b| a.kind == Kind::Efficiency && a.kind == b.kind) {
        let race = || race_again_if_missed(together, rules);
        for cell in progress.during(&together[0].name, together.len(), race)? {
            progress.print(report::row(&cell, width.unwrap_or(0)))?;
            report::other_peers(&cell).map_or(Ok(()), |line| progress.print(line))?;
            findings.absent.extend(cell.absent.clone());
            findings.cells.push(cell);
        }
    }
    findings.targets = targets::judge_all(&findings.cells);

    if filter.admits(paced::NAME) {
        let (sides, absent) =
            progress.during(paced::NAME, 1, || paced::measure(options.workers, rules))?;
        progress.print(paced::table(&sides))?;
        findings.targets.extend(paced::judge(&sides));
        findings.absent.extend(absent);
        findings.paced = sides;
    }
    for (name, shape) in growth::CASES.into_iter().filter(|(name, _)| filter.admits(name)) {
        let steps = progress.during(name, 1, || growth::measure(name, shape, options.workers))?;
        progress.print(growth::table(name, &steps))?;
        findings.targets.extend(growth::judge(&steps));
        findings.growth.extend(steps);
    }
    Ok(findings)
}
