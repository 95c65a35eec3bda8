//! Futures in jobs: waited for on a fiber, or spawned as children with no stack.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::future::IntoFuture;
use std::mem::MaybeUninit;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::ptr::{self, NonNull};
use std::task::{Context, Poll};

use super::scope::{Scope, Spawner};
use crate::base::atomic::{AtomicBool, Relaxed};
use crate::base::error::Result;
use crate::context::Cx;
use crate::worker::{
    Awaited, Fiber, Job, QueueWaker, Rule, Site, TaskHeader, TaskWaker, WaitQueue,
};

impl Cx {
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
        let spare = &self.fiber().worker().spare_bell;
        let (mut future, bell) =
            (pin!(future.into_future()), spare.take().unwrap_or_else(QueueWaker::take));
        let (waker, site) = (bell.waker(), Location::caller());
        self.check_cancelled()?;
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                spare.set(Some(bell));
                return Ok(output);
            }
            // A future that wakes itself is asking for others to go first.
            match bell.0.try_pass(Rule::TakeOne) {
                true => self.yield_now()?,
                false => {
                    self.fiber().wait_on(bell.0, Rule::TakeOne, Awaited::Future, None, site)?
                }
            }
        }
    }
}

/// A scope's futures. Each one's job is counted on `unfinished`, and finds the rest from there.
#[repr(C)]
pub(super) struct Futures {
    unfinished: WaitQueue,
    /// Keeps the rest out of the cache line that workers write as futures finish.
    _gap: MaybeUninit<[u8; 64]>,
    abandoned: AtomicBool,
    /// Only the scope's owner touches it. Until the scope ends, `unfinished` is too high by all the
    /// futures that could still be spawned, so that spawning one needs no atomic instruction.
    unspawned: Cell<usize>,
}

impl Default for Futures {
    fn default() -> Self {
        let (unfinished, unspawned) = (WaitQueue::new(WaitQueue::MAX), Cell::new(WaitQueue::MAX));
        Self {
            unfinished,
            _gap: MaybeUninit::uninit(),
            abandoned: AtomicBool::new(false),
            unspawned,
        }
    }
}

#[repr(C)]
struct FutureJob<F> {
    header: TaskHeader,
    future: F,
}

unsafe fn poll_once<F: Future<Output = ()>>(job: NonNull<Job>, fiber: &Fiber) -> bool {
    /// Ends the future, also when it or its destructor panics.
    struct End<'a, F>(NonNull<FutureJob<F>>, &'a Fiber);
    struct Free<'a, F>(NonNull<FutureJob<F>>, &'a Fiber);
    impl<F> Drop for End<'_, F> {
        fn drop(&mut self) {
            let _free = Free(self.0, self.1);
            // SAFETY: it is not polled again.
            unsafe { ptr::drop_in_place(&raw mut (*self.0.as_ptr()).future) };
        }
    }
    impl<F> Drop for Free<'_, F> {
        fn drop(&mut self) {
            let worker = self.1.worker();
            // SAFETY: the future in it has been dropped.
            unsafe {
                self.1.give_cell((*self.0.as_ptr()).header.cell);
                worker.slots.give(&worker.pool().slots, self.0);
            }
        }
    }

    let end = End(job.cast::<FutureJob<F>>(), fiber);
    // SAFETY: `try_queue_future` filled the slot, which stays in place, and we have it alone (W10).
    let is_pending = unsafe {
        let waker = (*end.0.as_ptr()).header.cell.waker();
        let futures = &*job.as_ref().counter().cast::<Futures>();
        let future = Pin::new_unchecked(&mut (*end.0.as_ptr()).future);
        !futures.abandoned.load(Relaxed)
            && !fiber.is_cancelled()
            && future.poll(&mut Context::from_waker(&waker)).is_pending()
    };
    if is_pending {
        std::mem::forget(end);
    }
    !is_pending
}

impl<'scope> Spawner<'scope> {
    #[inline]
    fn try_queue_future<F>(&self, future: F) -> Result<(), F>
    where
        F: Future<Output = ()> + Send + 'scope,
    {
        let Some(slot) = self.take_slot::<FutureJob<F>>() else { return Err(future) };
        let futures = self.futures.get_or_init(Futures::default);
        futures.unspawned.set(futures.unspawned.get() - 1);
        let job = Job::future(poll_once::<F>, &self.group, ptr::from_ref(futures).cast());
        let cell = self.fiber.take_cell(ptr::from_ref(&self.group).addr());
        // SAFETY: the slot is ours, the future is `Send`, and `Cx::scope` joins it (W3).
        unsafe {
            slot.write(FutureJob { header: TaskHeader { job, cell }, future });
            self.fiber.spawn_child(slot.cast());
        }
        Ok(())
    }

    #[inline]
    pub(super) fn spawn_future(&self, future: impl Future<Output = ()> + Send + 'scope) {
        if let Err(future) = self.try_queue_future(future) {
            // With no room for it, it lives on a fiber's stack instead.
            self.spawn(None, move |cx| _ = cx.block_on(future));
        }
    }

    /// Waits on the futures' behalf, so that whatever would end a wait drops them.
    #[cold]
    pub(super) fn await_futures(&self, futures: &Futures, site: Site) {
        futures.unfinished.signal(Rule::Zero, |count| count.checked_sub(futures.unspawned.get()));
        let wait =
            || self.fiber.wait_on(&futures.unfinished, Rule::Zero, Awaited::Futures, None, site);
        if futures.unfinished.value() > 0 && wait().is_err() {
            // The wakes publish it.
            futures.abandoned.store(true, Relaxed);
            TaskWaker::wake_family(ptr::from_ref(&self.group).addr());
            // They borrow, so this wait must go on to the end (W3).
            Cx::of(self.fiber).uncancellable(|| while wait().is_err() {});
        }
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Spawns a future as a child, which holds no stack while it is pending. Unlike a closure, it
    /// is dropped if the job is cancelled, since it has no other way to learn of that.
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
        self.spawner.spawn_future(future);
    }

    /// As [`Self::spawn_future`], but hands `future` back unpolled if job storage is at its limit.
    #[inline]
    pub fn try_spawn_future<F: Future<Output = ()> + Send + 'scope>(
        &self,
        future: F,
    ) -> Result<(), F> {
        self.spawner.try_queue_future(future)
    }
}
