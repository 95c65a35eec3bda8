//! Children that can fail, and be dropped before they start.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::panic::Location;

use super::spawner::Spawner;
use crate::base::error::{BoxError, Error, ErrorKind, Result};
use crate::base::spin_lock::SpinLock;
use crate::context::Cx;
use crate::worker::CancelFlag;

/// Spawns members that return a `Result`; see [`Cx::group`]. Members may spawn more into it.
pub struct Group<'scope, 'env: 'scope> {
    spawner: Spawner<'scope>,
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

    /// Futures that were dropped have failed as cancelled, but `cause` may say more.
    fn explain_loss(&self, cause: Error) {
        let is_vague = |error: &Error| error.kind() == ErrorKind::Cancelled;
        let _dropped_after_unlocking = self.errors.with(|(first, _)| {
            match first.as_ref().is_none_or(|first| is_vague(first) && !is_vague(&cause)) {
                true => first.replace(cause),
                false => Some(cause),
            }
        });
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
    error.in_job(Cx::peek(|cx| cx.fiber().name()))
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
            let result = if cx.fiber().is_cancelled() { Err(Error::cancelled()) } else { run() };
            if let Err(error) = result {
                shared.fail(cx.fiber().blame(error));
            }
        });
    }

    /// Spawns a future as a member; see [`Scope::spawn_future`](crate::Scope::spawn_future). If the
    /// group is cancelled, it is dropped wherever it has got to.
    pub fn spawn_future(&self, member: impl Future<Output = Result<(), BoxError>> + Send + 'scope) {
        let (shared, mut unfinished) = (self.shared, Unfinished(Some(self.shared)));
        let member = async move {
            let result = member.await;
            if let (Some(shared), Err(error)) = (unfinished.0.take(), result) {
                shared.fail(blame_current(Error::from_job(error)));
            }
            drop(unfinished);
        };
        _ = self.spawner.spawn_future(member, false, move |_, error| shared.explain_loss(error));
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
    #[track_caller]
    pub fn group<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Group<'scope, 'env>) -> R,
    ) -> Result<R> {
        let (value, first, _) = self.run_group(true, body);
        first.map_or(Ok(value), Err)
    }

    /// As [`Self::group`], but a failure cancels nothing, and every error is returned.
    #[track_caller]
    pub fn group_all<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Group<'scope, 'env>) -> R,
    ) -> Result<R, Vec<Error>> {
        let (value, first, later) = self.run_group(false, body);
        first.map_or(Ok(value), |first| Err(std::iter::once(first).chain(later).collect()))
    }

    #[track_caller]
    fn run_group<'env, R>(
        &self,
        stops_at_first_error: bool,
        body: impl for<'scope> FnOnce(&'scope Group<'scope, 'env>) -> R,
    ) -> (R, Option<Error>, Vec<Error>) {
        let (cancelled, errors) = Default::default();
        let shared = Shared { cancelled, stops_at_first_error, errors };
        let site = Location::caller();
        let on_loss = |error| shared.explain_loss(self.fiber().blame(error));
        let (value, hides_a_loss) = self.cancellable(Some(&shared.cancelled), None, |cx| {
            // SAFETY: the group is lent only to what runs inside `run`.
            let spawner = unsafe { Spawner::new(&cx.0) };
            let group = Group { spawner, shared: &shared, env: PhantomData };
            group.spawner.run(site, || shared.guard(|| body(&group)), on_loss)
        });
        hides_a_loss.then(|| on_loss(Error::cancelled()));
        let (first, later) = shared.errors.into_inner();
        (value, first, later)
    }
}
