//! The one waiting mechanism: a number, and the waiters for whom it is not yet right.

use std::cell::{Cell, UnsafeCell};
use std::ptr::NonNull;
use std::thread::{self, Thread};
use std::time::Instant;

use super::fiber::Fiber;
use crate::base::atomic::{Acquire, AtomicU8, AtomicUsize, Relaxed, Release, spin_until};
use crate::base::list::{Linked, Links, List};

const LOCKED: usize = 1;

/// When a waiter may pass.
#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// The number is zero: a counter.
    Zero,
    /// It is above zero: an event.
    Positive,
    /// It is above zero, and passing takes one off: permits.
    TakeOne,
}

impl Rule {
    /// The number after one waiter has passed.
    #[inline]
    fn pass(self, value: usize) -> Option<usize> {
        match self {
            Self::Zero => (value == 0).then_some(0),
            Self::Positive => (value > 0).then_some(value),
            Self::TakeOne => value.checked_sub(1),
        }
    }
}

const QUEUED: u8 = 0;
/// Passed, and about to be woken.
const CHOSEN: u8 = 1;
/// A thread has been told, and its signaller will not touch it again.
const WOKEN: u8 = 2;
const WITHDRAWN: u8 = 3;

pub(super) enum Target {
    Fiber(*const Fiber),
    Thread(Cell<Option<Thread>>),
}

/// Lives on the waiter's stack.
#[repr(C)]
pub(super) struct Waiter {
    links: Links,
    target: Target,
    /// Leaves `QUEUED` only under the queue's lock, which settles every race (W9).
    state: AtomicU8,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for Waiter {}

impl Waiter {
    #[inline]
    pub fn new(target: Target) -> Self {
        Self { links: Links::default(), target, state: AtomicU8::new(QUEUED) }
    }

    pub fn is_queued(&self) -> bool {
        self.state.load(Relaxed) == QUEUED
    }

    #[inline]
    pub fn was_withdrawn(&self) -> bool {
        self.state.load(Relaxed) == WITHDRAWN
    }

    /// # Safety
    /// The caller chose this waiter, which may be gone when this returns.
    #[inline]
    unsafe fn wake(this: NonNull<Self>) {
        // SAFETY: a chosen waiter stays in place until it is woken (W9).
        unsafe {
            match &this.as_ref().target {
                Target::Fiber(fiber) => Fiber::wake(*fiber),
                Target::Thread(thread) => {
                    let thread = thread.take();
                    this.as_ref().state.store(WOKEN, Release);
                    thread.inspect(|thread| thread.unpark());
                }
            }
        }
    }
}

/// The number shares a word with the lock, so the store that shows a new value is also the
/// signaller's last touch: a waiter that sees it may free the queue at once.
pub(crate) struct WaitQueue {
    word: AtomicUsize,
    waiters: UnsafeCell<List<Waiter>>,
}

// SAFETY: the list is reached only under the lock bit.
unsafe impl Sync for WaitQueue {}

impl std::panic::RefUnwindSafe for WaitQueue {}
impl std::panic::UnwindSafe for WaitQueue {}

impl WaitQueue {
    pub const MAX: usize = usize::MAX >> 1;

    pub const fn new(value: usize) -> Self {
        Self { word: AtomicUsize::new(value << 1), waiters: UnsafeCell::new(List::new()) }
    }

    #[inline]
    pub fn value(&self) -> usize {
        self.word.load(Acquire) >> 1
    }

    /// Runs `f`, which must not unwind, on the number and the waiters.
    ///
    /// # Safety
    /// `this` is valid until the new number is stored.
    #[inline]
    unsafe fn locked<R>(
        this: *const Self,
        f: impl FnOnce(&mut usize, &mut List<Waiter>) -> R,
    ) -> R {
        // SAFETY: the caller's promise, and the lock bit makes the list ours.
        unsafe {
            let word = &(*this).word;
            while word.fetch_or(LOCKED, Acquire) & LOCKED != 0 {
                Self::wait_for_unlock(word);
            }
            let mut value = word.load(Relaxed) >> 1;
            let result = f(&mut value, &mut *(*this).waiters.get());
            word.store(value << 1, Release);
            result
        }
    }

    #[cold]
    fn wait_for_unlock(word: &AtomicUsize) {
        spin_until(|| word.load(Relaxed) & LOCKED == 0);
    }

    /// Sets the number to what `change` returns, and wakes the waiters that may then pass, oldest
    /// first. Returns false, having changed nothing, if `change` refuses or exceeds `MAX`.
    #[inline]
    pub fn signal(&self, rule: Rule, change: impl FnOnce(usize) -> Option<usize>) -> bool {
        // SAFETY: it is borrowed.
        unsafe { Self::update(self, rule, change) }
    }

    /// # Safety
    /// `this` is valid until the new number is stored.
    #[inline]
    pub(super) unsafe fn update(
        this: *const Self,
        rule: Rule,
        change: impl FnOnce(usize) -> Option<usize>,
    ) -> bool {
        let mut chosen = List::new();
        // SAFETY: the caller's promise. Waiters are valid while queued or chosen (W9).
        unsafe {
            let changed = Self::locked(this, |value, waiters| {
                *value = change(*value).filter(|&value| value <= Self::MAX)?;
                while let Some(left) = rule.pass(*value)
                    && let Some(waiter) = waiters.pop_front()
                {
                    *value = left;
                    waiter.as_ref().state.store(CHOSEN, Relaxed);
                    chosen.push_back(waiter);
                }
                Some(())
            });
            while let Some(waiter) = chosen.pop_front() {
                Waiter::wake(waiter);
            }
            changed.is_some()
        }
    }

    #[inline]
    pub fn try_pass(&self, rule: Rule) -> bool {
        // SAFETY: no waiter is given.
        unsafe { self.pass_or_queue(rule, None) }
    }

    /// Returns whether the caller passed; if not, `waiter` is queued.
    ///
    /// # Safety
    /// A queued waiter stays in place until it is woken or withdrawn (W9).
    #[inline]
    pub(super) unsafe fn pass_or_queue(&self, rule: Rule, waiter: Option<&Waiter>) -> bool {
        let seen = self.value();
        match rule.pass(seen) {
            Some(left) if left == seen => return true,
            None if waiter.is_none() => return false,
            _ => {}
        }
        // SAFETY: the queue is borrowed, and the caller vouches for the waiter.
        unsafe {
            Self::locked(self, |value, waiters| {
                let left = rule.pass(*value);
                match (left, waiter) {
                    (Some(left), _) => *value = left,
                    (None, Some(waiter)) => waiters.push_back(waiter.into()),
                    (None, None) => {}
                }
                left.is_some()
            })
        }
    }

    /// Takes `waiter` out, unless a signal has already chosen it.
    ///
    /// # Safety
    /// `waiter` was queued here.
    pub(super) unsafe fn withdraw(&self, waiter: &Waiter) -> bool {
        // SAFETY: while its state says so, it is in this list.
        unsafe {
            Self::locked(self, |_, waiters| {
                let queued = waiter.is_queued();
                if queued {
                    waiters.remove(waiter.into());
                    waiter.state.store(WITHDRAWN, Relaxed);
                }
                queued
            })
        }
    }

    /// Blocks this thread until it passes, or until `deadline`, which gives false.
    pub fn block_thread(&self, rule: Rule, mut deadline: Option<Instant>) -> bool {
        let waiter = Waiter::new(Target::Thread(Cell::new(Some(thread::current()))));
        // SAFETY: the loop below ends only once the waiter is woken or withdrawn.
        if unsafe { self.pass_or_queue(rule, Some(&waiter)) } {
            return true;
        }
        while waiter.state.load(Acquire) != WOKEN {
            match deadline.map(|deadline| deadline.checked_duration_since(Instant::now())) {
                None => thread::park(),
                Some(Some(left)) => thread::park_timeout(left),
                // SAFETY: it was queued above.
                Some(None) if unsafe { self.withdraw(&waiter) } => return false,
                Some(None) => deadline = None,
            }
        }
        true
    }
}
