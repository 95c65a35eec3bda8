//! What a fiber knows about the job that it is running.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::Cell;
use std::iter::successors;
use std::ptr;

use super::cancel::Cancel;
use super::control_block::Fiber;
use super::latch::Latch;
use super::wait_queue::WaitQueue;
use crate::base::atomic::{AtomicU32, AtomicU64, Relaxed};
use crate::base::error::{Error, Result};
use crate::base::event::RunId;
use crate::base::name::JobName;

/// A batch works out which job it is on only when asked.
pub(crate) trait Named: Sync {
    fn name(&self) -> JobName;
}

impl Named for JobName {
    fn name(&self) -> JobName {
        self.clone()
    }
}

/// One link in a chain of job-local values.
pub(crate) struct Local<'a> {
    pub value: &'a (dyn Any + Sync),
    pub outer: Option<&'a Local<'a>>,
}

/// What a job's children inherit.
#[derive(Clone, Copy)]
pub(crate) struct Inherited<'a> {
    pub named: &'a dyn Named,
    pub cancel: Option<&'a Cancel<'a>>,
    pub locals: Option<&'a Local<'a>>,
}

/// One job, or one stretch of a job with a context of its own, on a fiber's stack.
pub(crate) struct Activation<'a> {
    pub inherited: Inherited<'a>,
    /// The activation that waits for this one, on whichever fiber.
    parent: Option<&'a Activation<'a>>,
    /// The latch and the counter that cannot finish before this does; null if none.
    latch: *const Latch,
    counter: *const WaitQueue,
    /// The next one down on the same fiber.
    pub(super) below: Cell<*const Activation<'static>>,
    /// Failures under this activation that it has yet to report.
    pub failures: AtomicU32,
    /// The observed run that it is on, or zero.
    run: AtomicU64,
}

// SAFETY: the pointers do not change while it is on a fiber, and other threads follow them under W4.
unsafe impl Sync for Activation<'_> {}

impl<'a> Activation<'a> {
    #[inline]
    pub fn new(inherited: Inherited<'a>, parent: Option<&'a Self>) -> Self {
        let (latch, counter, below) = (ptr::null(), ptr::null(), Cell::new(ptr::null()));
        let (failures, run) = Default::default();
        Self { inherited, parent, latch, counter, below, failures, run }
    }

    /// A child of `parent` that holds a count on `latch`, and on `counter` unless that is null.
    #[inline]
    pub fn child(parent: &'a Self, latch: *const Latch, counter: *const WaitQueue) -> Self {
        Self { latch, counter, ..Self::new(parent.inherited, Some(parent)) }
    }

    fn ancestors(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |activation| activation.parent)
    }

    pub fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    /// If so, its waits may be for signals that will never come.
    pub fn is_under_failure(&self) -> bool {
        self.ancestors().any(|activation| activation.failures.load(Relaxed) > 0)
    }

    pub fn set_run(&self, run: RunId) {
        self.run.store(run.get(), Relaxed);
    }

    pub fn observed_run(&self) -> Option<RunId> {
        self.ancestors().find_map(|activation| RunId::new(activation.run.load(Relaxed)))
    }

    /// The innermost job-local value of type `T`.
    pub fn local<T: Any>(&self) -> Option<&T> {
        successors(self.inherited.locals, |local| local.outer)
            .find_map(|local| (local.value as &dyn Any).downcast_ref())
    }

    /// The addresses of the latches and counters that this fiber's activations hold counts on.
    pub fn counts_held(&self) -> impl Iterator<Item = usize> {
        // SAFETY: those further down a stack outlive those above them.
        successors(Some(self), |activation| unsafe { activation.below.get().as_ref() })
            .flat_map(|activation| [activation.latch.addr(), activation.counter.addr()])
            .filter(|&address| address != 0)
    }
}

impl Fiber {
    /// The innermost activation, unless the fiber is between jobs. Another thread needs W4.
    #[inline]
    pub fn try_top(&self) -> Option<&Activation<'_>> {
        // SAFETY: it is further down this stack, and callers hand it on only to its children (W3).
        unsafe { self.top.get().cast::<Activation<'_>>().as_ref() }
    }

    #[inline]
    pub fn top(&self) -> &Activation<'_> {
        self.try_top().expect("a job is running")
    }

    pub fn name(&self) -> JobName {
        self.top().inherited.named.name()
    }

    /// Adds the running job's name to `error`.
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        error.in_job(Some(self.name()))
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.top().inherited.cancel.is_some_and(Cancel::is_cancelled)
    }

    #[inline]
    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled() { Err(self.blame(Error::cancelled())) } else { Ok(()) }
    }
}
