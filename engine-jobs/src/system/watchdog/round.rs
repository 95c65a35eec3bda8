//! One round of the watchdog: whether to take a snapshot, and what to do about what it shows.

use super::deadlock::break_cycles;
use super::history::{Clock, History, Patience, Sample};
use super::jobs::{Activity, Jobs};
use crate::background::{Background, Urgency};
use crate::base::atomic::Relaxed;
use crate::base::threading::now;
use crate::system::report::Report;
use crate::worker::{FiberView, Snapshot, Snapshotter};

/// Snapshots get one part in this many of the time, but are at most so many rounds apart.
const SNAPSHOT_SHARE: u32 = 200;
const MOST_ROUNDS_APART: u32 = 16;

#[derive(Default)]
struct Watched {
    history: History,
    under_failure: Patience,
    without_stacks: Patience,
    held_up: Patience,
}

#[derive(Default)]
struct Findings {
    /// The frames' workers, and the background threads.
    pools: [Watched; 2],
    /// Whether a frame's job or a thread is waiting for background work.
    awaits_background: bool,
    /// A stall is reported again only if jobs have moved and then come to rest somewhere else.
    reported_at: Option<u64>,
}

pub(super) struct Watch<'a> {
    background: &'a Background,
    snapshotter: Snapshotter<'a>,
    next_snapshot: u32,
    call: Sample,
    findings: Findings,
}

impl<'a> Watch<'a> {
    pub fn new(background: &'a Background) -> Self {
        let snapshotter = Snapshotter::new(2 * background.frames.limits.workers);
        let (next_snapshot, call, findings) = Default::default();
        Self { background, snapshotter, next_snapshot, call, findings }
    }

    /// Returns a report if a stall has begun.
    pub fn check(&mut self, clock: Clock) -> Option<Report> {
        let needs_a_look = self.read_counters(clock);
        if needs_a_look == [false; 2] {
            self.findings.reported_at = None;
        }
        if needs_a_look == [false; 2] || clock.round < self.next_snapshot {
            return None;
        }
        let Self { background, snapshotter, findings, .. } = self;
        // Healthy frames are not stopped for the sake of background work.
        let leaves_frames = !needs_a_look[0] && !findings.pools[0].history.has_risky_waits;
        let start = now();
        let report = snapshotter.with(background.pools().skip(leaves_frames.into()), |snapshot| {
            findings.end_hopeless_waits(snapshot, background, clock);
            findings.is_new_stall(snapshot, clock).then(|| Report::of(snapshot))
        });
        let pause = clock.rounds_in((now() - start) * SNAPSHOT_SHARE);
        self.next_snapshot = clock.round + pause.min(MOST_ROUNDS_APART);
        report
    }

    /// Returns for each pool whether something may be wrong.
    fn read_counters(&mut self, clock: Clock) -> [bool; 2] {
        let (background, calls) = (self.background, &self.background.frames.calls);
        let awaits_background = background.urgent_waits.load(Relaxed) > 0;
        let is_long_call = self.call.update(calls.is_in_call().then(|| calls.number()), clock) > 0;
        // While it is waited for, background work is the frame's own.
        let awaited = background.pool().filter(|_| awaits_background);
        let help = background.urgent_turns.load(Relaxed)
            + awaited.map_or(0, |pool| pool.total(|counts| &counts.jobs));
        let is_awaited = is_long_call || awaits_background || background.has_guests();
        let helps = [is_awaited.then_some(help), Some(0)];
        self.findings.awaits_background = awaits_background;
        let mut needs_a_look = [false; 2];
        for (index, pool) in background.pools().enumerate() {
            let Watched { history, under_failure, without_stacks, held_up } =
                &mut self.findings.pools[index];
            history.read(pool, helps[index], clock);
            // A frame's job that fails is not counted, but then holds up its call.
            let may_have_failed = history.has_failures || index == 0 && history.stuck_for > 0;
            if !may_have_failed {
                under_failure.note(Activity::Working, clock);
            }
            if !history.is_starved() {
                without_stacks.note(Activity::Working, clock);
            }
            if !history.is_held_up() {
                held_up.note(Activity::Working, clock);
            }
            if !history.is_short_of_stacks {
                pool.status.is_out_of_stacks.store(false, Relaxed);
            }
            needs_a_look[index] = may_have_failed
                || history.is_starved()
                || history.is_held_up()
                || history.may_be_deadlocked();
        }
        needs_a_look
    }
}

impl Findings {
    fn end_hopeless_waits(
        &mut self,
        snapshot: Snapshot<'_>,
        background: &Background,
        clock: Clock,
    ) {
        let jobs = Jobs { all: snapshot.jobs(), round: clock.round };
        if self.pools.iter().any(|pool| pool.history.may_be_deadlocked()) && jobs.may_hold_a_cycle()
        {
            break_cycles(snapshot);
            self.pools.iter_mut().for_each(|pool| pool.history.note_search());
        }
        // Background work may be what a frame's job is waiting for, without saying so.
        let is_moving = background.pool().is_some() && self.pools[1].history.still_for == 0;
        let elsewhere = [is_moving, false].map(Activity::polling_if);
        for (index, (pool, watched)) in background.pools().zip(&mut self.pools).enumerate() {
            let jobs = jobs.only(|job| pool.has_worker(job.worker));
            let failed = jobs.only(FiberView::is_under_failure);
            let activity = failed.activity(self.awaits_background).min(elsewhere[index]);
            if watched.under_failure.note(activity, clock) {
                failed.cancel_hopeless_waits();
            }
            let activity =
                jobs.activity(self.awaits_background && index == 0).min(elsewhere[index]);
            if watched.without_stacks.note(activity, clock) {
                pool.status.is_out_of_stacks.store(true, Relaxed);
            }
            // The signal may yet come from outside, so this takes the longer patience.
            if watched.held_up.note(activity.min(Activity::Polling), clock) {
                jobs.fail_sealed_waits();
            }
        }
    }

    fn is_new_stall(&mut self, snapshot: Snapshot<'_>, clock: Clock) -> bool {
        let (frames, rounds) = (&self.pools[0].history, clock.rounds_in(clock.stall_after));
        let is_in_the_way = |job: &FiberView<'_>| {
            job.worker == 0 || job.local().is_none_or(|urgency: &Urgency| urgency.rank() == 0)
        };
        let in_the_way = Jobs { all: snapshot.jobs().filter(is_in_the_way), round: clock.round };
        let is_still = frames.still_for >= rounds;
        let is_stalled = frames.stuck_for >= rounds && in_the_way.are_stalled(rounds, is_still)
            || (self.pools.iter().map(|pool| &pool.history))
                .any(|pool| pool.is_short_of_stacks && pool.stuck_for >= rounds);
        let position = frames.position().unwrap_or(0);
        let is_known = self.reported_at.is_some_and(|at| at == position || !is_still);
        if !is_known || !is_stalled {
            self.reported_at = is_stalled.then_some(position);
        }
        is_stalled && !is_known
    }
}
