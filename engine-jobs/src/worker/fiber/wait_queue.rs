//! The one waiting mechanism: a number, and the waiters for whom it is not yet right.

use std::cell::{Cell, UnsafeCell};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::task::Waker;
use std::time::Instant;

use super::control_block::Fiber;
use crate::base::atomic::{Acquire, AtomicU8, AtomicU64, Relaxed, Release, spin_until};
use crate::base::error::discard;
use crate::base::list::{Linked, Links, List};
use crate::base::threading::{self, thread};
use crate::base::word_lock::WordLock;
use crate::worker::futures::gate::Posting;
use crate::worker::futures::queue_waker::QueueWaker;
use crate::worker::futures::task::TaskWaker;
use crate::worker::futures::wake_group::WakeGroup;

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
    /// The number after one waiter has passed.
    #[inline]
    pub(crate) fn pass(self, value: usize) -> Option<usize> {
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
/// A thread or future has been told, and its signaller will not touch it again.
const WOKEN: u8 = 2;
const WITHDRAWN: u8 = 3;
/// Not in the queue, but behind a waiter of the same worker that is.
const FOLLOWING: u8 = 4;

pub(crate) enum Target {
    Fiber(*const Fiber),
    /// The signaller takes the handle.
    Thread(*const Cell<Option<thread::Thread>>),
    /// The signaller takes the waker.
    Task(*const Cell<Option<Waker>>),
    Ticket(*const Posting),
    WakeGroup(*const WakeGroup),
}

/// Lives on the waiter's stack.
#[repr(C)]
pub(crate) struct WaitNode {
    links: Links,
    target: Target,
    /// Leaves `QUEUED` only under the queue's lock, which settles every race (W9).
    state: AtomicU8,
    /// Where one signal lets everyone pass, the fibers of a worker queue as one: the rest follow
    /// the first, and no cache line crosses cores for them. Only that worker touches these two.
    leader: Cell<*const WaitNode>,
    followers: UnsafeCell<List<WaitNode>>,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for WaitNode {}

impl WaitNode {
    #[inline]
    pub fn new(target: Target) -> Self {
        let (links, followers) = Default::default();
        let leader = Cell::new(std::ptr::null());
        Self { links, target, state: QUEUED.into(), leader, followers }
    }

    /// Whether its signal is still to come. Call it on its worker, or under the roster's lock. It
    /// orders no memory: the wake does.
    #[inline]
    pub fn is_queued(&self) -> bool {
        match self.state.load(Relaxed) {
            // SAFETY: a leader dismisses its followers before it goes.
            FOLLOWING => unsafe { (*self.leader.get()).state.load(Relaxed) == QUEUED },
            state => state == QUEUED,
        }
    }

    /// # Safety
    /// `leader` is a fiber of this worker, queued where this one would be and not yet resumed. This
    /// one stays in place until it is woken or withdrawn.
    #[inline]
    pub unsafe fn follow(&self, leader: &WaitNode) {
        self.leader.set(leader);
        self.state.store(FOLLOWING, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { (*leader.followers.get()).push_back(self.into()) };
    }

    /// Passes the signal on. A fiber does this as it resumes, under its roster's lock.
    #[inline]
    pub fn dismiss_followers(&self) {
        // SAFETY: the list is this worker's, and its members are parked until woken here.
        unsafe {
            while let Some(follower) = (*self.followers.get()).pop_front() {
                follower.as_ref().state.store(CHOSEN, Relaxed);
                Self::wake(follower);
            }
        }
    }

    pub fn is_woken(&self) -> bool {
        self.state.load(Acquire) == WOKEN
    }

    /// For a future's waiter that has been chosen: its signaller is about to be done with it.
    pub fn await_waking(&self) {
        spin_until(|| self.is_woken());
    }

    #[inline]
    pub fn was_withdrawn(&self) -> bool {
        self.state.load(Relaxed) == WITHDRAWN
    }

    /// # Safety
    /// The caller chose this waiter, which may be gone when this returns.
    #[inline(always)]
    unsafe fn wake(this: NonNull<Self>) {
        // SAFETY: the caller's promise.
        if let Some(waker) = unsafe { Self::release(this) } {
            wake_task(waker);
        }
    }

    /// As `wake`, for several. Another executor's waker may poll or drop its task on the spot, and
    /// so look at the other waiters: those are all released first.
    #[inline(never)]
    unsafe fn wake_all(first: NonNull<Self>, mut others: List<Self>) {
        let (mut few, mut more) = ([const { None }; 32], Vec::new());
        let mut places = few.iter_mut();
        for waiter in std::iter::once(first).chain(std::iter::from_fn(|| others.pop_front())) {
            // SAFETY: the caller's promise.
            match unsafe { Self::release(waiter) } {
                Some(ours) if TaskWaker::of(&ours).is_some() || QueueWaker::made(&ours) => {
                    ours.wake()
                }
                Some(theirs) => match places.next() {
                    Some(place) => *place = Some(theirs),
                    None => more.push(theirs),
                },
                None => {}
            }
        }
        few.into_iter().flatten().chain(more).for_each(wake_task);
    }

    /// Wakes the waiter, or else gives the waker that does.
    #[inline(always)]
    unsafe fn release(this: NonNull<Self>) -> Option<Waker> {
        // SAFETY: a chosen waiter stays in place until it is woken (W9).
        unsafe {
            match &this.as_ref().target {
                Target::Fiber(fiber) => Fiber::wake(*fiber),
                Target::Task(waker) => {
                    let waker = (**waker).take();
                    this.as_ref().state.store(WOKEN, Release);
                    return waker;
                }
                Target::WakeGroup(relay) => (**relay).fire(),
                Target::Ticket(posting) => (**posting).post(),
                Target::Thread(thread) => {
                    let thread = (**thread).take();
                    this.as_ref().state.store(WOKEN, Release);
                    thread.inspect(|thread| thread.unpark());
                }
            }
        }
        None
    }
}

/// Another executor's panic must not tear through the scheduler.
#[inline(never)]
fn wake_task(waker: Waker) {
    discard(panic::catch_unwind(AssertUnwindSafe(|| waker.wake())));
}

/// A counter's lock never sticks, so that a waiter who sees zero may free it at once.
pub(crate) struct WaitQueue {
    lock: WordLock<List<WaitNode>>,
    /// Zero until it is first asked for.
    identity: AtomicU64,
}

impl Default for WaitQueue {
    fn default() -> Self {
        Self::new(0)
    }
}

impl std::panic::RefUnwindSafe for WaitQueue {}
impl std::panic::UnwindSafe for WaitQueue {}

impl WaitQueue {
    pub const MAX: usize = WordLock::<()>::MAX;

    pub const fn new(value: usize) -> Self {
        Self { lock: WordLock::new(value, List::new()), identity: AtomicU64::new(0) }
    }

    /// Tells queues apart where an address would not: one may be replaced by another in its place.
    #[inline]
    pub(crate) fn identity(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if self.identity.load(Relaxed) == 0 {
            let _ = self.identity.compare_exchange(0, NEXT.fetch_add(1, Relaxed), Relaxed, Relaxed);
        }
        self.identity.load(Relaxed)
    }

    #[inline]
    pub fn value(&self) -> usize {
        self.lock.number()
    }

    /// Sets the number to what `change` returns, and wakes the waiters that may then pass, oldest
    /// first. Returns false, having changed nothing, if `change` refuses or exceeds `MAX`.
    #[inline(always)]
    pub fn signal(&self, rule: Rule, change: impl FnOnce(usize) -> Option<usize>) -> bool {
        // SAFETY: it is borrowed.
        unsafe { Self::update(self, rule, change) }
    }

    /// # Safety
    /// `this` is valid until the new number is stored.
    #[inline(always)]
    pub(crate) unsafe fn update(
        this: *const Self,
        rule: Rule,
        change: impl FnOnce(usize) -> Option<usize>,
    ) -> bool {
        // They are woken after unlocking, since the first to wake may free the queue.
        let (mut first, mut others) = (None, List::new());
        // SAFETY: the caller's promise. Waiters are valid while queued or chosen (W9).
        unsafe {
            let changed =
                WordLock::with(&raw const (*this).lock, rule == Rule::TakeOne, |value, waiters| {
                    *value = change(*value).filter(|&value| value <= Self::MAX)?;
                    first = Self::choose(rule, value, waiters);
                    if first.is_some() {
                        while let Some(waiter) = Self::choose(rule, value, waiters) {
                            others.push_back(waiter);
                        }
                    }
                    Some(())
                });
            match first {
                Some(only) if others.is_empty() => WaitNode::wake(only),
                Some(first) => WaitNode::wake_all(first, others),
                None => {}
            }
            changed.is_some()
        }
    }

    #[inline(always)]
    fn choose(
        rule: Rule,
        value: &mut usize,
        waiters: &mut List<WaitNode>,
    ) -> Option<NonNull<WaitNode>> {
        let left = rule.pass(*value)?;
        let waiter = waiters.pop_front()?;
        *value = left;
        // SAFETY: W9.
        unsafe { waiter.as_ref() }.state.store(CHOSEN, Relaxed);
        Some(waiter)
    }

    #[inline]
    pub fn try_pass(&self, rule: Rule) -> bool {
        let seen = self.value();
        // SAFETY: no waiter is given.
        rule.pass(seen)
            .is_some_and(|left| left == seen || unsafe { self.pass_or_queue(rule, None) })
    }

    /// Returns whether the caller passed; if not, `waiter` is queued.
    ///
    /// # Safety
    /// A queued waiter stays in place until it is woken or withdrawn (W9).
    #[inline(always)]
    pub(crate) unsafe fn pass_or_queue(&self, rule: Rule, waiter: Option<&WaitNode>) -> bool {
        // SAFETY: the queue is borrowed, and the caller vouches for the waiter.
        unsafe {
            WordLock::with(&self.lock, rule == Rule::TakeOne, |value, waiters| {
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
    /// `waiter` was queued here, or follows one that was. A fiber's worker holds its roster's lock.
    pub(crate) unsafe fn withdraw(&self, waiter: &WaitNode) -> bool {
        // SAFETY: while its state says so, it is in this list.
        unsafe {
            WordLock::with(&self.lock, false, |_, waiters| {
                let queued = waiter.is_queued();
                if !queued {
                    return false;
                }
                match waiter.state.swap(WITHDRAWN, Relaxed) {
                    FOLLOWING => (*(*waiter.leader.get()).followers.get()).remove(waiter.into()),
                    _ => waiters.remove(waiter.into()),
                }
                while let Some(follower) = (*waiter.followers.get()).pop_front() {
                    follower.as_ref().state.store(QUEUED, Relaxed);
                    waiters.push_back(follower);
                }
                true
            })
        }
    }

    /// Gives a future's waiter a new waker, unless it has been chosen.
    ///
    /// # Safety
    /// `waiter` was queued here.
    pub(crate) unsafe fn swap_waker(&self, waiter: &WaitNode, waker: Waker) -> bool {
        let mut spare = Some(waker);
        // SAFETY: while it is queued, its waker is reached only under the lock.
        unsafe {
            WordLock::with(&self.lock, false, |_, _| match waiter.target {
                Target::Task(slot) if waiter.is_queued() => {
                    spare = (*slot).replace(spare.take());
                    true
                }
                _ => false,
            })
        }
    }

    /// Blocks this thread until it passes, or until `deadline`, which gives false.
    pub fn block_thread(&self, rule: Rule, mut deadline: Option<Instant>) -> bool {
        let thread = Cell::new(Some(thread::current()));
        let waiter = WaitNode::new(Target::Thread(&thread));
        // SAFETY: the loop below ends only once the waiter is woken or withdrawn.
        if unsafe { self.pass_or_queue(rule, Some(&waiter)) } {
            return true;
        }
        while !waiter.is_woken() {
            match deadline.map(|deadline| deadline.checked_duration_since(threading::now())) {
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
