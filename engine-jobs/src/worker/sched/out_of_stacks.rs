//! A worker that has no stack to start a job on. It waits for one, until the watchdog finds that
//! none will come; then it fails waits.
#![allow(unsafe_code)]

use std::time::Duration;

use super::worker::{Turn, Worker};
use crate::base::atomic::Relaxed;
use crate::base::error::{Error, ErrorKind};
use crate::base::stack::Stack;
use crate::base::threading::{earliest, now, thread};
use crate::worker::fiber::wait::{Awaited, Wait};
use crate::worker::idle::mailbox::Rest;

const YIELDS: u32 = 200;
const NAP: Duration = Duration::from_micros(500);

impl Worker {
    /// Returns a stack, or `None` once one of this worker's fibers is ready.
    #[cold]
    pub(super) fn wait_for_a_stack(&self) -> Option<Stack> {
        let pool = self.pool();
        for tries in 0u64.. {
            self.poll();
            if let stack @ Some(_) = self.fibers.take_stack() {
                return stack;
            }
            if self.holds_up_work() {
                self.counts().shortages.bump();
                if pool.status.is_out_of_stacks.load(Relaxed)
                    && !self.fail_newest_wait()
                    && let stack @ Some(_) = pool.memory.stacks.take_past_limit()
                {
                    // No wait here is left to fail, so this is the only way on.
                    return stack;
                }
            }
            if let Some(Turn::Resume(woken)) = self.feed.as_ref().and_then(|f| f.take(self, false))
            {
                self.fibers.ready().push(woken);
            }
            if self.has_ready() || self.is_finished() {
                break;
            }
            if tries < YIELDS.into() {
                thread::yield_now();
            } else {
                let until = earliest(self.timers.first(), Some(now() + NAP));
                pool.sleepers.mailbox(self.index()).sleep(|| Some(Rest { until, spins: false }));
            }
        }
        None
    }

    /// Returns false if there is none. A job that waits again after such a failure is left alone.
    fn fail_newest_wait(&self) -> bool {
        use Awaited::{ForeignTask, Futures, Gate, Sleep};
        let error = self.out_of_fibers();
        // SAFETY: W4: the fibers are ours, and we hold the lock.
        self.fibers.with_live(|live| unsafe {
            let can_fail = |wait: &&Wait<'_>| {
                wait.is_open() && !matches!(wait.awaited, Sleep | Futures | Gate | ForeignTask)
            };
            let newest = (live.iter_back().take_while(|fiber| !fiber.as_ref().was_refused.get()))
                .find_map(|fiber| Some((fiber, Wait::of(fiber.as_ref()).filter(can_fail)?)));
            let Some((fiber, wait)) = newest else { return false };
            wait.interrupt(Some(error));
            fiber.as_ref().was_refused.set(true);
            live.remove(fiber);
            live.push_front(fiber);
            true
        })
    }

    fn out_of_fibers(&self) -> Error {
        let limit = self.pool().limits.max_fibers;
        let text = "could not go on waiting: every fiber is waiting and other jobs cannot start";
        let error = |advice| Error::new(ErrorKind::OverBudget, format!("{text}; {advice}"));
        match self.pool().memory.stacks.refusal() {
            None => error(format!("raise `max_fibers`, which is {limit}")),
            Some((stacks, cause)) => {
                error(format!("`max_fibers` is {limit}, but there is memory for {stacks} stacks"))
                    .caused_by(cause)
            }
        }
    }
}
