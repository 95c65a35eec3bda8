//! A wait with no fiber behind it: the signal posts a ticket to the board.

use std::cell::UnsafeCell;
use std::ptr::NonNull;

use crate::base::event::Ready;
use crate::worker::fiber::wait_queue::{Rule, Target, WaitNode, WaitQueue};
use crate::worker::sched::batch_queues::Placement;
use crate::worker::sched::pool::Pool;
use crate::worker::sched::worker::Worker;

#[derive(Clone, Copy)]
pub(crate) struct Posting {
    pool: NonNull<Pool>,
    placement: Placement,
    ticket: usize,
    node: u32,
}

impl Posting {
    /// # Safety
    /// The ticket's frame is still waiting for it.
    pub unsafe fn post(self) {
        let post = |pool: &Pool| {
            pool.tell_ready(Ready::Node(self.node));
            pool.post(self.placement, self.ticket);
        };
        // SAFETY: the frame keeps the pool alive until the ticket is posted.
        unsafe { Pool::kept_alive(self.pool, post) };
    }
}

struct Closed {
    waiter: WaitNode,
    posting: Posting,
    bell: &'static WaitQueue,
}

/// One place to wait in. Its user keeps its calls apart.
#[derive(Default)]
pub(crate) struct Gate(UnsafeCell<Option<Closed>>);

impl Gate {
    /// Has `ticket`, that of `node`, posted when `bell` rings. Returns false if it has already.
    ///
    /// # Safety
    /// The gate is not in use, and it and the frame last until the ticket is served.
    pub unsafe fn close(
        &self,
        worker: &Worker,
        bell: &'static WaitQueue,
        placement: Placement,
        (ticket, node): (usize, u32),
    ) -> bool {
        let posting = Posting { pool: worker.pool_pointer(), placement, ticket, node };
        let waiter = WaitNode::new(Target::Ticket(std::ptr::null()));
        // SAFETY: the caller's promise.
        unsafe {
            let closed = (*self.0.get()).insert(Closed { waiter, posting, bell });
            closed.waiter = WaitNode::new(Target::Ticket(&raw const closed.posting));
            let has_rung = bell.pass_or_queue(Rule::TakeOne, Some(&closed.waiter));
            if has_rung {
                *self.0.get() = None;
            }
            !has_rung
        }
    }

    /// Posts the ticket now, unless the bell already has. Returns whether this call did.
    ///
    /// # Safety
    /// `close` was called, and its ticket has not been served.
    pub unsafe fn force(&self) -> bool {
        // SAFETY: the caller's promise; whoever takes the waiter out owes the post (W9).
        unsafe {
            let Some(closed) = &*self.0.get() else { return false };
            let forced = closed.bell.withdraw(&closed.waiter);
            if forced {
                closed.posting.post();
            }
            forced
        }
    }
}
