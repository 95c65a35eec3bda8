//! [`JobSystem`]: the workers, and the calls that put them to work.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Weak, mpsc};
use std::time::Instant;

use super::builder::{Builder, cores};
use super::placement::choose_cpus;
use super::report::Report;
use super::stats::Stats;
use super::threads::Threads;
use super::watchdog::Watchdog;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::name::JobName;
use crate::base::{os, trace};
use crate::context::Cx;
use crate::graph::{Frame, FrameGraph, GraphCache};
use crate::jobs::CancelToken;
use crate::worker::{Cancel, Context, Pool, Surveyor, Worker};

/// The workers: the thread that built it, which works during `run` and `enter`, and one more
/// thread for each other core.
///
/// It stays on its thread. Dropping it ends the other threads and frees every stack.
pub struct JobSystem {
    caller: Box<Worker>,
    threads: Arc<Threads>,
    watchdog: Arc<Watchdog>,
}

impl Builder {
    /// Starts the system. Fails on a setting that makes no sense, or if the operating system
    /// refuses threads or memory.
    pub fn build(self) -> Result<JobSystem> {
        let limits = self.limits()?;
        trace::start_thread(None);
        // By default, a lone worker needs no other thread until one of its jobs waits.
        let watch_at_once = limits.workers > 1 || limits.fixed || self.spawn.is_some();
        let threads = Arc::new(Threads::new(self.spawn));
        let watchdog = Watchdog::new(threads.clone(), self.stall_after, self.on_stall);
        let on_first_wait = Box::new({
            let watchdog = watchdog.clone();
            move |pool: &Arc<Pool>| {
                if let Err(error) = watchdog.start(pool) {
                    eprintln!("engine-jobs: stalls and deadlocks will go unnoticed: {error}");
                }
            }
        });
        let (pool, seeds) = Pool::new(limits, cores(), self.stack_memory, on_first_wait)?;
        let mut seeds = seeds.into_iter();
        let caller = Box::new(Worker::new(pool.clone(), seeds.next().expect("one worker or more")));
        // From here on, an early return drops the system and so ends the threads started so far.
        let system = JobSystem { caller, threads, watchdog };
        if watch_at_once {
            system.watchdog.start(&pool)?;
        }
        let mut cpus = choose_cpus(limits.workers).into_iter().filter(|_| self.pin);
        if let Some(cpu) = cpus.next().filter(|_| limits.workers > 1) {
            pool.pins.leave_to_caller(cpu);
        }
        for (seed, index) in seeds.zip(1..) {
            let (pool, cpu, name) = (pool.clone(), cpus.next(), format!("jobs-worker-{index}"));
            let (started, has_started) = mpsc::channel();
            system.threads.spawn(name.clone(), Some(index), move || {
                cpu.inspect(|&cpu| pool.pins.pin(index, cpu));
                os::sharpen_timers();
                trace::start_thread(Some(&name));
                let worker = Worker::new(pool, seed);
                let _ = started.send(());
                drop(started);
                worker.run_until_shutdown();
            })?;
            let unused = || format!("the spawn hook did not run worker {index}");
            has_started.recv().map_err(|_| Error::new(ErrorKind::System, unused()))?;
        }
        Ok(system)
    }
}

impl JobSystem {
    /// A system with the default settings.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Settings to change before building a system.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Runs each job of `frame` once, with this thread as one of the workers.
    ///
    /// If a job panics or fails, the jobs that depend on it are skipped and all others run to their
    /// end. The error names the job, and the frame can be run again.
    pub fn run<S>(&mut self, frame: &mut Frame<'_, S>, state: &mut S) -> Result<()> {
        self.cancellable().run(frame, state)
    }

    /// Declares a graph for this frame alone, and runs it. Its jobs can borrow this frame's locals.
    ///
    /// ```
    /// # use engine_jobs::{GraphCache, JobSystem};
    /// let (mut jobs, mut cache) = (JobSystem::new()?, GraphCache::new());
    /// for frame in 0..3 {
    ///     let mut views = [0; 2];
    ///     jobs.run_declared(&mut cache, &mut (), |graph| {
    ///         for view in &mut views {
    ///             graph.job("draw").run(move |_| *view = frame);
    ///         }
    ///     })?;
    ///     assert_eq!(views, [frame; 2]);
    /// }
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn run_declared<'env, S>(
        &mut self,
        cache: &mut GraphCache,
        state: &mut S,
        declare: impl FnOnce(&mut FrameGraph<'env, S>),
    ) -> Result<()> {
        self.cancellable().run_declared(cache, state, declare)
    }

    /// Runs `job` on this thread, on a large stack, and returns its value or its panic as an error.
    pub fn enter<R>(&mut self, job: impl FnOnce(&Cx) -> R) -> Result<R> {
        self.cancellable().enter(job)
    }

    /// Prepares a call that a token or a deadline can cancel.
    ///
    /// ```
    /// # use engine_jobs::{ErrorKind, FiberEvent, FrameGraph, JobSystem};
    /// # use std::time::{Duration, Instant};
    /// let never = FiberEvent::new();
    /// let mut graph = FrameGraph::new();
    /// graph.job("stream").try_run(|cx| Ok(never.wait(cx)?));
    ///
    /// let soon = Instant::now() + Duration::from_millis(2);
    /// let late = JobSystem::new()?.cancellable().deadline(soon).run(&mut graph.compile()?, &mut ());
    /// assert_eq!(late.unwrap_err().kind(), ErrorKind::Cancelled);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn cancellable(&mut self) -> Cancellable<'_> {
        Cancellable { caller: &self.caller, token: None, deadline: None }
    }

    /// How many threads run jobs, this one included.
    pub fn workers(&self) -> usize {
        self.caller.pool().limits.workers
    }

    /// For each worker, the CPU that it is pinned to at this moment, if any.
    pub fn pinned_cpus(&self) -> Vec<Option<usize>> {
        (0..self.workers()).map(|worker| self.caller.pool().pins.cpu_of(worker)).collect()
    }

    /// Counts and high-water marks so far. It takes a system call for each stack.
    pub fn stats(&self) -> Stats {
        Stats::of(self.caller.pool())
    }

    /// A handle for other threads.
    pub fn handle(&self) -> Handle {
        Handle(Arc::downgrade(self.caller.pool()))
    }
}

impl Drop for JobSystem {
    fn drop(&mut self) {
        self.caller.pool().shut_down();
        self.watchdog.stop();
        self.threads.join();
    }
}

impl fmt::Debug for JobSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobSystem").field("workers", &self.workers()).finish_non_exhaustive()
    }
}

/// One call of a [`JobSystem`] that can be cancelled, from [`JobSystem::cancellable`].
///
/// Cancelling ends the waits of its jobs with an error and skips the graph's jobs that have not
/// started. The call still returns only when the started ones have ended.
#[must_use]
pub struct Cancellable<'a> {
    caller: &'a Worker,
    token: Option<&'a CancelToken>,
    deadline: Option<Instant>,
}

impl<'a> Cancellable<'a> {
    /// Lets `token` cancel the call.
    pub fn token(self, token: &'a CancelToken) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Cancels the call at `deadline`. Each job of a graph then reads the clock before it starts.
    pub fn deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// As [`JobSystem::run`].
    pub fn run<S>(self, frame: &mut Frame<'_, S>, state: &mut S) -> Result<()> {
        self.frame(|cx| frame.run(cx, state))
    }

    /// As [`JobSystem::run_declared`].
    pub fn run_declared<'env, S>(
        self,
        cache: &mut GraphCache,
        state: &mut S,
        declare: impl FnOnce(&mut FrameGraph<'env, S>),
    ) -> Result<()> {
        let mut graph = cache.start();
        declare(&mut graph);
        let result = self.frame(|cx| cache.run(cx, &mut graph, state));
        cache.finish(graph);
        result
    }

    /// As [`JobSystem::enter`].
    pub fn enter<R>(self, job: impl FnOnce(&Cx) -> R) -> Result<R> {
        self.call("enter", |cx| {
            let _zone = cx.fiber().job_zone();
            cx.with_large_stack(job)
        })
    }

    fn frame(self, run: impl FnOnce(&Cx) -> Result<()>) -> Result<()> {
        let result = self.call("frame", run);
        trace::mark_frame();
        result
    }

    fn call<R>(self, name: &'static str, root: impl FnOnce(&Cx) -> Result<R>) -> Result<R> {
        let name = JobName::from(name);
        let flag = self.token.map(|token| &*token.0);
        let cancel = (flag.is_some() || self.deadline.is_some())
            .then(|| Cancel::new(flag, self.deadline, None));
        let (mut root, mut outcome) = (Some(root), None);
        let context = Context { named: &name, cancel: cancel.as_ref(), locals: None };
        self.caller.call(context, &mut |fiber| {
            let root = root.take().expect("the root job runs once");
            outcome = Some(panic::catch_unwind(AssertUnwindSafe(|| root(Cx::of(fiber)))));
        })?;
        let outcome = outcome.expect("the root job has run");
        outcome.unwrap_or_else(|payload| Err(Error::from_panic(payload).in_job(Some(name))))
    }
}

/// Lets any thread look into a [`JobSystem`]. It does not keep the system alive.
#[derive(Clone)]
pub struct Handle(Weak<Pool>);

impl Handle {
    /// What each job is doing now: the same report as after a stall.
    pub fn dump(&self) -> Report {
        let pool = self.0.upgrade();
        pool.map(|pool| Surveyor::new(&pool).survey(Report::of)).unwrap_or_default()
    }
}
