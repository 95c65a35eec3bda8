use std::fmt;
use std::time::Duration;

use super::waiter::{Waiter, wait};
use crate::base::error::Result;
use crate::worker::{Awaited, Rule, WaitFuture, WaitQueue};

/// A number of permits, handed out in the order that they were asked for.
///
/// ```
/// # use engine_jobs::{FiberSemaphore, JobSystem};
/// let open_files = FiberSemaphore::new(4);
/// JobSystem::new()?.enter(|cx| {
///     cx.for_each(0..100, |cx, _| {
///         let Ok(_permit) = open_files.acquire(cx) else { return };
///         // At most four items are here at once.
///     });
/// })?;
/// assert_eq!(open_files.available(), 4);
/// # Ok::<(), engine_jobs::Error>(())
/// ```
pub struct FiberSemaphore(WaitQueue);

impl FiberSemaphore {
    /// A semaphore with `permits` free.
    ///
    /// # Panics
    /// If that is more than `isize::MAX`.
    pub const fn new(permits: usize) -> Self {
        assert!(permits <= WaitQueue::MAX, "too many permits for a FiberSemaphore");
        Self(WaitQueue::new(permits))
    }

    /// Adds permits, from any thread.
    ///
    /// # Panics
    /// If there would be more than `isize::MAX`.
    #[inline]
    #[track_caller]
    pub fn release(&self, permits: usize) {
        let added = self.0.signal(Rule::TakeOne, |free| free.checked_add(permits));
        assert!(added, "too many permits for a FiberSemaphore");
    }

    /// How many permits are free at this moment.
    pub fn available(&self) -> usize {
        self.0.value()
    }

    /// Takes a permit if one is free.
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        self.0.try_pass(Rule::TakeOne).then(|| Permit(self))
    }

    /// Waits for a permit. Fails, taking none, if the job is cancelled.
    #[inline]
    #[track_caller]
    pub fn acquire(&self, waiter: &impl Waiter) -> Result<Permit<'_>> {
        wait(waiter.job(), &self.0, Rule::TakeOne, Awaited::Semaphore, None).map(|()| Permit(self))
    }

    /// As [`Self::acquire`], from a future on any executor. Dropping it loses no permit.
    pub async fn acquire_async(&self) -> Permit<'_> {
        WaitFuture::new(&self.0, Rule::TakeOne, |free| free.checked_add(1)).await;
        Permit(self)
    }

    /// As [`Self::acquire`], but fails with `TimedOut` after `timeout`.
    #[track_caller]
    pub fn acquire_timeout(&self, waiter: &impl Waiter, timeout: Duration) -> Result<Permit<'_>> {
        wait(waiter.job(), &self.0, Rule::TakeOne, Awaited::Semaphore, Some(timeout))
            .map(|()| Permit(self))
    }
}

impl fmt::Debug for FiberSemaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FiberSemaphore").field("available", &self.available()).finish()
    }
}

/// One permit of a [`FiberSemaphore`], given back when dropped.
#[derive(Debug)]
#[must_use = "dropping the permit gives it back"]
pub struct Permit<'a>(&'a FiberSemaphore);

impl Permit<'_> {
    /// Uses the permit up, as a consumer does with what a producer has `release`d.
    pub fn forget(self) {
        std::mem::forget(self);
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.release(1);
    }
}
