//! Jobs that need more stack than they have: large stacks, and the message for an overflow.

use std::fmt;

use super::worker::Worker;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::stack::{GUARD_BYTES, Stack};
use crate::worker::fiber::control_block::StackKind;

impl Worker {
    /// Calls `f` where it has the stack that a job is promised: here, or else on another stack.
    #[inline]
    pub fn with_room<R>(&self, f: impl FnOnce() -> R) -> R {
        match (!self.fiber().can_nest()).then(|| self.take_any_stack()) {
            Some(Some(stack)) => self.fibers.on_stack(
                (stack, StackKind::Ordinary),
                |it| self.fibers.give_stack(it),
                f,
            ),
            _ => f(),
        }
    }

    /// For what cannot wait for one, and so may go past the limit.
    pub(super) fn take_any_stack(&self) -> Option<Stack> {
        self.fibers.take_stack().or_else(|| self.pool().memory.stacks.take_past_limit())
    }

    /// Calls `f` on a large stack.
    pub fn on_large_stack<R>(&self, f: impl FnOnce() -> R) -> Result<R> {
        let stacks = &self.pool().memory.large_stacks;
        let stack = stacks.take().ok_or_else(|| {
            let limit = self.pool().limits.max_large_stacks;
            let text = format!("found no free large stack; `max_large_stacks` is {limit}");
            self.fiber().blame(Error::new(ErrorKind::OverBudget, text))
        })?;
        Ok(self.fibers.on_stack((stack, StackKind::Large), |stack| stacks.give(stack), f))
    }

    /// Calls `f` on the calling thread's own stack if that is free, and otherwise on a large one.
    pub fn on_main_stack<R>(&self, f: impl FnOnce() -> R) -> Result<R> {
        self.fibers.on_thread_stack(f).or_else(|f| self.on_large_stack(f))
    }

    /// As [`Self::on_main_stack`], for code that needs no more room than any job.
    pub fn on_thread_stack_if_free<R>(&self, f: impl FnOnce() -> R) -> R {
        self.fibers.on_thread_stack(f).unwrap_or_else(|f| f())
    }

    /// Says so if `address` is in the guard of the running job's stack.
    pub(super) fn explain_overflow(address: usize, out: &mut dyn fmt::Write) -> bool {
        let explain = |worker: &Self| {
            let (fiber, limits) =
                (worker.is_in_job().then(|| worker.fiber())?, &worker.pool().limits);
            let bounds = fiber.bounds.get();
            let (setting, size) = match bounds.kind {
                StackKind::Ordinary => ("stack_size", limits.stack_size),
                StackKind::Large => ("large_stack_size", limits.large_stack_size),
                StackKind::Thread => {
                    ("large_stack_size", worker.fibers.thread_stack.as_ref()?.size())
                }
            };
            (bounds.guard..bounds.guard + GUARD_BYTES).contains(&address).then(|| {
                let (job, kib) = (fiber.name(), size >> 10);
                writeln!(
                    out,
                    "engine-jobs: stack overflow in job {job:?}, which has a stack of {kib} KiB \
                     ({size} bytes); raise `{setting}` in `JobSystem::builder()`"
                )
            })
        };
        Self::with_current(explain).is_some()
    }
}
