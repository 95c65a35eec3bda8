//! A waker that signals a wait queue.

use std::task::{RawWaker, RawWakerVTable, Waker};

use crate::base::immortal::Immortals;
use crate::worker::fiber::wait_queue::{Rule, WaitQueue};

static QUEUES: Immortals<WaitQueue> = Immortals::new();

/// Each wake leaves one signal in its queue, to be taken with `Rule::TakeOne`.
pub(crate) struct QueueWaker(pub &'static WaitQueue);

impl QueueWaker {
    pub(crate) fn reserve(count: usize) {
        QUEUES.with_spare(count, |_| ());
    }

    pub fn take() -> Self {
        Self(QUEUES.with_spare(1, Vec::pop).expect("there is always a spare"))
    }

    pub fn waker(&self) -> Waker {
        // SAFETY: any thread may call any of the functions at any time.
        unsafe { Waker::new(std::ptr::from_ref(self.0).cast(), &VTABLE) }
    }

    pub(crate) fn made(waker: &Waker) -> bool {
        std::ptr::eq(waker.vtable(), &VTABLE)
    }
}

static VTABLE: RawWakerVTable =
    RawWakerVTable::new(|queue| RawWaker::new(queue, &VTABLE), ring, ring, |_| {});

unsafe fn ring(queue: *const ()) {
    // SAFETY: it is a bell's queue, and those live for ever.
    unsafe { &*queue.cast::<WaitQueue>() }.signal(Rule::TakeOne, |_| Some(1));
}

impl Drop for QueueWaker {
    fn drop(&mut self) {
        QUEUES.give([self.0]);
    }
}
