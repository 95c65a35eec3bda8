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
const TURNS_BEFORE_A_NEW_JOB: u32 = 512;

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
    stacks: RefCell<Vec<Stack>>,
    pub(super) timed_waits: RefCell<List<Wait<'static>>>,
    /// No later than the first of their deadlines.
    pub(super) next_deadline: Cell<Option<Instant>>,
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
            stacks: RefCell::new(stacks),
            timed_waits: RefCell::default(),
            next_deadline: Cell::new(None),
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
            self.resume(first);
        }
        let mut turns = 0;
        while !self.finished.get() {
            let zone = profiler_connected().then(|| Zone::open(Event::Switch));
            self.poll();
            turns += 1;
            let new_job_first = self.owes_a_turn.get() || turns > TURNS_BEFORE_A_NEW_JOB;
            let stack = (new_job_first || !self.has_ready()).then(|| self.take_stack()).flatten();
            drop(zone);
            if let Some(stack) = stack {
                turns = 0;
                self.owes_a_turn.set(new_job_first);
                self.start_working(stack);
            } else if let Some(fiber) = self.next_ready() {
                self.seat().counts.switches.bump();
                self.running.set(fiber);
                self.resume(fiber.parked.take().expect("a ready fiber is parked"));
            } else if let Some(stack) = self.wait_for_a_stack() {
                self.start_working(stack);
            }
        }
        CURRENT.set(ptr::null());
    }

    fn start_working(&self, stack: Stack) {
        // SAFETY: the fiber parks only inside a job, and a worker finishes only when every job has.
        self.resume(unsafe { Fiber::spawn(self, stack, Fiber::work) });
    }

    #[inline]
    fn resume(&self, mut coroutine: Coroutine<Suspended>) {
        let Some(fiber) = coroutine.resume() else {
            return self.give_stack(coroutine.into_stack());
        };
        // SAFETY: a suspended fiber stays in place until this worker resumes it (W1).
        std::mem::forget(unsafe { fiber.as_ref() }.parked.replace(Some(coroutine)));
        self.running.set(ptr::null());
        if !self.has_waited.replace(true) {
            (self.pool.on_first_wait)(&self.pool);
        }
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
