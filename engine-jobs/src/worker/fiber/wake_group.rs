//! One node in a wait queue that stands for many waiters of one worker.
//!
//! Where a signal lets everyone pass, waking each waiter from the signaller's core would move all
//! their cache lines there and back. So a worker's waiters queue in a *wake group* instead. The
//! signal *fires* the group, and its worker then wakes the members.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::ptr;
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use super::wait_node::{Target, WaitNode};
use super::wait_queue::{Rule, WaitQueue};
use crate::base::atomic::{Acquire, AtomicBool, Relaxed, Release, SeqCst};
use crate::base::threading::{StaticMutex, scaled};
use crate::worker::idle::sleepers::Sleepers;

const GROUPS_PER_WORKER: usize = scaled(8, 1);

/// Groups are reused but never freed, since a future that waits in one can outlive its system.
static SPARE_GROUPS: StaticMutex<Vec<&'static WakeGroup>> = StaticMutex::new(Vec::new());

/// What the signaller writes comes first, in one cache line.
#[repr(C, align(128))]
pub(crate) struct WakeGroup {
    /// Whoever clears it wakes the members.
    has_fired: AtomicBool,
    /// These three are written only while the group is free.
    is_for_futures: Cell<bool>,
    node: UnsafeCell<WaitNode>,
    home: UnsafeCell<(Weak<PoolGroups>, usize)>,
    /// An event that is set while the group is free.
    members: WaitQueue,
}

// SAFETY: one worker opens it, and the queue's lock then passes it to one signaller (W9).
unsafe impl Sync for WakeGroup {}

impl WakeGroup {
    fn leak() -> &'static Self {
        let node = WaitNode::new(Target::Callback(Self::fire, ptr::null()), false).into();
        let (has_fired, is_for_futures, home) = Default::default();
        Box::leak(Box::new(Self {
            has_fired,
            members: WaitQueue::new(1),
            node,
            is_for_futures,
            home,
        }))
    }

    fn is_free(&self) -> bool {
        self.members.value() > 0
    }

    fn node(&self) -> &WaitNode {
        // SAFETY: it is replaced only while the group is free, by the worker that goes on to use it.
        unsafe { &*self.node.get() }
    }

    unsafe fn fire(this: *const ()) {
        // SAFETY: it is a group, which is not reused until it has been delivered.
        unsafe {
            let group = &*this.cast::<Self>();
            let ((pool, worker), is_for_futures) = (&*group.home.get(), group.is_for_futures.get());
            let (Some(pool), worker) = (pool.upgrade(), *worker) else { return group.deliver() };
            group.has_fired.store(true, Release);
            if is_for_futures {
                pool.workers[worker].has_futures.swap(true, SeqCst);
            }
            if !pool.sleepers.mailbox(worker).interrupt() && is_for_futures {
                pool.sleepers.wake_one(worker);
            }
        }
    }

    fn deliver(&self) {
        self.members.signal(Rule::Positive, |_| Some(1));
    }
}

struct WorkerGroups {
    groups: [&'static WakeGroup; GROUPS_PER_WORKER],
    /// Set when a group of futures fires, since any worker may deliver that.
    has_futures: CachePadded<AtomicBool>,
}

/// The groups of all the workers of a pool.
pub(crate) struct PoolGroups {
    workers: Box<[WorkerGroups]>,
    sleepers: Arc<Sleepers>,
}

impl PoolGroups {
    pub fn new(workers: usize, sleepers: Arc<Sleepers>) -> Arc<Self> {
        let mut spare = SPARE_GROUPS.lock();
        Arc::new_cyclic(|this| {
            let mut take = |worker| {
                let free = spare.iter().rposition(|group| group.is_free());
                let group = free.map_or_else(WakeGroup::leak, |free| spare.swap_remove(free));
                // SAFETY: it is free, and ours.
                unsafe { *group.home.get() = (this.clone(), worker) };
                group
            };
            let groups = (0..workers).map(|worker| [worker; _].map(&mut take));
            let workers =
                groups.map(|groups| WorkerGroups { groups, has_futures: Default::default() });
            Self { workers: workers.collect(), sleepers }
        })
    }

    #[inline]
    pub fn has_fired_futures(&self, worker: usize) -> bool {
        self.workers[worker].has_futures.load(Relaxed)
    }

    /// Wakes the members of those of `worker`'s groups that have fired.
    pub fn deliver(&self, worker: usize) {
        let take = |flag: &AtomicBool| flag.load(Relaxed) && flag.swap(false, Acquire);
        let WorkerGroups { groups, has_futures } = &self.workers[worker];
        take(has_futures);
        groups.iter().filter(|group| take(&group.has_fired)).for_each(|group| group.deliver());
    }
}

impl Drop for PoolGroups {
    fn drop(&mut self) {
        (0..self.workers.len()).for_each(|worker| self.deliver(worker));
        SPARE_GROUPS.lock().extend(self.workers.iter().flat_map(|worker| worker.groups));
    }
}

/// Where a node is queued: in `queue` itself, or in a group that is.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub queue: &'a WaitQueue,
    group: Option<&'static WakeGroup>,
}

impl<'a> Place<'a> {
    #[inline]
    pub fn alone(queue: &'a WaitQueue) -> Self {
        Self { queue, group: None }
    }

    /// The queue that has the node in its list.
    pub fn holder(self) -> &'a WaitQueue {
        self.group.map_or(self.queue, |group| &group.members)
    }

    /// Takes `node` out, unless a signal has already.
    ///
    /// # Safety
    /// It was queued here.
    pub unsafe fn withdraw(self, node: &WaitNode) -> bool {
        // SAFETY: the caller's promise. A group with members is in `queue`, unless it has fired.
        unsafe {
            self.holder().withdraw(node, |is_free| {
                if self.group.is_some_and(|group| self.queue.withdraw(group.node(), |_| ())) {
                    *is_free = 1;
                }
            })
        }
    }
}

/// How one worker fills its groups.
pub(crate) struct WakeGroups {
    groups: [&'static WakeGroup; GROUPS_PER_WORKER],
    /// The queue of the last waiter, and whether the one before that was there too. A lone waiter is
    /// woken sooner without a group.
    last: Cell<(*const WaitQueue, bool)>,
    /// The last group that was opened, its queue's identity, and whether it is for futures.
    open: Cell<Option<(&'static WakeGroup, u64, bool)>>,
}

impl WakeGroups {
    pub fn new(pool: &PoolGroups, worker: usize) -> Self {
        let groups = pool.workers[worker].groups;
        Self { groups, last: Cell::new((ptr::null(), false)), open: Cell::new(None) }
    }

    /// Queues `node` and says where, unless `rule`, which is not `TakeOne`, lets it pass.
    ///
    /// # Safety
    /// As for [`WaitQueue::pass_or_queue`].
    #[inline(always)]
    pub unsafe fn queue<'a>(
        &self,
        queue: &'a WaitQueue,
        rule: Rule,
        node: &WaitNode,
        is_future: bool,
    ) -> Option<Place<'a>> {
        // SAFETY: the caller's promise.
        unsafe {
            let (last_queue, had_company) = self.last.get();
            self.last.set((queue, ptr::eq(last_queue, queue)));
            if !ptr::eq(last_queue, queue) && !had_company {
                return (!queue.pass_or_queue(rule, node)).then_some(Place::alone(queue));
            }
            if let Some((group, identity, of_futures)) = self.open.get()
                && (identity, of_futures) == (queue.identity(), is_future)
                && group.node().is_queued()
                && !group.members.pass_or_queue(Rule::Positive, node)
            {
                return Some(Place { queue, group: Some(group) });
            }
            self.open(queue, rule, node, is_future)
        }
    }

    /// With every group in use, the node waits alone.
    #[inline(never)]
    unsafe fn open<'a>(
        &self,
        queue: &'a WaitQueue,
        rule: Rule,
        node: &WaitNode,
        is_future: bool,
    ) -> Option<Place<'a>> {
        let place = Place { queue, group: self.groups.into_iter().find(|group| group.is_free()) };
        // SAFETY: the caller's promise. A free group is ours, and its last member withdraws it.
        unsafe {
            let Some(group) = place.group else {
                return (!queue.pass_or_queue(rule, node)).then_some(place);
            };
            let fire = Target::Callback(WakeGroup::fire, ptr::from_ref(group).cast());
            *group.node.get() = WaitNode::new(fire, false);
            group.is_for_futures.set(is_future);
            group.members.signal(Rule::Positive, |_| Some(0));
            group.members.pass_or_queue(Rule::Positive, node);
            self.open.set(Some((group, queue.identity(), is_future)));
            if queue.pass_or_queue(rule, group.node()) {
                group.members.withdraw(node, |is_free| *is_free = 1);
                return None;
            }
        }
        Some(place)
    }
}
