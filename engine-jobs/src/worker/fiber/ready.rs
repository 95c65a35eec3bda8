//! Fibers that have been woken and wait only for their worker.

use std::cell::Cell;
use std::ptr;

use super::control_block::Fiber;
use crate::base::atomic::{Acquire, Relaxed};
use crate::base::threading;
use crate::worker::sched::worker::Worker;

/// First in, first out, linked through the fibers.
pub(crate) struct ReadyList {
    first: Cell<*const Fiber>,
    last: Cell<*const Fiber>,
}

impl Default for ReadyList {
    fn default() -> Self {
        Self { first: Cell::new(ptr::null()), last: Cell::new(ptr::null()) }
    }
}

impl ReadyList {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.get().is_null()
    }

    /// # Safety
    /// The fiber is this worker's, has had its one wake, and is in no list (W2).
    #[inline]
    pub unsafe fn push(&self, fiber: *const Fiber) {
        // SAFETY: a woken fiber's link is its worker's until it is resumed.
        unsafe {
            (*fiber).next_ready.set(ptr::null());
            match self.is_empty() {
                true => self.first.set(fiber),
                false => (*self.last.get()).next_ready.set(fiber),
            }
        }
        self.last.set(fiber);
    }

    #[inline]
    pub fn pop(&self) -> Option<&Fiber> {
        // SAFETY: W2.
        let fiber = unsafe { self.first.get().as_ref()? };
        self.first.set(fiber.next_ready.get());
        Some(fiber)
    }

    fn take(&self) -> Self {
        Self { first: Cell::new(self.first.replace(ptr::null())), last: self.last.clone() }
    }
}

impl Worker {
    /// # Safety
    /// As for [`ReadyList::push`].
    #[inline]
    pub(crate) unsafe fn make_ready(&self, fiber: *const Fiber) {
        // SAFETY: the caller's promise.
        unsafe {
            match (*fiber).is_background() {
                false => self.ready[0].push(fiber),
                true => self.ready[(*fiber).rank()].push(fiber),
            }
        }
    }

    /// Whether a fiber is ready that goes before new jobs.
    #[inline]
    pub(crate) fn has_ready(&self) -> bool {
        !self.ready[0].is_empty()
    }

    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        let mailbox = &self.shared().mailbox;
        !mailbox.woken.load(Relaxed).is_null()
            || mailbox.interrupted.load(Relaxed)
            || self.next_deadline.get().is_some_and(|deadline| deadline <= threading::now())
    }

    /// Whether anything should come before the next ticket.
    #[inline]
    pub(crate) fn is_needed_by_fibers(&self) -> bool {
        self.has_ready() || self.has_mail() || !self.queue().is_empty()
    }

    /// Makes ready every fiber that has been woken, cancelled or timed out.
    #[inline]
    pub(crate) fn poll(&self) {
        if self.has_mail() {
            self.read_mail();
        }
    }

    fn read_mail(&self) {
        let mailbox = &self.shared().mailbox;
        let mut newest = mailbox.woken.swap(ptr::null_mut(), Acquire).cast_const();
        let mut oldest = ptr::null();
        // SAFETY: each fiber in the mailbox is ours and was woken once (W2).
        unsafe {
            while let Some(fiber) = newest.as_ref() {
                newest = fiber.next_ready.replace(oldest);
                oldest = fiber;
            }
            while let Some(fiber) = oldest.as_ref() {
                oldest = fiber.next_ready.get();
                self.make_ready(fiber);
            }
        }
        if mailbox.interrupted.load(Relaxed) && mailbox.interrupted.swap(false, Acquire) {
            self.end_cancelled_waits();
            self.sort_by_rank();
            if self.pool().shutting_down.load(Relaxed) {
                self.finished.set(true);
            }
        }
        self.end_overdue_waits();
    }

    /// Moves up the background fibers that have been promoted since they became ready.
    fn sort_by_rank(&self) {
        for list in self.ready[1..].iter().map(ReadyList::take) {
            while let Some(fiber) = list.pop() {
                // SAFETY: it has just left its list.
                unsafe { self.make_ready(fiber) };
            }
        }
    }
}
