//! What the workers of one pool share.

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};

use crossbeam_utils::CachePadded;

use super::batch_queues::BatchQueues;
use super::job::Job;
use super::limits::{Limits, Memory};
use crate::base::atomic::{AtomicBool, AtomicU64, AtomicUsize, Relaxed, Tally};
use crate::base::error::Result;
use crate::base::event::Observer;
use crate::base::link::unique_id;
use crate::base::queue::{Queue, Victim};
use crate::base::shared_list::SharedList;
use crate::base::stack::{HostMemory, Stack};
use crate::worker::fiber::switch::LiveFibers;
use crate::worker::fiber::wake_group::PoolGroups;
use crate::worker::idle::pacing::{Calls, Throttle};
use crate::worker::idle::pins::Pins;
use crate::worker::idle::sleepers::Sleepers;

/// What one worker has done.
#[derive(Default)]
pub(crate) struct Counts {
    /// Jobs, batches and pieces of loops that have ended.
    pub jobs: Tally,
    pub switches: Tally,
    pub steals: Tally,
    pub sleeps: Tally,
    pub observed: Tally,
    /// Goes up while it has work and no stack for that.
    pub shortages: Tally,
    /// Goes up while a job keeps its thread for long, and other work is waiting for that.
    pub holdups: Tally,
    /// Waits that have begun, and ended, of the kinds that every deadlock has one of.
    pub risky_waits: [Tally; 2],
}

/// The part of a worker that other threads may touch.
pub(crate) struct WorkerShared {
    /// The other end of its queue of children.
    pub(super) victim: Victim<Job>,
    /// Woken futures: those that any worker may poll, and those that are tied to this one.
    pub(super) inboxes: CachePadded<[SharedList<Job>; 2]>,
    /// Includes each join that may have descendants in that queue, except those on its own stack.
    pub(super) lineage: CachePadded<AtomicU64>,
    pub live_fibers: Arc<LiveFibers>,
    pub counts: CachePadded<Counts>,
}

/// The part of a worker that is made with the pool and then moves to its thread.
pub(crate) struct WorkerSeed {
    pub(super) index: usize,
    pub(super) queue: Queue<Job>,
    pub(super) stacks: Vec<Stack>,
}

/// What the system and the workers tell each other.
#[derive(Default)]
pub(crate) struct Status {
    /// Panics of children that their parents have yet to pass on.
    pub failures: AtomicUsize,
    /// Set once waiting for a free stack has proved useless.
    pub is_out_of_stacks: AtomicBool,
    pub(super) is_shutting_down: AtomicBool,
}

pub(crate) struct Pool {
    pub limits: Limits,
    /// Tells pools apart.
    pub serial: u64,
    pub workers: Box<[WorkerShared]>,
    pub sleepers: Arc<Sleepers>,
    pub(super) wake_groups: Arc<PoolGroups>,
    pub batches: BatchQueues,
    pub(super) guests: CachePadded<SharedList<Job>>,
    pub memory: CachePadded<Memory>,
    pub calls: Calls,
    pub observers: Arc<[Box<dyn Observer>]>,
    pub pins: Pins,
    /// For each worker that jobs can be tied to by name, the name.
    pub named_workers: Vec<(&'static str, usize)>,
    /// One worker at a time looks for hidden children, and one for hidden graph jobs.
    pub(super) looks: CachePadded<[Throttle; 2]>,
    pub status: Status,
    /// The system that it is part of.
    pub owner: OnceLock<Weak<dyn Any + Send + Sync>>,
    /// Runs on a worker when one of its jobs first waits.
    pub on_first_wait: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Pool {
    pub fn new(
        limits: Limits,
        pins: Pins,
        named_workers: Vec<(&'static str, usize)>,
        stack_memory: Option<HostMemory>,
        observers: Arc<[Box<dyn Observer>]>,
    ) -> Result<(Arc<Self>, Vec<WorkerSeed>)> {
        let memory = Memory::reserve(&limits, stack_memory)?;
        let worker = |index| {
            let (queue, victim) = Queue::new(limits.workers - 1);
            let mut stacks = Vec::with_capacity(limits.stacks_kept(index));
            stacks.extend((0..1 + usize::from(index == 0)).filter_map(|_| memory.stacks.take()));
            let (inboxes, lineage, live_fibers, counts) = Default::default();
            let shared = WorkerShared { victim, inboxes, lineage, live_fibers, counts };
            (WorkerSeed { index, queue, stacks }, shared)
        };
        let (seeds, workers): (Vec<_>, Vec<_>) = (0..limits.workers).map(worker).unzip();
        let sleepers = Arc::new(Sleepers::new(limits.workers, !limits.gives_way));
        let (looks, status, owner, on_first_wait, guests) = Default::default();
        let pool = Self {
            limits,
            serial: unique_id(),
            workers: workers.into(),
            wake_groups: PoolGroups::new(limits.workers, sleepers.clone()),
            sleepers,
            batches: BatchQueues::new(limits.workers),
            memory: memory.into(),
            calls: Calls::default(),
            observers,
            pins,
            named_workers,
            looks,
            status,
            owner,
            on_first_wait,
            guests,
        };
        Ok((Arc::new(pool), seeds))
    }

    /// Whether the worker that users know by `number` is one of its own.
    pub fn has_worker(&self, number: usize) -> bool {
        number
            .checked_sub(self.limits.first_worker)
            .is_some_and(|index| index < self.limits.workers)
    }

    pub fn worker_named(&self, name: &str) -> Option<usize> {
        self.named_workers.iter().find(|named| named.0 == name).map(|named| named.1)
    }

    /// The sum of one count over all workers.
    pub fn total(&self, count: impl Fn(&Counts) -> &Tally) -> u64 {
        self.workers.iter().map(|worker| count(&worker.counts).get()).sum()
    }

    /// Whether every worker was asleep at one moment during this call.
    pub fn is_asleep(&self) -> bool {
        let sleeps = self.total(|counts| &counts.sleeps);
        (0..self.limits.workers).all(|worker| self.sleepers.mailbox(worker).is_asleep())
            && self.total(|counts| &counts.sleeps) == sleeps
    }

    /// Whether a worker that is awake belongs on the calling thread's CPU. Where that is not known, it
    /// is taken to be so if they all are.
    pub fn needs_this_cpu(&self) -> bool {
        match self.pins.worker_on_this_cpu() {
            Some(worker) => !self.sleepers.mailbox(worker).is_asleep(),
            None => self.sleepers.count() == 0,
        }
    }

    /// Tells the spawned workers to return once their jobs have ended.
    pub fn shut_down(&self) {
        self.status.is_shutting_down.store(true, Relaxed);
        self.sleepers.interrupt_all();
    }
}
