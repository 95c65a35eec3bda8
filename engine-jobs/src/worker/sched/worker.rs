//! A worker's own state, and the two loops that keep it busy.
//!
//! The thread's stack runs [`Worker::drive`], which only chooses a fiber. A new fiber runs
//! [`Fiber::work`], which calls jobs back to back and ends as soon as a parked fiber is ready.

use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Instant;

use super::background::{RANKS, Turns};
use super::batches::KeepFree;
use super::interrupt::{Listing, empty_buckets};
use super::job::Job;
use super::out_of_stacks::StackShortage;
use super::pool::{Pool, WorkerSeed, WorkerShared};
use super::steal::StealState;
use super::wait::Wait;
use crate::base::arenas::FrameArenas;
use crate::base::coroutine::Coroutine;
use crate::base::error::abort_on_unwind;
use crate::base::event::Event;
use crate::base::list::List;
use crate::base::overflow;
use crate::base::queue::Queue;
use crate::base::slots::SlotCache;
use crate::base::stack::Stack;
use crate::base::threading::{scaled, thread, thread_local};
use crate::worker::fiber::control_block::{Fiber, Suspended};
use crate::worker::fiber::ready::ReadyList;
use crate::worker::fiber::wait_queue::{WaitNode, WaitQueue};
use crate::worker::futures::queue_waker::QueueWaker;
use crate::worker::futures::task::CellCache;
use crate::worker::futures::wake_group::GroupMember;
use crate::worker::idle::crowding::Crowding;
use crate::worker::idle::pacing::{FramePredictor, TimerDelay};
use crate::worker::idle::sleepers::Sleepers;

/// Fibers that keep waking each other let one new job in after this many turns.
const TURNS_BEFORE_A_NEW_JOB: u64 = scaled(512, 8);

thread_local! {
    static CURRENT: Cell<*const Worker> = const { Cell::new(ptr::null()) };
}

pub(crate) struct Worker {
    index: usize,
    pool: Arc<Pool>,
    shared: NonNull<WorkerShared>,
    /// For the children of frames' jobs, and for those of background jobs.
    pub(crate) queues: [Queue<Job>; 2],
    pub slots: SlotCache,
    pub(crate) running: Cell<*const Fiber>,
    pub(crate) ready: [ReadyList; RANKS],
    /// Set when new jobs get a turn ahead of the ready fibers.
    pub(crate) owes_a_turn: Cell<bool>,
    pub(crate) finished: Cell<bool>,
    /// The thread is panicking through no job's fault, and the background jobs must still end.
    pub(crate) dropped_by_panic: Cell<bool>,
    has_waited: Cell<bool>,
    /// Set while a fiber is resuming the others.
    has_host: Cell<bool>,
    stacks: RefCell<Vec<Stack>>,
    pub(crate) timed_waits: RefCell<List<Wait<'static>>>,
    /// No later than the first of their deadlines.
    pub(crate) next_deadline: Cell<Option<Instant>>,
    pub(crate) cancellable_waits: RefCell<Box<[List<Listing>]>>,
    /// The newest of this worker's waiters that others can follow, and its queue.
    pub(crate) leader: Cell<Option<(*const WaitQueue, *const WaitNode)>>,
    pub(crate) lookout: StealState,
    pub(crate) famine: Cell<StackShortage>,
    pub(crate) has_observers: bool,
    pub(crate) cells: CellCache,
    pub(crate) crowding: Cell<Crowding>,
    /// The relay that this worker opened last, and its queue's identity.
    pub(crate) relay: Cell<Option<(u64, GroupMember)>>,
    pub(crate) turns: Turns,
    /// The call during or after which this worker last turned to background work for lack of other.
    pub(crate) gap: Cell<Option<u64>>,
    pub(crate) reserve: Cell<KeepFree>,
    /// How many of this worker's fibers are inside a job of a frame.
    pub(crate) fibers_in_frames: Cell<usize>,
    /// While the host pumps: until when, and whether no turn has been taken yet.
    pub(crate) pumping: Cell<Option<(Instant, bool)>>,
    pub(crate) metronome: FramePredictor,
    pub(crate) timer_delay: Cell<TimerDelay>,
    pub scratch: FrameArenas,
    /// Kept from the last job that needed one, so that the next takes no shared lock.
    pub spare_arena: Cell<Option<bumpalo::Bump>>,
    pub spare_bell: Cell<Option<QueueWaker>>,
}

impl Worker {
    /// Call on the worker's own thread. It also does whatever allocates on first use.
    pub fn new(pool: Arc<Pool>, seed: WorkerSeed) -> Self {
        let WorkerSeed { index, queues, stacks } = seed;
        overflow::install_handler(Fiber::explain_overflow);
        overflow::ensure_signal_stack();
        Self::warm_up_thread();
        Self {
            index,
            shared: NonNull::from(&pool.workers[index]),
            queues,
            slots: pool.slots.cache(pool.workers.len()),
            running: Cell::new(ptr::null()),
            ready: Default::default(),
            owes_a_turn: Cell::new(false),
            finished: Cell::new(false),
            dropped_by_panic: Cell::new(false),
            has_waited: Cell::new(false),
            has_host: Cell::new(false),
            stacks: RefCell::new(stacks),
            timed_waits: RefCell::default(),
            next_deadline: Cell::new(None),
            cancellable_waits: empty_buckets().into(),
            leader: Cell::new(None),
            lookout: StealState::new(pool.workers.len()),
            famine: Cell::default(),
            has_observers: !pool.observers.is_empty(),
            cells: CellCache::new(),
            crowding: Cell::default(),
            relay: Cell::new(None),
            turns: Turns::new(),
            gap: Cell::new(None),
            reserve: Cell::default(),
            fibers_in_frames: Cell::new(0),
            pumping: Cell::new(None),
            metronome: FramePredictor::default(),
            timer_delay: Cell::default(),
            scratch: FrameArenas::new(pool.limits.scratch_size),
            spare_arena: Cell::new(None),
            spare_bell: Cell::new(None),
            pool,
        }
    }

    /// Makes the allocations that our dependencies make on a thread's first use of them.
    pub fn warm_up_thread() {
        Sleepers::warm_up_thread();
        Queue::<Job>::warm_up_thread();
        let _ = thread::current();
    }

    /// The worker that this thread is driving, or null.
    #[inline]
    pub(crate) fn current() -> *const Self {
        CURRENT.get()
    }

    /// Calls `f`, which must not unwind, as if this thread were driving no worker.
    #[inline(always)]
    pub(crate) fn as_outsider(f: impl FnOnce()) {
        let worker = CURRENT.replace(ptr::null());
        f();
        CURRENT.set(worker);
    }

    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    #[inline]
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    #[inline]
    pub(crate) fn pool_pointer(&self) -> NonNull<Pool> {
        // SAFETY: an `Arc` is never null.
        unsafe { NonNull::new_unchecked(Arc::as_ptr(&self.pool).cast_mut()) }
    }

    #[inline]
    pub fn shared(&self) -> &WorkerShared {
        // SAFETY: it is inside `self.pool`.
        unsafe { self.shared.as_ref() }
    }

    #[inline]
    pub(crate) fn queue(&self) -> &Queue<Job> {
        &self.queues[0]
    }

    #[inline]
    pub(crate) fn background_queue(&self) -> &Queue<Job> {
        &self.queues[1]
    }

    /// `f` must neither unwind nor come back here.
    #[inline(always)]
    pub(crate) fn with_roster<R>(&self, f: impl FnOnce(&mut List<Fiber>) -> R) -> R {
        // SAFETY: each seat has one `Worker`, which is not `Sync`.
        unsafe { self.shared().live_fibers.own(f) }
    }

    /// Works on a spawned thread until the pool shuts down.
    pub fn run_until_shutdown(&self) {
        self.drive(None);
    }

    pub(crate) fn drive(&self, first: Option<Coroutine<Suspended>>) {
        let outer = CURRENT.replace(self);
        self.finished.set(false);
        abort_on_unwind(|| {
            if let Some(first) = first {
                self.start(first);
            }
            while !self.finished.get() {
                self.resume_ready(ptr::null());
                if !self.finished.get() {
                    self.start_working();
                }
            }
        });
        CURRENT.set(outer);
    }

    /// Resumes ready fibers until there are none, new jobs are owed a turn, or it is the turn of
    /// `host`, which gives true.
    #[inline(always)]
    fn resume_ready(&self, host: *const Fiber) -> bool {
        let switches = &self.shared().counts.switches;
        loop {
            self.poll();
            let next = if self.owes_a_turn.get() { None } else { self.ready[0].pop() };
            let Some(fiber) = next else { return false };
            self.tell(|| Event::Switching);
            if switches.bump().is_multiple_of(TURNS_BEFORE_A_NEW_JOB) {
                self.owes_a_turn.set(true);
            }
            self.running.set(fiber);
            if ptr::eq(fiber, host) {
                return true;
            }
            // SAFETY: a ready fiber is parked, and only its worker touches its coroutine (W1).
            unsafe { self.resume(fiber.parked.get().cast()) };
        }
    }

    /// Lets a fiber that is about to suspend resume the ready ones itself, which halves the
    /// switches between two that wake each other. Returns true if its own turn came meanwhile.
    #[inline(always)]
    pub(crate) fn resume_ready_from(&self, host: &Fiber) -> bool {
        self.has_ready() && !self.has_host.replace(true) && {
            let woken = self.resume_ready(host);
            self.has_host.set(false);
            woken
        }
    }

    /// Starts a fiber that looks for jobs, unless there is no stack for one and a parked fiber can
    /// go on instead.
    #[inline(never)]
    fn start_working(&self) {
        let Some(stack) = self.take_stack().or_else(|| self.wait_for_a_stack()) else {
            return self.owes_a_turn.set(false);
        };
        // SAFETY: the fiber parks only inside a job, and a worker is dropped only after every job.
        self.start(unsafe { Fiber::spawn(self, stack, Fiber::work) });
    }

    /// Runs a fiber that is new or ending. If it parks, its coroutine moves onto its own stack.
    #[inline(never)]
    fn start(&self, mut coroutine: Coroutine<Suspended>) {
        let Some(Suspended::Parked(fiber)) = coroutine.resume() else {
            return self.give_stack(coroutine.into_stack());
        };
        // SAFETY: a suspended fiber stays in place until this worker resumes it (W1).
        unsafe { (*fiber.as_ref().parked.get()).write(coroutine) };
        self.running.set(ptr::null());
        if !self.has_waited.replace(true) {
            (self.pool.on_first_wait)(&self.pool);
        }
    }

    /// # Safety
    /// `coroutine` is that of a parked fiber of this worker, which has been woken.
    #[inline(always)]
    unsafe fn resume(&self, coroutine: *mut Coroutine<Suspended>) {
        // SAFETY: the caller's promise. It is moved out of the fiber's frame before that ends.
        unsafe {
            if let Some(Suspended::Ending) = (*coroutine).resume() {
                self.start(coroutine.read());
            }
        }
        self.running.set(ptr::null());
    }

    #[inline]
    pub(crate) fn take_stack(&self) -> Option<Stack> {
        self.stacks.borrow_mut().pop().or_else(|| self.pool.stacks.take())
    }

    #[inline]
    fn give_stack(&self, stack: Stack) {
        let mut kept = self.stacks.borrow_mut();
        if kept.len() < kept.capacity() { kept.push(stack) } else { self.pool.stacks.give(stack) }
    }
}

impl Fiber {
    fn work(&self) {
        let (worker, mut gives_way) = (self.worker(), false);
        // A job that this loop started in one visit of the caller can end in another.
        while worker.pumping.get().is_none() {
            worker.poll();
            let owed = worker.owes_a_turn.take();
            if worker.finished.get() || worker.has_ready() && !owed {
                return;
            }
            if !std::mem::take(&mut gives_way) && worker.background_goes_first() {
                let queued = worker.pool.background.queued_for_caller();
                self.background_turn();
                // A main-thread job that queues itself again must not keep the frame out for ever.
                let left = worker.pool.background.queued_for_caller();
                gives_way = worker.index == 0 && queued > 0 && left >= queued;
            } else if let Some(job) = worker.pop_if(worker.queue(), |_| true) {
                let is_needed =
                    || worker.has_ready() || worker.has_mail() || worker.background_goes_first();
                // SAFETY: we took it from the queue.
                unsafe { self.execute_with_siblings(job, || !is_needed()) };
            } else if let Some(ticket) = worker.take_own_ticket() {
                self.serve(ticket);
            } else if let Some(relay) = worker.shared().relays.take() {
                // SAFETY: relays live for ever.
                unsafe { relay.as_ref() }.deliver();
            } else if let Some(job) = worker.pool.woken_futures[0].take() {
                // SAFETY: we took it from the line.
                unsafe { self.execute(job) };
                // Futures that keep yielding would otherwise never let this worker look for more.
                self.glance_for_work();
            } else if owed {
                self.glance_for_work();
            } else {
                self.idle();
            }
        }
        self.work_while_pumped();
    }
}
