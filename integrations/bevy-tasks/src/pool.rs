//! A pool's own threads.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use async_executor::{Executor, LocalExecutor, Task};
use engine_jobs::Cx;

use crate::{ComputeTaskPool, ThreadExecutor, available_parallelism, block_on};

thread_local! {
    pub(crate) static LOCAL: LocalExecutor<'static> = const { LocalExecutor::new() };
    pub(crate) static THIS_THREAD: Arc<ThreadExecutor<'static>> = Arc::default();
}

type Hook = Option<Arc<dyn Fn() + Send + Sync>>;

/// Settings for a [`TaskPool`].
#[derive(Default)]
#[must_use]
pub struct TaskPoolBuilder {
    threads: Option<usize>,
    stack_size: Option<usize>,
    name: Option<String>,
    on_spawn: Hook,
    on_destroy: Hook,
}

impl TaskPoolBuilder {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many threads it has. Default: one for each CPU.
    pub fn num_threads(self, count: usize) -> Self {
        Self { threads: Some(count), ..self }
    }

    /// The size of their stacks, in bytes.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: Some(bytes), ..self }
    }

    /// Their name, to which each adds its number.
    pub fn thread_name(self, name: String) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Each thread calls `hook` first.
    pub fn on_thread_spawn(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_spawn: Some(Arc::new(hook)), ..self }
    }

    /// Each thread calls `hook` last.
    pub fn on_thread_destroy(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_destroy: Some(Arc::new(hook)), ..self }
    }

    /// Starts the threads.
    pub fn build(self) -> TaskPool {
        let (tasks, (open, closed)) = (Arc::new(Executor::new()), async_channel::bounded(1));
        let start = |index| {
            let (tasks, closed) = (tasks.clone(), closed.clone());
            let (on_spawn, on_destroy) = (self.on_spawn.clone(), self.on_destroy.clone());
            let work = move || {
                on_spawn.inspect(|hook| hook());
                _ = LOCAL.with(|local| block_on(tasks.run(local.run(closed.recv()))));
                on_destroy.inspect(|hook| hook());
            };
            let name = format!("{} ({index})", self.name.as_deref().unwrap_or("TaskPool"));
            let thread = self
                .stack_size
                .into_iter()
                .fold(thread::Builder::new().name(name), thread::Builder::stack_size);
            thread.spawn(work).expect("a task pool's thread did not start")
        };
        let threads = (0..self.threads.unwrap_or_else(available_parallelism)).map(start).collect();
        TaskPool { tasks, threads, open }
    }
}

/// Threads that poll futures.
#[derive(Debug)]
pub struct TaskPool {
    pub(crate) tasks: Arc<Executor<'static>>,
    pub(crate) threads: Vec<JoinHandle<()>>,
    open: async_channel::Sender<()>,
}

impl TaskPool {
    /// One with the default settings.
    pub fn new() -> Self {
        TaskPoolBuilder::new().build()
    }

    /// This thread's executor, whose tasks it polls while it waits for a scope.
    pub fn get_thread_executor() -> Arc<ThreadExecutor<'static>> {
        THIS_THREAD.with(Arc::clone)
    }

    /// How many threads would run a [scope](Self::scope) that was opened here.
    pub fn thread_num(&self) -> usize {
        self.workers().unwrap_or(self.threads.len())
    }

    /// How many workers take the place of its own threads, if any do.
    pub(crate) fn workers(&self) -> Option<usize> {
        ComputeTaskPool::try_get().filter(|compute| std::ptr::eq(self, &***compute))?;
        Cx::with_current(Cx::workers)
    }

    /// Starts `future` on the pool's own threads. Dropping the task cancels it.
    pub fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        self.tasks.spawn(future)
    }

    /// Starts `future` on this thread.
    pub fn spawn_local<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> Task<T> {
        LOCAL.with(|local| local.spawn(future))
    }

    /// Calls `f` with the executor behind [`Self::spawn_local`].
    pub fn with_local_executor<F: FnOnce(&LocalExecutor) -> R, R>(&self, f: F) -> R {
        LOCAL.with(f)
    }
}

impl Default for TaskPool {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for TaskPool {
    fn drop(&mut self) {
        self.open.close();
        let panics = self.threads.drain(..).filter_map(|thread| thread.join().err()).count();
        assert!(panics == 0 || thread::panicking(), "a task pool's thread panicked");
    }
}
