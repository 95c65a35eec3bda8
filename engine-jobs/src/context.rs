//! [`Cx`], a job's handle on its fiber.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::Location;
use std::time::Duration;

use crate::base::error::{ErrorKind, Result};
use crate::base::threading;
use crate::worker::{Activation, Awaited, Fiber, Inherited, Local, Rule, WaitQueue};

/// A running job's link to the scheduler. Everything that can suspend the job takes one.
///
/// A job never changes thread, so it may keep an `Rc` or a thread-local across any wait.
#[repr(transparent)]
pub struct Cx(Fiber);

// A panic leaves nothing half done here: children are joined before it goes on.
impl std::panic::RefUnwindSafe for Cx {}

impl Cx {
    /// `fiber` must be inside a job.
    #[inline]
    pub(crate) fn of(fiber: &Fiber) -> &Self {
        // SAFETY: `Cx` is a transparent wrapper.
        unsafe { &*std::ptr::from_ref(fiber).cast() }
    }

    #[inline]
    pub(crate) fn fiber(&self) -> &Fiber {
        &self.0
    }

    /// Calls `f` with the `Cx` of the job that is running on this thread, if there is one. This
    /// lets a callback or trait method wait although its signature has no room for a `Cx`.
    ///
    /// ```
    /// # use engine_jobs::{Cx, JobSystem};
    /// fn callback() -> bool {
    ///     Cx::with_current(|cx| cx.yield_now()).is_some()
    /// }
    ///
    /// assert!(JobSystem::new()?.enter(|_| callback())?);
    /// assert!(!callback());
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn with_current<R>(f: impl FnOnce(&Cx) -> R) -> Option<R> {
        Fiber::with_current(|fiber| f(Self::of(fiber)))
    }

    /// The worker that runs this job, from 0 (the calling thread) up to [`Self::workers`].
    #[inline]
    pub fn worker(&self) -> usize {
        self.0.worker().index()
    }

    /// How many workers the system has.
    #[inline]
    pub fn workers(&self) -> usize {
        self.0.worker().pool().limits.workers
    }

    /// Lets other jobs use this worker for a turn. Fails if this job has been cancelled.
    #[track_caller]
    pub fn yield_now(&self) -> Result<()> {
        self.0.yield_now(Location::caller())
    }

    /// Suspends this job for at least `duration`, while the worker runs others. Fails if the job
    /// is cancelled.
    #[track_caller]
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let (never, until) = (WaitQueue::new(0), threading::now().checked_add(duration));
        match self.0.wait_on(&never, Rule::Positive, Awaited::Sleep, until, Location::caller()) {
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(()),
            interrupted => interrupted,
        }
    }

    /// Fails if this job, its group or its frame has been cancelled. Call it now and then in long
    /// work that never waits.
    #[inline]
    pub fn check_cancelled(&self) -> Result<()> {
        self.0.check_cancelled()
    }

    /// Calls `f` on a large stack, for deep recursion or a library that expects a thread's stack.
    /// Fails if [`max_large_stacks`](crate::Builder::max_large_stacks) are already in use.
    pub fn with_large_stack<R>(&self, f: impl FnOnce(&Cx) -> R) -> Result<R> {
        self.0.on_large_stack(|| f(self))
    }

    /// Makes `value` visible to [`Self::local`] inside `f`, across waits and in child jobs. Use it
    /// where you would use a thread-local, which all the jobs of a worker would share.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// struct Level(u32);
    ///
    /// let seen = JobSystem::new()?.enter(|cx| {
    ///     cx.with_local(&Level(7), |cx| {
    ///         cx.join(|_| (), |cx| cx.local(|level: &Level| level.0)).1
    ///     })
    /// })?;
    /// assert_eq!(seen, Some(7));
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn with_local<T: Any + Sync, R>(&self, value: &T, f: impl FnOnce(&Cx) -> R) -> R {
        self.0.with_activation(|top| {
            let local = Local { value, outer: top.context.locals };
            let context = Inherited { locals: Some(&local), ..top.context };
            Activation::new(context, Some(top)).run(&self.0, || f(self))
        })
    }

    /// Calls `f` with the innermost value of type `T` given to [`Self::with_local`], if any.
    pub fn local<T: Any, R>(&self, f: impl FnOnce(&T) -> R) -> Option<R> {
        self.0.with_activation(|top| {
            std::iter::successors(top.context.locals, |local| local.outer)
                .find_map(|local| (local.value as &dyn Any).downcast_ref())
                .map(f)
        })
    }
}
