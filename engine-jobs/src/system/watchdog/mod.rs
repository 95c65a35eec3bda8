//! A thread that wakes a few times a second to see that nothing hangs in silence, and to give unused
//! memory back.
//!
//! It reads only counters, until they show that something may be wrong; then it takes a snapshot. It
//! measures in its own rounds rather than by the clock, so a debugger's pause counts as one.

mod deadlock;
mod history;
mod jobs;
mod round;
mod trim;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use self::history::Clock;
use self::round::Watch;
use self::trim::Trimmer;
use super::report::Report;
use super::threads::Threads;
use crate::background::Background;
use crate::base::error::Result;
use crate::base::link;
use crate::base::threading::Once;
use crate::sync::{FiberCounter, FiberEvent, ThisThread};

pub(super) type StallHook = Arc<dyn Fn(&Report) + Send + Sync>;

/// On one worker, background work that nobody pumps or calls for runs free after this long.
const LONGEST_NEGLECT: Duration = Duration::from_secs(2);

pub(super) struct Watchdog {
    threads: Arc<Threads>,
    stall_after: Duration,
    on_stall: StallHook,
    started: Once,
    stop: FiberEvent,
}

impl Watchdog {
    pub fn new(threads: Arc<Threads>, stall_after: Duration, on_stall: StallHook) -> Arc<Self> {
        let (started, stop) = (Once::new(), FiberEvent::new());
        Arc::new(Self { threads, stall_after, on_stall, started, stop })
    }

    /// Starts the thread, unless it has been, and waits until it has done its allocating.
    pub fn start(self: &Arc<Self>, background: &Arc<Background>) -> Result<()> {
        let mut result = Ok(());
        self.started.call_once(|| {
            let (watchdog, background) = (self.clone(), background.clone());
            let starting = Arc::new(FiberCounter::new());
            let ticket = starting.owned_ticket();
            let watch = move || watchdog.watch(&background, || drop(ticket));
            result = (self.threads.spawn("jobs-watchdog".into(), None, watch))
                .map(|()| starting.block_thread());
        });
        result
    }

    /// A hook that starts it where no error can be returned.
    pub fn late_start(self: &Arc<Self>, of: &Arc<Background>) -> Box<dyn Fn() + Send + Sync> {
        let (watchdog, background) = (self.clone(), Arc::downgrade(of));
        Box::new(move || {
            if let Some(Err(error)) = background.upgrade().map(|it| watchdog.start(&it)) {
                eprintln!("engine-jobs: stalls and deadlocks will go unnoticed: {error}");
            }
        })
    }

    pub fn stop(&self) {
        self.stop.set();
    }

    fn watch(&self, background: &Background, on_ready: impl FnOnce()) {
        let mut clock = Clock::new(self.stall_after);
        let (mut watch, mut trimmer) = (Watch::new(background), Trimmer::default());
        link::parker();
        background.frames.pins.witness_here();
        on_ready();
        let is_stopped_within = |time| self.stop.wait_timeout(&ThisThread, time).is_ok();
        let (frames, mut last_call) = (&background.frames, None);
        loop {
            // Not while the game is paused.
            if last_call.replace(frames.calls.number()) != Some(frames.calls.number()) {
                frames.sleepers.try_timers(|time| _ = is_stopped_within(time));
            }
            if is_stopped_within(clock.period()) {
                return;
            }
            clock.tick();
            background.release_lockstep(self.stall_after.max(LONGEST_NEGLECT));
            if let Some(report) = watch.check(clock) {
                // The hook's panic has been printed, and deadlocks still need breaking.
                let _ = panic::catch_unwind(AssertUnwindSafe(|| (self.on_stall)(&report)));
            }
            trimmer.trim(background.pools(), clock);
        }
    }
}
