//! What a fiber knows about the job that it is running.

use std::any::Any;
use std::ptr;

use super::cancel::Cancel;
use super::control_block::Fiber;
use super::wait_queue::WaitQueue;
use crate::base::atomic::{AtomicU32, AtomicU64, Relaxed};
use crate::base::error::Error;
use crate::base::event::{Event, RunId};
use crate::base::name::JobName;
use crate::worker::sched::background::Urgency;
use crate::worker::sched::job::JoinGroup;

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
    /// Present in background work.
    pub urgency: Option<&'a Urgency>,
}

/// One job, or one stretch of a job with a context of its own, on a fiber's stack.
pub(crate) struct Activation<'a> {
    pub context: Inherited<'a>,
    /// The activation that waits for this one, on whichever fiber.
    pub(crate) parent: Option<&'a Activation<'a>>,
    /// The family and counter that cannot finish before this does; null if none.
    pub(crate) group: *const JoinGroup,
    pub(crate) counter: *const WaitQueue,
    /// The next one down on the same fiber.
    pub(crate) below: *const Activation<'static>,
    /// Failures under this activation that it has yet to report.
    failures: AtomicU32,
    /// The observed run that it is on, or zero.
    pub(crate) run: AtomicU64,
}

// SAFETY: the raw pointers never change, and other threads follow them only under W4.
unsafe impl Sync for Activation<'_> {}

impl<'a> Activation<'a> {
    #[inline]
    pub fn new(context: Inherited<'a>, parent: Option<&'a Activation<'a>>) -> Self {
        let (group, counter, below) = (ptr::null(), ptr::null(), ptr::null());
        let (failures, run) = Default::default();
        Self { context, parent, group, counter, below, failures, run }
    }

    /// From now on, waits under this activation may be for signals that will never come.
    pub fn note_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    pub(crate) fn forget_failure(&self) {
        self.failures.fetch_sub(1, Relaxed);
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |activation| activation.parent)
    }

    pub(crate) fn is_under_failure(&self) -> bool {
        self.lineage().any(|activation| activation.failures.load(Relaxed) > 0)
    }

    pub(crate) fn observed_run(&self) -> Option<RunId> {
        self.lineage().find_map(|activation| RunId::new(activation.run.load(Relaxed)))
    }

    /// Runs `f` as this activation.
    #[inline]
    pub fn run<R>(mut self, fiber: &Fiber, f: impl FnOnce() -> R) -> R {
        struct Leave<'a>(&'a Fiber, *const Activation<'static>);
        impl Drop for Leave<'_> {
            #[inline]
            fn drop(&mut self) {
                let Self(fiber, below) = *self;
                fiber.worker().with_roster(|_| fiber.top.set(below));
                if below.is_null() {
                    fiber.end_job();
                }
            }
        }

        self.below = fiber.top.get();
        if self.below.is_null() {
            fiber.begin_job(self.context);
        }
        fiber.worker().with_roster(|_| fiber.top.set((&raw const self).cast()));
        let _leave = Leave(fiber, self.below);
        f()
    }
}

impl Fiber {
    #[inline]
    fn begin_job(&self, context: Inherited<'_>) {
        let (worker, count) = (self.worker(), &self.worker().fibers_in_frames);
        self.set_rank(context.urgency.map(|urgency| &urgency.rank));
        count.set(count.get() + usize::from(!self.is_background()));
        if worker.has_observers {
            self.tell_taken();
        }
    }

    #[inline]
    fn end_job(&self) {
        let (worker, count) = (self.worker(), &self.worker().fibers_in_frames);
        count.set(count.get() - usize::from(!self.is_background()));
        worker.tell(|| Event::FiberReleased(self.id()));
    }

    /// Lends out the innermost activation. Only code that runs as a job may call this.
    #[inline]
    pub fn with_activation<R>(&self, f: impl for<'a> FnOnce(&'a Activation<'a>) -> R) -> R {
        // SAFETY: W3: it is further down this stack, so it outlives this call.
        f(unsafe { self.top.get().as_ref() }.expect("a job is running"))
    }

    pub fn name(&self) -> JobName {
        self.with_activation(|top| top.context.named.name())
    }

    /// Adds the running job's name to `error`.
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        error.in_job(Some(self.name()))
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.with_activation(|top| top.context.cancel.is_some_and(Cancel::is_cancelled))
    }
}
