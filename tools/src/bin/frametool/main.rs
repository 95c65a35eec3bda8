//! `frametool`: explains, draws, replays and simulates frames.

mod explain;
mod export;
mod generate;
mod output;
mod replay;
mod report;
mod simulate;
mod source;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Explains, draws, replays and simulates the frames of engine-jobs
#[derive(Parser)]
#[command(name = "frametool", version)]
enum Command {
    /// Say why a recorded frame was slow, and what would help
    Explain(explain::Options),
    /// Write a recording as one HTML page
    Report(report::Options),
    /// Write a recording as a Chrome trace, a DOT graph or a workload
    Export(export::Options),
    /// Predict frame times for 1 to 64 workers, or with a job split or an edge dropped
    Simulate(simulate::Options),
    /// Run a workload as calibrated CPU work, and print its frame times beside the floor
    Replay(replay::Options),
    /// Write a synthetic workload
    Generate(generate::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Explain(options) => explain::run(&options),
        Command::Report(options) => report::run(&options),
        Command::Export(options) => export::run(&options),
        Command::Simulate(options) => simulate::run(&options),
        Command::Replay(options) => replay::run(&options),
        Command::Generate(options) => generate::run(&options),
    };
    match outcome {
        Err(error) if !reader_left(&error) => {
            eprintln!("error: {}", output::for_a_terminal(&format!("{error:#}")));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// As in `frametool generate wide | head`.
fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Parses a flag that takes a number from 0 to `max`.
fn number_up_to(max: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| (0.0..=max).contains(number));
        number.ok_or_else(|| format!("expected a number from 0 to {max}"))
    }
}
