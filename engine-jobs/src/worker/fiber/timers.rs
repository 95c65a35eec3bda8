//! The deadlines of one worker's waits.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr;
use std::time::Instant;

use super::wait::Wait;
use crate::base::threading::now;
use crate::base::timer_heap::TimerHeap;

pub(crate) struct Timers {
    /// A copy, since it is read at every switch.
    first: Cell<Option<Instant>>,
    heap: RefCell<TimerHeap<*const Wait<'static>>>,
}

impl Timers {
    pub fn with_capacity(timers: usize) -> Self {
        Self { first: Cell::new(None), heap: TimerHeap::with_capacity(timers).into() }
    }

    #[inline]
    pub fn first(&self) -> Option<Instant> {
        self.first.get()
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.first().is_some_and(|first| first <= now())
    }

    fn edit<R>(&self, f: impl FnOnce(&mut TimerHeap<*const Wait<'static>>) -> R) -> R {
        let heap = &mut *self.heap.borrow_mut();
        let result = f(heap);
        self.first.set(heap.first());
        result
    }

    /// Calls `park`, and has `wait` interrupted if that lasts until `deadline`.
    ///
    /// # Safety
    /// `park` parks the fiber in that wait, and does not unwind.
    #[inline]
    pub unsafe fn interrupting(
        &self,
        wait: &Wait<'_>,
        deadline: Option<Instant>,
        park: impl FnOnce(),
    ) {
        wait.has_timer.set(deadline.is_some());
        let key = deadline.map(|at| self.edit(|heap| heap.insert(at, ptr::from_ref(wait).cast())));
        park();
        key.into_iter().for_each(|key| self.edit(|heap| heap.remove(key)));
    }

    pub fn fire(&self) {
        let Some(now) = self.first().map(|_| now()) else { return };
        while let Some(wait) = self.edit(|heap| heap.fire(now)) {
            // SAFETY: a timer is set only while its fiber, which is this thread's, is in that wait.
            unsafe { (*wait).interrupt(None) };
        }
    }
}
