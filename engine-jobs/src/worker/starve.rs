//! A worker that has no stack to start a job on: back-pressure first, then errors.

use std::time::Duration;

use super::beds::Sleeper;
use super::drive::Worker;
use crate::base::atomic::Relaxed;
use crate::base::error::{Error, ErrorKind};
use crate::base::stack::Stack;

const SPINS: u32 = 200;
const NAP: Duration = Duration::from_micros(200);
/// A second or so. Counting naps rather than time keeps a debugger's pause from failing a frame.
const NAPS_BEFORE_GIVING_UP: u32 = 4000;

impl Worker {
    /// Returns a stack, or `None` once one of this worker's fibers is ready.
    #[cold]
    pub(super) fn wait_for_a_stack(&self) -> Option<Stack> {
        let pool = self.pool();
        pool.starved.fetch_add(1, Relaxed);
        let (mut spins, mut naps, mut progress) = (0, 0, pool.progress());
        let stack = loop {
            self.poll();
            if self.has_ready() || self.finished.get() {
                break None;
            }
            if let Some(stack) = self.take_stack() {
                break Some(stack);
            }
            // A timed wait will end by itself, and free its stack.
            let in_need = (self.sees_unstarted_work() || self.sees_hidden_work())
                && self.timed_waits.borrow().is_empty();
            if in_need
                && pool.exhausted.load(Relaxed)
                && !self.fail_newest_wait(self.out_of_fibers())
                && let Some(stack) = pool.stacks.take_past_limit()
            {
                // Only joins are parked here, and they cannot fail.
                break Some(stack);
            }
            if spins < SPINS {
                spins += 1;
                std::thread::yield_now();
                continue;
            }
            std::thread::sleep(NAP);
            if std::mem::replace(&mut progress, pool.progress()) != progress {
                naps = 0;
            }
            let all_stuck = pool.beds.sleepers() + pool.starved.load(Relaxed) >= pool.seats.len();
            naps += u32::from(in_need && all_stuck);
            if naps > NAPS_BEFORE_GIVING_UP {
                pool.exhausted.store(true, Relaxed);
            }
        };
        pool.starved.fetch_sub(1, Relaxed);
        stack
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
