//! A worker's own state, and the two loops that keep it busy.
//!
//! The thread's stack runs [`Worker::drive`], which only chooses a fiber. A new fiber runs
//! [`Fiber::work`], which calls jobs back to back and ends as soon as a parked fiber is ready.

use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Instant;

use super::activation::{Activation, Context};
use super::beds::Beds;
use super::fiber::{Fiber, Suspended};
use super::idle::Lookout;
use super::job::Job;
use super::pool::{Pool, Seat, WorkerSeed};
use super::wait::Wait;
use super::wait_queue::{WaitQueue, Waiter};
use crate::base::atomic::{Acquire, Relaxed, SeqCst};
use crate::base::coroutine::Coroutine;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::list::List;
use crate::base::overflow;
use crate::base::queue::Queue;
use crate::base::slots::SlotCache;
use crate::base::stack::Stack;
use crate::base::trace::{Event, Zone, profiler_connected};

/// Fibers that keep waking each other let one new job in after this many turns.
const TURNS_BEFORE_A_NEW_JOB: u64 = 512;

thread_local! {
    static CURRENT: Cell<*const Worker> = const { Cell::new(ptr::null()) };
}

pub(crate) struct Worker {
    index: usize,
    pool: Arc<Pool>,
    seat: NonNull<Seat>,
    pub(super) queue: Queue<Job>,
    pub slots: SlotCache,
    pub(super) running: Cell<*const Fiber>,
    /// The ends of the list of fibers that can go on.
    first_ready: Cell<*const Fiber>,
    last_ready: Cell<*const Fiber>,
    /// Set when new jobs get a turn ahead of the ready fibers.
    pub(super) owes_a_turn: Cell<bool>,
    pub(super) finished: Cell<bool>,
    has_waited: Cell<bool>,
    /// Set while a fiber is resuming the others.
    has_host: Cell<bool>,
    stacks: RefCell<Vec<Stack>>,
    pub(super) timed_waits: RefCell<List<Wait<'static>>>,
    /// No later than the first of their deadlines.
    pub(super) next_deadline: Cell<Option<Instant>>,
    /// The newest of this worker's waiters that others can follow, and its queue.
    pub(super) leader: Cell<Option<(*const WaitQueue, *const Waiter)>>,
    pub(super) lookout: Lookout,
}

impl Worker {
    /// Call on the worker's own thread. It also does whatever allocates on first use.
    pub fn new(pool: Arc<Pool>, seed: WorkerSeed) -> Self {
        let WorkerSeed { index, queue, stacks } = seed;
        overflow::install_handler(Fiber::explain_overflow);
        overflow::ensure_signal_stack();
        Self::warm_up_thread();
        Self {
            index,
            seat: NonNull::from(&pool.seats[index]),
            queue,
            slots: pool.slots.cache(pool.seats.len()),
            running: Cell::new(ptr::null()),
            first_ready: Cell::new(ptr::null()),
            last_ready: Cell::new(ptr::null()),
            owes_a_turn: Cell::new(false),
            finished: Cell::new(false),
            has_waited: Cell::new(false),
            has_host: Cell::new(false),
            stacks: RefCell::new(stacks),
            timed_waits: RefCell::default(),
            next_deadline: Cell::new(None),
            leader: Cell::new(None),
            lookout: Lookout::new(pool.seats.len()),
            pool,
        }
    }

    /// Makes the allocations that our dependencies make on a thread's first use of them.
    pub fn warm_up_thread() {
        Beds::warm_up_thread();
        Queue::<Job>::warm_up_thread();
        drop(std::thread::current());
    }

    /// The worker that this thread is driving, or null.
    #[inline]
    pub(super) fn current() -> *const Self {
        CURRENT.get()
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
    pub(super) fn pool_pointer(&self) -> NonNull<Pool> {
        // SAFETY: an `Arc` is never null.
        unsafe { NonNull::new_unchecked(Arc::as_ptr(&self.pool).cast_mut()) }
    }

    #[inline]
    pub fn seat(&self) -> &Seat {
        // SAFETY: it is inside `self.pool`.
        unsafe { self.seat.as_ref() }
    }

    /// `f` must neither unwind nor come back here.
    #[inline(always)]
    pub(super) fn with_roster<R>(&self, f: impl FnOnce(&mut List<Fiber>) -> R) -> R {
        // SAFETY: each seat has one `Worker`, which is not `Sync`.
        unsafe { self.seat().roster.own(f) }
    }

    /// Works on a spawned thread until the pool shuts down.
    pub fn run_until_shutdown(&self) {
        self.drive(None);
    }

    /// Works on the calling thread until `root`, which must not unwind, has returned.
    pub fn call(&self, context: Context<'_>, root: &mut dyn FnMut(&Fiber)) -> Result<()> {
        if !Self::current().is_null() {
            let text = "called `run` or `enter`; inside a job, use its `Cx` instead";
            let error = || Error::new(ErrorKind::InvalidCall, text);
            return Err(Fiber::with_current(|fiber| fiber.blame(error())).unwrap_or_else(error));
        }
        if std::thread::panicking() {
            let text = "cannot run jobs on a thread that is unwinding from a panic";
            return Err(Error::new(ErrorKind::InvalidCall, text));
        }
        let stack = self.take_stack().expect("the caller keeps a stack for this");
        self.finished.set(false);
        self.pool.calls.fetch_add(1, SeqCst);
        self.pool.pins.make_way_for_caller();
        let body = |fiber: &Fiber| {
            Activation::new(context, None).run(fiber, || root(fiber));
            self.finished.set(true);
        };
        // SAFETY: `drive` returns only once `finished` is set, by the last line of the body.
        self.drive(Some(unsafe { Fiber::spawn(self, stack, body) }));
        self.pool.calls.store(self.pool.calls.load(Relaxed) + 1, Relaxed);
        if self.pool.exhausted.load(Relaxed) {
            self.pool.exhausted.store(false, Relaxed);
        }
        Ok(())
    }

    fn drive(&self, first: Option<Coroutine<Suspended>>) {
        CURRENT.set(self);
        if let Some(first) = first {
            self.start(first);
        }
        while !self.finished.get() {
            self.resume_ready(ptr::null());
            if !self.finished.get() {
                self.start_working();
            }
        }
        CURRENT.set(ptr::null());
    }

    /// Resumes ready fibers until there are none, new jobs are owed a turn, or it is the turn of
    /// `host`, which gives true.
    #[inline(always)]
    fn resume_ready(&self, host: *const Fiber) -> bool {
        let switches = &self.seat().counts.switches;
        loop {
            let zone = profiler_connected().then(|| Zone::open(Event::Switch));
            self.poll();
            let next = if self.owes_a_turn.get() { None } else { self.next_ready() };
            drop(zone);
            let Some(fiber) = next else { return false };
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
    pub(super) fn resume_ready_from(&self, host: &Fiber) -> bool {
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
        // SAFETY: the fiber parks only inside a job, and a worker finishes only when every job has.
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
    pub(super) fn take_stack(&self) -> Option<Stack> {
        self.stacks.borrow_mut().pop().or_else(|| self.pool.stacks.take())
    }

    #[inline]
    fn give_stack(&self, stack: Stack) {
        let mut kept = self.stacks.borrow_mut();
        if kept.len() < kept.capacity() { kept.push(stack) } else { self.pool.stacks.give(stack) }
    }

    /// # Safety
    /// As for [`Fiber::wake`], and the fiber is this worker's.
    #[inline]
    pub(super) unsafe fn make_ready(&self, fiber: *const Fiber) {
        // SAFETY: a woken fiber's link is its worker's until it is resumed (W2).
        unsafe {
            (*fiber).next_ready.set(ptr::null());
            match self.has_ready() {
                true => (*self.last_ready.get()).next_ready.set(fiber),
                false => self.first_ready.set(fiber),
            }
        }
        self.last_ready.set(fiber);
    }

    #[inline]
    pub(super) fn has_ready(&self) -> bool {
        !self.first_ready.get().is_null()
    }

    #[inline]
    fn next_ready(&self) -> Option<&Fiber> {
        // SAFETY: W2.
        let fiber = unsafe { self.first_ready.get().as_ref()? };
        self.first_ready.set(fiber.next_ready.get());
        Some(fiber)
    }

    #[inline]
    pub(super) fn has_mail(&self) -> bool {
        let mailbox = &self.seat().mailbox;
        !mailbox.woken.load(Relaxed).is_null()
            || mailbox.interrupted.load(Relaxed)
            || self.next_deadline.get().is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Whether anything should come before the next ticket.
    #[inline]
    pub(super) fn is_needed_by_fibers(&self) -> bool {
        self.has_ready() || self.has_mail() || !self.queue.is_empty()
    }

    /// Makes ready every fiber that has been woken, cancelled or timed out.
    #[inline]
    pub(super) fn poll(&self) {
        if self.has_mail() {
            self.read_mail();
        }
    }

    fn read_mail(&self) {
        let mailbox = &self.seat().mailbox;
        let mut newest = mailbox.woken.swap(ptr::null_mut(), Acquire).cast_const();
        let mut oldest = ptr::null();
        // SAFETY: each fiber in the mailbox is ours and was woken once (W2).
        unsafe {
            while let Some(fiber) = newest.as_ref() {
                newest = fiber.next_ready.replace(oldest);
                oldest = fiber;
            }
            while let Some(fiber) = oldest.as_ref() {
                oldest = fiber.next_ready.get();
                self.make_ready(fiber);
            }
        }
        if mailbox.interrupted.load(Relaxed) && mailbox.interrupted.swap(false, SeqCst) {
            self.end_cancelled_waits();
            if self.pool.shutting_down.load(SeqCst) {
                self.finished.set(true);
            }
        }
        self.end_overdue_waits();
    }
}

impl Fiber {
    fn work(&self) {
        let worker = self.worker();
        loop {
            worker.poll();
            let owed = worker.owes_a_turn.take();
            if worker.finished.get() || worker.has_ready() && !owed {
                return;
            }
            if let Some(job) = worker.pop_if(|_| true) {
                // SAFETY: we took it from the queue.
                unsafe { self.execute(job) };
            } else if let Some(ticket) = worker.take_own_ticket() {
                self.serve(ticket);
            } else if owed {
                self.glance_for_work();
            } else {
                self.idle();
            }
        }
    }
}
