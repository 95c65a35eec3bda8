//! The state that one worker keeps to its own thread.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::RawWakerVTable;
use std::time::Instant;

use super::job::{Held, Job, JobRef};
use super::pool::{Counts, Pool, WorkerSeed, WorkerShared};
use crate::base::arenas::SpareArena;
use crate::base::event::Ready;
use crate::base::float_mode::FloatMode;
use crate::base::link::{self, Link};
use crate::base::queue::Queue;
use crate::base::slots::SlotCache;
use crate::base::stack::Stack;
use crate::base::thread_stack::ThreadStack;
use crate::base::threading::{scaled, thread_id};
use crate::worker::fiber::control_block::{Fiber, Home, Woken};
use crate::worker::fiber::switch::Fibers;
use crate::worker::fiber::timers::Timers;
use crate::worker::fiber::wake_group::WakeGroups;
use crate::worker::idle::pacing::IdleState;

/// Room is made for this many timers at first, unless the budget is fixed.
const FIRST_TIMERS: usize = 4096;

/// The parts of a worker's own copy of this crate that a copy in a dynamic library must use, since they may
/// be running or pointed to when that library's jobs have all ended. No release may move `link`.
#[repr(C)]
pub(in crate::worker) struct Code {
    link: &'static Link,
    pub waker: &'static RawWakerVTable,
    pub start_fiber_for: fn(&Worker, Stack, JobRef),
}

/// A source of jobs that have no parent, which a worker can be given when it is made.
pub(crate) trait Feed {
    fn has_work(&self) -> bool;
    /// What `worker` should do next. Unless it `can_start` a job, that is only ever to resume one.
    fn take(&self, worker: &Worker, can_start: bool) -> Option<Turn>;
    /// Hands a woken fiber back, or else keeps it for a later turn.
    fn receive(&self, woken: Woken) -> Option<Woken> {
        Some(woken)
    }
    /// When `has_work` may turn true although the worker is not woken.
    fn deadline(&self) -> Option<Instant> {
        None
    }
}

pub(crate) enum Turn {
    Start(Arc<dyn RootJob>),
    Resume(Woken),
}

pub(crate) trait RootJob {
    /// Must not unwind.
    fn run(self: Arc<Self>, worker: &Worker);
}

/// Where the worker's loops have got to.
#[derive(Default)]
pub(super) struct LoopState {
    /// If new work is owed a turn ahead of the ready fibers, the source to try first.
    pub owed: Cell<Option<usize>>,
    /// Set while a parked fiber is resuming the others.
    pub has_host: Cell<bool>,
    /// Set when the loops are to end as soon as no fiber is in a job.
    pub is_finishing: Cell<bool>,
    pub fibers_in_jobs: Cell<usize>,
    pub has_waited: Cell<bool>,
    /// Set while the running job must keep the thread, even in a wait.
    pub is_sealed: Cell<bool>,
    /// Futures that were woken here, and went to the front of the queue.
    pub local_wakes: Cell<u32>,
    /// When a job here last ended a run of spawns, and whether that was a quick one.
    pub last_run: Cell<Option<(Instant, bool)>>,
    pub keep_free: Cell<KeepFree>,
    /// The mode that jobs find, whatever a suspended one has set.
    pub float_mode: Cell<FloatMode>,
}

/// What the worker saw when it last looked at the others.
#[derive(Default)]
pub(super) struct StealState {
    pub last_victim: Cell<usize>,
    /// How many of the other workers a search leaves out.
    pub left_out: Cell<usize>,
    /// Searches that found nothing. It seeds the choice of the next victims.
    pub misses: Cell<u32>,
    /// A batch and its owner, and a worker with fired groups. Each owner gets one round to act.
    pub batch: Cell<Option<(usize, usize)>>,
    pub fired: Cell<Option<usize>>,
    /// Set when a search of the frame has asked for a second one soon.
    pub searches_again: Cell<bool>,
}

/// A fiber cannot move, and neither can a tied job. So a worker that expects either to need it soon
/// leaves long batches to the others, for a while.
#[derive(Clone, Copy, Default)]
pub(super) struct KeepFree {
    pub until: Option<Instant>,
    /// The call and the number of switches then. It stays free only once for each such pair.
    pub since: Option<(u64, u64)>,
}

#[repr(C)]
pub(crate) struct Worker {
    pub(in crate::worker) code: Code,
    index: usize,
    pool: Arc<Pool>,
    shared: NonNull<WorkerShared>,
    has_observers: bool,
    pub(in crate::worker) fibers: Fibers,
    pub(super) queue: Queue<Job>,
    pub(super) held: Cell<*const Held>,
    pub slots: SlotCache,
    pub arena: SpareArena,
    pub(super) timers: Timers,
    pub(in crate::worker) wake_groups: WakeGroups,
    pub(super) feed: Option<Box<dyn Feed>>,
    pub(super) state: LoopState,
    pub(super) steal: StealState,
    pub(super) idle: IdleState,
}

impl Worker {
    /// Call on the worker's own thread. It also does whatever allocates on first use.
    pub fn new(pool: Arc<Pool>, seed: WorkerSeed, feed: Option<Box<dyn Feed>>) -> Self {
        let (WorkerSeed { index, queue, stacks }, limits) = (seed, pool.limits);
        Queue::<Job>::warm_up_thread();
        link::parker();
        let observed = pool.clone();
        let home = Home {
            ready: Default::default(),
            mailbox: pool.sleepers.mailbox(index).clone(),
            // Mail is read in one place, so this way the feed gets to order every wake.
            thread: if limits.gives_way { 0 } else { thread_id() },
            on_signal: Box::new(move |job| observed.tell_ready(Ready::Waiter(job))),
        };
        let (shared, stacks) = (&pool.workers[index], (stacks, pool.memory.stacks.clone()));
        let timers = if limits.fixed { limits.max_fibers } else { FIRST_TIMERS };
        // The threads of a model have no stacks of their own.
        let is_caller = scaled(limits.first_worker + index == 0, false);
        let thread_stack = is_caller.then(|| ThreadStack::new(limits.least_thread_stack)).flatten();
        let (state, steal, idle) = Default::default();
        Self {
            code: Code {
                link: Link::host(),
                waker: Self::WAKER,
                start_fiber_for: Self::start_fiber_for,
            },
            index,
            shared: shared.into(),
            has_observers: !pool.observers.is_empty(),
            // SAFETY: there is one seed for each index.
            fibers: unsafe {
                Fibers::new(
                    home,
                    shared.live_fibers.clone(),
                    stacks,
                    limits.stack_size,
                    thread_stack,
                )
            },
            queue,
            held: Cell::new(ptr::null()),
            slots: SlotCache::new(pool.memory.slots.clone(), limits.workers),
            arena: SpareArena::default(),
            timers: Timers::with_capacity(timers),
            wake_groups: WakeGroups::new(&pool.wake_groups, index),
            feed,
            state,
            steal,
            idle,
            pool,
        }
    }

    /// Lends out the worker that this thread is driving, if it is.
    #[inline]
    pub fn with_current<R>(f: impl FnOnce(&Self) -> Option<R>) -> Option<R> {
        // SAFETY: `as_current` is further down the calling code's stack, or its thread's.
        f(unsafe { link::with_current(Cell::get).cast::<Self>().as_ref()? })
    }

    /// Calls `f`, which must not unwind, with `worker` as the one that this thread is driving.
    #[inline(always)]
    pub fn as_current(worker: Option<&Self>, f: impl FnOnce()) {
        link::with_current(|current| {
            let outer = current.replace(worker.map_or(ptr::null(), ptr::from_ref).cast());
            f();
            current.set(outer);
        });
    }

    /// Call first where code from a dynamic library may have been handed this worker.
    #[inline]
    pub fn attach(&self) {
        if let Err(error) = self.code.link.attach() {
            panic!("{error}");
        }
    }

    /// Whether `other`, which may be another thread's, is of the same pool.
    pub fn is_beside(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pool, &other.pool)
    }

    /// Its place in its pool.
    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    /// The number that users know it by.
    #[inline]
    pub fn number(&self) -> usize {
        self.pool.limits.first_worker + self.index
    }

    #[inline]
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    #[inline]
    pub(super) fn shared(&self) -> &WorkerShared {
        // SAFETY: it is inside `self.pool`.
        unsafe { self.shared.as_ref() }
    }

    #[inline]
    pub fn counts(&self) -> &Counts {
        &self.shared().counts
    }

    #[inline]
    pub fn has_observers(&self) -> bool {
        self.has_observers
    }

    /// The fiber that the calling code is on.
    #[inline]
    pub fn fiber(&self) -> &Fiber {
        self.fibers.running().expect("a job is running")
    }

    pub fn is_in_job(&self) -> bool {
        self.fibers.running().is_some_and(|fiber| fiber.try_top().is_some())
    }
}
