use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::waiter::{Waiter, wait};
use crate::base::error::Result;
use crate::worker::{Awaited, Rule, WaitFuture, WaitQueue};

/// Counts unfinished work. A wait ends when the count reaches zero, and the counter can then be
/// used again.
///
/// ```
/// # use engine_jobs::{FiberCounter, JobSystem};
/// let upload = FiberCounter::new();
/// let ticket = upload.ticket();
/// std::thread::scope(|s| {
///     s.spawn(|| drop(ticket)); // say, a driver's thread
///     JobSystem::new()?.enter(|cx| upload.wait(cx))?
/// })?;
/// # Ok::<(), engine_jobs::Error>(())
/// ```
pub struct FiberCounter(WaitQueue);

impl FiberCounter {
    /// A counter at zero.
    pub const fn new() -> Self {
        Self(WaitQueue::new(0))
    }

    #[inline]
    pub(crate) fn queue(&self) -> &WaitQueue {
        &self.0
    }

    /// For the library's own threads, which start and end whatever the jobs do.
    pub(crate) fn block_thread(&self) {
        self.0.block_thread(Rule::Zero, None);
    }

    /// Adds `count` pieces of work, each to be ended by [`Self::done`].
    ///
    /// # Panics
    /// If the count would pass `isize::MAX`.
    #[inline]
    #[track_caller]
    pub fn add(&self, count: usize) {
        let added = self.0.signal(Rule::Zero, |value| value.checked_add(count));
        assert!(added, "FiberCounter overflowed");
    }

    /// Takes one off the count, from any thread. At zero, every waiter goes on.
    ///
    /// # Panics
    /// If the count is already zero.
    #[inline]
    #[track_caller]
    pub fn done(&self) {
        let taken = self.0.signal(Rule::Zero, |value| value.checked_sub(1));
        assert!(taken, "FiberCounter::done was called more often than `add`");
    }

    /// Adds one to the count until the ticket is dropped.
    pub fn ticket(&self) -> CounterTicket<&Self> {
        CounterTicket::new(self)
    }

    /// As [`Self::ticket`], for a thread or C callback that cannot borrow the counter.
    pub fn owned_ticket(self: &Arc<Self>) -> CounterTicket<Arc<Self>> {
        CounterTicket::new(self.clone())
    }

    /// The count at this moment.
    pub fn count(&self) -> usize {
        self.0.value()
    }

    /// Whether a wait would end at once.
    pub fn try_wait(&self) -> bool {
        self.0.try_pass(Rule::Zero)
    }

    /// Waits until the count is zero. A job suspends, at whatever call depth, and its thread goes
    /// on with other jobs. Fails if the job is cancelled or the wait could never end.
    #[inline]
    #[track_caller]
    pub fn wait(&self, waiter: &impl Waiter) -> Result<()> {
        waiter.job().inspect(|cx| cx.0.help_counter(&self.0));
        wait(waiter.job(), &self.0, Rule::Zero, Awaited::Counter, None)
    }

    /// As [`Self::wait`], from a future on any executor.
    pub fn wait_async(&self) -> impl Future<Output = ()> + Send {
        WaitFuture::new(&self.0, Rule::Zero, Some)
    }

    /// As [`Self::wait`], but fails with `TimedOut` after `timeout`.
    #[track_caller]
    pub fn wait_timeout(&self, waiter: &impl Waiter, timeout: Duration) -> Result<()> {
        wait(waiter.job(), &self.0, Rule::Zero, Awaited::Counter, Some(timeout))
    }
}

impl Default for FiberCounter {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for FiberCounter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FiberCounter").field(&self.count()).finish()
    }
}

/// One count on a [`FiberCounter`], given back when the ticket is dropped on any thread.
#[derive(Debug)]
#[must_use = "dropping the ticket ends its count"]
pub struct CounterTicket<C: Deref<Target = FiberCounter>>(C);

impl<C: Deref<Target = FiberCounter>> CounterTicket<C> {
    fn new(counter: C) -> Self {
        counter.add(1);
        Self(counter)
    }
}

impl<C: Deref<Target = FiberCounter>> Drop for CounterTicket<C> {
    fn drop(&mut self) {
        self.0.done();
    }
}
