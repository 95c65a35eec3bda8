//! Ending waits early. Only a fiber's own worker does this, between jobs.

use std::ptr::NonNull;
use std::time::Instant;

use super::wait::{Awaited, Leaf, Wait};
use super::worker::Worker;
use crate::base::atomic::Relaxed;
use crate::base::error::Error;
use crate::base::list::{Linked, Links, List};
use crate::base::threading;
use crate::worker::fiber::cancel::{BUCKETS, EVERY_WAIT, earliest};
use crate::worker::fiber::control_block::Fiber;

/// A fiber's place in a bucket of cancellable waits.
#[repr(C)]
pub(crate) struct Listing {
    links: Links,
    fiber: *const Fiber,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for Listing {}

pub(crate) fn empty_buckets() -> Box<[List<Listing>]> {
    (0..BUCKETS.end).map(|_| List::new()).collect()
}

impl Fiber {
    /// Calls `wait`, which must not unwind, with this fiber in `bucket`.
    pub(crate) fn listed_in<R>(&self, bucket: usize, wait: impl FnOnce() -> R) -> R {
        let listing = Listing { links: Links::default(), fiber: self };
        let buckets = &self.worker().cancellable_waits;
        // SAFETY: it is taken out again before it goes.
        unsafe { buckets.borrow_mut()[bucket].push_back(NonNull::from(&listing)) };
        let result = wait();
        // SAFETY: it was put in above.
        unsafe { buckets.borrow_mut()[bucket].remove(NonNull::from(&listing)) };
        result
    }

    /// The wait that this fiber is parked in, if nothing has ended it yet and something may.
    /// The caller holds the roster's lock.
    pub(crate) fn open_wait(&self) -> Option<(&Wait<'_>, Leaf<'_>)> {
        // SAFETY: W4.
        let wait = unsafe { self.wait.load(Relaxed).cast::<Wait<'_>>().as_ref()? };
        wait.leaf.filter(|leaf| leaf.waiter.is_queued()).map(|leaf| (wait, leaf))
    }
}

impl Worker {
    /// Does nothing if a signal got there first.
    fn withdraw(&self, leaf: Leaf<'_>) {
        // SAFETY: a leaf's waiter was queued there, and whoever takes it out owes the wake (W9).
        unsafe {
            if leaf.queue.withdraw(leaf.waiter) {
                self.make_ready(leaf.fiber);
            }
        }
    }

    pub(crate) fn end_cancelled_waits(&self) {
        let review = |fiber: *const Fiber| {
            // SAFETY: W4.
            let fiber = unsafe { &*fiber };
            let Some((wait, leaf)) = fiber.open_wait() else { return };
            let verdict = wait.verdict.take();
            if verdict.is_some() || fiber.is_cancelled() {
                wait.verdict.set(verdict);
                self.withdraw(leaf);
            }
        };
        let to_review = &self.shared().to_review;
        while let Some(bucket) = to_review.first().filter(|&bucket| to_review.claim(bucket)) {
            self.with_roster(|live_fibers| match bucket {
                EVERY_WAIT => live_fibers.iter().for_each(|fiber| review(fiber.as_ptr())),
                _ => (self.cancellable_waits.borrow()[bucket].iter())
                    // SAFETY: a listing is on the stack of a fiber that is in its wait.
                    .for_each(|listing| review(unsafe { listing.as_ref() }.fiber)),
            });
        }
    }

    /// # Safety
    /// `stop_timer` follows before `wait` goes.
    pub(crate) unsafe fn start_timer(&self, wait: &Wait<'_>, deadline: Instant) {
        self.next_deadline.set(earliest(self.next_deadline.get(), Some(deadline)));
        // SAFETY: the caller's promise.
        unsafe { self.timed_waits.borrow_mut().push_back(NonNull::from(wait).cast()) };
    }

    /// # Safety
    /// Once, after `start_timer`.
    pub(crate) unsafe fn stop_timer(&self, wait: &Wait<'_>) {
        let mut timed = self.timed_waits.borrow_mut();
        // SAFETY: the caller's promise.
        unsafe { timed.remove(NonNull::from(wait).cast()) };
        if timed.is_empty() {
            self.next_deadline.set(None);
        }
    }

    pub(crate) fn end_overdue_waits(&self) {
        let Some(first) = self.next_deadline.get() else { return };
        let now = threading::now();
        if now < first {
            return;
        }
        let mut next = None;
        let waits = self.timed_waits.borrow();
        // SAFETY: a wait is listed only while its fiber is parked in it.
        for leaf in waits.iter().filter_map(|wait| unsafe { wait.as_ref() }.leaf) {
            if leaf.deadline > Some(now) {
                next = earliest(next, leaf.deadline);
            } else if leaf.waiter.is_queued() {
                self.with_roster(|_| self.withdraw(leaf));
            }
        }
        self.next_deadline.set(next);
    }

    /// Returns false if this worker has no wait that can fail.
    pub(crate) fn fail_newest_wait(&self, error: Error) -> bool {
        self.with_roster(|live_fibers| {
            // SAFETY: W4.
            let mut open =
                live_fibers.iter_back().filter_map(|fiber| unsafe { fiber.as_ref() }.open_wait());
            let newest = open.find(|(wait, _)| {
                !matches!(wait.awaited, Awaited::Sleep | Awaited::Futures | Awaited::ForeignTask)
            });
            let Some((wait, leaf)) = newest else { return false };
            wait.verdict.set(Some(Box::new(error)));
            self.withdraw(leaf);
            true
        })
    }
}
