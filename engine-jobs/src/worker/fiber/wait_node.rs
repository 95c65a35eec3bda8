//! One waiter's place in a wait queue, and how each kind of waiter is woken.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;

use super::control_block::Fiber;
use crate::base::atomic::{Acquire, AtomicU8, Relaxed, Release, spin_until};
use crate::base::error::discard;
use crate::base::list::{Linked, Links, List};
use crate::base::threading::Parker;

const QUEUED: u8 = 0;
/// Out of the queue. Whoever took it out is about to wake it.
const TAKEN: u8 = 1;
/// A thread or future has been told, and its signaller will not touch it again.
const WOKEN: u8 = 2;

pub(crate) enum Target {
    Fiber(NonNull<Fiber>),
    /// The signaller takes the handle.
    Thread(*const Cell<Option<Arc<Parker>>>),
    /// The signaller takes the waker.
    Future(*const Cell<Option<FutureWaker>>),
    /// A function and its argument.
    Callback(unsafe fn(*const ()), *const ()),
}

pub(crate) struct FutureWaker {
    pub waker: Waker,
    /// If not, it may do anything: poll or drop its task on the spot, or panic.
    pub is_ours: bool,
}

impl FutureWaker {
    #[inline(never)]
    fn wake(self) {
        discard(panic::catch_unwind(AssertUnwindSafe(|| self.waker.wake())));
    }
}

/// Lives with the waiter.
#[repr(C)]
pub(crate) struct WaitNode {
    links: Links,
    target: Target,
    /// Changes from or to `QUEUED` only under the queue's lock, which settles every race (W9).
    state: AtomicU8,
    /// Whether it is on a thread of low priority, and so gets a permit only if no other wants it.
    pub(super) gives_way: bool,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for WaitNode {}

impl WaitNode {
    #[inline]
    pub fn new(target: Target, gives_way: bool) -> Self {
        Self { links: Links::default(), target, state: QUEUED.into(), gives_way }
    }

    pub(super) fn target(&self) -> &Target {
        &self.target
    }

    /// Whether its signal is still to come. It orders no memory: the wake does.
    #[inline]
    pub fn is_queued(&self) -> bool {
        self.state.load(Relaxed) == QUEUED
    }

    #[inline]
    pub(super) fn set_queued(&self, is_queued: bool) {
        self.state.store(if is_queued { QUEUED } else { TAKEN }, Relaxed);
    }

    pub fn is_woken(&self) -> bool {
        self.state.load(Acquire) == WOKEN
    }

    /// For a future that a signaller has taken out: waits until that is done with the node.
    pub fn await_waking(&self) {
        spin_until(|| self.is_woken());
    }

    /// # Safety
    /// The caller took it out of its queue. It may be gone when this returns.
    #[inline(always)]
    pub(super) unsafe fn wake(this: NonNull<Self>) {
        // SAFETY: the caller's promise.
        unsafe {
            match this.as_ref().target {
                Target::Fiber(fiber) => Fiber::signal(fiber),
                _ => Self::wake_other(this),
            }
        }
    }

    #[inline(never)]
    unsafe fn wake_other(this: NonNull<Self>) {
        // SAFETY: the promise made to `wake`.
        unsafe { Self::release(this) }.into_iter().for_each(FutureWaker::wake);
    }

    /// Another executor's waker may look at the other nodes, so those are all released first.
    ///
    /// # Safety
    /// As for `wake`, for each.
    #[inline(never)]
    pub(super) unsafe fn wake_all(mut nodes: List<Self>) {
        while let Some(node) = nodes.pop_front() {
            // SAFETY: the caller's promise.
            match unsafe { Self::release(node) } {
                Some(FutureWaker { waker, is_ours: true }) => waker.wake(),
                // SAFETY: as above.
                Some(theirs) => return unsafe { Self::wake_rest(theirs, nodes) },
                None => {}
            }
        }
    }

    #[cold]
    unsafe fn wake_rest(first: FutureWaker, mut rest: List<Self>) {
        let rest = std::iter::from_fn(|| rest.pop_front());
        // SAFETY: the promise made to `wake_all`.
        let mut wakers = rest.filter_map(|node| unsafe { Self::release(node) });
        let few: [_; 32] = std::array::from_fn(|_| wakers.next());
        let more: Vec<_> = wakers.collect();
        [first]
            .into_iter()
            .chain(few.into_iter().flatten())
            .chain(more)
            .for_each(FutureWaker::wake);
    }

    /// Wakes the waiter, or else gives the waker that does.
    #[inline(always)]
    unsafe fn release(this: NonNull<Self>) -> Option<FutureWaker> {
        // SAFETY: a node that has been taken out stays in place until it is woken (W9).
        unsafe {
            match this.as_ref().target {
                Target::Fiber(fiber) => Fiber::signal(fiber),
                Target::Callback(function, argument) => function(argument),
                Target::Future(waker) => {
                    let waker = (*waker).take();
                    this.as_ref().state.store(WOKEN, Release);
                    return waker;
                }
                Target::Thread(thread) => {
                    let thread = (*thread).take();
                    this.as_ref().state.store(WOKEN, Release);
                    thread.inspect(|thread| thread.unpark());
                }
            }
        }
        None
    }
}
