//! What every job is doing, in words.

use std::collections::HashMap;
use std::fmt;
use std::panic::Location;

use crate::background::Urgency;
use crate::base::backtrace::Backtrace;
use crate::base::name::JobName;
use crate::worker::{Awaited, FiberView, Snapshot};

const MOST_TRACED: usize = 256;

pub(super) const SEAL_ADVICE: &str = "a wait with `ThisThread`, or through `Cx::with_current`, blocks its \
    thread. To suspend instead, pass the job's own `Cx`, or use the `unsafe` form, `Cx::with_current_unchecked`";

/// The jobs that have started and not ended. Print it to see what each waits on, and where.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Ordered by worker.
    pub jobs: Vec<JobState>,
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
    /// Whether it is a background job, or a child of one.
    pub is_background: bool,
    /// Whether no other job can use its worker: it is running, is in a join, or waits and blocks.
    pub has_thread: bool,
    /// The calls that it waits in. Of the jobs with one name that wait at one line, only the first 256 have
    /// this, since the workers stand still while it is read.
    pub backtrace: Backtrace,
}

impl JobState {
    pub(super) fn of(job: &FiberView<'_>) -> Self {
        let (waits_for, is_background) =
            (job.awaited().map(Awaited::describe), job.local::<Urgency>().is_some());
        Self {
            name: job.name(),
            worker: job.worker,
            waits_for,
            location: job.site(),
            is_background,
            has_thread: job.is_blocked || waits_for.is_none(),
            backtrace: Backtrace::default(),
        }
    }
}

impl Report {
    pub(super) fn of(snapshot: Snapshot<'_>) -> Self {
        let is_a_job = |job: &FiberView<'_>| job.awaited() != Some(Awaited::Frame);
        let mut traced = HashMap::<_, usize>::new();
        let state = |job: FiberView<'_>| {
            let state = JobState::of(&job);
            let alike = traced.entry((state.name.clone(), state.location)).or_default();
            *alike += 1;
            if *alike > MOST_TRACED {
                state
            } else {
                JobState { backtrace: job.backtrace(), ..state }
            }
        };
        Self { jobs: snapshot.jobs().filter(is_a_job).map(state).collect() }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "job {:?} on worker {} ", self.name, self.worker)?;
        match self.waits_for {
            Some(what) if self.has_thread => write!(f, "keeps its thread and waits for {what}")?,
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
                Some(1) => write!(f, "  {job}\n{:6}", job.backtrace)?,
                Some(count) => write!(f, "  {job} ({count} such jobs)\n{:6}", job.backtrace)?,
                None => {}
            }
        }
        let shares_a_worker = |running: &JobState| {
            self.jobs.iter().any(|job| job.worker == running.worker && !job.has_thread)
        };
        if self.jobs.iter().filter(|job| job.has_thread).any(shares_a_worker) {
            f.write_str(
                "  A suspended job cannot go on while another blocks its worker. If it holds a \
                 thread's lock across its wait, use a FiberMutex instead.\n",
            )?;
        }
        if self.jobs.iter().any(|job| job.worker == 0 && job.is_background) {
            f.write_str(
                "  A call cannot return while a background job is on the main thread. To wait for \
                 a later frame there, use `spawn_future`.\n",
            )?;
        }
        Ok(())
    }
}
