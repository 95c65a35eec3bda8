#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::waiter::{Waiter, blame, wait};
use crate::base::atomic::{AtomicUsize, Relaxed};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::threading::thread_id;
use crate::context::Cx;
use crate::worker::{Awaited, Rule, WaitQueue};

/// A lock that belongs to a job rather than a thread, so its guard may be held across waits.
///
/// It is fair, and a panic does not poison it. Locking it twice in one job is an error.
///
/// ```
/// # use engine_jobs::{FiberMutex, JobSystem};
/// let hits = FiberMutex::new(Vec::new());
/// JobSystem::new()?.enter(|cx| {
///     cx.for_each(0..100, |cx, i| hits.lock(cx).expect("not cancelled").push(i));
/// })?;
/// assert_eq!(hits.into_inner().len(), 100);
/// # Ok::<(), engine_jobs::Error>(())
/// ```
pub struct FiberMutex<T: ?Sized> {
    free: WaitQueue,
    /// The holder's fiber or thread, and zero between holders. Only for explaining deadlocks.
    holder: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: one guard at a time reaches the value.
unsafe impl<T: ?Sized + Send> Sync for FiberMutex<T> {}

/// A child that runs on its parent's fiber counts as its parent: the parent cannot unlock until
/// that child has ended.
fn identity(job: Option<&Cx>) -> usize {
    job.map_or_else(thread_id, |cx| cx.fiber().id())
}

impl<T> FiberMutex<T> {
    /// An unlocked mutex around `value`.
    pub const fn new(value: T) -> Self {
        Self { free: WaitQueue::new(1), holder: AtomicUsize::new(0), value: UnsafeCell::new(value) }
    }

    /// The value, without the mutex.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> FiberMutex<T> {
    /// The value, with no need to lock.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    /// Takes the lock if it is free.
    pub fn try_lock<'a>(&'a self, waiter: &'a impl Waiter) -> Option<FiberMutexGuard<'a, T>> {
        self.free.try_pass(Rule::TakeOne).then(|| self.guard(waiter.job()))
    }

    /// Waits for the lock. Fails if the job is cancelled or could never get it.
    #[inline]
    #[track_caller]
    pub fn lock<'a>(&'a self, waiter: &'a impl Waiter) -> Result<FiberMutexGuard<'a, T>> {
        self.lock_within(waiter.job(), None)
    }

    /// As [`Self::lock`], but fails with `TimedOut` after `timeout`.
    #[track_caller]
    pub fn lock_timeout<'a>(
        &'a self,
        waiter: &'a impl Waiter,
        timeout: Duration,
    ) -> Result<FiberMutexGuard<'a, T>> {
        self.lock_within(waiter.job(), Some(timeout))
    }

    #[inline]
    #[track_caller]
    fn lock_within(
        &self,
        job: Option<&Cx>,
        timeout: Option<Duration>,
    ) -> Result<FiberMutexGuard<'_, T>> {
        if self.holder.load(Relaxed) == identity(job) {
            let text = "would deadlock: it locks a FiberMutex that it, or a parent that waits for \
                        it, already holds";
            return Err(blame(job, Error::new(ErrorKind::Deadlock, text)));
        }
        wait(job, &self.free, Rule::TakeOne, Awaited::Mutex(&self.holder), timeout)?;
        Ok(self.guard(job))
    }

    #[inline]
    fn guard(&self, job: Option<&Cx>) -> FiberMutexGuard<'_, T> {
        self.holder.store(identity(job), Relaxed);
        FiberMutexGuard { mutex: self, stays_in_its_job: PhantomData }
    }
}

impl<T: Default> Default for FiberMutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: ?Sized> fmt::Debug for FiberMutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FiberMutex").field("locked", &(self.free.value() == 0)).finish()
    }
}

/// Access to a [`FiberMutex`]'s value, until dropped.
#[must_use = "dropping the guard unlocks the mutex"]
pub struct FiberMutexGuard<'a, T: ?Sized> {
    mutex: &'a FiberMutex<T>,
    stays_in_its_job: PhantomData<*mut T>,
}

// SAFETY: a shared guard gives only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for FiberMutexGuard<'_, T> {}

impl<T: ?Sized> Deref for FiberMutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds the one permit.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T: ?Sized> DerefMut for FiberMutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the one permit.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T: ?Sized> Drop for FiberMutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.mutex.holder.store(0, Relaxed);
        self.mutex.free.signal(Rule::TakeOne, |_| Some(1));
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for FiberMutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
