//! A pool that a program has asked for by name.

use std::fmt;

use crate::pool::Pool;
use crate::{BroadcastContext, Scope, ScopeFifo, Yield};

/// Threads of its own, apart from a game's workers. Each method is the function of that name, in this pool.
pub struct ThreadPool(pub(crate) Pool);

#[expect(missing_docs)]
impl ThreadPool {
    /// Runs `f` in the pool, and blocks this thread until it has ended.
    pub fn install<F: FnOnce() -> R + Send, R: Send>(&self, f: F) -> R {
        self.0.install(f)
    }

    pub fn broadcast<F: Fn(BroadcastContext<'_>) -> R + Sync, R: Send>(&self, f: F) -> Vec<R> {
        self.0.broadcast(f)
    }

    pub fn current_num_threads(&self) -> usize {
        self.0.settings.threads
    }

    pub fn current_thread_index(&self) -> Option<usize> {
        self.0.is_current().then(crate::current_thread_index)?
    }

    pub fn current_thread_has_pending_tasks(&self) -> Option<bool> {
        self.0.is_current().then(crate::current_thread_has_pending_tasks)?
    }

    pub fn yield_now(&self) -> Option<Yield> {
        self.0.is_current().then(crate::yield_now)?
    }

    pub fn yield_local(&self) -> Option<Yield> {
        self.yield_now()
    }

    pub fn join<A, B, RA: Send, RB: Send>(&self, a: A, b: B) -> (RA, RB)
    where
        A: FnOnce() -> RA + Send,
        B: FnOnce() -> RB + Send,
    {
        self.install(|| crate::join(a, b))
    }

    pub fn scope<'scope, B: FnOnce(&Scope<'scope>) -> R + Send, R: Send>(&self, body: B) -> R {
        self.install(|| crate::scope(body))
    }

    pub fn scope_fifo<'scope, B: FnOnce(&ScopeFifo<'scope>) -> R + Send, R: Send>(
        &self,
        body: B,
    ) -> R {
        self.install(|| crate::scope_fifo(body))
    }

    pub fn in_place_scope<'scope, B: FnOnce(&Scope<'scope>) -> R, R>(&self, body: B) -> R {
        self.0.in_place_scope(body)
    }

    pub fn in_place_scope_fifo<'scope, B: FnOnce(&ScopeFifo<'scope>) -> R, R>(&self, body: B) -> R {
        self.in_place_scope(|scope| body(scope.as_fifo()))
    }

    pub fn spawn<F: FnOnce() + Send + 'static>(&self, f: F) {
        self.0.spawn(Box::new(f));
    }

    pub fn spawn_fifo<F: FnOnce() + Send + 'static>(&self, f: F) {
        self.spawn(f);
    }

    pub fn spawn_broadcast<F: Fn(BroadcastContext<'_>) + Send + Sync + 'static>(&self, f: F) {
        self.spawn(|| crate::spawn_broadcast(f));
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPool").field("num_threads", &self.0.settings.threads).finish()
    }
}
