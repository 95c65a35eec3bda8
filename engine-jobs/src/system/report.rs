//! What every job is doing, in words.

use std::collections::HashMap;
use std::fmt;
use std::panic::Location;

use crate::base::name::JobName;
use crate::worker::{Awaited, FiberView, Snapshot};

/// The jobs that have started and not ended. Print it to see what each waits on, and where.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Ordered by worker.
    pub jobs: Vec<JobState>,
    /// Whether worker 0, the thread that built the system, is in a wait with `ThisThread`.
    pub caller_is_blocked: bool,
}

/// One job in a [`Report`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct JobState {
    /// Its name. A child goes by its parent's.
    pub name: JobName,
    /// The worker that it is on.
    pub worker: usize,
    /// What it is suspended on, such as "a FiberEvent". With `None` it has the thread: it is
    /// running, or blocked in a call that the scheduler cannot see.
    pub waits_for: Option<&'static str>,
    /// The line of the wait, if known.
    pub location: Option<&'static Location<'static>>,
}

impl JobState {
    pub(super) fn of(job: &FiberView<'_>) -> Self {
        let (awaited, location) = job.waits_for().unzip();
        let waits_for = awaited.map(Awaited::describe);
        Self { name: job.name(), worker: job.worker, waits_for, location: location.flatten() }
    }
}

impl Report {
    pub(super) fn of(snapshot: &Snapshot<'_>) -> Self {
        let is_a_job = |job: &FiberView<'_>| !job.is_frame();
        let jobs = snapshot.jobs().filter(is_a_job).map(|job| JobState::of(&job)).collect();
        Self { jobs, caller_is_blocked: snapshot.caller_is_blocked() }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "job {:?} on worker {} ", self.name, self.worker)?;
        match self.waits_for {
            Some(what) => write!(f, "waits for {what}")?,
            None => f.write_str("is running, or blocks its thread")?,
        }
        self.location.map_or(Ok(()), |location| write!(f, " at {location}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut alike = HashMap::<_, usize>::new();
        self.jobs.iter().for_each(|job| *alike.entry(job).or_default() += 1);
        for job in &self.jobs {
            match alike.remove(job) {
                Some(1) => writeln!(f, "  {job}")?,
                Some(count) => writeln!(f, "  {job} ({count} such jobs)")?,
                None => {}
            }
        }
        let shares_a_worker = |running: &JobState| {
            self.jobs.iter().any(|job| job.worker == running.worker && job.waits_for.is_some())
        };
        if self.jobs.iter().filter(|job| job.waits_for.is_none()).any(shares_a_worker) {
            f.write_str(
                "  A suspended job cannot go on while another blocks its worker. If it holds a \
                 thread's lock across its wait, use a FiberMutex instead.\n",
            )?;
        }
        if self.caller_is_blocked && self.jobs.iter().any(|job| job.worker == 0) {
            f.write_str("  Worker 0 is in a wait with `ThisThread`, so none of its jobs can go on. Wait inside `enter` instead.\n")?;
        }
        Ok(())
    }
}
