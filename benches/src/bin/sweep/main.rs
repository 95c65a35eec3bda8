//! `sweep`: times what `versus` does not, to find what is slow or grows too fast.

mod composing;
mod declaring;
mod features;
mod fresh;
mod pairs;
mod running;
mod saving;
mod waiting;

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use engine_jobs_benches::cli::{self, Filter, Progress};
use engine_jobs_benches::method::{self, Rules};
use engine_jobs_benches::report;
use engine_jobs_benches::systems::Peer;
use engine_jobs_benches::targets::TIE;
use engine_jobs_tools::startup::count_up_to;

/// Times fresh graphs against rayon, every feature at three sizes, a crowded machine and the
/// recorder. Run nothing else meanwhile.
#[derive(Parser)]
#[command(name = "sweep", version)]
struct Options {
    /// Parts of case names to run, such as `fresh`, `access/` or `crowded`
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,

    /// Threads that run jobs, the caller included. The crowded cases go by the cores instead
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = count_up_to(256))]
    workers: usize,

    /// Time for each case
    #[arg(long, value_name = "X", default_value = "0.4", value_parser = cli::seconds)]
    seconds: Duration,
}

fn main() -> ExitCode {
    cli::exit_code(run(&Options::parse()).map(|()| true))
}

fn run(options: &Options) -> Result<()> {
    let mut graphs = fresh::cases(options.workers)?;
    let mut features =
        [declaring::FEATURES, running::FEATURES, composing::FEATURES, waiting::FEATURES].concat();
    let mut pairs = pairs::crowded(thread::available_parallelism()?.get())?;
    pairs.extend(pairs::recorded(options.workers)?);
    let names = (graphs.iter().map(|case| case.name.as_str()))
        .chain(features.iter().map(|feature| feature.name))
        .chain(pairs.iter().map(|pair| pair.name.as_str()))
        .chain([saving::NAME]);
    let width = names.clone().map(str::len).max().unwrap_or(0);
    let filter = Filter::new(&options.filters, names)?;
    graphs.retain(|case| filter.admits(&case.name));
    features.retain(|feature| filter.admits(feature.name));
    pairs.retain(|pair| filter.admits(&pair.name));

    let saves = filter.admits(saving::NAME);
    let count = graphs.len() + features.len() + pairs.len() + usize::from(saves);
    let progress = Progress::new(count, false)?;
    let rules = Rules { time: options.seconds, peers: &[Peer::Rayon], state: None };
    let mut marked = Vec::new();
    let mut print = |name: &str, row: String, mark: Option<&str>| {
        marked.extend(mark.map(|mark| format!("\n  {mark} {name}")));
        progress.print(format!("{row} {}", mark.unwrap_or_default()).trim_end())
    };
    let heading = |is_empty, text| if is_empty { Ok(()) } else { progress.print(text) };

    heading(graphs.is_empty(), report::header(width))?;
    for case in &graphs {
        for cell in progress.during(&case.name, 1, || method::race([case], rules))? {
            let behind = cell.peers.iter().any(|peer| cell.ours.frame_ns > TIE * peer.frame_ns);
            print(&cell.name, report::row(&cell, width), behind.then_some("BEHIND"))?;
        }
    }
    heading(features.is_empty(), features::header(width))?;
    for feature in &features {
        let measure = || feature.measure(options.workers, options.seconds);
        let growth = progress.during(feature.name, 1, measure)?;
        print(feature.name, growth.row(width), growth.is_too_fast().then_some("GROWS"))?;
    }
    heading(pairs.is_empty(), pairs::header(width))?;
    for pair in &pairs {
        let loss = progress.during(&pair.name, 1, || pair.measure(rules))?;
        print(&pair.name, loss.row(width), loss.is_too_large().then_some("MISSED"))?;
    }
    if saves {
        progress.print(progress.during(saving::NAME, 1, || saving::measure(options.workers))?)?;
    }
    progress.print(format!("\n{} marked{}", marked.len(), marked.concat()))
}
