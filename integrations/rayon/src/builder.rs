//! Setting up a pool.

use std::any::Any;
use std::error::Error;
use std::{fmt, io, thread};

use engine_jobs::ThreadSpec;

use crate::ThreadPool;
use crate::pool::{GLOBAL, Pool, Settings};

type Spawn = fn(ThreadBuilder) -> io::Result<()>;

/// Settings for a [`ThreadPool`], or for the global one. They have no effect on a game's workers.
pub struct ThreadPoolBuilder<S = Spawn> {
    settings: Settings,
    name: Option<Box<dyn FnMut(usize) -> String>>,
    spawn: S,
}

/// One of a pool's threads, which has yet to be started.
#[derive(Debug)]
pub struct ThreadBuilder {
    index: usize,
    name: Option<String>,
    stack_size: Option<usize>,
    spec: ThreadSpec,
}

/// Why a pool did not start.
#[derive(Debug)]
pub struct ThreadPoolBuildError(Option<io::Error>);

impl Default for ThreadPoolBuilder {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            name: None,
            spawn: |it| it.thread().spawn(|| it.run()).map(drop),
        }
    }
}

impl ThreadPoolBuilder {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls `with_pool` with a pool whose threads each run inside `wrapper`.
    pub fn build_scoped<W, F, R>(self, wrapper: W, with_pool: F) -> Result<R, ThreadPoolBuildError>
    where
        W: Fn(ThreadBuilder) + Sync,
        F: FnOnce(&ThreadPool) -> R,
    {
        let wrapper = &wrapper;
        thread::scope(|s| {
            let pool = self
                .spawn_handler(|it| it.thread().spawn_scoped(s, move || wrapper(it)).map(drop))
                .build()?;
            Ok(with_pool(&pool))
        })
    }
}

impl<S: FnMut(ThreadBuilder) -> io::Result<()>> ThreadPoolBuilder<S> {
    /// Starts the pool.
    pub fn build(self) -> Result<ThreadPool, ThreadPoolBuildError> {
        let Self { settings, mut name, mut spawn } = self;
        let stack_size = settings.stack_size;
        let start = |index, spec| {
            spawn(ThreadBuilder {
                index,
                name: name.as_mut().map(|name| name(index)),
                stack_size,
                spec,
            })
        };
        Pool::new(settings, |it| it, start)
            .map(ThreadPool)
            .map_err(|error| ThreadPoolBuildError(Some(error)))
    }

    /// Starts it as the pool for work outside any job. Fails if there is one already.
    pub fn build_global(self) -> Result<(), ThreadPoolBuildError> {
        let is_first = GLOBAL.get().is_none() && GLOBAL.set(self.build()?.0).is_ok();
        is_first.then_some(()).ok_or(ThreadPoolBuildError(None))
    }
}

impl<S> ThreadPoolBuilder<S> {
    /// Has `spawn` start each thread, which must call [`ThreadBuilder::run`].
    pub fn spawn_handler<F: FnMut(ThreadBuilder) -> io::Result<()>>(
        self,
        spawn: F,
    ) -> ThreadPoolBuilder<F> {
        ThreadPoolBuilder { settings: self.settings, name: self.name, spawn }
    }

    /// Names each thread by its index.
    pub fn thread_name<F: FnMut(usize) -> String + 'static>(self, name: F) -> Self {
        Self { name: Some(Box::new(name)), ..self }
    }

    /// How many threads it has. Zero, the default, means `RAYON_NUM_THREADS`, or else one for each CPU.
    pub fn num_threads(mut self, count: usize) -> Self {
        self.settings.threads = count;
        self
    }

    /// The pool starts a thread in this one's place, and this one waits while its work runs there.
    pub fn use_current_thread(self) -> Self {
        self
    }

    /// Where the panics of spawned tasks go.
    pub fn panic_handler<H: Fn(Box<dyn Any + Send>) + Send + Sync + 'static>(
        mut self,
        handler: H,
    ) -> Self {
        self.settings.on_panic = Some(Box::new(handler));
        self
    }

    /// The size of a stack, in bytes.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stack_size = Some(bytes);
        self
    }

    /// Each thread calls `hook` first, with its index.
    pub fn start_handler<H: Fn(usize) + Send + Sync + 'static>(mut self, hook: H) -> Self {
        self.settings.on_start = Some(Box::new(hook));
        self
    }

    /// Each thread calls `hook` last, with its index.
    pub fn exit_handler<H: Fn(usize) + Send + Sync + 'static>(mut self, hook: H) -> Self {
        self.settings.on_exit = Some(Box::new(hook));
        self
    }
}

impl<S> fmt::Debug for ThreadPoolBuilder<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPoolBuilder")
            .field("num_threads", &self.settings.threads)
            .finish_non_exhaustive()
    }
}

impl ThreadBuilder {
    /// Its index in the pool.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The name that it was given.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The size of stack that it was given.
    pub fn stack_size(&self) -> Option<usize> {
        self.stack_size
    }

    /// Works until the pool has been dropped.
    pub fn run(self) {
        self.spec.run();
    }

    fn thread(&self) -> thread::Builder {
        self.name.clone().into_iter().fold(thread::Builder::new(), thread::Builder::name)
    }
}

impl fmt::Display for ThreadPoolBuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(error) => error.fmt(f),
            None => f.write_str("the global thread pool has already been initialized"),
        }
    }
}

impl Error for ThreadPoolBuildError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.as_ref().map(|error| error as _)
    }
}
