//! Jobs that outlive frames.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::atomic::{AcqRel, Acquire, AtomicBool, AtomicU8};
use crate::base::error::{Error, ErrorKind, Result, discard};
use crate::base::name::JobName;
use crate::base::word_lock::thread_address;
use crate::context::Cx;
use crate::graph::Priority;
use crate::sync::{Waiter, wait};
use crate::worker::{
    Activation, Awaited, Cancel, CancelFlag, Context, Errand, Fiber, Pool, Rule, WaitQueue,
};

type Body<T> = Box<dyn FnOnce(&Cx) -> T + Send>;

struct Shared<T> {
    name: JobName,
    pool: Weak<Pool>,
    rank: AtomicU8,
    claimed: AtomicBool,
    cancel: CancelFlag,
    body: Mutex<Option<Body<T>>>,
    result: Mutex<Option<Result<T>>>,
    ended: WaitQueue,
}

impl<T> Shared<T> {
    /// For whoever has claimed the job.
    fn end(&self, result: Result<T>) {
        let unrun = self.body.lock().take();
        discard(unrun);
        *self.result.lock() = Some(result.map_err(|error| error.in_job(Some(self.name.clone()))));
        self.ended.signal(Rule::Positive, |_| Some(1));
    }
}

impl<T: Send> Errand for Shared<T> {
    fn claim(&self) -> bool {
        !self.claimed.swap(true, AcqRel)
    }

    fn rank(&self) -> &AtomicU8 {
        &self.rank
    }

    fn run(&self, fiber: &Fiber) {
        let cancel = Cancel::new(Some(&self.cancel), None, None);
        let context = Context {
            named: &self.name,
            cancel: Some(&cancel),
            locals: None,
            rank: Some(&self.rank),
        };
        Activation::new(context, None).run(fiber, || {
            let _zone = fiber.job_zone();
            let run = || self.body.lock().take().map(|body| || body(Cx::of(fiber)));
            let outcome = (!self.cancel.is_set())
                .then(run)
                .flatten()
                .map(|run| panic::catch_unwind(AssertUnwindSafe(run)));
            self.end(
                outcome.map_or_else(|| Err(Error::cancelled()), |o| o.map_err(Error::from_panic)),
            );
        });
    }
}

/// A background job being set up, from [`Handle::background`](crate::Handle::background).
#[must_use = "the job is started by `spawn`"]
pub struct BackgroundBuilder {
    pub(super) pool: Weak<Pool>,
    pub(super) name: JobName,
    pub(super) priority: Priority,
}

impl BackgroundBuilder {
    /// Puts the job ahead of or behind other background jobs. Frames go before them all.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Queues `job`. It and its children get a worker when frames leave one free, and for one turn
    /// every few milliseconds in any case. A turn lasts until it waits, so a long job should call
    /// [`Cx::yield_now`] every 100 µs or so.
    pub fn spawn<T: Send + 'static>(
        self,
        job: impl FnOnce(&Cx) -> T + Send + 'static,
    ) -> BackgroundJob<T> {
        let pool = self.pool.upgrade();
        let shared = Arc::new(Shared {
            name: self.name,
            rank: AtomicU8::new(1 + Priority::High as u8 - self.priority as u8),
            claimed: AtomicBool::new(false),
            cancel: pool
                .as_ref()
                .map(|pool| CancelFlag::under(pool.background.cancel.clone()))
                .unwrap_or_default(),
            pool: self.pool,
            body: Mutex::new(Some(Box::new(job))),
            result: Mutex::new(None),
            ended: WaitQueue::new(0),
        });
        if !pool.is_some_and(|pool| pool.submit(shared.clone())) && shared.claim() {
            shared.end(Err(Error::new(
                ErrorKind::Cancelled,
                "was spawned after its system was dropped",
            )));
        }
        BackgroundJob(shared)
    }
}

/// A job that outlives frames. Dropping this handle lets it run on; dropping the system cancels it.
///
/// ```
/// # use engine_jobs::JobSystem;
/// let mut jobs = JobSystem::new()?;
/// let level = jobs.background("load level").spawn(|cx| {
///     let mut chunks = 0;
///     while chunks < 100 && cx.yield_now().is_ok() {
///         chunks += 1;
///     }
///     chunks
/// });
/// // A game would check `level.is_finished()` each frame. This waits:
/// assert_eq!(jobs.enter(|cx| level.wait(cx))??, 100);
/// # Ok::<(), engine_jobs::Error>(())
/// ```
pub struct BackgroundJob<T>(Arc<Shared<T>>);

impl<T: Send + 'static> BackgroundJob<T> {
    /// Whether the job has ended, or been dropped unstarted.
    pub fn is_finished(&self) -> bool {
        self.0.ended.value() > 0
    }

    /// The result, if the job has finished and it has not been taken: its value, its panic, or
    /// `Cancelled` if it never started.
    pub fn try_take(&self) -> Option<Result<T>> {
        self.is_finished().then(|| self.0.result.lock().take())?
    }

    /// Waits for the result and takes it. The job becomes as urgent as the waiter, and if that is a
    /// frame's job or a thread, it goes before all other background work and past the cap.
    #[track_caller]
    pub fn wait(&self, waiter: &impl Waiter) -> Result<T> {
        self.wait_within(waiter.job(), None)
    }

    /// As [`Self::wait`], but fails with `TimedOut` after `timeout`.
    #[track_caller]
    pub fn wait_timeout(&self, waiter: &impl Waiter, timeout: Duration) -> Result<T> {
        self.wait_within(waiter.job(), Some(timeout))
    }

    #[track_caller]
    fn wait_within(&self, job: Option<&Cx>, timeout: Option<Duration>) -> Result<T> {
        let refusal =
            |text| Error::new(ErrorKind::InvalidCall, text).in_job(Some(self.0.name.clone()));
        if let Some(pool) = self.0.pool.upgrade().filter(|_| !self.is_finished()) {
            if job.is_none() && pool.limits.workers == 1 && pool.caller == thread_address() {
                return Err(refusal(
                    "needs the only worker, which would block; wait inside `enter`",
                ));
            }
            let rank = job.map_or(0, |cx| cx.fiber().rank());
            pool.promote(self.0.clone(), rank, self.0.claimed.load(Acquire));
        }
        wait(job, &self.0.ended, Rule::Positive, Awaited::BackgroundJob, timeout)?;
        self.try_take().unwrap_or_else(|| Err(refusal("has already given its result")))
    }

    /// Drops the job if it has not started. If it has, its waits and yields fail from now on.
    pub fn cancel(&self) {
        self.0.cancel.set();
        if self.0.claim() {
            self.0.end(Err(Error::cancelled()));
            self.0.pool.upgrade().inspect(|pool| pool.background.note_end());
        }
    }
}

impl<T> fmt::Debug for BackgroundJob<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BackgroundJob").field(&self.0.name).finish()
    }
}

/// What [`JobSystem::pump`](crate::JobSystem::pump) left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pumped {
    /// Every background job has ended.
    Done,
    /// Some can go on, or are running on other workers.
    MoreToDo,
    /// All that are left wait for a signal or a timer: nothing can progress until one comes.
    Blocked,
}
