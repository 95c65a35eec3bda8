//! Forking into two, with the second half kept on the stack.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use crate::base::spans;
use crate::context::Cx;
use crate::worker::{Job, JobRef, JoinGroup, Park, Worker};

#[repr(C)]
struct StackJob<F, R> {
    job: UnsafeCell<Job>,
    closure: UnsafeCell<ManuallyDrop<F>>,
    result: UnsafeCell<Option<R>>,
}

impl<F: FnOnce(&Cx) -> R + Send, R: Send> StackJob<F, R> {
    #[inline]
    fn new(group: &JoinGroup, closure: F) -> Self {
        Self {
            job: UnsafeCell::new(Job::half(Self::run, group)),
            closure: UnsafeCell::new(ManuallyDrop::new(closure)),
            result: UnsafeCell::new(None),
        }
    }

    #[inline]
    fn as_job(&self) -> NonNull<Job> {
        NonNull::from(self).cast()
    }

    /// # Safety
    /// Once only. The caller takes the job back or joins it before it goes, even in a panic (W3).
    #[inline]
    unsafe fn job_ref(&self) -> JobRef {
        // SAFETY: the caller's promise, and the closure is `Send`.
        unsafe { JobRef::new(self.as_job()) }
    }

    /// # Safety
    /// Once only, by whoever has taken the job from the queue or never put it there.
    #[inline]
    unsafe fn take_closure(&self) -> F {
        // SAFETY: the caller's promise.
        unsafe { ManuallyDrop::take(&mut *self.closure.get()) }
    }

    unsafe fn run(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
        // SAFETY: `job` came from `as_job`; its owner looks at it again only after joining (W3).
        unsafe {
            let this = job.cast::<Self>().as_ref();
            Job::catch(job, worker, || {
                this.result.get().write(Some(this.take_closure()(Cx::of(worker))));
                None
            })
        }
    }
}

impl Cx {
    /// Runs `a` and `b`, in parallel if a worker is free, and returns both results.
    ///
    /// Both always run to their end. If either panics, the panic goes on from here after that. Unless
    /// one of them waits, no other job runs on this thread meanwhile.
    ///
    /// ```
    /// # use engine_jobs::{Cx, JobSystem};
    /// fn sum(cx: &Cx, values: &[u64]) -> u64 {
    ///     if values.len() <= 1024 {
    ///         return values.iter().sum();
    ///     }
    ///     let (left, right) = values.split_at(values.len() / 2);
    ///     let (left, right) = cx.join(|cx| sum(cx, left), |cx| sum(cx, right));
    ///     left + right
    /// }
    ///
    /// assert_eq!(JobSystem::new()?.enter(|cx| sum(cx, &vec![2; 10_000]))?, 20_000);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    #[inline]
    pub fn join<A: Send, B: Send>(
        &self,
        a: impl FnOnce(&Cx) -> A + Send,
        b: impl FnOnce(&Cx) -> B + Send,
    ) -> (A, B) {
        self.fork(true, true, a, b)
    }

    /// `join`; unless `worth_stealing`, `b` moves to another worker only if `a` takes long. Unless it
    /// `keeps_span`, `b` sees to that itself.
    #[inline]
    pub(super) fn fork<A: Send, B: Send>(
        &self,
        worth_stealing: bool,
        keeps_span: bool,
        a: impl FnOnce(&Cx) -> A + Send,
        b: impl FnOnce(&Cx) -> B + Send,
    ) -> (A, B) {
        let (worker, fiber) = (&self.0, self.fiber());
        let group = JoinGroup::new(fiber);
        let second = StackJob::new(&group, b);
        if !fiber.can_nest() || keeps_span && spans::are_on() {
            // SAFETY: it has not been queued. Passing `b` itself would have it copied on every path.
            return self.join_in_scope(a, unsafe { second.take_closure() });
        }
        // SAFETY: `catch` stops any unwinding, and the job is then taken back or joined.
        let job = unsafe { second.job_ref() };
        match worth_stealing {
            true => worker.push(job),
            false => worker.push_quietly(job),
        }
        match group.catch(worker, || a(self)) {
            Some(a) if worker.take_back(second.as_job()) => {
                // SAFETY: we took it back.
                (a, unsafe { second.take_closure() }(self))
            }
            a => {
                join_one(&group, worker);
                a.zip(second.result.into_inner()).expect("`join` passes on any panic")
            }
        }
    }

    /// The slow form, which moves to another stack if it must, and whose second half inherits the span.
    #[cold]
    #[inline(never)]
    fn join_in_scope<A, B: Send>(
        &self,
        a: impl FnOnce(&Cx) -> A,
        b: impl FnOnce(&Cx) -> B + Send,
    ) -> (A, B) {
        let mut right = None;
        let left = self.0.with_room(|| {
            self.scope(|s| {
                s.spawn(|cx| right = Some(b(cx)));
                a(self)
            })
        });
        (left, right.expect("a scope passes on any panic"))
    }

    /// Runs `body`. If the job suspends in it, `rest` becomes a job of its own, and the flag that
    /// `body` is given tells it to leave the rest to that.
    #[inline(always)]
    pub(super) fn with_rest_if_suspended(
        &self,
        body: impl FnOnce(&Cell<bool>),
        rest: impl FnOnce(&Cx) + Send + Copy,
    ) {
        let group = JoinGroup::new(self.fiber());
        let rest = StackJob::new(&group, rest);
        let body = |released: &Cell<bool>| _ = group.catch(&self.0, || body(released));
        // SAFETY: W3: `catch` stops any unwinding, and the job is joined if it was queued.
        match self.0.hold(unsafe { rest.job_ref() }, body) {
            true => join_one(&group, &self.0),
            false => group.finish(&self.0),
        }
    }
}

#[inline(never)]
fn join_one(group: &JoinGroup, worker: &Worker) {
    worker.join(group, 1, None);
}
