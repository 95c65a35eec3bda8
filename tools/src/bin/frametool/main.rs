//! `frametool`: replays and generates frame workloads.

mod generate;
mod replay;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Replays and generates frame workloads for engine-jobs
#[derive(Parser)]
#[command(name = "frametool", version)]
enum Command {
    /// Run a workload as calibrated CPU work, and print its frame times beside the floor
    Replay(replay::Options),
    /// Write a synthetic workload
    Generate(generate::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Replay(options) => replay::run(&options),
        Command::Generate(options) => generate::run(&options),
    };
    match outcome {
        Err(error) if !reader_left(&error) => {
            eprintln!("error: {error:#}");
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
