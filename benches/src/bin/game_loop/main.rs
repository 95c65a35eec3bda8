//! `game_loop`: measures what a game needs around its graph, and prints each figure by its target.

mod background;
mod bench;
mod frames;
mod idle;
mod pinning;
mod pipeline;
mod resume;
mod uneven;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use engine_jobs_benches::cli::{self, Filter};
use engine_jobs_benches::report;
use engine_jobs_tools::generate::Shape;
use engine_jobs_tools::startup::count_up_to;

use background::{Loader, saturated};
use bench::Bench;
use frames::Pace;
use pinning::{Neighbour, Role};

type Case = (&'static str, fn(&mut Bench) -> Result<()>);

const CASES: &[Case] = &[
    ("pipeline", pipeline::two_halves),
    ("background/wide/yielding", |b| saturated(b, Shape::Wide, Pace::Hz60, Loader::Yields)),
    ("background/game/yielding", |b| saturated(b, Shape::Game, Pace::Hz60, Loader::Yields)),
    ("background/wide/unyielding", |b| saturated(b, Shape::Wide, Pace::Hz60, Loader::NeverYields)),
    ("background/game/unyielding", |b| saturated(b, Shape::Game, Pace::Hz60, Loader::NeverYields)),
    ("background/uncapped", |b| saturated(b, Shape::Wide, Pace::BackToBack, Loader::Yields)),
    ("background/mutex", background::shared_mutex),
    ("background/waiters", background::idle_waiters),
    ("background/sleepers", background::sleepers),
    ("resume/parent", resume::parent),
    ("resume/stolen-child", resume::stolen_child),
    ("resume/tied", resume::tied),
    ("idle/paused", idle::paused),
    ("pinning/two-games", |b| pinning::beside(b, Neighbour::Game)),
    ("pinning/busy-process", |b| pinning::beside(b, Neighbour::Busy)),
    ("uneven/slow-worker", uneven::slow_worker),
    ("uneven/spiking-loop", uneven::spiking_loop),
    ("uneven/sometimes-long", uneven::sometimes_long),
];

/// Measures pipelines, background work, resuming, idling and pinning. Run nothing else meanwhile.
#[derive(Parser)]
#[command(name = "game_loop", version)]
struct Options {
    /// Parts of case names to run, such as `idle` or `background/wide`
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,

    /// How many turns each of the things compared gets. More give a steadier p99
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = count_up_to(10_000))]
    rounds: usize,

    /// Exit with a failure if a target is missed
    #[arg(long)]
    check: bool,

    /// Act as a child process of the pinning cases
    #[arg(long, hide = true)]
    child: Option<Role>,
}

fn main() -> ExitCode {
    cli::exit_code(run(&Options::parse()))
}

fn run(Options { filters, rounds, check, child }: &Options) -> Result<bool> {
    if let Some(role) = child {
        return pinning::act(*role).map(|()| true);
    }
    let filter = Filter::new(filters, CASES.iter().map(|&(name, _)| name))?;
    let mut bench = Bench::new(*rounds);
    for &(name, case) in CASES {
        if filter.admits(name) {
            bench.begin(name)?;
            case(&mut bench)?;
        }
    }
    writeln!(io::stdout(), "{}", report::summary(&bench.verdicts))?;
    Ok(!check || bench.verdicts.iter().all(|verdict| verdict.met))
}
