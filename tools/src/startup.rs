//! The flags with which a program starts its job system.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use engine_jobs::{Builder, Event, JobSystem, Observer, Recorder};

/// `--record` keeps this many of the last frames, in rings of this size.
const FRAMES_RECORDED: usize = 300;
const RECORDER_BYTES: usize = 128 << 20;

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

    /// Save the last 300 frames for `frametool explain`
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
}

/// A job system started by [`Startup`].
pub struct Started {
    /// The system.
    pub jobs: JobSystem,
    record: Option<(Recorder, PathBuf)>,
    /// Only if Tracy was waited for.
    waits: Option<Arc<Waits>>,
}

/// Counts the waits that have ended. A join that keeps its thread ends one with no switch.
#[derive(Default)]
struct Waits(AtomicU64);

impl Observer for Waits {
    fn is_listening(&self) -> bool {
        false
    }

    fn on_event(&self, _: Option<usize>, event: &Event<'_>) {
        if let Event::Resumed { .. } = event {
            self.0.fetch_add(1, Relaxed);
        }
    }
}

impl Startup {
    /// Builds the job system, and waits for the profiler if asked to. No more than the last `frames`
    /// frames are recorded.
    pub fn start(&self, mut builder: Builder, frames: usize) -> Result<Started> {
        ensure!(
            cfg!(feature = "tracy") || !self.wait_for_tracy,
            "--wait-for-tracy needs a build with `--features tracy`"
        );
        if let Some(workers) = self.workers {
            builder = builder.workers(workers);
        }
        let mut record = None;
        if let Some(path) = &self.record {
            // Finding this out at the end would lose the whole run.
            let has_folder = std::path::absolute(path)?.parent().is_some_and(|up| up.is_dir());
            ensure!(has_folder, "--record {}: there is no such folder", path.display());
            ensure!(!path.is_dir(), "--record {}: that is a folder", path.display());
            let frames = frames.clamp(1, FRAMES_RECORDED);
            let recorder = Recorder::builder().frames(frames).memory(RECORDER_BYTES).build();
            builder = builder.observer(recorder.clone());
            record = Some((recorder, path.clone()));
        }
        let waits = self.wait_for_tracy.then(Arc::<Waits>::default);
        let jobs = waits.iter().cloned().fold(builder, Builder::observer).build()?;
        if self.wait_for_tracy {
            eprintln!("waiting for Tracy to connect");
            while !engine_jobs::profiler_connected() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        Ok(Started { jobs, record, waits })
    }
}

impl Started {
    /// Saves the recording, and says on standard error what was traced. Background jobs that are still
    /// running then are not counted.
    pub fn finish(mut self) -> Result<()> {
        if let Some(waits) = self.waits.as_ref().map(|waits| waits.0.load(Relaxed)) {
            let engine_jobs::Stats { observed_jobs, switches, steals, .. } = self.jobs.stats();
            eprintln!(
                "traced {observed_jobs} jobs, {waits} waits, {switches} switches and {steals} steals"
            );
        }
        self.save_recording()
    }

    /// Saves the frames so far, if `--record` was given, and no later ones.
    pub fn save_recording(&mut self) -> Result<()> {
        if let Some((recorder, path)) = self.record.take() {
            let recording = recorder.save(&path).wait()?;
            eprintln!("recorded {} frames in {}", recording.frames.len(), path.display());
            if recording.frames_lost > 0 {
                eprintln!("the rings were full: {} earlier frames are lost", recording.frames_lost);
            }
        }
        Ok(())
    }
}
