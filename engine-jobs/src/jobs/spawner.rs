//! Queueing and joining the children of a scope or a group, from any thread.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use crossbeam_utils::CachePadded;

use crate::base::atomic::{AtomicUsize, Relaxed, SeqCst, fence};
use crate::base::error::Error;
use crate::base::event::Ready;
use crate::base::slots::Class;
use crate::base::spans::{self, Span};
use crate::base::threading::thread_id;
use crate::context::Cx;
use crate::sync::FiberCounter;
use crate::worker::{
    Awaited, Job, JobRef, JoinGroup, Latch, Park, Placement, RunJob, Site, TaskSet, Worker,
};

pub(super) struct Spawner<'scope> {
    /// That of the job which opened the scope.
    owner: &'scope Worker,
    /// Its thread, until the join begins. Children that come from there need no atomic instruction.
    owners_thread: AtomicUsize,
    owners_children: Cell<isize>,
    /// Thieves write its latch, while the owner may still be spawning.
    group: CachePadded<JoinGroup>,
    futures: OnceLock<TaskSet>,
    scope: PhantomData<&'scope mut &'scope ()>,
}

// SAFETY: other threads use only the pool and the number of `owner`, and never `owners_children`.
unsafe impl Sync for Spawner<'_> {}

/// A worker of the scope's pool that is about to spawn into it.
#[derive(Clone, Copy)]
pub(super) struct Here<'a> {
    pub worker: &'a Worker,
    is_owner: bool,
}

#[repr(C)]
struct ClosureJob<F> {
    job: Job,
    closure: F,
}

type Boxed<'scope> = Box<dyn FnOnce(&Cx) + Send + 'scope>;

/// A closure on its spawner's stack, with its type erased so that this rare path is compiled once.
#[derive(Clone, Copy)]
struct Handover(*const (), unsafe fn(*const (), &Cx, &dyn Fn()));

impl Handover {
    #[inline]
    fn of<F: FnOnce(&Cx) + Send>(closure: &ManuallyDrop<F>) -> Self {
        Self(ptr::from_ref(closure).cast(), |closure, cx, taken| {
            // SAFETY: the promise made to `call`.
            let closure = unsafe { closure.cast::<F>().read() };
            taken();
            closure(cx);
        })
    }

    /// # Safety
    /// Once only. The closure stays in place until this calls `taken`.
    unsafe fn call(self, cx: &Cx, taken: &dyn Fn()) {
        // SAFETY: the caller's promise.
        unsafe { self.1(self.0, cx, taken) }
    }
}

/// A job with no slot to go in, which stays on its spawner's stack until it starts.
#[repr(C)]
struct HandedJob {
    job: Job,
    closure: Handover,
    span: Option<Span>,
    started: Latch,
}

/// # Safety
/// The caller is running `job`, which is a child.
#[inline(always)]
unsafe fn run_closure<F: FnOnce(&Cx)>(
    job: NonNull<Job>,
    worker: &Worker,
    take: impl FnOnce() -> F,
) -> Option<Park> {
    let run = || {
        take()(Cx::of(worker));
        None
    };
    // SAFETY: the caller's promise.
    unsafe { Job::catch(job, worker, run) }
}

unsafe fn run_from_slot<F: FnOnce(&Cx)>(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
    let slot = job.cast::<ClosureJob<F>>();
    // SAFETY: `try_queue` filled the slot, and a job runs once.
    unsafe {
        run_closure(job, worker, || {
            let closure = ptr::read(&raw const (*slot.as_ptr()).closure);
            worker.slots.give(Class::of::<ClosureJob<F>>(), slot.cast());
            closure
        })
    }
}

unsafe fn run_from_heap(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
    // SAFETY: `send` made the box, and a job runs once.
    unsafe {
        run_closure(job, worker, || {
            Box::from_raw(job.cast::<ClosureJob<Boxed<'_>>>().as_ptr()).closure
        })
    }
}

unsafe fn run_handed(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
    let handed = job.cast::<HandedJob>().as_ptr();
    // SAFETY: `hand_over` keeps it in place until the latch is paid, and a job runs once.
    unsafe {
        let (closure, span) = ((*handed).closure, (*handed).span.take());
        let taken = || Latch::count_down(&raw const (*handed).started, 1);
        run_closure(job, worker, || {
            |cx: &Cx| spans::inside(span.as_ref(), || closure.call(cx, &taken))
        })
    }
}

impl<'scope> Spawner<'scope> {
    /// # Safety
    /// The caller spawns only inside [`Self::run`], and is the job that runs on `owner`.
    #[inline]
    pub unsafe fn new(owner: &'scope Worker) -> Self {
        owner.attach();
        Self {
            owner,
            owners_thread: AtomicUsize::new(0),
            owners_children: Cell::new(0),
            group: JoinGroup::new(owner.fiber()).into(),
            futures: OnceLock::new(),
            scope: PhantomData,
        }
    }

    /// Calls `f` with this thread's worker, or with `None` if it has none of the scope's pool.
    #[inline(always)]
    pub fn with_here<R>(&self, f: impl FnOnce(Option<Here<'_>>) -> R) -> R {
        let is_owner = self.owners_thread.load(Relaxed) == thread_id();
        let worker = if is_owner { Some(self.owner) } else { self.other_worker() };
        f(worker.map(|worker| Here { worker, is_owner }))
    }

    #[inline(never)]
    fn other_worker(&self) -> Option<&Worker> {
        let ours = |worker: &Worker| worker.is_beside(self.owner).then(|| NonNull::from(worker));
        // SAFETY: it is further down this thread's stack, and `with_here` only lends it.
        Worker::with_current(ours).map(|worker| unsafe { worker.as_ref() })
    }

    /// The child is counted, so it must be queued.
    #[inline]
    pub fn new_job(
        &self,
        here: Option<Here<'_>>,
        run: RunJob,
        counter: Option<&FiberCounter>,
    ) -> Job {
        counter.inspect(|counter| counter.add(1));
        match here {
            Some(Here { is_owner: true, .. }) => self.owners_children.update(|count| count + 1),
            _ => self.group.latch.add(),
        }
        Job::new(run, &*self.group, counter.map_or(ptr::null(), |counter| counter.queue()))
    }

    #[inline]
    pub fn queue(&self, here: Here<'_>, job: JobRef) {
        match here.is_owner {
            true => here.worker.spawn_nth(job, self.owners_children.get() as usize),
            false => here.worker.spawn_into(&self.group, job),
        }
    }

    /// During a panic nothing is queued, since the parent could not switch to reach it (W5).
    #[inline]
    pub fn take_slot(here: Here<'_>, class: Class) -> Option<NonNull<u8>> {
        (!std::thread::panicking()).then(|| here.worker.slots.take(class))?
    }

    /// The set for futures that are children, unless the join could not suspend to wait for one.
    #[inline]
    pub fn futures(&self, here: Here<'_>) -> Option<&TaskSet> {
        self.futures
            .get()
            .or_else(|| (!self.group.is_under_seal()).then(|| self.first_future(here)))
    }

    #[inline(never)]
    fn first_future(&self, here: Here<'_>) -> &TaskSet {
        let set = self.futures.get_or_init(|| TaskSet::new(Some(here.worker.pool())));
        if !here.is_owner {
            // The owner may be in a wait that nothing can interrupt.
            fence(SeqCst);
            // SAFETY: the body or a child is running, and the join looks again after any wake.
            unsafe { self.group.latch.wake_early() };
        }
        set
    }

    /// Calls `body` and joins the children. It passes on the first panic, or else tells `on_loss` why
    /// futures were dropped, if any were.
    #[inline]
    pub fn run<R>(&self, site: Site, body: impl FnOnce() -> R, on_loss: impl FnOnce(Error)) -> R {
        let Self { owner, group, .. } = self;
        self.owners_thread.store(thread_id(), Relaxed);
        let result = group.catch(owner, body);
        self.owners_thread.store(0, Relaxed);
        let left = owner.join_until_a_wait(group, self.owners_children.get(), Some(site));
        let refusal = left.and_then(|left| self.wait(left, site));
        group.finish(owner);
        if self.futures.get().is_some_and(TaskSet::has_dropped_any) {
            std::hint::cold_path();
            on_loss(refusal.map_or_else(Error::cancelled, |error| *error));
        }
        result.expect("any panic has gone on")
    }

    /// Whether at least `children` had lately not ended. Only the body of [`Self::run`] can tell.
    #[inline]
    pub fn has_unfinished(&self, children: usize) -> bool {
        self.owners_thread.load(Relaxed) == thread_id()
            && self.group.latch.count(self.owners_children.get()) >= children as isize
    }

    /// Lets it be run again.
    pub fn reset(&self) {
        self.owners_children.set(0);
        self.group.latch.reset();
    }

    /// Returns the error that made it give up on its futures, if it did.
    #[inline(never)]
    fn wait(&self, mut left: isize, site: Site) -> Option<Box<Error>> {
        let (latch, mut refusal) = (&self.group.latch, None);
        while !latch.is_paid(left) {
            let left = std::mem::take(&mut left);
            match self.futures.get() {
                None => self.owner.wait_for_news(latch, left, site, || {
                    fence(SeqCst);
                    self.futures.get().is_some()
                }),
                Some(futures) => {
                    self.owner.wait_for_futures(latch, left, (Awaited::Futures, site), |error| {
                        refusal = Some(Box::new(error));
                        futures.abandon();
                    })
                }
            }
        }
        refusal
    }

    #[inline]
    pub fn try_spawn<F>(&self, counter: Option<&'scope FiberCounter>, closure: F) -> Result<(), F>
    where
        F: FnOnce(&Cx) + Send + 'scope,
    {
        self.with_here(|here| {
            let Some(here) = here else {
                self.send(counter, Box::new(closure));
                return Ok(());
            };
            match spans::current() {
                None => self.try_queue(here, counter, closure, |closure| closure),
                Some(span) => self.try_queue(here, counter, closure, |closure| {
                    move |cx: &Cx| spans::inside(Some(&span), || closure(cx))
                }),
            }
        })
    }

    #[inline]
    fn try_queue<F, G>(
        &self,
        here: Here<'_>,
        counter: Option<&'scope FiberCounter>,
        closure: F,
        wrap: impl FnOnce(F) -> G,
    ) -> Result<(), F>
    where
        G: FnOnce(&Cx) + Send + 'scope,
    {
        let Some(slot) = Self::take_slot(here, Class::of::<ClosureJob<G>>()) else {
            return Err(closure);
        };
        let job = self.new_job(Some(here), run_from_slot::<G>, counter);
        // SAFETY: the slot is ours, the closure is `Send`, and `run` joins it (W3).
        unsafe {
            slot.cast().write(ClosureJob { job, closure: wrap(closure) });
            self.queue(here, JobRef::new(slot.cast()));
        }
        Ok(())
    }

    #[inline]
    pub fn spawn(
        &self,
        counter: Option<&'scope FiberCounter>,
        closure: impl FnOnce(&Cx) + Send + 'scope,
    ) {
        if let Err(closure) = self.try_spawn(counter, closure) {
            if Cx::peek(|_| ()).is_none() {
                return self.send(counter, Box::new(closure));
            }
            let closure = ManuallyDrop::new(closure);
            // SAFETY: only a worker of the pool refuses, and the closure is not used here again.
            unsafe { self.hand_over(counter, Handover::of(&closure)) };
        }
    }

    /// For a thread that has no job storage.
    #[cold]
    fn send(&self, counter: Option<&'scope FiberCounter>, closure: Boxed<'scope>) {
        let job = Box::new(ClosureJob { job: self.new_job(None, run_from_heap, counter), closure });
        // SAFETY: the closure is `Send`, and `run` joins it (W3).
        let job = unsafe { JobRef::new(NonNull::from(Box::leak(job)).cast()) };
        self.owner.pool().tell_ready(Ready::Child(ptr::from_ref(job.get()).addr()));
        self.owner
            .pool()
            .post_child(job, Placement { worker: self.owner.index() as u16, tied: false });
    }

    /// Running the child on this stack instead could deadlock: it may wait for what its parent does
    /// next (W7).
    ///
    /// # Safety
    /// The caller is a job of the scope's pool, and gives up the closure, which lives for `'scope`.
    #[cold]
    #[inline(never)]
    unsafe fn hand_over(&self, counter: Option<&'scope FiberCounter>, closure: Handover) {
        let (worker, is_owner) = (
            self.other_worker().unwrap_or(self.owner),
            self.owners_thread.load(Relaxed) == thread_id(),
        );
        let here = Here { worker, is_owner };
        if std::thread::panicking() {
            // No switching now (W5), and for the same reason the child cannot wait either.
            // SAFETY: the caller's promise.
            self.group.catch(worker, || unsafe { closure.call(Cx::of(worker), &|| ()) });
            return;
        }
        let job = self.new_job(Some(here), run_handed, counter);
        let mut handed = HandedJob {
            job,
            closure,
            span: spans::current(),
            started: Latch::new(worker.fiber(), 0),
        };
        let handed = NonNull::from(&mut handed);
        // SAFETY: as in `try_queue`; the job stays in this frame until it has started.
        unsafe {
            let job = JobRef::new(handed.cast());
            // Once a child has waited, so may its parent, which keeps the fibers within their limit.
            let may_wait = self.group.latch.has_waited() && !worker.is_sealed();
            if let Err(job) = if may_wait { Err(job) } else { worker.start_beside(job) } {
                self.queue(here, job);
                worker.wait_for(&(*handed.as_ptr()).started, 1, Awaited::Room, None);
            }
        }
    }
}
