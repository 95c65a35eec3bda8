//! One waiter that stands for many futures of one worker.
//!
//! Where a signal lets everyone pass, waking each future from the signaller's core would move all
//! their cache lines there and back. A relay collects them on the worker that polled them, and is
//! handed over whole.

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Weak};
use std::task::Waker;

use super::task::TaskWaker;
use crate::base::atomic::{Acquire, AtomicU64, Relaxed, Release};
use crate::base::immortal::Immortals;
use crate::base::list::{Linked, Links};
use crate::base::threading::scaled;
use crate::base::word_lock::WordLock;
use crate::worker::fiber::control_block::Fiber;
use crate::worker::fiber::wait_queue::{Rule, Target, WaitNode, WaitQueue};
use crate::worker::sched::pool::Pool;
use crate::worker::sched::worker::Worker;

pub(crate) const FUTURES_PER_RELAY: usize = scaled(64, 2);

static RELAYS: Immortals<WakeGroup> = Immortals::new();

struct Members {
    /// A future that leaves stays listed, and at worst its cell gets a needless wake.
    cells: [Option<&'static TaskWaker>; FUTURES_PER_RELAY],
    listed: usize,
    waiting: usize,
    pool: Weak<Pool>,
    worker: usize,
}

#[repr(C, align(128))]
pub(crate) struct WakeGroup {
    links: Links,
    /// Goes up, under the lock, when the signal has come or the last member has left.
    round: AtomicU64,
    members: WordLock<Members>,
    waiter: UnsafeCell<WaitNode>,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for WakeGroup {}
// SAFETY: the links are its line's, and the waiter is replaced only by whoever took it as a spare.
unsafe impl Sync for WakeGroup {}

impl Default for WakeGroup {
    fn default() -> Self {
        let members =
            Members { cells: [None; _], listed: 0, waiting: 0, pool: Weak::new(), worker: 0 };
        let waiter = WaitNode::new(Target::WakeGroup(ptr::null())).into();
        Self {
            links: Links::default(),
            round: AtomicU64::new(0),
            members: WordLock::new(0, members),
            waiter,
        }
    }
}

/// A future's place in one round of a relay.
#[derive(Clone, Copy)]
pub(crate) struct GroupMember {
    relay: &'static WakeGroup,
    round: u64,
    cell: &'static TaskWaker,
}

impl WakeGroup {
    pub fn reserve(count: usize) {
        RELAYS.with_spare(count, |_| ());
    }

    /// Has `waker` woken when `rule` lets everyone pass `queue`, if it is that of a frame's future on
    /// one of several workers. The caller must [`GroupMember::leave`] before `queue` goes.
    pub fn join(queue: &WaitQueue, rule: Rule, waker: &Waker) -> Option<GroupMember> {
        let cell = TaskWaker::of(waker).filter(|_| rule != Rule::TakeOne)?;
        let join = |fiber: &Fiber| {
            let worker = fiber.worker();
            // Its own poll, so that the pool which delivers the wake is the one that needs it.
            let is_ours = fiber.with_activation(|top| cell.belongs_to(top.group.addr()));
            // Observers must hear who signalled, which a relay does not pass on.
            if !is_ours
                || fiber.is_observed()
                || fiber.is_background()
                || worker.pool().workers.len() == 1
            {
                return None;
            }
            let open = worker.relay.get().filter(|&(led_in, _)| led_in == queue.identity());
            let joined = open.and_then(|(_, last)| GroupMember { cell, ..last }.add());
            joined.or_else(|| Self::open(worker, queue, rule, cell))
        };
        Fiber::with_current(join)?
    }

    /// `None` if all are in use; the future then waits by itself.
    fn open(
        worker: &Worker,
        queue: &WaitQueue,
        rule: Rule,
        cell: &'static TaskWaker,
    ) -> Option<GroupMember> {
        let relay = RELAYS.with_spare(0, Vec::pop)?;
        let first = GroupMember { relay, round: relay.round.load(Relaxed), cell };
        let passed = relay.with_members(|members| {
            (members.cells[0], members.listed, members.waiting) = (Some(cell), 1, 1);
            (members.pool, members.worker) = (Arc::downgrade(worker.pool()), worker.index());
            // SAFETY: a spare's waiter is unused, and the last member to leave withdraws it (W9).
            unsafe {
                relay.waiter.get().write(WaitNode::new(Target::WakeGroup(relay)));
                queue.pass_or_queue(rule, Some(&*relay.waiter.get()))
            }
        });
        if passed {
            relay.with_members(|_| relay.end_round());
            RELAYS.give([relay]);
        }
        worker.relay.set(Some((queue.identity(), first)));
        Some(first)
    }

    #[inline]
    fn with_members<R>(&self, f: impl FnOnce(&mut Members) -> R) -> R {
        // SAFETY: it lives for ever, and nothing passed here unwinds or comes back in.
        unsafe { WordLock::with(&self.members, false, |_, members| f(members)) }
    }

    fn end_round(&self) {
        self.round.fetch_add(1, Release);
    }

    /// For the signaller that chose its waiter.
    pub fn fire(&'static self) {
        let (pool, home) = self.with_members(|members| {
            self.end_round();
            (members.pool.upgrade(), members.worker)
        });
        match pool.filter(|pool| pool.is_in_call()) {
            Some(pool) => {
                // SAFETY: it lives for ever, and is no spare until it has been delivered.
                unsafe { pool.workers[home].relays.push(NonNull::from(self)) };
                pool.sleepers.wake_one(home);
            }
            None => self.deliver(),
        }
    }

    pub fn deliver(&'static self) {
        let (cells, listed) = self.with_members(|members| (members.cells, members.listed));
        RELAYS.give([self]);
        cells[..listed].iter().flatten().for_each(|cell| cell.wake());
    }
}

impl GroupMember {
    fn add(self) -> Option<Self> {
        self.relay.with_members(|members| {
            // SAFETY: within the round, the waiter is the one that was queued.
            let is_open = !self.is_signalled() && unsafe { &*self.relay.waiter.get() }.is_queued();
            *members.cells.get_mut(members.listed).filter(|_| is_open)? = Some(self.cell);
            members.listed += 1;
            members.waiting += 1;
            Some(self)
        })
    }

    #[inline]
    pub fn is_signalled(self) -> bool {
        self.relay.round.load(Acquire) != self.round
    }

    pub fn will_wake(self, waker: &Waker) -> bool {
        TaskWaker::of(waker).is_some_and(|cell| ptr::eq(cell, self.cell))
    }

    /// Returns whether the signal had come, or is on its way.
    ///
    /// # Safety
    /// Once, with the queue that it joined.
    pub unsafe fn leave(self, queue: &WaitQueue) -> bool {
        let (signalled, was_last) = self.relay.with_members(|members| {
            if self.is_signalled() {
                return (true, false);
            }
            members.waiting -= 1;
            // SAFETY: within the round, the waiter is the one that was queued there.
            unsafe {
                let waiter = &*self.relay.waiter.get();
                if members.waiting > 0 || !queue.withdraw(waiter) {
                    return (!waiter.is_queued(), false);
                }
            }
            self.relay.end_round();
            (false, true)
        });
        if was_last {
            RELAYS.give([self.relay]);
        }
        signalled
    }
}
