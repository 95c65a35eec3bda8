//! A stack on which jobs run, and the one place where it suspends.

use std::cell::{Cell, UnsafeCell};
use std::fmt;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use super::activation::Activation;
use crate::base::atomic::{AtomicPtr, AtomicU8, Relaxed, Release, SeqCst};
use crate::base::coroutine::{self, Coroutine, Yielder};
use crate::base::error::{Error, ErrorKind, Result, abort_on_unwind};
use crate::base::event::{Event, Ready, RunId};
use crate::base::list::{Linked, Links};
use crate::base::queue::Queue;
use crate::base::stack::{self, GUARD_BYTES, Stack};
use crate::base::threading::Tracked;
use crate::worker::sched::job::{Held, Job};
use crate::worker::sched::pool::Pool;
use crate::worker::sched::wait::Wait;
use crate::worker::sched::worker::Worker;

/// What a fiber tells its worker when it suspends.
pub(crate) enum Suspended {
    Parked(NonNull<Fiber>),
    /// It is about to return, and its frame still holds its coroutine.
    Ending,
}

/// The stack that a fiber is on.
#[derive(Clone, Copy)]
struct Bounds {
    guard: usize,
    is_large: bool,
}

/// Lives at the base of its own stack, so that making a fiber allocates nothing.
#[repr(C)]
pub(crate) struct Fiber {
    links: Links,
    worker: NonNull<Worker>,
    pub(crate) pool: NonNull<Pool>,
    index: usize,
    /// The next in the worker's mailbox or ready list.
    pub(crate) next_ready: Tracked<*const Fiber>,
    pub(crate) top: Cell<*const Activation<'static>>,
    pub(crate) wait: AtomicPtr<Wait<'static>>,
    /// The rank of the background job at the base of this stack, or null in a frame.
    rank: Cell<*const AtomicU8>,
    /// Where its children go.
    queue: Cell<NonNull<Queue<Job>>>,
    pub(crate) held: Cell<*const Held>,
    pub(crate) is_observed: Cell<bool>,
    /// The observed job that is running. A waker may read it (W2).
    pub(crate) run: Cell<Option<RunId>>,
    /// The fiber's own coroutine, while it is suspended.
    pub(crate) parked: UnsafeCell<MaybeUninit<Coroutine<Suspended>>>,
    yielder: NonNull<Yielder<Suspended>>,
    /// Below this address a child would not get the stack room that it was promised.
    floor: Cell<usize>,
    bounds: Cell<Bounds>,
    /// Whether `parked` has been filled.
    has_suspended: Cell<bool>,
    waits: Cell<u32>,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for Fiber {}

impl Fiber {
    /// A coroutine that runs `body` on a new fiber of `worker`.
    ///
    /// # Safety
    /// `worker` alone resumes it, to its end.
    #[inline]
    pub(crate) unsafe fn spawn(
        worker: &Worker,
        stack: Stack,
        body: impl FnOnce(&Fiber),
    ) -> Coroutine<Suspended> {
        let guard = stack::extent(&stack).start;
        let main = move |yielder: &Yielder<Suspended>| {
            let fiber = Fiber {
                links: Links::default(),
                worker: worker.into(),
                pool: worker.pool_pointer(),
                index: worker.index(),
                next_ready: Tracked::new(ptr::null()),
                top: Cell::new(ptr::null()),
                wait: AtomicPtr::default(),
                rank: Cell::new(ptr::null()),
                queue: Cell::new(worker.queue().into()),
                held: Cell::new(ptr::null()),
                is_observed: Cell::new(false),
                run: Cell::new(None),
                parked: UnsafeCell::new(MaybeUninit::uninit()),
                yielder: yielder.into(),
                floor: Cell::new(guard + GUARD_BYTES + worker.pool().limits.stack_size),
                bounds: Cell::new(Bounds { guard, is_large: false }),
                has_suspended: Cell::new(false),
                waits: Cell::new(0),
            };
            worker.running.set(&fiber);
            // SAFETY: the fiber stays in this frame until it has been removed again.
            worker
                .with_roster(|live_fibers| unsafe { live_fibers.push_back(NonNull::from(&fiber)) });
            abort_on_unwind(|| body(&fiber));
            // SAFETY: it was added above.
            worker.with_roster(|live_fibers| unsafe { live_fibers.remove(NonNull::from(&fiber)) });
            worker.running.set(ptr::null());
            if fiber.has_suspended.get() {
                yielder.suspend(Suspended::Ending);
            }
        };
        // SAFETY: the caller's promise.
        unsafe { Coroutine::new(stack, main) }
    }

    /// Lends out the fiber on which this thread is running a job, if it is.
    pub fn with_current<R>(f: impl FnOnce(&Fiber) -> R) -> Option<R> {
        // SAFETY: both are further down the calling code's stack, or its thread's.
        let fiber = unsafe { Worker::current().as_ref()?.running.get().as_ref()? };
        (!fiber.top.get().is_null()).then(|| f(fiber))
    }

    #[inline]
    pub fn worker(&self) -> &Worker {
        // SAFETY: W1.
        unsafe { self.worker.as_ref() }
    }

    /// Call as the fiber takes up a job, with the job's rank if it is background work.
    #[inline]
    pub(crate) fn set_rank(&self, rank: Option<&AtomicU8>) {
        self.rank.set(rank.map_or(ptr::null(), ptr::from_ref));
        self.queue.set((&self.worker().queues[usize::from(rank.is_some())]).into());
    }

    #[inline]
    pub fn is_background(&self) -> bool {
        !self.rank.get().is_null()
    }

    /// How urgent the running job is; zero is the most.
    pub fn rank(&self) -> usize {
        // SAFETY: it belongs to the job that the fiber is in.
        unsafe { self.rank.get().as_ref() }.map_or(0, |rank| rank.load(Relaxed).into())
    }

    #[inline]
    pub(crate) fn queue(&self) -> &Queue<Job> {
        // SAFETY: it is the worker's (W1).
        unsafe { self.queue.get().as_ref() }
    }

    /// Changes whenever the fiber parks.
    pub fn waits(&self) -> u32 {
        self.waits.get()
    }

    /// Whether a job of this worker is panicking, which forbids switching (W5).
    #[inline]
    pub fn is_unwinding(&self) -> bool {
        std::thread::panicking() && !self.worker().dropped_by_panic.get()
    }

    /// Whether a child may run on top of this stack. During a panic it must (W5).
    #[inline]
    pub fn can_nest(&self) -> bool {
        coroutine::stack_pointer() > self.floor.get() || self.is_unwinding()
    }

    /// Suspends until [`Self::wake`], which may have been called already. `on_resume` then runs
    /// under the roster's lock.
    #[inline(always)]
    pub(crate) fn park(&self, wait: &Wait<'_>, on_resume: impl FnOnce()) {
        if !self.held.get().is_null() {
            self.release_held_jobs();
        }
        self.waits.set(self.waits.get().wrapping_add(1));
        self.worker().tell(|| Event::Suspended {
            job: self.run.get(),
            awaited: wait.awaited.describe(),
            location: wait.site,
        });
        // Fetched now, to keep two dependent loads off the path out of the switch.
        let live_fibers = &self.worker().shared().live_fibers;
        self.wait.store(ptr::from_ref(wait).cast_mut().cast(), Release);
        if !self.worker().resume_ready_from(self) {
            self.has_suspended.set(true);
            // SAFETY: the yielder is at the base of this coroutine, which is the running one (W1).
            unsafe { self.yielder.as_ref() }.suspend(Suspended::Parked(self.into()));
        }
        // SAFETY: as in `Worker::with_roster`.
        unsafe {
            live_fibers.own(|_| {
                self.wait.store(ptr::null_mut(), Relaxed);
                on_resume();
            });
        }
        self.worker().tell(|| Event::Resumed { fiber: self.id(), job: self.run.get() });
    }

    /// # Safety
    /// The fiber is parked or about to park, and this is the one wake that it gets for that (W2).
    #[inline(always)]
    pub(crate) unsafe fn wake(this: *const Fiber) {
        // SAFETY: W2. The fields read from other threads never change.
        unsafe {
            if let Some(job) = (*this).run.get() {
                (*this).pool.as_ref().tell_ready(Ready::Waiter(job));
            }
            let here = Worker::current();
            if ptr::eq(here, (*this).worker.as_ptr()) {
                (*here).make_ready(this);
            } else {
                Self::wake_remotely(this);
            }
        }
    }

    unsafe fn wake_remotely(this: *const Fiber) {
        // SAFETY: as in `wake`. Until the push, the link is ours and the fiber keeps its pool alive.
        unsafe {
            let index = (*this).index;
            Pool::kept_alive((*this).pool, |pool| {
                let woken = &pool.workers[index].mailbox.woken;
                // Guessing that the mailbox is empty saves fetching its line twice.
                let mut head = ptr::null_mut();
                loop {
                    (*this).next_ready.set(head);
                    match woken.compare_exchange_weak(head, this.cast_mut(), SeqCst, Relaxed) {
                        Ok(_) => break,
                        Err(newer) => head = newer,
                    }
                }
                pool.sleepers.wake(index);
            });
        }
    }

    /// Calls `f` on a large stack.
    pub fn on_large_stack<R>(&self, f: impl FnOnce() -> R) -> Result<R> {
        struct Borrowed<'a> {
            fiber: &'a Fiber,
            stack: Option<Stack>,
            before: (Bounds, usize),
        }
        impl Drop for Borrowed<'_> {
            fn drop(&mut self) {
                self.fiber.bounds.set(self.before.0);
                self.fiber.floor.set(self.before.1);
                let pool = &self.fiber.worker().pool().large_stacks;
                self.stack.take().into_iter().for_each(|stack| pool.give(stack));
            }
        }

        let pool = self.worker().pool();
        let stack = pool.large_stacks.take().ok_or_else(|| {
            let limit = pool.limits.max_large_stacks;
            let text = format!("found no free large stack; `max_large_stacks` is {limit}");
            self.blame(Error::new(ErrorKind::OverBudget, text))
        })?;
        let guard = stack::extent(&stack).start;
        let before = (self.bounds.get(), self.floor.get());
        let mut borrowed = Borrowed { fiber: self, stack: None, before };
        Ok(coroutine::on_stack(borrowed.stack.insert(stack), || {
            self.bounds.set(Bounds { guard, is_large: true });
            self.floor.set(guard + GUARD_BYTES + pool.limits.stack_size);
            f()
        }))
    }

    /// Says so if `address` is in the guard of the running job's stack.
    pub fn explain_overflow(address: usize, out: &mut dyn fmt::Write) -> bool {
        Self::with_current(|fiber| {
            let Bounds { guard, is_large } = fiber.bounds.get();
            let limits = &fiber.worker().pool().limits;
            let (setting, size) = match is_large {
                true => ("large_stack_size", limits.large_stack_size),
                false => ("stack_size", limits.stack_size),
            };
            (guard..guard + GUARD_BYTES).contains(&address) && {
                let job = fiber.name();
                let kib = size >> 10;
                let _ = writeln!(
                    out,
                    "engine-jobs: stack overflow in job {job:?}, which has a stack of {kib} KiB \
                     ({size} bytes); raise `{setting}` in `JobSystem::builder()`"
                );
                true
            }
        })
        .unwrap_or(false)
    }
}
