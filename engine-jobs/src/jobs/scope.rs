//! Spawning any number of children that borrow from their parent.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe, Location};

use super::spawner::Spawner;
use super::task::{Task, TaskList};
use crate::base::error::{Error, ErrorKind, Result, discard};
use crate::context::Cx;
use crate::sync::FiberCounter;

/// Spawns children that may borrow anything that outlives the call to [`Cx::scope`]. They may borrow
/// the scope too, and spawn more into it.
pub struct Scope<'scope, 'env: 'scope> {
    pub(super) spawner: Spawner<'scope>,
    tasks: TaskList,
    env: PhantomData<&'env mut &'env ()>,
}

impl<'scope> Scope<'scope, '_> {
    /// Queues `job`. If job storage is at its limit, the child starts at once instead.
    #[inline]
    pub fn spawn(&self, job: impl FnOnce(&Cx) + Send + 'scope) {
        self.spawner.spawn(None, job);
    }

    /// As [`Self::spawn`], and `counter` is one higher until the child has ended.
    #[inline]
    pub fn spawn_counted(
        &self,
        counter: &'scope FiberCounter,
        job: impl FnOnce(&Cx) + Send + 'scope,
    ) {
        self.spawner.spawn(Some(counter), job);
    }

    /// As [`Self::spawn`], but hands `job` back if job storage is at its limit.
    #[inline]
    pub fn try_spawn<F: FnOnce(&Cx) + Send + 'scope>(&self, job: F) -> Result<(), F> {
        self.spawner.try_spawn(None, job)
    }

    /// Spawns a child whose result can be waited for. Fails, without running it, if job storage has
    /// no room for the result, or on a thread that is not one of the workers.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let length = JobSystem::new()?.enter(|cx| {
    ///     cx.scope(|s| {
    ///         let path = s.spawn_task(|_| vec![(0, 0), (0, 1)])?;
    ///         path.join().map(|path| path.len())
    ///     })
    /// })??;
    /// assert_eq!(length, 2);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn spawn_task<T: Send + 'scope>(
        &'scope self,
        job: impl FnOnce(&Cx) -> T + Send + 'scope,
    ) -> Result<Task<'scope, T>> {
        let (task, done, result) = self.spawner.with_here(|here| match here {
            // SAFETY: the list is emptied after the children have ended. A task stays on its thread,
            // whose worker outlives the scope.
            Some(here) => unsafe { self.tasks.add(&*std::ptr::from_ref(here.worker)) },
            None => Err(Error::new(ErrorKind::InvalidCall, "only a job can spawn a task")),
        })?;
        self.spawn_counted(done, move |cx| result.put(job(cx)));
        Ok(task)
    }
}

impl Cx {
    /// Calls `body` with a [`Scope`], and returns its value once all its children have ended.
    ///
    /// Closures always run, even in a cancelled job. The first panic, of a child or of `body`,
    /// goes on from here after the others have ended. Unless one of its descendants waits, no other
    /// job runs on this thread meanwhile.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let (mut left, mut right) = (0, 0);
    /// JobSystem::new()?.enter(|cx| {
    ///     cx.scope(|s| {
    ///         s.spawn(|_| left = 1);
    ///         s.spawn(|_| right = 2);
    ///     });
    /// })?;
    /// assert_eq!(left + right, 3);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R,
    ) -> R {
        // SAFETY: the scope is lent only to what runs inside `run`.
        let (spawner, site) = (unsafe { Spawner::new(&self.0) }, Location::caller());
        let scope = Scope { spawner, tasks: TaskList::default(), env: PhantomData };
        let _leftovers = Leftovers(&scope, self);
        scope.spawner.run(site, || body(&scope), |error| self.fail_for_loss(error))
    }
}

/// Drops the results that nobody took, also during a panic.
struct Leftovers<'a, 'scope, 'env>(&'a Scope<'scope, 'env>, &'a Cx);

impl Drop for Leftovers<'_, '_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        // A result may hold the scope, and spawn into it as it is dropped.
        while self.0.tasks.was_used() {
            self.0.discard_results(self.1);
        }
    }
}

impl Scope<'_, '_> {
    #[inline(never)]
    fn discard_results(&self, cx: &Cx) {
        self.spawner.reset();
        // SAFETY: every child has ended.
        let discard_all = || unsafe { self.tasks.discard_all(&cx.0) };
        let run = || self.spawner.run(Location::caller(), discard_all, drop);
        discard(panic::catch_unwind(AssertUnwindSafe(run)));
    }
}
