//! A thread that wakes a few times a second to see that no call hangs in silence.
//!
//! It measures in its own rounds rather than by the clock, so a debugger's pause counts as one.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use super::deadlock::break_cycles;
use super::report::Report;
use super::threads::Threads;
use crate::base::atomic::Relaxed;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::threading::Once;
use crate::sync::{FiberCounter, FiberEvent, ThisThread};
use crate::worker::{Pool, Snapshot, Snapshotter};

pub(super) type StallHook = Arc<dyn Fn(&Report) + Send + Sync>;

const LONGEST_ROUND: Duration = Duration::from_millis(250);
/// After a failure, a wait gets this long for its signal before it is taken to be in vain.
const GRACE: Duration = Duration::from_millis(750);

pub(super) struct Watchdog {
    threads: Arc<Threads>,
    stall_after: Duration,
    on_stall: StallHook,
    started: Once,
    stop: FiberEvent,
}

impl Watchdog {
    pub fn new(threads: Arc<Threads>, stall_after: Duration, on_stall: StallHook) -> Arc<Self> {
        Arc::new(Self {
            threads,
            stall_after,
            on_stall,
            started: Once::new(),
            stop: FiberEvent::new(),
        })
    }

    /// Starts the thread, unless it has been, and waits until it has done its allocating.
    pub fn start(self: &Arc<Self>, pool: &Arc<Pool>) -> Result<()> {
        let mut result = Ok(());
        self.started.call_once(|| {
            let (watchdog, pool) = (self.clone(), pool.clone());
            let starting = Arc::new(FiberCounter::new());
            let ticket = starting.owned_ticket();
            let watch = move || {
                let surveyor = Snapshotter::new(&pool);
                crate::worker::Worker::warm_up_thread();
                drop(ticket);
                watchdog.watch(&pool, surveyor);
            };
            result = (self.threads.spawn("jobs-watchdog".into(), None, watch))
                .and_then(|()| starting.wait(&ThisThread));
        });
        result
    }

    pub fn stop(&self) {
        self.stop.set();
    }

    fn round(&self) -> Duration {
        (self.stall_after / 4).min(LONGEST_ROUND)
    }

    fn rounds_in(&self, duration: Duration) -> u32 {
        duration.div_duration_f64(self.round()).ceil() as u32
    }

    fn watch(&self, pool: &Pool, mut surveyor: Snapshotter<'_>) {
        let (mut call, mut progress, mut still_for, mut blocked_for) = (0, 0, 0u32, 0u32);
        // A stall is reported again only if jobs have moved and then come to rest somewhere else.
        let mut reported_at = None;
        while self.stop.wait_timeout(&ThisThread, self.round()).is_err() {
            let same_call = std::mem::replace(&mut call, pool.calls.load(Relaxed)) == call;
            let moved = std::mem::replace(&mut progress, pool.progress()) != progress;
            still_for = if moved { 0 } else { still_for.saturating_add(1) };
            let is_blocked = pool.caller_is_blocked.load(Relaxed) && same_call;
            blocked_for = if is_blocked { blocked_for.saturating_add(1) } else { 0 };
            if !same_call || !pool.is_in_call() {
                still_for = 0;
                if pool.background.live.value() == 0 {
                    reported_at = None;
                    continue;
                }
            }
            let report = surveyor.survey(|snapshot| {
                self.end_hopeless_waits(snapshot);
                let is_at_rest = still_for >= self.rounds_in(self.stall_after);
                let holds_up_a_job = blocked_for > self.rounds_in(self.stall_after)
                    && snapshot.jobs().any(|job| job.worker == 0);
                let is_stalled = holds_up_a_job || self.is_stalled(snapshot, is_at_rest);
                reported_at =
                    reported_at.filter(|&at| is_stalled && (at == progress || !is_at_rest));
                (is_stalled && reported_at.is_none()).then(|| {
                    reported_at = Some(progress);
                    Report::of(snapshot)
                })
            });
            if let Some(report) = report {
                // The hook's panic has been printed, and deadlocks still need breaking.
                let _ = panic::catch_unwind(AssertUnwindSafe(|| (self.on_stall)(&report)));
            }
        }
    }

    fn end_hopeless_waits(&self, snapshot: &Snapshot<'_>) {
        let mut may_be_deadlocked = false;
        for job in snapshot.jobs() {
            if job.waits_for_a_signal() {
                may_be_deadlocked |= job.age() > 0 && job.needs().is_some();
                if job.age_under_failure() >= self.rounds_in(GRACE) {
                    let text = "was cancelled: a job that might have ended its wait has failed";
                    job.fail(Error::new(ErrorKind::Cancelled, text));
                }
            }
            job.grow_older();
        }
        if may_be_deadlocked {
            break_cycles(snapshot);
        }
    }

    fn is_stalled(&self, snapshot: &Snapshot<'_>, is_at_rest: bool) -> bool {
        let rounds = self.rounds_in(self.stall_after);
        if snapshot
            .jobs()
            .any(|job| job.waits_for_a_signal() && job.age() > rounds && !job.is_unhurried())
        {
            return true;
        }
        // With nothing moving, a thread that is held counts; a lone long `enter` does not.
        is_at_rest
            && snapshot.jobs().any(|job| job.waits_for().is_none())
            && snapshot
                .jobs()
                .any(|job| !job.is_unhurried() && (!job.is_root() || job.waits_for().is_some()))
    }
}
