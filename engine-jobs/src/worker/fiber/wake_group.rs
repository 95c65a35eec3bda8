//! One node in a wait queue that stands for many waiters of one worker.
//!
//! Where a signal lets everyone pass, waking each waiter from the signaller's core would move all
//! their cache lines there and back. So a worker's waiters queue in a *wake group* instead. The
//! signal *fires* the group, and its worker then wakes the members.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use super::wait_node::{Target, WaitNode};
use super::wait_queue::{Rule, WaitQueue};
use crate::base::list::{Linked, Links};
use crate::base::shared_list::SharedList;
use crate::base::threading::{StaticMutex, scaled};
use crate::worker::idle::sleepers::Sleepers;

const GROUPS_PER_WORKER: usize = scaled(8, 1);

/// Groups are reused but never freed, since a future that waits in one can outlive its system.
static SPARE_GROUPS: StaticMutex<Vec<&'static WakeGroup>> = StaticMutex::new(Vec::new());

#[repr(C, align(128))]
pub(crate) struct WakeGroup {
    links: Links,
    /// A counter that is above zero while the group is in use.
    members: WaitQueue,
    /// These are written only while it is not.
    node: UnsafeCell<WaitNode>,
    home: UnsafeCell<(Weak<FiredGroups>, usize, bool)>,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for WakeGroup {}
// SAFETY: one worker opens it, and the queue's lock then passes it to one signaller (W9).
unsafe impl Sync for WakeGroup {}

impl WakeGroup {
    fn leak() -> &'static Self {
        let node = WaitNode::new(Target::Callback(Self::fire, ptr::null()), false).into();
        let (links, home) = Default::default();
        Box::leak(Box::new(Self { links, members: WaitQueue::new(0), node, home }))
    }

    fn is_free(&self) -> bool {
        self.members.value() == 0
    }

    fn node(&self) -> &WaitNode {
        // SAFETY: it is replaced only while the group is free, by the worker that goes on to use it.
        unsafe { &*self.node.get() }
    }

    unsafe fn fire(this: *const ()) {
        // SAFETY: it is a group, which is not reused until it has been delivered.
        unsafe {
            let group = &*this.cast::<Self>();
            let (ref fired, worker, of_futures) = *group.home.get();
            let Some(fired) = fired.upgrade() else { return group.deliver() };
            fired.lists[worker][usize::from(of_futures)].push(NonNull::from(group));
            if !fired.sleepers.mailbox(worker).interrupt() && of_futures {
                fired.sleepers.wake_one(worker);
            }
        }
    }

    fn deliver(&self) {
        self.members.signal(Rule::Zero, |_| Some(0));
    }
}

/// The groups that have fired and whose members are yet to be woken.
pub(crate) struct FiredGroups {
    /// For each worker, those of fibers, and those of futures, which any worker may deliver.
    lists: Box<[CachePadded<[SharedList<WakeGroup>; 2]>]>,
    sleepers: Arc<Sleepers>,
}

impl FiredGroups {
    pub fn new(workers: usize, sleepers: Arc<Sleepers>) -> Self {
        Self { lists: (0..workers).map(|_| Default::default()).collect(), sleepers }
    }

    #[inline]
    pub fn has_futures(&self, worker: usize) -> bool {
        self.lists[worker][1].has_any()
    }

    pub fn deliver(&self, worker: usize, futures_only: bool) {
        for list in &self.lists[worker][usize::from(futures_only)..] {
            // SAFETY: groups live for ever.
            std::iter::from_fn(|| list.take())
                .for_each(|group| unsafe { group.as_ref() }.deliver());
        }
    }
}

impl Drop for FiredGroups {
    fn drop(&mut self) {
        (0..self.lists.len()).for_each(|worker| self.deliver(worker, false));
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
            self.holder().withdraw(node, |in_use| {
                if self.group.is_some_and(|group| self.queue.withdraw(group.node(), |_| ())) {
                    *in_use = 0;
                }
            })
        }
    }
}

/// One worker's groups.
pub(crate) struct WakeGroups {
    groups: [&'static WakeGroup; GROUPS_PER_WORKER],
    fired: Weak<FiredGroups>,
    worker: usize,
    /// The last queue that a waiter went into alone. A lone waiter is woken sooner without a group.
    last_alone: Cell<*const WaitQueue>,
    /// The last group that was opened, its queue's identity, and whether it is for futures.
    open: Cell<Option<(&'static WakeGroup, u64, bool)>>,
}

impl WakeGroups {
    pub fn new(fired: &Arc<FiredGroups>, worker: usize) -> Self {
        let mut spare = SPARE_GROUPS.lock();
        let groups = [(); _].map(|()| {
            let free = spare.iter().rposition(|group| group.is_free());
            free.map_or_else(WakeGroup::leak, |free| spare.swap_remove(free))
        });
        let (fired, last_alone) = (Arc::downgrade(fired), Cell::new(ptr::null()));
        Self { groups, fired, worker, last_alone, open: Cell::new(None) }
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
            if !ptr::eq(self.last_alone.replace(queue), queue) {
                return (!queue.pass_or_queue(rule, node)).then_some(Place::alone(queue));
            }
            if let Some((group, identity, of_futures)) = self.open.get()
                && (identity, of_futures) == (queue.identity(), is_future)
                && group.node().is_queued()
                && !group.members.pass_or_queue(Rule::Zero, node)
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
            *group.home.get() = (self.fired.clone(), self.worker, is_future);
            group.members.signal(Rule::Zero, |_| Some(1));
            group.members.pass_or_queue(Rule::Zero, node);
            self.open.set(Some((group, queue.identity(), is_future)));
            if queue.pass_or_queue(rule, group.node()) {
                group.members.withdraw(node, |in_use| *in_use = 0);
                return None;
            }
        }
        Some(place)
    }
}

impl Drop for WakeGroups {
    fn drop(&mut self) {
        SPARE_GROUPS.lock().extend(self.groups);
    }
}
