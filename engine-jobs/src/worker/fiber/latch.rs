//! A count that one fiber waits on, to the end: it guards borrows, so nothing interrupts it.

use std::ptr::NonNull;

use super::control_block::Fiber;
use crate::base::atomic::{AcqRel, Acquire, AtomicIsize, Relaxed, spin_until};
use crate::worker::sched::pool::Pool;
use crate::worker::sched::wait::{Awaited, Site, Wait};

/// Whoever takes the count to zero from above ends the wait, and everything done before any
/// `count_down` is then visible to the waiter. A latch that starts at zero only goes negative
/// until its waiter adds what it expects, so that spawning needs no atomic instruction.
pub(crate) struct Latch {
    count: AtomicIsize,
    waiter: *const Fiber,
}

// SAFETY: the pointer is only used to wake the fiber, which any thread may do (W2).
unsafe impl Sync for Latch {}

impl Latch {
    #[inline]
    pub fn new(waiter: &Fiber, count: usize) -> Self {
        Self { count: AtomicIsize::new(count as isize), waiter }
    }

    /// The caller must already be keeping the count above zero.
    pub(crate) fn add(&self) {
        self.count.fetch_add(1, Relaxed);
    }

    pub(crate) fn try_add(&self) -> bool {
        self.count.fetch_update(Relaxed, Relaxed, |count| (count > 0).then_some(count + 1)).is_ok()
    }

    pub(crate) fn pool(&self) -> NonNull<Pool> {
        // SAFETY: a latch is on its waiter's stack, and the field never changes.
        unsafe { (*self.waiter).pool }
    }

    /// Whether one holder is all that is left.
    pub fn is_last(&self) -> bool {
        self.count.load(Relaxed) == 1
    }

    /// # Safety
    /// The caller owes the latch `by` counts. The latch may be freed before this returns.
    #[inline]
    pub unsafe fn count_down(this: *const Self, by: usize) {
        // SAFETY: the latch lives until its count is paid, and its waiter until woken (W2).
        unsafe {
            let waiter = (*this).waiter;
            if (*this).count.fetch_sub(by as isize, AcqRel) == by as isize {
                Fiber::wake(waiter);
            }
        }
    }

    /// Waits for `expected` counts on a latch that started at zero.
    pub fn wait(&self, fiber: &Fiber, expected: usize, awaited: Awaited, site: Option<Site>) {
        let paid = || self.count.load(Acquire) == -(expected as isize);
        if fiber.is_unwinding() {
            // W5. This is a join begun during the panic, whose other half is running elsewhere.
            spin_until(paid);
        // What is there to steal is mostly the thief's last crumbs, which it finishes sooner itself.
        } else if !fiber.worker().linger(false, paid) {
            self.park(fiber, expected as isize, awaited, site);
        }
    }

    /// Pays the waiter's own `counts` and waits for everyone else's.
    pub(crate) fn wait_for_frame(&self, fiber: &Fiber, counts: usize) {
        self.park(fiber, -(counts as isize), Awaited::Frame, None);
    }

    fn park(&self, fiber: &Fiber, change: isize, awaited: Awaited, site: Option<Site>) {
        if self.count.fetch_add(change, AcqRel) + change != 0 {
            fiber.park(&Wait::new(awaited, site), || ());
        }
    }
}
