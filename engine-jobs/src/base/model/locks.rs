//! Locks that order memory by acquire and release and no more.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use super::atomic::AtomicBool;
use super::execution::{self, block, now, wake};

pub(crate) struct Mutex<T> {
    locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: one guard at a time reaches the value.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self { locked: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.acquire();
        MutexGuard(self)
    }

    fn acquire(&self) {
        while self.locked.compare_exchange(false, true, Acquire, Relaxed).is_err() {
            block(ptr::from_ref(&self.locked).addr(), None);
        }
    }

    fn release(&self) {
        self.locked.swap(false, Release);
        wake(ptr::from_ref(&self.locked).addr());
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

pub(crate) struct MutexGuard<'a, T>(&'a Mutex<T>);

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        self.0.release();
    }
}

pub(crate) struct StaticMutex<T> {
    mutex: Mutex<T>,
    filled_in: AtomicU32,
}

impl<T: Default> StaticMutex<T> {
    pub const fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), filled_in: AtomicU32::new(0) }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let mut guard = self.mutex.lock();
        if self.filled_in.swap(execution::serial(), Relaxed) != execution::serial() {
            *guard = T::default();
        }
        guard
    }
}

/// It never returns without a reason.
#[derive(Default)]
pub(crate) struct Parker(AtomicBool);

impl Parker {
    pub fn park(&self, deadline: Option<Instant>) {
        if !self.0.swap(false, Acquire) && deadline.is_none_or(|deadline| deadline > now()) {
            block(ptr::from_ref(self).addr(), deadline);
            self.0.swap(false, Acquire);
        }
    }

    pub fn unpark(&self) {
        self.0.swap(true, Release);
        wake(ptr::from_ref(self).addr());
    }
}

#[derive(Default)]
pub(crate) struct Once {
    done: AtomicBool,
    running: Mutex<()>,
}

impl Once {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn is_completed(&self) -> bool {
        self.done.load(Acquire)
    }

    pub fn call_once(&self, f: impl FnOnce()) {
        if !self.is_completed() {
            let _alone = self.running.lock();
            if !self.is_completed() {
                f();
                self.done.store(true, Release);
            }
        }
    }
}
