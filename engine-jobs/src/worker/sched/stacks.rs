//! Jobs that need more stack than they have: large stacks, and the message for an overflow.

use std::fmt;
use std::mem::ManuallyDrop;

use super::worker::Worker;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::overflow::Explain;
use crate::base::stack::{GUARD_BYTES, Stack};
use crate::worker::fiber::control_block::StackKind;

impl Worker {
    /// Calls `f` where it has the stack that a job is promised: here, or else on another stack.
    #[inline]
    pub fn with_room<R>(&self, f: impl FnOnce() -> R) -> R {
        match self.fiber().can_nest() {
            true => f(),
            false => erased(f, |f| self.on_another_stack(f)).expect("it has been called"),
        }
    }

    #[cold]
    fn on_another_stack(&self, f: &mut dyn FnMut()) {
        match self.take_any_stack() {
            Some(stack) => self.fibers.on_stack(
                (stack, StackKind::Ordinary),
                &|it| self.fibers.give_stack(it),
                f,
            ),
            None => f(),
        }
    }

    /// For what cannot wait for one, and so may go past the limit.
    pub(super) fn take_any_stack(&self) -> Option<Stack> {
        self.fibers.take_stack().or_else(|| self.pool().memory.stacks.take_past_limit())
    }

    /// Calls `f` on a large stack.
    pub fn on_large_stack<R>(&self, f: impl FnOnce() -> R) -> Result<R> {
        let stacks = &self.pool().memory.large_stacks;
        let on = |stack, f: &mut dyn FnMut()| {
            self.fibers.on_stack((stack, StackKind::Large), &|it| stacks.give(it), f)
        };
        erased(f, |f| stacks.take().into_iter().for_each(|stack| on(stack, f)))
            .ok_or_else(|| self.no_large_stack())
    }

    #[cold]
    fn no_large_stack(&self) -> Error {
        let limit = self.pool().limits.max_large_stacks;
        let text = format!("found no free large stack; `max_large_stacks` is {limit}");
        self.fiber().blame(Error::new(ErrorKind::OverBudget, text))
    }

    /// Calls `f` on the calling thread's own stack if that is free, and otherwise on a large one.
    pub fn on_main_stack<R>(&self, f: impl FnOnce() -> R) -> Result<R> {
        let run = |f: &mut dyn FnMut()| {
            _ = self.fibers.on_thread_stack(f) || self.on_large_stack(f).is_ok()
        };
        erased(f, run).ok_or_else(|| self.no_large_stack())
    }

    /// As [`Self::on_main_stack`], for code that needs no more room than any job.
    pub fn on_thread_stack_if_free<R>(&self, f: impl FnOnce() -> R) -> R {
        erased(f, |f| _ = (!self.fibers.on_thread_stack(f)).then(f)).expect("it has been called")
    }
}

/// Lets `run` call `f` without knowing its type, so that a switch of stacks is compiled once.
#[inline]
fn erased<R>(f: impl FnOnce() -> R, run: impl FnOnce(&mut dyn FnMut())) -> Option<R> {
    let (mut f, mut result) = (Some(f), None);
    run(&mut || result = f.take().map(|f| f()));
    result
}

impl Explain for Worker {
    /// Says so if `address` is in the guard of the running job's stack.
    fn explain(&self, address: usize, out: &mut dyn fmt::Write) -> bool {
        let Some(fiber) = self.is_in_job().then(|| self.fiber()) else { return false };
        let (bounds, limits) = (fiber.bounds.get(), &self.pool().limits);
        if !(bounds.guard..bounds.guard + GUARD_BYTES).contains(&address) {
            return false;
        }
        let (setting, size) = match (bounds.kind, &self.fibers.thread_stack) {
            (StackKind::Ordinary, _) => ("stack_size", limits.stack_size),
            (StackKind::Thread, Some(stack)) => ("large_stack_size", stack.size()),
            _ => ("large_stack_size", limits.large_stack_size),
        };
        // Dropping the name could free it.
        let (job, kib) = (&*ManuallyDrop::new(fiber.name()), size >> 10);
        let _ = writeln!(
            out,
            "engine-jobs: stack overflow in job {job:?}, which has a stack of {kib} KiB \
             ({size} bytes); raise `{setting}` in `JobSystem::builder()`"
        );
        true
    }
}
