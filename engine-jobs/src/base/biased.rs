//! A lock that is nearly free for one thread, its owner, and slow for the rare visitor.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

use super::alarm::Alarm;
use super::atomic::{Acquire, AtomicUsize, Relaxed, Release, spin_until};
use super::threading::{Mutex, MutexGuard};

#[derive(Default)]
pub(crate) struct Biased<T> {
    /// A whole word, since loading the alarm from the word just stored to would stall.
    owner_inside: AtomicUsize,
    visited: Alarm,
    visitors: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: as with a mutex, one thread at a time reaches the value.
unsafe impl<T: Send> Sync for Biased<T> {}

impl<T> Biased<T> {
    /// # Safety
    /// Only one thread ever calls this, and `f` neither unwinds nor takes this lock again.
    #[inline(always)]
    pub unsafe fn own<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        self.owner_inside.store(1, Relaxed);
        if self.visited.is_raised() {
            self.wait_for_visitor();
        }
        // SAFETY: no visitor is inside, and the next one sees `owner_inside`.
        let result = f(unsafe { &mut *self.value.get() });
        self.owner_inside.store(0, Release);
        result
    }

    #[cold]
    fn wait_for_visitor(&self) {
        self.owner_inside.store(0, Release);
        let _no_visitor = self.visitors.lock();
        self.owner_inside.store(1, Relaxed);
    }

    pub fn visit(&self) -> VisitorGuard<'_, T> {
        let guard = self.keep_owner_out(true);
        spin_until(|| self.owner_is_out());
        guard
    }

    /// Visits all of `locks` for the price of one, and leaves the guards in `guards`.
    pub fn visit_all<'a>(
        locks: impl Iterator<Item = &'a Self>,
        guards: &mut Vec<VisitorGuard<'a, T>>,
    ) {
        let mut locks = locks.peekable();
        while let Some(lock) = locks.next() {
            guards.push(lock.keep_owner_out(locks.peek().is_none()));
        }
        guards.iter().for_each(|guard| spin_until(|| guard.lock.owner_is_out()));
    }

    /// The guard may be used once some call has fenced, and the owner has then been seen out.
    fn keep_owner_out(&self, fences: bool) -> VisitorGuard<'_, T> {
        let turn = self.visitors.lock();
        self.visited.raise(|_| !fences);
        VisitorGuard { lock: self, _turn: turn }
    }

    fn owner_is_out(&self) -> bool {
        self.owner_inside.load(Acquire) == 0
    }
}

pub(crate) struct VisitorGuard<'a, T> {
    lock: &'a Biased<T>,
    _turn: MutexGuard<'a, ()>,
}

impl<T> Deref for VisitorGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the owner has left, and stays out while the alarm is raised.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for VisitorGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`; `_turn` keeps other visitors out.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for VisitorGuard<'_, T> {
    fn drop(&mut self) {
        self.lock.visited.lower();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owner_and_visitor_exclude_each_other() {
        let count = Biased::<u64>::default();
        let mut owned = 0;
        std::thread::scope(|s| {
            let visitor = s.spawn(|| (0..2000).for_each(|_| *count.visit() += 1));
            while !visitor.is_finished() {
                // SAFETY: this is the only owner.
                unsafe { count.own(|n| *n = std::hint::black_box(*n) + 1) };
                owned += 1;
            }
        });
        assert_eq!(*count.visit(), owned + 2000);
    }
}
