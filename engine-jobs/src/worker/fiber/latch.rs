//! A count that one fiber waits on. It guards borrows, so the fiber always waits to the end.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::control_block::Fiber;
use crate::base::atomic::{AcqRel, Acquire, AtomicIsize, Relaxed};

/// The state is a signed count, times `ONE`, and these flags.
const PARKED: isize = 1;
/// One of those that it counts has waited, or a descendant of one has.
const HAS_WAITED: isize = 2;
const ONE: isize = 4;

/// Whoever takes the count to zero wakes the waiter, if that has parked. All that was done before
/// any `count_down` is then visible to it. A latch that starts at zero only goes negative until its
/// waiter adds what it expects, so that spawning needs no atomic instruction.
pub(crate) struct Latch {
    state: AtomicIsize,
    waiter: NonNull<Fiber>,
}

// SAFETY: the pointer is only used to wake the fiber, which any thread may do (W2).
unsafe impl Sync for Latch {}

impl Latch {
    #[inline]
    pub fn new(waiter: &Fiber, count: usize) -> Self {
        Self { state: AtomicIsize::new(count as isize * ONE), waiter: waiter.into() }
    }

    /// One whose waiter parks whatever those that it counts do.
    #[inline]
    pub fn waited(waiter: &Fiber, count: usize) -> Self {
        Self { state: AtomicIsize::new(count as isize * ONE + HAS_WAITED), waiter: waiter.into() }
    }

    /// The caller must already be keeping the latch from its end.
    pub fn add(&self) {
        self.state.fetch_add(ONE, Relaxed);
    }

    /// For its waiter, once it has been paid.
    pub fn reset(&self) {
        self.state.store(0, Relaxed);
    }

    pub fn try_add(&self) -> bool {
        let add = |state| (state >= ONE).then_some(state + ONE);
        self.state.try_update(Relaxed, Relaxed, add).is_ok()
    }

    /// The count with `expected` added, as it lately was.
    #[inline]
    pub fn count(&self, expected: isize) -> isize {
        self.state.load(Relaxed).div_euclid(ONE) + expected
    }

    /// Whether one holder is all that is left.
    pub fn is_last(&self) -> bool {
        self.state.load(Relaxed) / ONE == 1
    }

    /// # Safety
    /// The caller owes the latch `by` counts. The latch may be freed before this returns.
    #[inline]
    pub unsafe fn count_down(this: *const Self, by: usize) {
        // SAFETY: the latch lives until its count is paid, and its waiter until woken (W2).
        unsafe {
            let (waiter, by) = ((*this).waiter, by as isize * ONE);
            if (*this).state.fetch_sub(by, AcqRel) & !HAS_WAITED == by | PARKED {
                Fiber::signal(waiter);
            }
        }
    }

    /// Whether the count would be zero with `expected` added.
    #[inline]
    pub fn is_paid(&self, expected: isize) -> bool {
        self.state.load(Acquire) & !(PARKED | HAS_WAITED) == -expected * ONE
    }

    /// Adds `expected`. Returns true if the waiter must now park, and will be woken.
    pub fn prepare_to_park(&self, expected: isize) -> bool {
        let change = expected * ONE + PARKED;
        (self.state.fetch_add(change, AcqRel) + change) & !HAS_WAITED != PARKED
    }

    /// Whether its waiter may share its thread.
    #[inline]
    pub fn has_waited(&self) -> bool {
        self.state.load(Relaxed) & HAS_WAITED != 0
    }

    /// Returns false if that was known. A waiter that had parked was keeping its thread, and is woken.
    ///
    /// # Safety
    /// The caller is keeping the latch from its end.
    pub unsafe fn note_wait(&self) -> bool {
        let mark = |state| (state & HAS_WAITED == 0).then_some(state & !PARKED | HAS_WAITED);
        let before = self.state.try_update(Acquire, Relaxed, mark);
        if before.is_ok_and(|state| state & PARKED != 0) {
            // SAFETY: it has been withdrawn, so this is its one wake (W2).
            unsafe { Fiber::wake(self.waiter) };
        }
        before.is_ok()
    }

    /// Has a waiter that is parked look again at what it is waiting for.
    ///
    /// # Safety
    /// The caller is keeping the latch from its end, and the waiter expects such wakes.
    pub unsafe fn wake_early(&self) {
        if self.withdraw() {
            // SAFETY: as in `note_wait`.
            unsafe { Fiber::wake(self.waiter) };
        }
    }

    pub fn is_awaited(&self) -> bool {
        let state = self.state.load(Relaxed);
        state & PARKED != 0 && state >= ONE
    }

    /// Undoes the parking, though not the adding. Returns true if the caller now owes the wake.
    pub fn withdraw(&self) -> bool {
        let unpark = |state| (state & PARKED != 0 && state >= ONE).then_some(state - PARKED);
        self.state.try_update(Acquire, Relaxed, unpark).is_ok()
    }
}
