//! A worker that has no stack to start a job on: back-pressure first, then errors.

use std::time::{Duration, Instant};

use super::worker::Worker;
use crate::base::atomic::Relaxed;
use crate::base::error::{Error, ErrorKind};
use crate::base::stack::Stack;
use crate::base::threading::{self, thread};
use crate::worker::fiber::ready::ReadyList;
use crate::worker::idle::sleepers::Sleeper;

const SPINS: u32 = 200;
const NAP: Duration = Duration::from_micros(200);
/// How long no job may start anywhere before waiting is given up: when nothing else moves either,
/// and when jobs run, poll or have timers, and so may yet free a stack.
const PATIENCE_WHEN_STILL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
/// A longer gap between two checks counts as this much, so a debugger's pause fails no frame.
const LONGEST_GAP: Duration = Duration::from_millis(10);

/// How long a worker has needed a stack with no job starting anywhere. It outlasts one wait, since
/// fibers that poll keep interrupting those.
#[derive(Clone, Copy, Default)]
pub(crate) struct StackShortage {
    checked_at: Option<Instant>,
    jobs_started: u64,
    progress: u64,
    lasted: Duration,
    still_for: Duration,
}

impl Worker {
    /// Returns a stack, or `None` once one of this worker's fibers is ready.
    #[cold]
    pub(crate) fn wait_for_a_stack(&self) -> Option<Stack> {
        let pool = self.pool();
        pool.starved.fetch_add(1, Relaxed);
        let mut spins = 0;
        let stack = loop {
            self.poll();
            if let Some(stack) = self.take_stack() {
                break Some(stack);
            }
            if self.famine_is_hopeless()
                && !self.fail_newest_wait(self.out_of_fibers())
                && let Some(stack) = pool.stacks.take_past_limit()
            {
                // No wait here can fail, so this is the only way on.
                break Some(stack);
            }
            if let Some(fiber) = self.ready[1..].iter().find_map(ReadyList::pop) {
                // SAFETY: it has just left its list.
                unsafe { self.ready[0].push(fiber) };
            }
            if self.pumping.get().is_some_and(|(end, first)| !first && end <= threading::now()) {
                self.finished.set(true);
            }
            self.pumping.set(self.pumping.get().map(|(end, _)| (end, false)));
            if self.has_ready() || self.finished.get() {
                break None;
            }
            spins += 1;
            if spins < SPINS { thread::yield_now() } else { thread::sleep(NAP) }
        };
        pool.starved.fetch_sub(1, Relaxed);
        stack
    }

    fn famine_is_hopeless(&self) -> bool {
        let (pool, old, now) = (self.pool(), self.famine.get(), threading::now());
        let has_errand = self.has_background_work() || self.has_errand_for_caller();
        if !self.sees_unstarted_work() && !self.sees_hidden_work() && !has_errand {
            return false;
        }
        let gap = old.checked_at.map_or(Duration::ZERO, |then| (now - then).min(LONGEST_GAP));
        let (jobs_started, progress) = (pool.jobs_started().max(old.jobs_started), pool.progress());
        let is_still = pool.sleepers.sleepers() + pool.starved.load(Relaxed) >= pool.workers.len()
            && self.timed_waits.borrow().is_empty();
        let lasted =
            if jobs_started == old.jobs_started { old.lasted + gap } else { Duration::ZERO };
        let still_for = match progress == old.progress {
            true => old.still_for + gap * u32::from(is_still),
            false => Duration::ZERO,
        };
        self.famine.set(StackShortage {
            checked_at: Some(now),
            jobs_started,
            progress,
            lasted,
            still_for,
        });
        if still_for > PATIENCE_WHEN_STILL || lasted > PATIENCE {
            pool.exhausted.store(true, Relaxed);
        }
        pool.exhausted.load(Relaxed)
    }

    fn out_of_fibers(&self) -> Error {
        let limit = self.pool().limits.max_fibers;
        let text = "could not go on waiting: every fiber is waiting and other jobs cannot start";
        let error = |advice| Error::new(ErrorKind::OverBudget, format!("{text}; {advice}"));
        match self.pool().stacks.refusal() {
            None => error(format!("raise `max_fibers`, which is {limit}")),
            Some((stacks, cause)) => {
                error(format!("`max_fibers` is {limit}, but there is memory for {stacks} stacks"))
                    .caused_by(cause)
            }
        }
    }
}
