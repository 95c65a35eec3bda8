use std::fmt;
use std::time::Duration;

use super::waiter::{Waiter, wait};
use crate::base::error::Result;
use crate::worker::{Awaited, Rule, WaitFuture, WaitQueue};

/// A signal that lets one waiter through, and is used up by that.
///
/// ```
/// # use engine_jobs::{FiberAutoResetEvent, JobSystem};
/// let more_work = FiberAutoResetEvent::new();
/// more_work.set();
/// JobSystem::new()?.enter(|cx| more_work.wait(cx))??;
/// assert!(!more_work.try_wait());
/// # Ok::<(), engine_jobs::Error>(())
/// ```
pub struct FiberAutoResetEvent(WaitQueue);

impl FiberAutoResetEvent {
    /// An event with no signal pending.
    pub const fn new() -> Self {
        Self(WaitQueue::new(0))
    }

    /// Wakes the longest waiter, from any thread. With none, one signal is kept for the next.
    #[inline]
    pub fn set(&self) {
        self.0.signal(Rule::TakeOne, |_| Some(1));
    }

    /// Takes the pending signal, if there is one.
    pub fn try_wait(&self) -> bool {
        self.0.try_pass(Rule::TakeOne)
    }

    /// Waits for a signal and takes it. Fails, leaving any signal, if the job is cancelled.
    #[inline]
    #[track_caller]
    pub fn wait(&self, waiter: &impl Waiter) -> Result<()> {
        wait(waiter.job(), &self.0, Rule::TakeOne, Awaited::AutoResetEvent, None)
    }

    /// As [`Self::wait`], from a future on any executor. Dropping it loses no signal.
    pub fn wait_async(&self) -> impl Future<Output = ()> + Send {
        WaitFuture::new(&self.0, Rule::TakeOne, |_| Some(1))
    }

    /// As [`Self::wait`], but fails with `TimedOut` after `timeout`.
    #[track_caller]
    pub fn wait_timeout(&self, waiter: &impl Waiter, timeout: Duration) -> Result<()> {
        wait(waiter.job(), &self.0, Rule::TakeOne, Awaited::AutoResetEvent, Some(timeout))
    }
}

impl Default for FiberAutoResetEvent {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for FiberAutoResetEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FiberAutoResetEvent").field("set", &(self.0.value() > 0)).finish()
    }
}
