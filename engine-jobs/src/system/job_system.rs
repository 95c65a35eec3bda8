//! [`JobSystem`]: the workers, and the calls that put them to work.

use std::fmt;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::builder::Builder;
use super::call::Cancellable;
use super::report::Report;
use super::stats::Stats;
use super::threads::Threads;
use super::watchdog::Watchdog;
use crate::background::{Background, BackgroundBuilder, Pumped};
use crate::base::error::Result;
use crate::base::name::JobName;
use crate::base::overflow::Watch;
use crate::base::threading;
use crate::context::Cx;
use crate::graph::{Frame, FrameGraph, GraphCache, Pipeline};
use crate::worker::{Snapshotter, Worker};

/// The workers: the thread that built it, which works during `run` and `enter`, and one more
/// thread for each other core.
///
/// It stays on its thread. Dropping it cancels the background jobs and waits for them, ends the
/// other threads and frees every stack.
///
/// A forked child has none of those threads. There, calls fail and dropping it frees nothing.
pub struct JobSystem {
    pub(super) caller: Rc<Worker>,
    pub(super) background: Arc<Background>,
    pub(super) threads: Arc<Threads>,
    pub(super) watchdog: Arc<Watchdog>,
    pub(super) _overflows: Watch,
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
    pub fn run<S>(&mut self, frame: &mut Frame<'_, S, impl Sized>, state: &mut S) -> Result<()> {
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

    /// Starts a frame of `pipeline`, and moves each frame in flight on by one stage. Call it once a
    /// frame. An error abandons the frames in flight, and the next step starts afresh.
    pub fn step<S>(&mut self, pipeline: &mut Pipeline<'_, S>) -> Result<()> {
        self.cancellable().step(pipeline)
    }

    /// Ends the frames that `pipeline` has in flight, and lends out its state.
    pub fn drain<'p, S>(&mut self, pipeline: &'p mut Pipeline<'_, S>) -> Result<&'p mut S> {
        while pipeline.frames_in_flight() > 0 {
            self.cancellable().frame(|cx| pipeline.advance(cx, false))?;
        }
        Ok(pipeline.state())
    }

    /// Starts setting up a [`BackgroundJob`](crate::BackgroundJob).
    pub fn background(&self, name: impl Into<JobName>) -> BackgroundBuilder {
        self.handle().background(name)
    }

    /// Runs the background jobs for the main thread for about `budget`, and says what background work
    /// is left. It can overrun by one job.
    ///
    /// With one worker, it also gives the other background jobs their turns, in an order that repeats.
    pub fn pump(&mut self, budget: Duration) -> Result<Pumped> {
        let deadline = threading::now() + budget.min(Duration::from_secs(1 << 30));
        self.background.pump(&self.caller, deadline)
    }

    /// Has the workers awake when the next frame starts, at `instant`. Regular frames need no hint.
    pub fn expect_frame_at(&self, instant: Instant) {
        if self.background.process.is_current() {
            self.caller.expect_frame_at(instant);
        }
    }

    /// Runs `job` on this thread, and on its own stack where possible, and returns its value or its panic as an error.
    pub fn enter<R>(&mut self, job: impl FnOnce(&Cx) -> R) -> Result<R> {
        self.cancellable().enter(job)
    }

    /// As [`Self::enter`], for a job that can fail, so that one `?` covers both kinds of failure.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let mut jobs = JobSystem::new()?;
    /// let level = jobs.background("load").spawn(|_| 7);
    /// assert_eq!(jobs.try_enter(|cx| level.wait(cx))?, 7);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn try_enter<R>(&mut self, job: impl FnOnce(&Cx) -> Result<R>) -> Result<R> {
        self.enter(job).flatten()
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
        Cancellable::new(&self.caller, &self.background)
    }

    /// How many threads run frames, this one included.
    pub fn workers(&self) -> usize {
        self.caller.pool().limits.workers
    }

    /// How many threads can run jobs, the background threads included. [`Cx::worker`] is always below
    /// this, so it is the length for per-worker data that background jobs use too.
    pub fn threads(&self) -> usize {
        2 * self.workers()
    }

    /// For each worker, the CPU that it is kept on at this moment, if any.
    pub fn pinned_cpus(&self) -> Vec<Option<usize>> {
        (0..self.workers()).map(|worker| self.caller.pool().pins.cpu_of(worker)).collect()
    }

    /// Counts and high-water marks so far. It takes a system call for each stack.
    pub fn stats(&self) -> Stats {
        Stats::of(self.background.pools())
    }

    /// A handle for other threads.
    pub fn handle(&self) -> Handle {
        Handle(Arc::downgrade(&self.background))
    }
}

impl Drop for JobSystem {
    fn drop(&mut self) {
        if !self.background.process.is_current() {
            // The other threads are gone, and may have held any lock. So no destructor may run.
            let Self { caller, background, threads, watchdog, .. } = self;
            let all = (caller.clone(), background.clone(), threads.clone(), watchdog.clone());
            return std::mem::forget(all);
        }
        if self.caller.pool().calls.is_in_call() {
            // A job is exiting the process. The others stay as they are, with all that they point to.
            return std::mem::forget(self.caller.clone());
        }
        self.background.shut_down();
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

/// Lets any thread run work on, and look into, a
/// [`JobSystem`]. It does not keep the system alive.
#[derive(Clone, Debug)]
pub struct Handle(pub(super) Weak<Background>);

impl Cx {
    /// A handle on this job's system, for starting background work.
    pub fn handle(&self) -> Handle {
        let owner = self.0.pool().owner.get().and_then(Weak::upgrade);
        Handle(owner.and_then(|it| it.downcast().ok()).as_ref().map_or(Weak::new(), Arc::downgrade))
    }

    /// Calls `f` with this thread free to run on any CPU of the process. In a system that has asked for
    /// [pins](Builder::pin), start threads and child processes inside it; on Linux and Android they would inherit the worker's.
    /// `f` should not wait.
    pub fn unpinned<R>(&self, f: impl FnOnce() -> R) -> R {
        self.0.pool().pins.lifted(self.0.index(), f)
    }
}

impl Handle {
    /// Starts setting up a [`BackgroundJob`](crate::BackgroundJob).
    pub fn background(&self, name: impl Into<JobName>) -> BackgroundBuilder {
        BackgroundBuilder::new(self.0.clone(), name.into())
    }

    /// What each job is doing now: the same report as after a stall.
    pub fn dump(&self) -> Report {
        let dump = |it: Arc<Background>| Snapshotter::new(0).with(it.pools(), Report::of);
        self.0.upgrade().filter(|it| it.process.is_current()).map(dump).unwrap_or_default()
    }
}
