//! The flags with which a program starts its job system.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use engine_jobs::JobSystem;

/// Parses a flag that counts something, from 1 to `max`.
pub fn count_up_to(max: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=max)
}

/// How to start the job system.
#[derive(Args, Debug)]
pub struct Startup {
    /// Threads that run jobs, the calling thread included [default: one for each core]
    #[arg(long, value_name = "N", value_parser = count_up_to(256))]
    workers: Option<usize>,

    /// Wait for a Tracy viewer before the first frame (needs `--features tracy`)
    #[arg(long)]
    wait_for_tracy: bool,
}

impl Startup {
    /// Builds the job system, and waits for the profiler if asked to.
    pub fn start(&self) -> Result<JobSystem> {
        ensure!(
            cfg!(feature = "tracy") || !self.wait_for_tracy,
            "--wait-for-tracy needs a build with `--features tracy`"
        );
        let jobs = match self.workers {
            Some(workers) => JobSystem::builder().workers(workers).build()?,
            None => JobSystem::new()?,
        };
        if self.wait_for_tracy {
            eprintln!("waiting for Tracy to connect");
            while !engine_jobs::profiler_connected() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        Ok(jobs)
    }
}
