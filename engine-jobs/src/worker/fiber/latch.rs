//! A count that one fiber waits on. It guards borrows, so the fiber always waits to the end.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::control_block::Fiber;
use crate::base::atomic::{AcqRel, Acquire, AtomicIsize, Relaxed};

/// The state is a signed count, times `ONE`, and this flag.
const PARKED: isize = 1;
const ONE: isize = 2;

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

    /// The caller must already be keeping the latch from its end.
    pub fn add(&self) {
        self.state.fetch_add(ONE, Relaxed);
    }

    pub fn try_add(&self) -> bool {
        let add = |state| (state >= ONE).then_some(state + ONE);
        self.state.fetch_update(Relaxed, Relaxed, add).is_ok()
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
            if (*this).state.fetch_sub(by, AcqRel) == by | PARKED {
                Fiber::signal(waiter);
            }
        }
    }

    /// Whether the count would be zero with `expected` added.
    #[inline]
    pub fn is_paid(&self, expected: isize) -> bool {
        self.state.load(Acquire) & !PARKED == -expected * ONE
    }

    /// Adds `expected`. Returns true if the waiter must now park, and will be woken.
    pub fn prepare_to_park(&self, expected: isize) -> bool {
        let change = expected * ONE + PARKED;
        self.state.fetch_add(change, AcqRel) + change != PARKED
    }

    pub fn is_awaited(&self) -> bool {
        let state = self.state.load(Relaxed);
        state & PARKED != 0 && state >= ONE
    }

    /// Undoes the parking, though not the adding. Returns true if the caller now owes the wake.
    pub fn withdraw(&self) -> bool {
        let unpark = |state| (state & PARKED != 0 && state >= ONE).then_some(state - PARKED);
        self.state.fetch_update(Relaxed, Relaxed, unpark).is_ok()
    }
}
