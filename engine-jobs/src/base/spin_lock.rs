//! A lock for sections of a few instructions. Making one costs a store on every platform.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;

use super::atomic::{Acquire, AtomicBool, Relaxed, Release, spin_until};

#[derive(Default)]
pub(crate) struct SpinLock<T> {
    locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    /// `f` must not unwind, or the lock stays taken.
    #[inline]
    pub fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        while self.locked.compare_exchange(false, true, Acquire, Relaxed).is_err() {
            spin_until(|| !self.locked.load(Relaxed));
        }
        // SAFETY: the lock is held.
        let result = f(unsafe { &mut *self.value.get() });
        self.locked.store(false, Release);
        result
    }

    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}
