//! A future's side of a wait, for any executor.

use std::cell::Cell;
use std::marker::PhantomPinned;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::wait_queue::{Rule, Target, WaitQueue, Waiter};

/// Ready once `rule` has let it pass `queue`. Dropping it early loses no signal.
pub(crate) struct WaitFuture<'a> {
    queue: &'a WaitQueue,
    rule: Rule,
    /// Puts back what passing took.
    refund: fn(usize) -> Option<usize>,
    /// Present from when it is queued until it has said that it is ready.
    waiter: Option<Waiter>,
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
            waiter: None,
            waker: Cell::new(None),
            _pinned: PhantomPinned,
        }
    }
}

impl Future for WaitFuture<'_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        // SAFETY: nothing is moved, and `drop` takes a queued waiter out (W9).
        unsafe {
            let this = self.get_unchecked_mut();
            let passed = match &this.waiter {
                Some(waiter) => {
                    if !waiter.is_woken() && this.queue.swap_waker(waiter, task.waker().clone()) {
                        return Poll::Pending;
                    }
                    waiter.await_waking();
                    true
                }
                None => {
                    this.queue.try_pass(this.rule) || {
                        this.waker.set(Some(task.waker().clone()));
                        let waiter =
                            this.waiter.insert(Waiter::new(Target::Task(&raw const this.waker)));
                        this.queue.pass_or_queue(this.rule, Some(waiter))
                    }
                }
            };
            if !passed {
                return Poll::Pending;
            }
            this.waiter = None;
            Poll::Ready(())
        }
    }
}

impl Drop for WaitFuture<'_> {
    fn drop(&mut self) {
        // SAFETY: it was queued there.
        if let Some(waiter) = self.waiter.as_ref().filter(|w| !unsafe { self.queue.withdraw(w) }) {
            waiter.await_waking();
            if self.rule == Rule::TakeOne {
                self.queue.signal(self.rule, self.refund);
            }
        }
    }
}
