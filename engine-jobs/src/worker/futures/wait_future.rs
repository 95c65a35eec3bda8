//! A future's side of a wait, for any executor.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomPinned;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::task::is_ours;
use crate::worker::fiber::wait_node::{FutureWaker, Target, WaitNode};
use crate::worker::fiber::wait_queue::{Rule, WaitQueue};
use crate::worker::fiber::wake_group::Place;
use crate::worker::sched::worker::Worker;

/// Ready once `rule` has let it pass a queue. Dropping it early loses no signal.
pub(crate) struct WaitFuture<'a> {
    place: Place<'a>,
    rule: Rule,
    /// Puts back what passing took.
    refund: fn(usize) -> Option<usize>,
    /// Present from when it is queued until it has said that it is ready.
    node: Option<WaitNode>,
    waker: Cell<Option<FutureWaker>>,
    _pinned: PhantomPinned,
}

// SAFETY: its node and waker are reached only under a queue's lock, or by whoever took it out (W9).
unsafe impl Send for WaitFuture<'_> {}
// SAFETY: it has no public method that takes `&self`.
unsafe impl Sync for WaitFuture<'_> {}

fn keep(waker: &Waker) -> FutureWaker {
    FutureWaker { waker: waker.clone(), is_ours: is_ours(waker) }
}

impl<'a> WaitFuture<'a> {
    pub fn new(queue: &'a WaitQueue, rule: Rule, refund: fn(usize) -> Option<usize>) -> Self {
        let (place, waker) = (Place::alone(queue), Cell::new(None));
        Self { place, rule, refund, node: None, waker, _pinned: PhantomPinned }
    }

    /// Returns whether it has passed.
    ///
    /// # Safety
    /// `self` is pinned, and has no node.
    #[inline]
    unsafe fn start(&mut self, waker: &Waker) -> bool {
        let (queue, rule) = (self.place.queue, self.rule);
        if queue.try_pass(rule) {
            return true;
        }
        self.waker.set(Some(keep(waker)));
        let gives_way = Worker::with_current(|worker| Some(worker.gives_way(rule))) == Some(true);
        let node = &*self.node.insert(WaitNode::new(Target::Future(&self.waker), gives_way));
        // SAFETY: `drop` takes the node out before it goes (W9).
        let place = unsafe {
            let on_worker = |worker: &Worker| {
                (is_ours(waker) && worker.is_in_job())
                    .then(|| worker.queue_node(queue, rule, node, true))
            };
            let alone = || (!queue.pass_or_queue(rule, node)).then_some(Place::alone(queue));
            Worker::with_current(on_worker).unwrap_or_else(alone)
        };
        place.map(|place| self.place = place).is_none()
    }

    /// For a node that a signaller has taken out. Returns false if it is queued again, with `waker`.
    #[inline]
    fn claim(&self, node: &WaitNode, waker: &Waker) -> bool {
        node.await_waking();
        if self.rule != Rule::TakeOne {
            return true;
        }
        self.waker.set(Some(keep(waker)));
        // SAFETY: it was queued there, and `drop` takes it out.
        unsafe { self.place.queue.claim(node) }
    }
}

impl Future for WaitFuture<'_> {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        // SAFETY: nothing is moved, and a node is queued at `place`.
        unsafe {
            let (this, waker) = (self.get_unchecked_mut(), task.waker());
            let has_passed = match &this.node {
                None => this.start(waker),
                Some(node) => {
                    (node.is_woken() || !this.place.holder().swap_waker(node, keep(waker)))
                        && this.claim(node, waker)
                }
            };
            if !has_passed {
                return Poll::Pending;
            }
            this.node = None;
            Poll::Ready(())
        }
    }
}

impl Drop for WaitFuture<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(node) = &self.node else { return };
        // SAFETY: it was queued there.
        while !unsafe { self.place.withdraw(node) } {
            if self.claim(node, Waker::noop()) {
                if self.rule == Rule::TakeOne {
                    self.place.queue.signal(self.rule, self.refund);
                }
                return;
            }
        }
    }
}
