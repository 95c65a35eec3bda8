//! A job that has not started, and the group of siblings that its parent waits for.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};

use super::worker::Worker;
use crate::base::atomic::{AtomicPtr, Relaxed};
use crate::base::error::{Payload, discard};
use crate::base::list::{Linked, Links};
use crate::base::queue::Queued;
use crate::worker::fiber::activation::{Activation, Lineage};
use crate::worker::fiber::control_block::Fiber;
use crate::worker::fiber::latch::Latch;
use crate::worker::fiber::wait_queue::WaitQueue;

/// In place of a counter.
const IS_HALF: *const WaitQueue = ptr::without_provenance(1);

/// A future that is pending returns the function that parks it. Otherwise the job has ended, and its
/// storage may be gone. It does not unwind, since only the copy of the standard library that raised a panic
/// can catch it, and the job may be from a dynamic library.
pub(crate) type RunJob = unsafe fn(NonNull<Job>, &Worker) -> Option<Park>;
pub(crate) type Park = unsafe fn(NonNull<Job>, &Worker);

/// The start of a job's storage; its closure or future follows.
#[repr(C)]
pub(crate) struct Job {
    links: Links,
    pub(super) run: RunJob,
    /// Null if `run` does all its own bookkeeping.
    pub(super) group: *const JoinGroup,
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
    /// A child that holds one count on `counter`, unless that is null.
    #[inline]
    pub fn new(run: RunJob, group: *const JoinGroup, counter: *const WaitQueue) -> Self {
        Self { links: Links::default(), run, group, counter }
    }

    /// The second half of a join, which observers hear of only if it runs as a job.
    #[inline]
    pub fn half(run: RunJob, group: *const JoinGroup) -> Self {
        Self::new(run, group, IS_HALF)
    }

    #[inline]
    pub fn group(&self) -> *const JoinGroup {
        self.group
    }

    /// Calls `f`, and hands its panic to the group of `job`, which `f` may free.
    ///
    /// # Safety
    /// The caller is running `job`, which is a child.
    #[inline]
    pub unsafe fn catch(
        job: NonNull<Self>,
        worker: &Worker,
        f: impl FnOnce() -> Option<Park>,
    ) -> Option<Park> {
        // SAFETY: W3.
        unsafe { &*job.as_ref().group }.catch(worker, f).flatten()
    }

    pub(super) fn lineage(&self) -> Lineage {
        // SAFETY: W3.
        unsafe { self.group.as_ref() }.map_or(Lineage::default(), JoinGroup::lineage)
    }

    /// Whether `ancestor` cannot end before it does.
    pub(super) fn descends_from(&self, ancestor: &JoinGroup) -> bool {
        // SAFETY: W3.
        let group = unsafe { self.group.as_ref() };
        group.is_some_and(|group| group.is_within(ancestor))
    }

    #[inline]
    pub(super) fn is_half(&self) -> bool {
        self.counter == IS_HALF
    }

    #[inline]
    pub(super) fn counter(&self) -> *const WaitQueue {
        self.counter.map_addr(|address| address & !IS_HALF.addr())
    }
}

/// The right, and the duty, to run one job or to queue it.
#[must_use]
pub(crate) struct JobRef(NonNull<Job>);

impl JobRef {
    /// # Safety
    /// The job is in no queue and has no other `JobRef`. It is fit to run on any thread that it can
    /// reach, and it, its group and its counter stay valid until it has ended (W3).
    #[inline]
    pub unsafe fn new(job: NonNull<Job>) -> Self {
        Self(job)
    }

    #[inline]
    pub fn get(&self) -> &Job {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn into_raw(self) -> NonNull<Job> {
        self.0
    }
}

/// A job that joins the queue only if its fiber suspends.
pub(super) struct Held {
    pub job: Cell<Option<JobRef>>,
    pub is_released: Cell<bool>,
    pub outer: *const Held,
}

/// The children of one scope or join. It lives on their parent's stack, and the parent joins it
/// before it goes (W3).
pub(crate) struct JoinGroup {
    pub latch: Latch,
    parent: *const Activation<'static>,
    /// The first panic of a child, or of the parent's own part.
    panic: AtomicPtr<Payload>,
}

impl JoinGroup {
    #[inline]
    pub fn new(fiber: &Fiber) -> Self {
        let parent = fiber.try_top().map_or(ptr::null(), ptr::from_ref).cast();
        Self { latch: Latch::new(fiber, 0), parent, panic: AtomicPtr::default() }
    }

    pub fn parent(&self) -> &Activation<'_> {
        // SAFETY: W3.
        unsafe { self.parent.as_ref() }.expect("a job is running")
    }

    /// For a frame, whose latch starts at `count`. Unless it `is_nested`, its waiter may suspend at once.
    #[inline]
    pub fn of_frame(fiber: &Fiber, count: usize, is_nested: bool) -> Self {
        let latch = if is_nested { Latch::new(fiber, count) } else { Latch::waited(fiber, count) };
        Self { latch, ..Self::new(fiber) }
    }

    pub(super) fn is_within(&self, ancestor: &Self) -> bool {
        ptr::eq(self, ancestor) || self.parent().descends_from(&ancestor.latch)
    }

    /// Lets its join, and those above it, suspend.
    ///
    /// # Safety
    /// The caller is keeping its latch from its end.
    #[inline]
    pub unsafe fn note_wait(&self) {
        // SAFETY: the caller's promise.
        if unsafe { self.latch.note_wait() } {
            self.parent().note_wait();
        }
    }

    pub fn is_under_seal(&self) -> bool {
        self.parent().is_under_seal()
    }

    /// That of its children.
    pub(super) fn lineage(&self) -> Lineage {
        self.parent().lineage.with(Lineage::of(&self.latch))
    }

    /// # Safety
    /// The caller has just run `job`, which is a child of the group, and got `park` from it.
    #[inline]
    pub(super) unsafe fn park_child(&self, park: Park, job: NonNull<Job>, worker: &Worker) {
        // SAFETY: the caller's promise; the child holds a count until it has been parked.
        unsafe {
            self.note_wait();
            park(job, worker);
        }
    }

    /// Runs `f`, and keeps its panic until the group has been joined.
    #[inline]
    pub fn catch<R>(&self, worker: &Worker, f: impl FnOnce() -> R) -> Option<R> {
        let outcome = panic::catch_unwind(AssertUnwindSafe(f));
        outcome.map_err(|payload| self.keep_panic(worker, payload)).ok()
    }

    #[cold]
    fn keep_panic(&self, worker: &Worker, payload: Payload) {
        let payload = Box::into_raw(Box::new(payload));
        if self.panic.compare_exchange(ptr::null_mut(), payload, Relaxed, Relaxed).is_err() {
            // SAFETY: the box is still ours.
            return discard(unsafe { Box::from_raw(payload) });
        }
        self.parent().failures.fetch_add(1, Relaxed);
        worker.pool().status.failures.fetch_add(1, Relaxed);
    }

    /// Passes the first panic on, if there was one. Every child must have ended.
    #[inline]
    pub fn finish(&self, worker: &Worker) {
        if !self.panic.load(Relaxed).is_null() {
            self.resume_panic(worker);
        }
    }

    #[cold]
    fn resume_panic(&self, worker: &Worker) -> ! {
        self.parent().failures.fetch_sub(1, Relaxed);
        worker.pool().status.failures.fetch_sub(1, Relaxed);
        // SAFETY: `keep_panic` made the box, and it is taken once.
        panic::resume_unwind(*unsafe { Box::from_raw(self.panic.swap(ptr::null_mut(), Relaxed)) })
    }
}
