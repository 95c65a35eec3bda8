//! What the watchdog can tell about a pool from its counters alone.

use std::time::Duration;

use super::jobs::Activity;
use crate::base::atomic::Relaxed;
use crate::worker::Pool;

const LONGEST_ROUND: Duration = Duration::from_millis(250);
/// After a failure, or with no stack left, waits are given up once all the jobs concerned have been
/// at rest for the first of these times, or have done no more than poll for the second.
const PATIENCE_AT_REST: Duration = Duration::from_millis(750);
const PATIENCE_POLLING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub round: u32,
    pub stall_after: Duration,
}

impl Clock {
    pub fn new(stall_after: Duration) -> Self {
        Self { round: 0, stall_after }
    }

    pub fn tick(&mut self) {
        self.round += 1;
    }

    pub fn period(self) -> Duration {
        (self.stall_after / 4).min(LONGEST_ROUND)
    }

    pub fn rounds_in(self, duration: Duration) -> u32 {
        duration.div_duration_f64(self.period()).ceil() as u32
    }
}

/// A number, and the round in which it last changed.
#[derive(Default)]
pub(super) struct Sample {
    value: Option<u64>,
    changed_in: u32,
}

impl Sample {
    /// Returns for how many rounds it has been `value`. `None` always counts as a change.
    pub fn update(&mut self, value: Option<u64>, clock: Clock) -> u32 {
        if std::mem::replace(&mut self.value, value) != value || value.is_none() {
            self.changed_in = clock.round;
        }
        clock.round - self.changed_in
    }
}

/// The last rounds in which some jobs were working, and were at least polling.
#[derive(Default)]
pub(super) struct Patience {
    worked_in: u32,
    polled_in: u32,
}

impl Patience {
    /// Returns whether it has run out.
    pub fn note(&mut self, activity: Activity, clock: Clock) -> bool {
        match activity {
            Activity::Working => (self.worked_in, self.polled_in) = (clock.round, clock.round),
            Activity::Polling => self.polled_in = clock.round,
            Activity::AtRest => {}
        }
        clock.round - self.polled_in >= clock.rounds_in(PATIENCE_AT_REST)
            || clock.round - self.worked_in >= clock.rounds_in(PATIENCE_POLLING)
    }
}

/// One pool's counters, as of the latest round.
#[derive(Default)]
pub(super) struct History {
    ended: Sample,
    moved: Sample,
    shortages: u64,
    holdups: u64,
    /// Changes with anything that could close a cycle, and what it was at the last search for one.
    changes: u64,
    searched_at: u64,
    /// For how many rounds no job has ended, and none has resumed either.
    pub stuck_for: u32,
    pub still_for: u32,
    pub has_risky_waits: bool,
    pub is_short_of_stacks: bool,
    /// Whether a job that keeps its thread has held other work up.
    pub has_holdups: bool,
    pub has_failures: bool,
}

impl History {
    /// `help` counts as jobs that have ended. With `None`, nothing is expected of the pool.
    pub fn read(&mut self, pool: &Pool, help: Option<u64>, clock: Clock) {
        let ended = help.map(|help| help + pool.total(|counts| &counts.jobs));
        let [over, begun] = [1, 0].map(|end| pool.total(|counts| &counts.risky_waits[end]));
        let moves = begun + pool.total(|counts| &counts.switches);
        self.stuck_for = self.ended.update(ended, clock);
        self.still_for = self.moved.update(ended.map(|ended| ended + moves), clock);
        // A join that closes a cycle moves nothing, but its worker then goes to sleep.
        self.changes = moves + pool.total(|counts| &counts.sleeps);
        let has_risen = |seen: &mut u64, count: u64| std::mem::replace(seen, count) != count;
        self.is_short_of_stacks = has_risen(&mut self.shortages, pool.total(|it| &it.shortages));
        self.has_holdups = has_risen(&mut self.holdups, pool.total(|counts| &counts.holdups));
        self.has_risky_waits = help.is_some() && begun > over;
        self.has_failures = help.is_some() && pool.status.failures.load(Relaxed) > 0;
    }

    /// Changes whenever a job ends or resumes.
    pub fn position(&self) -> Option<u64> {
        self.moved.value
    }

    pub fn may_be_deadlocked(&self) -> bool {
        self.has_risky_waits && self.searched_at != self.changes
    }

    pub fn note_search(&mut self) {
        self.searched_at = self.changes;
    }

    pub fn is_held_up(&self) -> bool {
        self.has_holdups && self.stuck_for > 0
    }

    pub fn is_starved(&self) -> bool {
        self.is_short_of_stacks && self.stuck_for > 0
    }
}
