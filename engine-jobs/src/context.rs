//! [`Cx`], a job's handle on its worker.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::Location;
use std::time::Duration;

use crate::base::error::{ErrorKind, Result};
use crate::base::threading;
use crate::worker::{Activation, Awaited, Fiber, Inherited, Local, Rule, WaitQueue, Worker};

/// A running job's link to the scheduler. Everything that can suspend the job takes one.
///
/// A job never changes thread, so it may keep an `Rc` or a thread-local across any wait.
#[repr(transparent)]
pub struct Cx(pub(crate) Worker);

// A panic leaves nothing half done here: children are joined before it goes on.
impl std::panic::RefUnwindSafe for Cx {}

mod teach {
    /// Nothing implements it. It replaces a list of private types with what to write.
    #[diagnostic::on_unimplemented(
        message = "this closure may run on another worker, so it cannot use the outer `cx`",
        label = "use the closure's own `cx`",
        note = "write `|cx, ...|` for `|_, ...|`: each child job and each item of a loop is given one"
    )]
    pub trait UseTheClosuresOwnCx {}
}

// SAFETY: the bound never holds.
unsafe impl Sync for Cx where for<'never> Cx: teach::UseTheClosuresOwnCx {}

impl Cx {
    #[inline]
    pub(crate) fn of(worker: &Worker) -> &Self {
        // SAFETY: `Cx` is a transparent wrapper.
        unsafe { &*std::ptr::from_ref(worker).cast() }
    }

    #[inline]
    pub(crate) fn fiber(&self) -> &Fiber {
        self.0.fiber()
    }

    /// Runs `f` as a stretch of this job in which `change` has altered what children inherit.
    pub(crate) fn with_inherited<'a, R>(
        &'a self,
        change: impl FnOnce(&mut Inherited<'a>),
        f: impl FnOnce() -> R,
    ) -> R {
        let top = self.fiber().top();
        let mut inherited = top.inherited;
        change(&mut inherited);
        self.0.run_as(Activation::new(inherited, Some(top)), f)
    }

    /// Calls `f` with the `Cx` of the job that is running on this thread, if there is one. This lets a
    /// callback or a trait method fork and join although its signature has no room for a `Cx`.
    ///
    /// The code around it may not expect other jobs on its thread, so none gets there: a wait blocks
    /// the thread, and a yield does nothing. If other work needs that thread and nothing moves, the wait
    /// fails. [`Self::with_current_unchecked`] lets it suspend instead.
    ///
    /// ```
    /// # use engine_jobs::{Cx, JobSystem};
    /// fn callback() -> Option<usize> {
    ///     Cx::with_current(|cx| cx.reduce(0..100, || 0, |_, i| i, |a, b| a + b))
    /// }
    ///
    /// assert_eq!(JobSystem::new()?.enter(|_| callback())?, Some(4950));
    /// assert_eq!(callback(), None);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn with_current<R>(f: impl FnOnce(&Cx) -> R) -> Option<R> {
        Self::peek(|cx| cx.0.sealed(true, || f(cx)))
    }

    /// As [`Self::with_current`], but a wait suspends the job as it would anywhere else.
    ///
    /// # Safety
    /// Other jobs may run on this thread during `f`, so all the code between here and the job must
    /// allow for that. It must not be a thread-local's initialiser, or inside a scope that lends a value
    /// through a thread-local, as `scoped-tls` does.
    pub unsafe fn with_current_unchecked<R>(f: impl FnOnce(&Cx) -> R) -> Option<R> {
        Self::peek(f)
    }

    /// For an `f` that does not wait.
    #[inline]
    pub(crate) fn peek<R>(f: impl FnOnce(&Cx) -> R) -> Option<R> {
        Worker::with_current(|worker| worker.is_in_job().then(|| f(Self::of(worker))))
    }

    /// The number of the thread that runs this job. No other thread of the system has it, and it is
    /// below [`Self::workers`]. The calling thread is 0, and the background threads come last.
    #[inline]
    pub fn worker(&self) -> usize {
        self.0.number()
    }

    /// How many workers the system has. In a background job, the background threads count too.
    #[inline]
    pub fn workers(&self) -> usize {
        let limits = &self.0.pool().limits;
        limits.first_worker + limits.workers
    }

    /// Whether this job is on one of the background threads.
    #[inline]
    pub fn is_background(&self) -> bool {
        self.0.pool().limits.first_worker > 0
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
        self.fiber().check_cancelled()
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
        let local = Local { value, outer: self.fiber().top().inherited.locals };
        self.with_inherited(|inherited| inherited.locals = Some(&local), || f(self))
    }

    /// Calls `f` with the innermost value of type `T` given to [`Self::with_local`], if any.
    pub fn local<T: Any, R>(&self, f: impl FnOnce(&T) -> R) -> Option<R> {
        self.fiber().top().local().map(f)
    }
}
