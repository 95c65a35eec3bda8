//! The one waiting mechanism: a number, and the waiters for whom it is not yet right.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;
use std::time::Instant;

use super::control_block::Fiber;
use super::wait_node::{FutureWaker, Target, WaitNode};
use crate::base::atomic::{AtomicU64, Relaxed};
use crate::base::link;
use crate::base::list::List;
use crate::base::threading::now;
use crate::base::word_lock::WordLock;

/// When a waiter may pass.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    /// The number is zero: a counter.
    Zero,
    /// It is above zero: an event.
    Positive,
    /// It is above zero, and passing takes one off: permits.
    TakeOne,
}

impl Rule {
    /// A counter's lock never sticks, so that a waiter who sees zero may free it at once.
    #[inline]
    fn may_stick(self) -> bool {
        self != Self::Zero
    }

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

/// A waiter that gives way may not run for a long time after its wake, so it is not handed a permit.
/// One is only reserved for it, and any other waiter may take that until it is claimed.
#[repr(C)]
struct Waiters {
    first: List<WaitNode>,
    giving_way: List<WaitNode>,
    reserved: u32,
    /// How many that give way have been woken and have yet to claim.
    woken: u32,
}

impl Waiters {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.first.is_empty() && self.giving_way.is_empty() && self.woken == 0
    }

    #[inline(always)]
    fn list_of(&mut self, node: &WaitNode) -> &mut List<WaitNode> {
        if node.gives_way {
            std::hint::cold_path();
            return &mut self.giving_way;
        }
        &mut self.first
    }

    /// Takes out the next waiter that may have one of `permits`.
    #[inline(always)]
    fn choose(&mut self, permits: &mut usize) -> Option<NonNull<WaitNode>> {
        let left = permits.checked_sub(1)?;
        let node = match self.first.pop_front() {
            Some(node) => (*permits = left, node).1,
            None if self.is_empty() => return None,
            None => self.reserve(permits)?,
        };
        // SAFETY: W9.
        unsafe { node.as_ref() }.set_queued(false);
        Some(node)
    }

    /// Takes out all the waiters that may pass, and returns those that are yet to be woken.
    #[inline(never)]
    fn choose_all(&mut self, rule: Rule, value: &mut usize) -> List<WaitNode> {
        let mut chosen = List::new();
        // SAFETY: W9.
        unsafe {
            if rule == Rule::TakeOne {
                std::iter::from_fn(|| self.choose(value)).for_each(|node| chosen.push_back(node));
            } else {
                while let Some(node) = self.first.pop_front() {
                    node.as_ref().set_queued(false);
                    match *node.as_ref().target() {
                        // It cannot run yet, and this spares a second walk over all their stacks.
                        Target::Fiber(fiber) if Fiber::is_quick_to_signal(fiber) => {
                            Fiber::wake(fiber)
                        }
                        _ => chosen.push_back(node),
                    }
                }
            }
        }
        chosen
    }

    /// Those that have been woken, and lost their permit, come before those that are still queued.
    #[cold]
    fn reserve(&mut self, permits: &mut usize) -> Option<NonNull<WaitNode>> {
        let made_up = (*permits).min((self.woken - self.reserved) as usize);
        (*permits, self.reserved) = (*permits - made_up, self.reserved + made_up as u32);
        let left = permits.checked_sub(1)?;
        let node = self.giving_way.pop_front()?;
        (*permits, self.reserved, self.woken) = (left, self.reserved + 1, self.woken + 1);
        Some(node)
    }

    fn take_reserved(&mut self) -> bool {
        self.reserved.checked_sub(1).map(|left| self.reserved = left).is_some()
    }
}

#[repr(C)]
pub(crate) struct WaitQueue {
    lock: WordLock<Waiters>,
    /// Zero until it is first asked for.
    identity: AtomicU64,
}

impl std::panic::RefUnwindSafe for WaitQueue {}
impl std::panic::UnwindSafe for WaitQueue {}

impl WaitQueue {
    pub const MAX: usize = WordLock::<()>::MAX;

    pub const fn new(value: usize) -> Self {
        let none = Waiters { first: List::new(), giving_way: List::new(), reserved: 0, woken: 0 };
        Self { lock: WordLock::new(value, none), identity: AtomicU64::new(0) }
    }

    /// Tells queues apart where an address would not: one may be replaced by another in its place.
    #[inline]
    pub(super) fn identity(&self) -> u64 {
        if self.identity.load(Relaxed) == 0 {
            let _ = self.identity.compare_exchange(0, link::unique_id(), Relaxed, Relaxed);
        }
        self.identity.load(Relaxed)
    }

    #[inline]
    pub fn value(&self) -> usize {
        self.lock.number()
    }

    #[inline(always)]
    fn locked<R>(&self, may_stick: bool, f: impl FnOnce(&mut usize, &mut Waiters) -> R) -> R {
        // SAFETY: it is borrowed, and nothing passed here unwinds or comes back in.
        unsafe { WordLock::with(&self.lock, may_stick, f) }
    }

    /// Sets the number to what `change` returns, and wakes the waiters that may then pass, oldest
    /// first. Returns false, having changed nothing, if `change` refuses or exceeds `MAX`.
    #[inline(always)]
    pub fn signal(&self, rule: Rule, change: impl FnOnce(usize) -> Option<usize>) -> bool {
        // SAFETY: it is borrowed.
        unsafe { Self::update(self, rule, change) }
    }

    /// As [`Self::signal`].
    ///
    /// # Safety
    /// `this` is valid until the new number is stored.
    #[inline(always)]
    pub unsafe fn update(
        this: *const Self,
        rule: Rule,
        change: impl FnOnce(usize) -> Option<usize>,
    ) -> bool {
        // They are woken after unlocking, since the first to wake may free the queue.
        let (mut only, mut many) = (None, None);
        // SAFETY: the caller's promise. Nodes are valid until they are woken (W9).
        unsafe {
            let changed = WordLock::with(
                &raw const (*this).lock,
                rule.may_stick(),
                #[inline(always)]
                |value, waiters| {
                    *value = change(*value).filter(|&value| value <= Self::MAX)?;
                    if rule == Rule::TakeOne && *value == 1 {
                        only = waiters.choose(value);
                    } else if rule.pass(*value).is_some() && !waiters.is_empty() {
                        many = Some(waiters.choose_all(rule, value));
                    }
                    Some(())
                },
            );
            if let Some(node) = only {
                WaitNode::wake(node);
            }
            many.into_iter().for_each(|nodes| WaitNode::wake_all(nodes));
            changed.is_some()
        }
    }

    #[inline]
    pub fn try_pass(&self, rule: Rule) -> bool {
        let seen = self.value();
        let pass = |value: &mut usize, _: &mut _| rule.pass(*value).map(|left| *value = left);
        rule.pass(seen).is_some_and(|left| left == seen || self.locked(true, pass).is_some())
    }

    /// Returns whether the caller passed; if not, `node` is queued.
    ///
    /// # Safety
    /// A queued node stays in place until it is woken or withdrawn (W9). It gives way only under
    /// `TakeOne`, and then calls [`Self::claim`] after its wake.
    #[inline(always)]
    pub unsafe fn pass_or_queue(&self, rule: Rule, node: &WaitNode) -> bool {
        self.locked(rule.may_stick(), |value, waiters| {
            let passed = rule.pass(*value).map(|left| *value = left).is_some()
                || rule == Rule::TakeOne && !node.gives_way && waiters.take_reserved();
            if !passed {
                // SAFETY: the caller's promise.
                unsafe { waiters.list_of(node).push_back(node.into()) };
            }
            passed
        })
    }

    /// Returns whether a node that has been woken has its permit. If not, it is first in the queue again.
    ///
    /// # Safety
    /// As for [`Self::pass_or_queue`]. The node was queued here, and its signaller is done with it.
    #[inline(always)]
    pub unsafe fn claim(&self, node: &WaitNode) -> bool {
        !node.gives_way
            || self.locked(false, |_, waiters| {
                waiters.woken -= 1;
                let has_permit = waiters.take_reserved();
                if !has_permit {
                    node.set_queued(true);
                    // SAFETY: the caller's promise.
                    unsafe { waiters.giving_way.push_front(node.into()) };
                }
                has_permit
            })
    }

    /// Takes `node` out, unless a signal has already. If that leaves nobody, `if_last` may change the
    /// number.
    ///
    /// # Safety
    /// If `node` is queued, it is here.
    pub unsafe fn withdraw(&self, node: &WaitNode, if_last: impl FnOnce(&mut usize)) -> bool {
        self.locked(false, |value, waiters| {
            let was_queued = node.is_queued();
            if was_queued {
                node.set_queued(false);
                // SAFETY: the caller's promise.
                unsafe { waiters.list_of(node).remove(node.into()) };
                if waiters.first.is_empty() {
                    if_last(value);
                }
            }
            was_queued
        })
    }

    /// Gives a future's node a new waker, unless a signal has taken it out.
    ///
    /// # Safety
    /// As for [`Self::withdraw`].
    pub unsafe fn swap_waker(&self, node: &WaitNode, waker: FutureWaker) -> bool {
        let mut dropped_after_unlocking = Some(waker);
        self.locked(false, |_, _| match *node.target() {
            Target::Future(slot) if node.is_queued() => {
                // SAFETY: while it is queued, its waker is reached only under the lock.
                dropped_after_unlocking = unsafe { &*slot }.replace(dropped_after_unlocking.take());
                true
            }
            _ => false,
        })
    }

    /// Blocks this thread until it passes, or until `deadline`, which gives false.
    pub fn block_thread(&self, rule: Rule, mut deadline: Option<Instant>) -> bool {
        let parker = link::parker();
        let for_signaller = Cell::new(Some(parker.clone()));
        let node = WaitNode::new(Target::Thread(&for_signaller), false);
        // SAFETY: the loop below ends only once the node is woken or withdrawn.
        if unsafe { self.pass_or_queue(rule, &node) } {
            return true;
        }
        while !node.is_woken() {
            match deadline.is_none_or(|deadline| now() < deadline) {
                true => parker.park(deadline),
                // SAFETY: it was queued above.
                false if unsafe { self.withdraw(&node, |_| ()) } => return false,
                false => deadline = None,
            }
        }
        true
    }
}
