//! A future's side of a wait, for any executor.

use std::cell::Cell;
use std::marker::PhantomPinned;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::wake_group::{GroupMember, WakeGroup};
use crate::worker::fiber::wait_queue::{Rule, Target, WaitNode, WaitQueue};

/// Where a future is waiting, until it has said that it is ready.
enum Place {
    Nowhere,
    Queue(WaitNode),
    WakeGroup(GroupMember),
}

/// Ready once `rule` has let it pass `queue`. Dropping it early loses no signal.
pub(crate) struct WaitFuture<'a> {
    queue: &'a WaitQueue,
    rule: Rule,
    /// Puts back what passing took.
    refund: fn(usize) -> Option<usize>,
    place: Place,
    waker: Cell<Option<Waker>>,
    _pinned: PhantomPinned,
}

// SAFETY: its waiter and waker are reached only under the queue's lock, or by whoever chose it (W9).
unsafe impl Send for WaitFuture<'_> {}
// SAFETY: it has no method that takes `&self`.
unsafe impl Sync for WaitFuture<'_> {}

impl WaitQueue {
    pub fn pass_async(&self, rule: Rule, refund: fn(usize) -> Option<usize>) -> WaitFuture<'_> {
        WaitFuture {
            queue: self,
            rule,
            refund,
            place: Place::Nowhere,
            waker: Cell::new(None),
            _pinned: PhantomPinned,
        }
    }
}

impl WaitFuture<'_> {
    /// Returns whether it has passed.
    ///
    /// # Safety
    /// `self` is pinned, and is nowhere.
    #[inline]
    unsafe fn start(&mut self, waker: &Waker) -> bool {
        if self.queue.try_pass(self.rule) {
            return true;
        }
        if let Some(membership) = WakeGroup::join(self.queue, self.rule, waker) {
            self.place = Place::WakeGroup(membership);
            return membership.is_signalled();
        }
        // SAFETY: the caller's promise.
        unsafe { self.queue_alone(waker) }
    }

    /// # Safety
    /// `self` is pinned, and not in the queue.
    unsafe fn queue_alone(&mut self, waker: &Waker) -> bool {
        self.waker.set(Some(waker.clone()));
        self.place = Place::Queue(WaitNode::new(Target::Task(&raw const self.waker)));
        let Place::Queue(waiter) = &self.place else { unreachable!("it was just put there") };
        // SAFETY: `leave` takes it out before it goes (W9).
        let passed = unsafe { self.queue.pass_or_queue(self.rule, Some(waiter)) };
        if passed {
            self.place = Place::Nowhere;
        }
        passed
    }

    /// Returns whether its signal had come.
    #[inline]
    fn leave(&mut self) -> bool {
        // SAFETY: this is where it was waiting, and it does not any more.
        let signalled = unsafe {
            match &self.place {
                Place::Nowhere => false,
                Place::WakeGroup(membership) => {
                    membership.is_signalled() || membership.leave(self.queue)
                }
                Place::Queue(waiter) if !waiter.is_woken() && self.queue.withdraw(waiter) => false,
                Place::Queue(waiter) => {
                    waiter.await_waking();
                    true
                }
            }
        };
        self.place = Place::Nowhere;
        signalled
    }
}

impl Future for WaitFuture<'_> {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        // SAFETY: nothing is moved, and each call is made from the place that it asks for.
        unsafe {
            let (this, waker) = (self.get_unchecked_mut(), task.waker());
            let passed = match this.place {
                Place::Nowhere => this.start(waker),
                Place::Queue(ref waiter) => {
                    waiter.is_woken() || !this.queue.swap_waker(waiter, waker.clone())
                }
                Place::WakeGroup(old) if old.is_signalled() || old.will_wake(waker) => {
                    old.is_signalled()
                }
                // It joins the queue before it leaves the relay, so that no signal falls between.
                Place::WakeGroup(old) => this.queue_alone(waker) | old.leave(this.queue),
            };
            if !passed {
                return Poll::Pending;
            }
            this.leave();
            Poll::Ready(())
        }
    }
}

impl Drop for WaitFuture<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.leave() && self.rule == Rule::TakeOne {
            self.queue.signal(self.rule, self.refund);
        }
    }
}
