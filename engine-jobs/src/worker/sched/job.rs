//! An unstarted child job, and the family that waits for it.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};

use super::pool::{Pool, WorkerShared};
use super::wait::{Awaited, Site};
use super::worker::Worker;
use crate::base::atomic::{AtomicPtr, Relaxed, SeqCst, fence};
use crate::base::error::{Payload, discard};
use crate::base::event::{Origin, Ready};
use crate::base::list::{Linked, Links};
use crate::base::queue::{Queue, Queued};
use crate::worker::fiber::activation::Activation;
use crate::worker::fiber::control_block::Fiber;
use crate::worker::fiber::latch::Latch;
use crate::worker::fiber::wait_queue::{Rule, WaitQueue};
use crate::worker::futures::task::TaskHeader;

/// Set in a job's counter.
const IS_FUTURE: usize = 1;
const IS_HALF: usize = 2;

/// Returns false only from a future that is pending. Otherwise the storage may be gone.
pub(crate) type RunJob = unsafe fn(NonNull<Job>, &Fiber) -> bool;

/// The start of every child job's storage; its closure follows.
#[repr(C)]
pub(crate) struct Job {
    links: Links,
    run: RunJob,
    group: *const JoinGroup,
    /// A counter on which the job holds one count, or null.
    counter: *const WaitQueue,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for Job {}

impl Queued for Job {
    #[inline]
    unsafe fn group(job: NonNull<Self>) -> usize {
        // SAFETY: the caller's promise.
        unsafe { job.as_ref() }.group.addr()
    }
}

impl Job {
    #[inline]
    pub fn new(run: RunJob, group: &JoinGroup, counter: *const WaitQueue) -> Self {
        Self { links: Links::default(), run, group, counter }
    }

    /// A future is counted on `counter` alone, and not by its family.
    #[inline]
    pub fn future(run: RunJob, group: &JoinGroup, counter: *const WaitQueue) -> Self {
        Self::new(run, group, counter.map_addr(|address| address | IS_FUTURE))
    }

    /// The second half of a join, which observers hear of only if it runs as a job.
    #[inline]
    pub fn half(run: RunJob, group: &JoinGroup) -> Self {
        Self::new(run, group, ptr::without_provenance(IS_HALF))
    }

    #[inline]
    fn is_future(&self) -> bool {
        self.counter.addr() & IS_FUTURE != 0
    }

    #[inline]
    pub fn counter(&self) -> *const WaitQueue {
        self.counter.map_addr(|address| address & !(IS_FUTURE | IS_HALF))
    }

    /// The pool that an unfinished job belongs to, and whether it is background work.
    pub(crate) fn origin(&self) -> (NonNull<Pool>, bool) {
        // SAFETY: W3.
        let group = unsafe { &*self.group };
        (group.latch.pool(), group.parent().context.urgency.is_some())
    }
}

/// The children of one scope or join. It lives on their parent's stack, and the parent calls
/// [`JoinGroup::join`] before it goes (W3).
pub(crate) struct JoinGroup {
    latch: Latch,
    parent: *const Activation<'static>,
    /// The first panic of a child, or of the parent's own part.
    panic: AtomicPtr<Payload>,
}

impl JoinGroup {
    #[inline]
    pub fn new(fiber: &Fiber) -> Self {
        Self { latch: Latch::new(fiber, 0), parent: fiber.top.get(), panic: AtomicPtr::default() }
    }

    fn parent(&self) -> &Activation<'_> {
        // SAFETY: W3.
        unsafe { &*self.parent }
    }

    /// Runs `f`, and keeps its panic until the family has been joined.
    #[inline]
    pub fn catch<R>(&self, f: impl FnOnce() -> R) -> Option<R> {
        panic::catch_unwind(AssertUnwindSafe(f)).map_err(|payload| self.keep_panic(payload)).ok()
    }

    #[cold]
    fn keep_panic(&self, payload: Payload) {
        let payload = Box::into_raw(Box::new(payload));
        match self.panic.compare_exchange(ptr::null_mut(), payload, Relaxed, Relaxed) {
            Ok(_) => self.parent().note_failure(),
            // SAFETY: the box is still ours.
            Err(_) => discard(unsafe { Box::from_raw(payload) }),
        }
    }

    /// Runs or waits for the `children` that were queued and not taken back, then passes on the
    /// first panic.
    #[inline]
    pub fn join(&self, fiber: &Fiber, mut children: usize, site: Option<Site>) {
        while children > 0 && fiber.can_nest() {
            let Some(job) = fiber.worker().pop_if(fiber.queue(), |job| ptr::eq(job.group, self))
            else {
                break;
            };
            // SAFETY: we took it from the queue.
            unsafe {
                if job.as_ref().counter().is_null() && !fiber.is_observed() {
                    self.catch(|| (job.as_ref().run)(job, fiber));
                } else {
                    fiber.run_as_activation(job, |_| ());
                }
            }
            children -= 1;
        }
        if children > 0 {
            self.latch.wait(fiber, children, Awaited::Children(self), site);
        }
        if !self.panic.load(Relaxed).is_null() {
            self.resume_panic();
        }
    }

    #[cold]
    fn resume_panic(&self) -> ! {
        self.parent().forget_failure();
        // SAFETY: `keep_panic` made the box, and every child has ended.
        panic::resume_unwind(*unsafe { Box::from_raw(self.panic.load(Relaxed)) })
    }
}

/// # Safety
/// The caller holds `counts` on `counter`, which may be freed before this returns.
#[inline]
unsafe fn pay(counter: *const WaitQueue, counts: usize) {
    // SAFETY: the caller's promise.
    unsafe { WaitQueue::update(counter, Rule::Zero, |count| Some(count.saturating_sub(counts))) };
}

/// A job that joins the queue only if its fiber suspends.
pub(crate) struct Held {
    job: NonNull<Job>,
    released: Cell<bool>,
    outer: *const Held,
}

impl Fiber {
    /// Runs a job, pays its counter unless it is a future, and tells `then` whether it has ended.
    ///
    /// # Safety
    /// The caller took `job` from a queue.
    unsafe fn run_as_activation(&self, job: NonNull<Job>, then: impl FnOnce(bool)) {
        // SAFETY: the job is ours, and its family and counter outlive it (W3).
        unsafe {
            let (Job { run, group, .. }, counter) = (&*job.as_ptr(), job.as_ref().counter());
            let (run, group, is_future) = (*run, *group, job.as_ref().is_future());
            let parent = (*group).parent();
            let mut activation = Activation::new(parent.context, Some(parent));
            (activation.group, activation.counter) = (group, counter);
            let origin = || {
                let slot = (job.as_ref().counter.addr() != IS_HALF).then(|| job.addr().get());
                Origin::Child { parent: parent.observed_run(), slot }
            };
            let (is_pending, id) = activation.run(self, || {
                let span = self.span(origin);
                let is_pending = (*group).catch(|| run(job, self)) == Some(false);
                (is_pending, span.map(|span| span.end(is_pending)))
            });
            self.on_behalf_of(id, || {
                if is_pending {
                    TaskHeader::park(job);
                } else if !counter.is_null() && !is_future {
                    pay(counter, 1);
                }
                then(!is_pending);
            });
        }
    }

    /// Runs a job and tells its family.
    ///
    /// # Safety
    /// The caller took `job` from a queue.
    pub(crate) unsafe fn execute(&self, job: NonNull<Job>) {
        // SAFETY: the caller's promise.
        unsafe { self.execute_with_siblings(job, || false) }
    }

    /// As `execute`, and then, while it `may_go_on`, the siblings that are next in this worker's
    /// queue. The family is told once for all, since every worker writes that cache line.
    ///
    /// # Safety
    /// As for `execute`.
    pub(crate) unsafe fn execute_with_siblings(
        &self,
        first: NonNull<Job>,
        may_go_on: impl Fn() -> bool,
    ) {
        let (worker, mut next, mut owed) = (self.worker(), Some(first), 0);
        // SAFETY: each job is ours, and owes one count as it ends: a future to the counter that all
        // of its family's futures share, and any other to the family. Both live while any is owed.
        unsafe {
            let job = first.as_ref();
            let (group, counter, is_future) = (job.group, job.counter(), job.is_future());
            let is_sibling = |job: &Job| ptr::eq(job.group, group) && job.is_future() == is_future;
            while let Some(job) = next.take() {
                worker.shared().counts.jobs.bump();
                self.run_as_activation(job, |has_ended| {
                    match has_ended {
                        true => owed += 1,
                        false => _ = worker.shared().counts.pending_polls.bump(),
                    }
                    if owed > 0 && may_go_on() {
                        next = worker.pop_if(worker.queue(), is_sibling);
                    }
                    match is_future {
                        _ if owed == 0 || next.is_some() => {}
                        true => pay(counter, owed),
                        false => Latch::count_down(&raw const (*group).latch, owed),
                    }
                });
            }
        }
    }

    /// Runs queued jobs that hold a count on `counter` and are cancelled together with this one:
    /// the wait that follows could not end before they do (W7).
    #[inline]
    pub fn help_counter(&self, counter: &WaitQueue) {
        let cancel_of = |activation: &Activation<'_>| {
            activation.context.cancel.map(|cancel| ptr::from_ref(cancel).addr())
        };
        let ours = self.with_activation(cancel_of);
        let helps = |job: &Job| {
            // SAFETY: W3.
            ptr::eq(job.counter, counter) && cancel_of(unsafe { (*job.group).parent() }) == ours
        };
        // During a panic they would find that they cannot wait (W5).
        while self.can_nest()
            && !self.is_unwinding()
            && let Some(job) = self.worker().pop_if(self.queue(), helps)
        {
            // SAFETY: we took it from the queue.
            unsafe { self.execute(job) };
        }
    }

    /// Runs `f`, which must not unwind, and queues `job` if the fiber suspends meanwhile. Both `f`
    /// and the caller are told whether it has.
    ///
    /// # Safety
    /// As for [`Self::push`], in case the job is queued.
    #[inline]
    pub unsafe fn hold(&self, job: NonNull<Job>, f: impl FnOnce(&Cell<bool>)) -> bool {
        let held = Held { job, released: Cell::new(false), outer: self.held.get() };
        self.held.set(&held);
        f(&held.released);
        if !held.released.get() {
            self.held.set(held.outer);
        }
        held.released.get()
    }

    #[cold]
    pub(crate) fn release_held_jobs(&self) {
        // SAFETY: each link is in a `hold` further down this stack, whose caller vouched for it.
        unsafe {
            while let Some(held) = self.held.get().as_ref() {
                self.held.set(held.outer);
                held.released.set(true);
                self.push(held.job);
            }
        }
    }
}

impl Fiber {
    /// Queues a child and offers work to the other workers.
    ///
    /// # Safety
    /// `job` may run on any thread, stays valid until it runs, and will be joined (W3).
    #[inline]
    pub unsafe fn push(&self, job: NonNull<Job>) {
        // SAFETY: the caller's promise.
        unsafe { self.queue().push(job) };
        self.worker().share(self.queue());
    }

    /// As [`Self::push`], for a job that is not a half.
    ///
    /// # Safety
    /// As for [`Self::push`].
    #[inline]
    pub unsafe fn spawn_child(&self, job: NonNull<Job>) {
        if self.is_observed() {
            self.worker().pool().tell_ready(Ready::Child(job.addr().get()));
        }
        // SAFETY: the caller's promise.
        unsafe { self.push(job) };
    }

    /// Queues a child too short to be worth stealing: it moves only if it is left lying.
    ///
    /// # Safety
    /// As for [`Self::push`].
    #[inline]
    pub unsafe fn push_quietly(&self, job: NonNull<Job>) {
        // SAFETY: the caller's promise.
        unsafe { self.queue().push(job) };
        self.worker().pool().sleepers.ensure_watcher();
    }

    /// Takes `job` back if it is still the newest in the queue.
    #[inline]
    pub fn take_back(&self, job: NonNull<Job>) -> bool {
        // A join's job has no sibling, so taking it leaves nothing newly hidden.
        self.queue().pop_if(|newest| newest == job).is_some() || {
            self.worker().share(self.queue());
            false
        }
    }
}

impl Worker {
    /// Tops up the offer of one of this worker's queues, and has what stays hidden watched.
    #[inline]
    pub(crate) fn share(&self, queue: &Queue<Job>) {
        if queue.offer_is_short() {
            self.offer(queue);
        }
        if queue.has_hidden() {
            self.pool().sleepers.ensure_watcher();
        }
    }

    #[inline(never)]
    fn offer(&self, queue: &Queue<Job>) {
        while queue.offer_is_short() && queue.offer_one() {
            fence(SeqCst);
            match ptr::eq(queue, self.queue()) {
                true => self.pool().sleepers.wake_one(self.index()),
                false => self.pool().sleepers.wake_one_for_background(),
            }
        }
    }

    /// Steals into this worker's queue of the same `class`.
    pub(crate) fn steal_job(&self, victim: &WorkerShared, class: usize) -> Option<NonNull<Job>> {
        self.queues[class]
            .steal(&victim.victims[class])
            .inspect(|_| self.share(&self.queues[class]))
    }

    /// Takes the newest job of one of this worker's queues if it is `wanted`.
    #[inline]
    pub(crate) fn pop_if(
        &self,
        queue: &Queue<Job>,
        wanted: impl Fn(&Job) -> bool,
    ) -> Option<NonNull<Job>> {
        // SAFETY: a queued job is valid, and nobody can take it while the queue shows it to us.
        let job = queue.pop_if(|job| wanted(unsafe { job.as_ref() }));
        if queue.has_hidden() {
            self.share(queue);
        }
        job
    }
}
