//! Declaring jobs that are futures.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::access::{Access, Fields};
use super::closures::{CallSite, Exit};
use super::declare::{Admits, JobBuilder, exit};
use super::declared::JobId;
use super::pending::Pending;
use crate::base::error::BoxError;
use crate::sync::FiberCounter;
use crate::worker::{Finish, Task};

/// A function from a job's fields to a future that borrows them: an `async` closure or `async fn`.
pub trait AsyncJob<Refs>: FnMut(Refs) -> Self::Future {
    /// What it returns.
    type Future: Future<Output = Result<(), BoxError>>;
}

impl<Refs, F: FnMut(Refs) -> Fut, Fut: Future<Output = Result<(), BoxError>>> AsyncJob<Refs> for F {
    type Future = Fut;
}

impl<S, On, A> JobBuilder<'_, '_, S, On, A> {
    /// # Safety
    /// As for `add`, for `start` and for its futures. Each is dropped within its frame (G3).
    unsafe fn add_future<Fut>(self, mut start: impl FnMut(*mut u8) -> Fut) -> JobId
    where
        Fut: Future<Output = Result<(), BoxError>>,
    {
        let index = self.index();
        self.graph.declared.shape.gates.push(index);
        let (mut task, mut running) = (None::<Task<Pending>>, None);
        let poll = move |site: &mut CallSite<'_>| {
            // SAFETY: the closure, and so `running`, stays in its arena once it has been called.
            // Whoever calls it owns the task, which ends with the future, within the frame (G3).
            unsafe {
                let (mut running, worker) = (Pin::new_unchecked(&mut running), Some(&site.cx.0));
                if site.exit.is_none() {
                    if running.is_none() {
                        running.set(Some(start(site.state)));
                    }
                    let new = || Task::new(worker, site.futures, Pending::new());
                    let task = *task.get_or_insert_with(new);
                    let future = running.as_mut().as_pin_mut().expect("it was just started");
                    site.exit = match future.poll(&mut Context::from_waker(&task.waker(worker))) {
                        Poll::Pending => return site.exit = Some(Exit::Pending(task)),
                        Poll::Ready(result) => exit(result),
                    };
                }
                let _finished_last = task.take().map(|task| Finish::new(task, &site.cx.0));
                running.set(None);
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.add_with_exit(poll) }
    }
}

impl<'env, S, On> JobBuilder<'_, 'env, S, On> {
    /// Adds a job that runs a new future from `job` in each frame, and holds no stack while that is
    /// pending. It fails as `try_run` does, and is dropped if the frame is cancelled.
    pub fn run_async<F, Fut>(self, mut job: F) -> JobId
    where
        F: FnMut() -> Fut + 'env,
        Fut: Future<Output = Result<(), BoxError>> + 'env,
        On: Admits<F> + Admits<Fut>,
    {
        // SAFETY: the bounds above.
        unsafe { self.add_future(move |_| job()) }
    }
}

impl<'env, S, On, A: for<'a> Fields<'a> + 'env> JobBuilder<'_, 'env, S, On, Access<S, A>> {
    /// Adds a job that runs a new future from `job` in each frame, and holds no stack while that is
    /// pending. It keeps its fields until it ends, and is dropped if the frame is cancelled.
    ///
    /// ```
    /// # use engine_jobs::{FiberEvent, FrameGraph, JobSystem, access};
    /// struct World { loaded: FiberEvent, level: u32 }
    ///
    /// let mut graph = FrameGraph::<World>::new();
    /// graph.job("enter").access(access!(World: &loaded, &mut level)).run_async(async |(loaded, level)| {
    ///     loaded.wait_async().await;
    ///     *level += 1;
    ///     Ok(())
    /// });
    /// graph.job("load").access(access!(World: &loaded)).run(|_, loaded| loaded.set());
    ///
    /// let mut world = World { loaded: FiberEvent::new(), level: 0 };
    /// JobSystem::new()?.run(&mut graph.compile()?, &mut world)?;
    /// assert_eq!(world.level, 1);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn run_async<F>(self, mut job: F) -> JobId
    where
        // The first bound lets a closure's types be inferred; the second names its future.
        F: for<'a> AsyncFnMut(<A as Fields<'a>>::Refs) -> Result<(), BoxError> + 'env,
        F: for<'a> AsyncJob<<A as Fields<'a>>::Refs>,
        On: Admits<F> + Admits<A> + Admits<<F as AsyncJob<<A as Fields<'env>>::Refs>>::Future>,
    {
        let fields = self.fields.fields;
        let call = |job: &mut F, refs: <A as Fields<'env>>::Refs| call_mut(job, refs);
        // SAFETY: the bounds above. `job` works for any lifetime, so it cannot keep the fields
        // beyond its future, which is dropped before they are anyone else's (G1, G3).
        unsafe {
            self.add_future(move |state| call(&mut job, <A as Fields<'env>>::borrow(fields, state)))
        }
    }
}

fn call_mut<Refs, F: AsyncJob<Refs>>(job: &mut F, refs: Refs) -> F::Future {
    job(refs)
}

impl<'env, S> JobBuilder<'_, 'env, S> {
    /// Adds a job that does nothing but wait, once the jobs before it are done, for `counter` to be
    /// zero. It holds no fiber meanwhile. Use it to put jobs after a GPU fence or a read.
    ///
    /// ```
    /// # use engine_jobs::{FiberCounter, FrameGraph, JobSystem};
    /// # use std::sync::Arc;
    /// let fence = Arc::new(FiberCounter::new());
    /// let mut graph = FrameGraph::new();
    /// let submit = graph.job("submit").run(|_| {
    ///     let ticket = fence.owned_ticket();
    ///     std::thread::spawn(|| drop(ticket)); // the driver
    /// });
    /// let drawn = graph.job("fence").after(submit).gate(&*fence);
    /// graph.job("read back").after(drawn).run(|_| assert_eq!(fence.count(), 0));
    /// JobSystem::new()?.run(&mut graph.compile()?, &mut ())?;
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn gate(self, counter: impl Deref<Target = FiberCounter> + Send + 'env) -> JobId {
        // SAFETY: the bounds above. The closure stays in place, and unused, while its future lives.
        unsafe {
            self.add_future(move |_| {
                let counter: &'env FiberCounter = &*std::ptr::from_ref(&*counter);
                async move {
                    counter.wait_async().await;
                    Ok(())
                }
            })
        }
    }
}
