//! What the workers of one system share.

use std::ptr::{self, NonNull};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use super::background::Background;
use super::batch_queues::BatchQueues;
use super::job::Job;
use super::worker::Worker;
use crate::base::arenas::{ArenaPool, ScratchClock};
use crate::base::atomic::{
    Acquire, AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Relaxed, SeqCst, Tally,
};
use crate::base::biased::Biased;
use crate::base::bit_set::AtomicBitSet;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::event::Observer;
use crate::base::list::List;
use crate::base::queue::{Queue, Victim};
use crate::base::shared_list::SharedList;
use crate::base::slots::SlotPool;
use crate::base::stack::{HostMemory, Stack, StackPool};
use crate::base::threading::{StaticMutex, scaled};
use crate::base::word_lock::thread_address;
use crate::worker::fiber::cancel::EVERY_WAIT;
use crate::worker::fiber::control_block::Fiber;
use crate::worker::futures::queue_waker::QueueWaker;
use crate::worker::futures::task::TaskWaker;
use crate::worker::futures::wake_group::{FUTURES_PER_RELAY, WakeGroup};
use crate::worker::idle::pacing::{Forecast, Idle};
use crate::worker::idle::pins::Pins;
use crate::worker::idle::sleepers::Sleepers;

/// Every system in the process, since a cancellation does not know whose waits it ends.
static POOLS: StaticMutex<Vec<Weak<Pool>>> = StaticMutex::new(Vec::new());
static SERIAL: AtomicU64 = AtomicU64::new(1);

pub(crate) type FirstWaitHook = Box<dyn Fn(&Arc<Pool>) + Send + Sync>;

/// A system's checked settings.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub workers: usize,
    pub max_fibers: usize,
    pub max_large_stacks: usize,
    pub max_jobs: usize,
    pub stack_size: usize,
    pub large_stack_size: usize,
    pub max_background: usize,
    pub scratch_size: usize,
    pub fixed: bool,
    pub idle: Idle,
    pub shuffle: Option<u64>,
}

impl Limits {
    /// Spare stacks that a worker keeps. With one it can always go on after resuming a fiber; the
    /// caller's second carries the job that waits for the frame.
    pub fn stacks_kept(&self, worker: usize) -> usize {
        (self.max_fibers / (64 * self.workers)).clamp(1, 256) + usize::from(worker == 0)
    }

    /// Stacks in all: `max_fibers`, and what the workers keep.
    pub fn stacks(&self) -> usize {
        self.max_fibers + (0..self.workers).map(|worker| self.stacks_kept(worker)).sum::<usize>()
    }

    /// The size promised to each job, plus room to run children on top of their parent.
    pub fn stack_bytes(&self) -> usize {
        self.stack_size + (self.stack_size / 4).max(32 << 10)
    }
}

#[derive(Default)]
pub(crate) struct Counts {
    pub jobs: Tally,
    /// Those of `jobs` that were polls of a future which stayed pending.
    pub pending_polls: Tally,
    pub switches: Tally,
    pub steals: Tally,
    pub sleeps: Tally,
    pub observed: Tally,
}

/// What other threads send to a worker.
#[derive(Default)]
pub(crate) struct Mailbox {
    /// A stack of woken fibers.
    pub woken: AtomicPtr<Fiber>,
    /// Asks the worker to look afresh: at its waits, for hidden work, and for shutdown.
    pub interrupted: AtomicBool,
}

/// The part of a worker that other threads may touch.
pub(crate) struct WorkerShared {
    /// The other ends of `Worker::queues`.
    pub(crate) victims: [Victim<Job>; 2],
    pub(crate) mailbox: CachePadded<Mailbox>,
    /// The buckets of waits that it is to look at when next interrupted.
    pub(crate) to_review: AtomicBitSet,
    /// Every fiber of this worker. The lock also covers their activations and waits (W4).
    pub(crate) live_fibers: CachePadded<Biased<List<Fiber>>>,
    /// This worker's relays that have fired. An idle worker may deliver them instead.
    pub(crate) relays: CachePadded<SharedList<WakeGroup>>,
    pub counts: CachePadded<Counts>,
}

/// The part of a worker that is made with the pool and then moves to its thread.
pub(crate) struct WorkerSeed {
    pub(crate) index: usize,
    pub(crate) queues: [Queue<Job>; 2],
    pub(crate) stacks: Vec<Stack>,
}

pub(crate) struct Pool {
    pub limits: Limits,
    pub workers: Box<[WorkerShared]>,
    pub board: BatchQueues,
    pub pins: Pins,
    pub(crate) observers: Box<[Box<dyn Observer>]>,
    pub background: CachePadded<Background>,
    pub arenas: CachePadded<ArenaPool>,
    pub scratch_clock: CachePadded<ScratchClock>,
    /// Tells systems apart.
    pub serial: u64,
    /// For each worker that jobs can be tied to by name, the name.
    pub named_workers: Vec<(&'static str, usize)>,
    /// The thread that built the system, as `thread_address` gives it.
    pub caller: usize,
    pub(crate) forecast: CachePadded<Forecast>,
    pub stacks: CachePadded<StackPool>,
    pub large_stacks: CachePadded<StackPool>,
    pub slots: CachePadded<SlotPool>,
    /// Odd while the calling thread is inside `run` or `enter`.
    pub calls: CachePadded<AtomicU64>,
    /// Set while it is inside `pump`, where it can hide work too.
    pub(crate) is_pumped: CachePadded<AtomicBool>,
    /// Set while it is in a wait with `ThisThread` that has no timeout.
    pub caller_is_blocked: AtomicBool,
    /// Runs on a worker when it first parks a fiber.
    pub(crate) on_first_wait: FirstWaitHook,
    /// Those of frames, and those of background jobs.
    pub(crate) woken_futures: [CachePadded<SharedList<Job>>; 2],
    pub(crate) sleepers: Sleepers,
    pub cores: usize,
    pub(crate) starved: AtomicUsize,
    /// Set, for the rest of the call, once waiting for a free stack has proved useless.
    pub(crate) exhausted: AtomicBool,
    pub(crate) shutting_down: AtomicBool,
}

impl Pool {
    pub fn new(
        limits: Limits,
        cores: usize,
        pins: Pins,
        named_workers: Vec<(&'static str, usize)>,
        stack_memory: Option<HostMemory>,
        on_first_wait: FirstWaitHook,
        observers: Box<[Box<dyn Observer>]>,
    ) -> Result<(Arc<Self>, Vec<WorkerSeed>)> {
        let refused = |what| Error::new(ErrorKind::System, format!("could not reserve {what}"));
        let stacks = StackPool::new(limits.stack_bytes(), limits.stacks(), stack_memory);
        let large_stacks = StackPool::new(limits.large_stack_size, limits.max_large_stacks, None);
        let (small, large) = match limits.fixed {
            true => (limits.stacks(), limits.max_large_stacks),
            false => (limits.workers + 1, 1),
        };
        stacks.reserve(small).map_err(|error| {
            refused(format!("{small} stacks (see `max_fibers` and `stack_size`)")).caused_by(error)
        })?;
        large_stacks.reserve(large).map_err(|error| {
            refused(format!("{large} large stacks (see `max_large_stacks`)")).caused_by(error)
        })?;
        let (futures, bells) =
            if limits.fixed { (limits.max_jobs, small) } else { scaled((4096, 256), (2, 1)) };
        let slots = SlotPool::new(limits.max_jobs, limits.fixed)
            .ok_or_else(|| refused("job storage (see `max_jobs`)".into()))?;
        TaskWaker::reserve(futures, limits.workers);
        QueueWaker::reserve(bells);
        WakeGroup::reserve(futures / FUTURES_PER_RELAY + scaled(8, 1) * limits.workers);

        let (seeds, workers): (Vec<_>, Vec<_>) = (0..limits.workers)
            .map(|index| {
                let [(frames, a), (background, b)] =
                    [(); 2].map(|()| Queue::new(limits.workers - 1));
                let (queues, victims) = ([frames, background], [a, b]);
                let mut kept = Vec::with_capacity(limits.stacks_kept(index));
                kept.extend((0..1 + usize::from(index == 0)).filter_map(|_| stacks.take()));
                let (mailbox, live_fibers, relays, counts) = Default::default();
                (
                    WorkerSeed { index, queues, stacks: kept },
                    WorkerShared {
                        victims,
                        mailbox,
                        to_review: AtomicBitSet::new(EVERY_WAIT + 1),
                        live_fibers,
                        relays,
                        counts,
                    },
                )
            })
            .unzip();
        let pool = Arc::new(Self {
            limits,
            workers: workers.into(),
            board: BatchQueues::new(limits.workers),
            pins,
            observers,
            background: Background::new(limits.max_background).into(),
            arenas: ArenaPool::new(limits.scratch_size, 8 + 2 * limits.workers).into(),
            scratch_clock: Default::default(),
            serial: SERIAL.fetch_add(1, Relaxed),
            named_workers,
            caller: thread_address(),
            forecast: Forecast::new().into(),
            stacks: stacks.into(),
            large_stacks: large_stacks.into(),
            slots: slots.into(),
            calls: Default::default(),
            is_pumped: Default::default(),
            caller_is_blocked: AtomicBool::new(false),
            on_first_wait,
            woken_futures: Default::default(),
            sleepers: Sleepers::new(limits.workers),
            cores,
            starved: AtomicUsize::new(0),
            exhausted: AtomicBool::new(false),
            shutting_down: AtomicBool::new(false),
        });
        let mut pools = POOLS.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(&pool));
        Ok((pool, seeds))
    }

    /// Calls `f`, which may set off the end of the system, with a pool that outlasts it.
    ///
    /// # Safety
    /// `this` came from a worker, and the pool is alive when the call starts.
    pub(crate) unsafe fn kept_alive(this: NonNull<Self>, f: impl FnOnce(&Self)) {
        // SAFETY: the caller's promise. A worker has its own reference.
        unsafe {
            let is_worker = Worker::current().as_ref().is_some_and(|w| w.pool_pointer() == this);
            let _alive = (!is_worker).then(|| {
                Arc::increment_strong_count(this.as_ptr());
                Arc::from_raw(this.as_ptr())
            });
            f(this.as_ref());
        }
    }

    pub(crate) fn is_oversubscribed(&self) -> bool {
        self.limits.workers > self.cores
    }

    pub fn worker_named(&self, name: &str) -> Option<usize> {
        self.named_workers.iter().find(|named| named.0 == name).map(|named| named.1)
    }

    /// The number of the call in progress, or of the next.
    pub fn call_number(&self) -> u64 {
        self.calls.load(Relaxed) / 2
    }

    pub fn is_in_call(&self) -> bool {
        self.calls.load(Acquire) % 2 == 1
    }

    pub(crate) fn caller_is_inside(&self) -> bool {
        self.is_in_call() || self.is_pumped.load(Acquire)
    }

    /// Calls `block`, and lets the watchdog of each system that this thread built know meanwhile.
    pub fn while_caller_blocks<R>(block: impl FnOnce() -> R) -> R {
        let mark = |is_blocked| {
            let pools = POOLS.lock();
            let ours =
                pools.iter().filter_map(Weak::upgrade).filter(|p| p.caller == thread_address());
            ours.for_each(|pool| pool.caller_is_blocked.store(is_blocked, Relaxed));
        };
        mark(true);
        let result = block();
        mark(false);
        result
    }

    /// A poll counts only while it lasts, unless it ends its future. So this can fall a little.
    pub(crate) fn jobs_started(&self) -> u64 {
        let started =
            |counts: &Counts| counts.jobs.get().saturating_sub(counts.pending_polls.get());
        self.workers.iter().map(|shared| started(&shared.counts)).sum()
    }

    /// Grows whenever any worker starts a job or resumes a fiber.
    pub fn progress(&self) -> u64 {
        self.workers
            .iter()
            .map(|shared| shared.counts.jobs.get() + shared.counts.switches.get())
            .sum()
    }

    pub fn interrupt(&self, worker: usize) {
        // A swap, so that the worker also sees the reasons for the interrupts before this one.
        self.workers[worker].mailbox.interrupted.swap(true, SeqCst);
        self.sleepers.wake(worker);
    }

    pub(crate) fn interrupt_all(&self) {
        (0..self.workers.len()).for_each(|worker| self.interrupt(worker));
    }

    /// Has `worker` end those of its waits in `bucket` that must fail.
    pub(crate) fn review(&self, worker: usize, bucket: usize) {
        self.workers[worker].to_review.insert(bucket);
        self.interrupt(worker);
    }

    pub(crate) fn review_everywhere(bucket: usize) {
        for pool in POOLS.lock().iter().filter_map(Weak::upgrade) {
            (0..pool.workers.len()).for_each(|worker| pool.review(worker, bucket));
        }
    }

    /// Tells the spawned workers to return.
    pub fn shut_down(&self) {
        POOLS.lock().retain(|pool| !ptr::eq(pool.as_ptr(), self));
        self.shutting_down.store(true, Relaxed);
        self.interrupt_all();
    }
}
