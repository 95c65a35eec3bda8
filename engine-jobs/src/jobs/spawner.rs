//! Queueing and joining the children of a scope or a group, from any thread.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use crate::base::atomic::{AtomicUsize, Relaxed, SeqCst, fence};
use crate::base::error::Error;
use crate::base::event::Ready;
use crate::base::slots::Class;
use crate::base::spans;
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
    group: JoinGroup,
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

/// A job with no slot to go in, which stays on its spawner's stack until it starts.
#[repr(C)]
struct HandedJob<F> {
    job: Job,
    closure: ManuallyDrop<F>,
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

unsafe fn run_from_heap<F: FnOnce(&Cx)>(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
    // SAFETY: `send` made the box, and a job runs once.
    unsafe {
        run_closure(job, worker, || Box::from_raw(job.cast::<ClosureJob<F>>().as_ptr()).closure)
    }
}

unsafe fn run_handed<F: FnOnce(&Cx)>(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
    let handed = job.cast::<HandedJob<F>>().as_ptr();
    // SAFETY: `hand_over` keeps it in place until the latch is paid, and a job runs once.
    unsafe {
        run_closure(job, worker, || {
            let closure = ManuallyDrop::take(&mut (*handed).closure);
            Latch::count_down(&raw const (*handed).started, 1);
            closure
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
            group: JoinGroup::new(owner.fiber()),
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
        Job::new(run, &self.group, counter.map_or(ptr::null(), |counter| counter.queue()))
    }

    #[inline]
    pub fn queue(&self, here: Here<'_>, job: JobRef) {
        match here.is_owner {
            true => here.worker.spawn(job),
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
                self.send(counter, closure);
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
            let span = spans::current();
            let closure = move |cx: &Cx| spans::inside(span.as_ref(), || closure(cx));
            self.with_here(|here| {
                self.hand_over(here.expect("only a worker refuses"), counter, closure)
            });
        }
    }

    /// For a thread that has no job storage.
    #[cold]
    fn send<F: FnOnce(&Cx) + Send + 'scope>(
        &self,
        counter: Option<&'scope FiberCounter>,
        closure: F,
    ) {
        let job =
            Box::new(ClosureJob { job: self.new_job(None, run_from_heap::<F>, counter), closure });
        // SAFETY: the closure is `Send`, and `run` joins it (W3).
        let job = unsafe { JobRef::new(NonNull::from(Box::leak(job)).cast()) };
        self.owner.pool().tell_ready(Ready::Child(ptr::from_ref(job.get()).addr()));
        self.owner
            .pool()
            .post_child(job, Placement { worker: self.owner.index() as u16, tied: false });
    }

    /// Running the child on this stack instead could deadlock: it may wait for what its parent does
    /// next (W7).
    #[cold]
    #[inline(never)]
    fn hand_over<F>(&self, here: Here<'_>, counter: Option<&'scope FiberCounter>, closure: F)
    where
        F: FnOnce(&Cx) + Send + 'scope,
    {
        let worker = here.worker;
        if std::thread::panicking() {
            // No switching now (W5), and for the same reason the child cannot wait either.
            self.group.catch(worker, || closure(Cx::of(worker)));
            return;
        }
        if !worker.is_in_job() {
            return self.send(counter, closure);
        }
        let mut handed = HandedJob {
            job: self.new_job(Some(here), run_handed::<F>, counter),
            closure: ManuallyDrop::new(closure),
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
