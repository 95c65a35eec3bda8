//! Children that can fail, and be dropped before they start.

use std::marker::PhantomData;

use super::scope::Spawner;
use crate::base::error::{BoxError, Error, Result};
use crate::base::spin_lock::SpinLock;
use crate::context::Cx;
use crate::worker::CancelFlag;

/// Spawns members that return a `Result`; see [`Cx::group`].
pub struct Group<'scope, 'env: 'scope> {
    spawner: &'scope Spawner<'scope>,
    shared: &'scope Shared,
    env: PhantomData<&'env mut &'env ()>,
}

struct Shared {
    cancelled: CancelFlag,
    stops_at_first_error: bool,
    /// The first apart, so that a group that stops at it allocates nothing.
    errors: SpinLock<(Option<Error>, Vec<Error>)>,
}

impl Shared {
    fn fail(&self, error: Error) {
        let _dropped_after_unlocking = self.errors.with(|errors| match errors {
            (first @ None, _) => first.replace(error),
            _ if self.stops_at_first_error => Some(error),
            (_, later) => (later.push(error), None).1,
        });
        if self.stops_at_first_error {
            self.cancelled.set();
        }
    }

    /// A panic cancels the group, since its other members may be waiting for the one that died.
    fn guard<R>(&self, f: impl FnOnce() -> R) -> R {
        struct CancelOnDrop<'a>(&'a CancelFlag);
        impl Drop for CancelOnDrop<'_> {
            fn drop(&mut self) {
                self.0.set();
            }
        }
        let unwinding = CancelOnDrop(&self.cancelled);
        let result = f();
        std::mem::forget(unwinding);
        result
    }
}

fn blame_current(error: Error) -> Error {
    error.in_job(Cx::with_current(|cx| cx.fiber().name()))
}

/// Fails the group if its future is dropped before its end.
struct Unfinished<'a>(Option<&'a Shared>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if let Some(shared) = self.0 {
            shared.fail(blame_current(Error::cancelled()));
            shared.cancelled.set();
        }
    }
}

impl<'scope> Group<'scope, '_> {
    /// Queues a member. If the group is cancelled before it starts, it is dropped instead.
    pub fn spawn(&self, member: impl FnOnce(&Cx) -> Result<(), BoxError> + Send + 'scope) {
        let shared = self.shared;
        self.spawner.spawn(None, move |cx| {
            let run = || shared.guard(|| member(cx)).map_err(Error::from_job);
            if let Err(error) = cx.check_cancelled().and_then(|()| run()) {
                shared.fail(cx.fiber().blame(error));
            }
        });
    }

    /// Spawns a future as a member; see [`Scope::spawn_future`](crate::Scope::spawn_future). If the
    /// group is cancelled, it is dropped wherever it has got to.
    pub fn spawn_future(&self, member: impl Future<Output = Result<(), BoxError>> + Send + 'scope) {
        let mut unfinished = Unfinished(Some(self.shared));
        self.spawner.spawn_future(async move {
            let result = member.await;
            if let (Some(shared), Err(error)) = (unfinished.0.take(), result) {
                shared.fail(blame_current(Error::from_job(error)));
            }
            drop(unfinished);
        });
    }

    /// Cancels the members, and any wait in the group's own body.
    pub fn cancel(&self) {
        self.shared.cancelled.set();
    }
}

impl Cx {
    /// Calls `body` with a [`Group`] and waits for its members. The first to fail cancels the
    /// others, and its error is returned. The result is `Ok` only if every member ran and was `Ok`.
    ///
    /// ```
    /// # use engine_jobs::{FiberEvent, JobSystem};
    /// let never = FiberEvent::new();
    /// let loaded = JobSystem::new()?.enter(|cx| {
    ///     cx.group(|g| {
    ///         g.spawn(|cx| Ok(never.wait(cx)?));
    ///         g.spawn(|_| Err("no such mesh".into()));
    ///     })
    /// })?;
    /// assert!(loaded.unwrap_err().to_string().contains("no such mesh"));
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn group<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&Group<'scope, 'env>) -> R,
    ) -> Result<R> {
        let (value, first, _) = self.run_group(true, body);
        first.map_or(Ok(value), Err)
    }

    /// As [`Self::group`], but a failure cancels nothing, and every error is returned.
    pub fn group_all<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&Group<'scope, 'env>) -> R,
    ) -> Result<R, Vec<Error>> {
        let (value, first, later) = self.run_group(false, body);
        first.map_or(Ok(value), |first| Err(std::iter::once(first).chain(later).collect()))
    }

    fn run_group<'env, R>(
        &self,
        stops_at_first_error: bool,
        body: impl for<'scope> FnOnce(&Group<'scope, 'env>) -> R,
    ) -> (R, Option<Error>, Vec<Error>) {
        let (cancelled, errors) = Default::default();
        let shared = Shared { cancelled, stops_at_first_error, errors };
        let value = self.cancellable(Some(&shared.cancelled), None, |cx| {
            cx.scope(|scope| {
                let group = Group { spawner: &scope.spawner, shared: &shared, env: PhantomData };
                shared.guard(|| body(&group))
            })
        });
        let (first, later) = shared.errors.into_inner();
        (value, first, later)
    }
}
