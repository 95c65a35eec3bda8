use std::fmt;
use std::time::Duration;

use super::waiter::{Waiter, wait};
use crate::base::error::Result;
use crate::worker::{Awaited, Rule, WaitFuture, WaitQueue};

/// A flag to wait for. Once set, it lets every waiter through until it is reset.
///
/// ```
/// # use engine_jobs::{FiberEvent, JobSystem};
/// let loaded = FiberEvent::new();
/// let (waited, ()) =
///     JobSystem::new()?.enter(|cx| cx.join(|cx| loaded.wait(cx), |_| loaded.set()))?;
/// waited?;
/// # Ok::<(), engine_jobs::Error>(())
/// ```
pub struct FiberEvent(WaitQueue);

impl FiberEvent {
    /// An event that is not set.
    pub const fn new() -> Self {
        Self(WaitQueue::new(0))
    }

    /// Sets the event, from any thread. All who are waiting go on, even if it is reset at once.
    #[inline]
    pub fn set(&self) {
        self.0.signal(Rule::Positive, |_| Some(1));
    }

    /// Makes later waits wait again.
    #[inline]
    pub fn reset(&self) {
        self.0.signal(Rule::Positive, |_| Some(0));
    }

    /// Whether the event is set.
    pub fn try_wait(&self) -> bool {
        self.0.try_pass(Rule::Positive)
    }

    /// Waits until the event is set. Fails if the job is cancelled.
    #[inline]
    #[track_caller]
    pub fn wait(&self, waiter: &impl Waiter) -> Result<()> {
        wait(waiter.job(), &self.0, Rule::Positive, Awaited::Event, None)
    }

    /// As [`Self::wait`], from a future on any executor.
    pub fn wait_async(&self) -> impl Future<Output = ()> + Send {
        WaitFuture::new(&self.0, Rule::Positive, Some)
    }

    /// As [`Self::wait`], but fails with `TimedOut` after `timeout`.
    #[track_caller]
    pub fn wait_timeout(&self, waiter: &impl Waiter, timeout: Duration) -> Result<()> {
        wait(waiter.job(), &self.0, Rule::Positive, Awaited::Event, Some(timeout))
    }
}

impl Default for FiberEvent {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for FiberEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FiberEvent").field("set", &self.try_wait()).finish()
    }
}
