//! Futures that borrow from their caller.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::thread;

use async_executor::{Executor, Task};
use futures_lite::{FutureExt, future};

use crate::on_workers::Ready;
use crate::pool::THIS_THREAD;
use crate::{TaskPool, ThreadExecutor, block_on};

/// Spawns futures that may borrow anything that outlives the call to [`TaskPool::scope`].
pub struct Scope<'scope, 'env: 'scope, T> {
    pool: &'scope Executor<'scope>,
    /// With this, the pool's own threads get nothing.
    workers: Option<Arc<Ready>>,
    this_thread: &'scope ThreadExecutor<'scope>,
    external: &'scope ThreadExecutor<'scope>,
    tasks: Mutex<VecDeque<Task<thread::Result<T>>>>,
    borrows: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope, T: Send + 'scope> Scope<'scope, '_, T> {
    /// Starts `future` on any thread.
    pub fn spawn<F: Future<Output = T> + 'scope + Send>(&self, future: F) {
        let Some(ready) = self.workers.clone() else { return self.spawn_on(self.pool, future) };
        let future = AssertUnwindSafe(future).catch_unwind();
        // SAFETY: the future is `Send`, and `finish` waits until it has been dropped.
        let (runnable, task) =
            unsafe { async_task::spawn_unchecked(future, move |task| ready.schedule(task)) };
        self.tasks.lock().unwrap().push_back(task);
        self.workers.as_ref().inspect(|ready| ready.schedule(runnable));
    }

    /// Starts `future` on the thread that opened the scope.
    pub fn spawn_on_scope<F: Future<Output = T> + 'scope + Send>(&self, future: F) {
        self.spawn_on(&self.this_thread.tasks, future);
    }

    /// Starts `future` on the executor that was given to [`TaskPool::scope_with_executor`].
    pub fn spawn_on_external<F: Future<Output = T> + 'scope + Send>(&self, future: F) {
        self.spawn_on(&self.external.tasks, future);
    }

    fn spawn_on(
        &self,
        executor: &Executor<'scope>,
        future: impl Future<Output = T> + 'scope + Send,
    ) {
        let task = executor.spawn(AssertUnwindSafe(future).catch_unwind());
        self.tasks.lock().unwrap().push_back(task);
    }

    /// Waits for every task in turn. After a panic it cancels the rest.
    async fn finish(&self, body: thread::Result<()>) -> thread::Result<Vec<T>> {
        let mut outcome = body.map(|()| Vec::new());
        let next = || self.tasks.lock().unwrap().pop_front();
        while let Some(task) = next() {
            match &mut outcome {
                Ok(values) => match task.await {
                    Ok(value) => values.push(value),
                    Err(payload) => outcome = Err(payload),
                },
                Err(_) => _ = task.cancel().await,
            }
        }
        outcome
    }

    /// Polls one of the tasks that are this thread's to poll.
    async fn tick(&self, helps_the_pool: bool) {
        async fn if_any(tick: Option<impl Future<Output = ()>>) {
            match tick {
                Some(tick) => tick.await,
                None => future::pending().await,
            }
        }
        let external = self.external.ticker().filter(|_| !self.external.is_same(self.this_thread));
        let workers = if_any(self.workers.as_ref().map(Ready::tick));
        let threads =
            self.this_thread.tasks.tick().or(if_any(external.as_ref().map(|it| it.tick())));
        workers.or(threads).or(if_any(helps_the_pool.then(|| self.pool.tick()))).await;
    }
}

impl<T> fmt::Debug for Scope<'_, '_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl TaskPool {
    /// Calls `body`, waits for all that it has spawned, and returns their outputs in the order of spawning.
    pub fn scope<'env, F, T>(&self, body: F) -> Vec<T>
    where
        F: for<'scope> FnOnce(&'scope Scope<'scope, 'env, T>),
        T: Send + 'static,
    {
        let workers = self.workers().map(|_| Arc::default());
        self.run_scope(workers.is_none(), workers, None, body)
    }

    /// The same, always on the pool's own threads. This one joins them if it `helps`.
    pub fn scope_with_executor<'env, F, T>(
        &self,
        helps: bool,
        external: Option<&ThreadExecutor>,
        body: F,
    ) -> Vec<T>
    where
        F: for<'scope> FnOnce(&'scope Scope<'scope, 'env, T>),
        T: Send + 'static,
    {
        self.run_scope(helps || self.threads.is_empty(), None, external, body)
    }

    fn run_scope<'env, T: Send + 'static>(
        &self,
        helps: bool,
        workers: Option<Arc<Ready>>,
        external: Option<&ThreadExecutor>,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env, T>),
    ) -> Vec<T> {
        let outcome = THIS_THREAD.with(|this_thread| {
            let external =
                external.map_or(Arc::as_ptr(this_thread), |it| std::ptr::from_ref(it).cast());
            // SAFETY: only the lifetimes change. They let futures borrow from the caller, and `finish` waits
            // until those have been dropped.
            let (pool, this_thread, external) = unsafe {
                (
                    &*Arc::as_ptr(&self.tasks).cast(),
                    &*Arc::as_ptr(this_thread).cast(),
                    &*external.cast(),
                )
            };
            let scope: Scope<T> = Scope {
                pool,
                workers,
                this_thread,
                external,
                tasks: Mutex::default(),
                borrows: PhantomData,
            };
            // SAFETY: likewise; no future is left by the time that the scope is dropped.
            let scope: &Scope<'_, 'env, T> = unsafe { &*(&raw const scope).cast() };
            let started = panic::catch_unwind(AssertUnwindSafe(|| match &scope.workers {
                Some(ready) => ready.run(|| body(scope)),
                None => body(scope),
            }));
            block_on(scope.finish(started).or(async {
                loop {
                    scope.tick(helps).await;
                    future::yield_now().await;
                }
            }))
        });
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}
