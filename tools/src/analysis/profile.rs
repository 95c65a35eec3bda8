//! Where a frame's time went.
//!
//! A moment at which every worker is busy is put down to the amount of work. A moment with workers
//! to spare is put down to whatever the critical path is doing then.

use std::collections::{BTreeMap, HashMap};

use super::timeline::SHORTEST_DELAY;
use super::{Analysis, BETWEEN_CALLS, State, Step, Turn};

/// Nanoseconds, which add up to the frame.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spent {
    pub work: u64,
    /// The path ran, or was queued behind other work on the only worker that it may use.
    pub serial: u64,
    pub outside: u64,
    pub delay: u64,
}

/// The sums for all jobs of one name.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub count: usize,
    pub work: u64,
    /// The longest running time of a single job, and that job.
    pub longest: u64,
    pub longest_job: u32,
    /// The job that ran longest on the path with workers to spare, and for how long.
    pub alone: (u64, u32),
    pub outside: u64,
    pub delay: u64,
    pub is_shared: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    pub path: Vec<Step>,
    pub spent: Spent,
    pub tasks: usize,
    pub work: u64,
    /// By the name's label.
    pub names: BTreeMap<u32, Totals>,
}

impl Profile {
    pub fn of_name(&self, name: u32) -> Totals {
        self.names.get(&name).copied().unwrap_or_default()
    }
}

impl Analysis<'_> {
    pub(crate) fn profile(&self, frame: usize) -> Profile {
        let mut profile = Profile { path: self.critical_path(frame), ..Profile::default() };
        for &index in &self.jobs_in[frame] {
            let (job, owner) = (self.job(index), self.owner(index));
            let work = Turn::all(job).map(|turn| turn.end - turn.start).sum();
            profile.tasks +=
                usize::from(self.root(index) == index && self.name(index) != BETWEEN_CALLS);
            profile.work = profile.work.saturating_add(work);
            let totals = profile.names.entry(job.name).or_default();
            totals.count += usize::from(owner == index);
            totals.work = totals.work.saturating_add(work);
            (totals.longest, totals.longest_job) =
                (totals.longest, totals.longest_job).max((work, index));
            totals.is_shared |= job.worker != self.job(owner).worker;
        }
        let mut alone = HashMap::<u32, u64>::new();
        for step in &profile.path {
            let Spent { work, serial, outside, delay } = self.spent_in(step);
            profile.spent.work += work;
            profile.spent.serial += serial;
            profile.spent.outside += outside;
            profile.spent.delay += delay;
            let totals = profile.names.entry(self.job(step.job).name).or_default();
            totals.outside += outside;
            totals.delay += if step.state == State::Returning { 0 } else { delay };
            if step.state == State::Running {
                let alone = alone.entry(step.job).or_default();
                *alone += serial;
                totals.alone = totals.alone.max((*alone, step.job));
            }
        }
        if profile.path.is_empty() {
            profile.spent.delay = self.length(frame);
        }
        profile
    }

    pub(crate) fn spent_in(&self, step: &Step) -> Spent {
        let (length, spare) = (step.length(), self.timeline.spare(&step.span));
        let rest = Spent { work: length - spare, ..Spent::default() };
        match step.state {
            State::Waiting { .. } => Spent { outside: spare, ..rest },
            State::Queued { is_tied: false } if length >= SHORTEST_DELAY => {
                Spent { delay: spare, ..rest }
            }
            State::Queued { is_tied: true } | State::Returning if length >= SHORTEST_DELAY => {
                let held = self.timeline.busy(step.worker, &step.span);
                let (delay, serial) = (length - held, spare.saturating_sub(length - held));
                Spent { work: held - serial, serial, outside: 0, delay }
            }
            State::Running | State::Queued { .. } | State::Returning => {
                Spent { serial: spare, ..rest }
            }
        }
    }
}
