//! Futures in jobs: waited for on a fiber, or spawned as children with no stack.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::future::IntoFuture;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::{Context, Poll};

use super::scope::Scope;
use super::spawner::{Here, Spawner};
use crate::base::error::{Error, Result};
use crate::base::event::Ready;
use crate::base::spans;
use crate::context::Cx;
use crate::worker::{
    Awaited, Finish, Job, JobRef, Latch, Park, Schedule, Task, TaskSet, Wake, Worker,
};

/// The latch on which a fiber waits for its future's wake.
struct Blocked(UnsafeCell<Latch>);

impl Schedule for Blocked {
    unsafe fn schedule(this: NonNull<Self>, _: Wake) {
        // SAFETY: the fiber waits for this count before it touches the task again.
        unsafe { Latch::count_down(this.as_ref().0.get(), 1) };
    }
}

impl Cx {
    /// Sees that the job does not go on as if futures that were dropped had run.
    #[cold]
    pub(super) fn fail_for_loss(&self, error: Error) {
        match self.fiber().top().inherited.cancel.filter(|cancel| cancel.is_cancelled()) {
            Some(cancel) => cancel.note_loss(),
            None => self.fiber().blame(error).raise(),
        }
    }

    /// Runs `future` to its end, suspending only this job whenever it is pending. Fails, dropping
    /// the future, if the job is cancelled.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// assert_eq!(JobSystem::new()?.enter(|cx| cx.block_on(async { 6 * 7 }))??, 42);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    #[track_caller]
    pub fn block_on<F: IntoFuture>(&self, future: F) -> Result<F::Output> {
        self.0.attach();
        let (worker, site, mut future) = (&self.0, Location::caller(), pin!(future.into_future()));
        let new_latch = || Latch::new(self.fiber(), 0);
        // SAFETY: this fiber owns the task, except between its park and the end of the wait.
        unsafe {
            let task = Task::new(Some(worker), ptr::null(), Blocked(new_latch().into()));
            let (_finish, waker) = (Finish::new(task, worker), task.waker(Some(worker)));
            let (latch, mut waited) = (task.payload().as_ref().0.get(), self.check_cancelled());
            loop {
                waited?;
                if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker))
                {
                    return Ok(output);
                }
                *latch = new_latch();
                waited = if task.park(worker) { self.yield_now() } else { Ok(()) };
                worker.wait_for_futures(&*latch, 1, (Awaited::Future, site), |error| {
                    waited = Err(error);
                    waker.wake_by_ref();
                });
            }
        }
    }
}

#[repr(C)]
struct FutureJob<F> {
    job: Job,
    future: F,
}

impl<F: Future<Output = ()>> FutureJob<F> {
    unsafe fn run(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
        // SAFETY: it is a child, and ours to run.
        unsafe { Job::catch(job, worker, || Self::poll(job, worker)) }
    }

    #[inline]
    unsafe fn poll(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
        // SAFETY: the job is the payload of a task, which stays in place and is ours (W10).
        unsafe {
            let task = Task::of(job.cast::<Self>());
            let finish = Finish::new(task, worker);
            let future = Pin::new_unchecked(&mut (*job.cast::<Self>().as_ptr()).future);
            if task.is_abandoned() || worker.fiber().is_cancelled() {
                task.note_dropped();
                return None;
            }
            let is_pending =
                future.poll(&mut Context::from_waker(&task.waker(Some(worker)))).is_pending();
            is_pending.then(|| {
                std::mem::forget(finish);
                (|job, worker| _ = Task::of(job.cast::<Self>()).park(worker)) as Park
            })
        }
    }
}

impl<F> Schedule for FutureJob<F> {
    #[inline]
    unsafe fn schedule(this: NonNull<Self>, wake: Wake) {
        // SAFETY: its scope waits for it (W3).
        unsafe { wake.queue(JobRef::new(this.cast()), false, Ready::Child(this.addr().get())) };
    }
}

impl<'scope> Spawner<'scope> {
    /// Where the future cannot be a child by itself, it lives on the stack of one, which calls
    /// `on_loss` if it has to drop it. If that `may_be_refused`, full job storage hands it back instead.
    #[inline]
    pub(super) fn spawn_future<F>(
        &self,
        future: F,
        may_be_refused: bool,
        on_loss: impl FnOnce(&Cx, Error) + Send + 'scope,
    ) -> Result<(), F>
    where
        F: Future<Output = ()> + Send + 'scope,
    {
        let (future, is_refused) = match self.with_here(|here| {
            let Some((here, set)) = here.and_then(|here| Some((here, self.futures(here)?))) else {
                return Err((future, false));
            };
            match spans::current() {
                None => self.try_queue_future(here, set, future, |future| future),
                Some(span) => {
                    self.try_queue_future(here, set, future, |it| spans::instrument(span, it))
                }
            }
            .map_err(|future| (future, may_be_refused))
        }) {
            Ok(()) => return Ok(()),
            Err(unqueued) => unqueued,
        };
        if is_refused {
            return Err(future);
        }
        self.spawn(None, move |cx| cx.block_on(future).unwrap_or_else(|error| on_loss(cx, error)));
        Ok(())
    }

    #[inline]
    fn try_queue_future<F, G>(
        &self,
        here: Here<'_>,
        set: &TaskSet,
        future: F,
        wrap: impl FnOnce(F) -> G,
    ) -> Result<(), F>
    where
        G: Future<Output = ()> + Send + 'scope,
    {
        let class = Task::<FutureJob<G>>::CLASS;
        let Some(slot) = Self::take_slot(here, class) else { return Err(future) };
        let job = self.new_job(Some(here), FutureJob::<G>::run, None);
        let memory = (slot, class, Arc::as_ptr(here.worker.slots.pool()));
        // SAFETY: the slot is ours, the future is `Send`, and the scope joins it (W3).
        unsafe {
            let task = Task::at(memory, set, FutureJob { job, future: wrap(future) });
            self.queue(here, JobRef::new(task.payload().cast()));
        }
        Ok(())
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Spawns a future as a child, which holds no stack while it is pending. Unlike a closure, it
    /// is dropped if the job is cancelled, since it has no other way to learn of that. Call
    /// [`Cx::check_cancelled`] after the scope to find out; a job that does not then fails.
    ///
    /// ```
    /// # use engine_jobs::{FiberEvent, JobSystem};
    /// let (loaded, mut level) = (FiberEvent::new(), 0);
    /// JobSystem::new()?.enter(|cx| {
    ///     cx.scope(|s| {
    ///         s.spawn_future(async {
    ///             loaded.wait_async().await;
    ///             level = 1;
    ///         });
    ///         s.spawn(|_| loaded.set());
    ///     });
    /// })?;
    /// assert_eq!(level, 1);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    #[inline]
    pub fn spawn_future(&self, future: impl Future<Output = ()> + Send + 'scope) {
        _ = self.spawner.spawn_future(future, false, Cx::fail_for_loss);
    }

    /// As [`Self::spawn_future`], but hands `future` back unpolled if job storage is at its limit.
    #[inline]
    pub fn try_spawn_future<F: Future<Output = ()> + Send + 'scope>(
        &self,
        future: F,
    ) -> Result<(), F> {
        self.spawner.spawn_future(future, true, Cx::fail_for_loss)
    }
}
