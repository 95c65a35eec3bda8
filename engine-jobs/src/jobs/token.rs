//! Cancelling from outside.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use crate::base::error::Error;
use crate::context::Cx;
use crate::worker::{Cancel, CancelFlag};

/// A switch that any thread can throw to cancel a frame or part of a job. Clones share it.
///
/// Cancelling ends waits with an error and drops the graph jobs and group members that have not
/// started. It stays in force, and never stops code that is running.
///
/// ```
/// # use engine_jobs::{CancelToken, ErrorKind, FiberEvent, JobSystem};
/// let quit = CancelToken::new();
/// let level = quit.child();
/// std::thread::spawn(move || quit.cancel());
///
/// let never = FiberEvent::new();
/// let waited = JobSystem::new()?.enter(|cx| cx.with_token(&level, |cx| never.wait(cx)))?;
/// assert_eq!(waited.unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok::<(), engine_jobs::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct CancelToken(pub(crate) Arc<CancelFlag>);

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// A token that is cancelled with this one, and can also be cancelled by itself.
    pub fn child(&self) -> Self {
        Self(self.0.child())
    }

    /// Cancels everything that runs under this token or its children.
    pub fn cancel(&self) {
        self.0.set();
    }

    /// Whether this token or an ancestor has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_set()
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("is_cancelled", &self.is_cancelled()).finish()
    }
}

impl Cx {
    /// Calls `f` so that `token` also cancels it, and the children that it spawns.
    pub fn with_token<R>(&self, token: &CancelToken, f: impl FnOnce(&Cx) -> R) -> R {
        Self::unless_lost(self.cancellable(Some(&token.0), None, f))
    }

    /// Calls `f` so that it, and the children that it spawns, are cancelled at `deadline`.
    pub fn with_deadline<R>(&self, deadline: Instant, f: impl FnOnce(&Cx) -> R) -> R {
        Self::unless_lost(self.cancellable(None, Some(deadline), f))
    }

    fn unless_lost<R>((result, hides_a_loss): (R, bool)) -> R {
        hides_a_loss.then(|| Error::lost_futures().raise());
        result
    }

    /// Calls `f` where no cancellation reaches it.
    pub(super) fn uncancellable<R>(&self, f: impl FnOnce() -> R) -> R {
        self.with_inherited(|inherited| inherited.cancel = None, f)
    }

    /// Also returns whether futures were dropped unbeknown to `f`.
    pub(super) fn cancellable<R>(
        &self,
        flag: Option<&CancelFlag>,
        deadline: Option<Instant>,
        f: impl FnOnce(&Cx) -> R,
    ) -> (R, bool) {
        Cancel::with(flag, deadline, self.fiber().top().inherited.cancel, |cancel| {
            let result =
                self.with_inherited(|inherited| inherited.cancel = Some(cancel), || f(self));
            (result, cancel.hides_a_loss())
        })
    }
}
