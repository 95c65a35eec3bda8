//! Tasks that any thread can send to one particular thread.

use std::marker::PhantomData;
use std::thread::{self, ThreadId};

use async_executor::{Executor, Task};

/// Its tasks are polled only by the thread that made it.
#[derive(Debug)]
pub struct ThreadExecutor<'task> {
    pub(crate) tasks: Executor<'task>,
    thread: ThreadId,
}

/// The right to poll a [`ThreadExecutor`]'s tasks. It cannot leave its thread.
#[derive(Debug)]
pub struct ThreadExecutorTicker<'task, 'ticker>(&'ticker Executor<'task>, PhantomData<*const ()>);

impl Default for ThreadExecutor<'_> {
    fn default() -> Self {
        Self { tasks: Executor::new(), thread: thread::current().id() }
    }
}

impl<'task> ThreadExecutor<'task> {
    /// One for this thread.
    pub fn new() -> Self {
        Self::default()
    }

    /// Queues `future` for its thread.
    pub fn spawn<T: Send + 'task>(
        &self,
        future: impl Future<Output = T> + Send + 'task,
    ) -> Task<T> {
        self.tasks.spawn(future)
    }

    /// A ticker, if this is its thread.
    pub fn ticker<'ticker>(&'ticker self) -> Option<ThreadExecutorTicker<'task, 'ticker>> {
        (thread::current().id() == self.thread)
            .then_some(ThreadExecutorTicker(&self.tasks, PhantomData))
    }

    /// Whether both are one executor.
    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl ThreadExecutorTicker<'_, '_> {
    /// Waits until a task is ready, and polls it.
    pub async fn tick(&self) {
        self.0.tick().await;
    }

    /// Polls a task if one is ready, and returns whether one was.
    pub fn try_tick(&self) -> bool {
        self.0.try_tick()
    }
}
