//! Jobs that outlive frames.

use std::fmt;
use std::panic::{self, AssertUnwindSafe, Location};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{self, Poll, Wake, Waker};
use std::time::Duration;

use crate::base::atomic::{Acquire, AtomicU8, Relaxed, SeqCst};
use crate::base::error::{Error, ErrorKind, Result, discard};
use crate::base::event::Origin;
use crate::base::name::JobName;
use crate::base::threading::Mutex;
use crate::base::word_lock::thread_address;
use crate::context::Cx;
use crate::graph::Priority;
use crate::sync::{Waiter, wait};
use crate::worker::{
    Activation, Awaited, BackgroundTask, Cancel, CancelFlag, Fiber, Inherited, Pool, Rule, Urgency,
    WaitQueue,
};

const QUEUED: u8 = 0;
const RUNNING: u8 = 1;
/// A future that was woken while it was being polled, or one that awaits a wake.
const WOKEN: u8 = 2;
const PARKED: u8 = 3;

enum Body<T> {
    Closure(Box<dyn FnOnce(&Cx) -> T + Send>),
    Future(Pin<Box<dyn Future<Output = T> + Send>>),
}

struct Shared<T> {
    name: JobName,
    pool: Weak<Pool>,
    urgency: Urgency,
    state: AtomicU8,
    is_for_caller: bool,
    cancel: CancelFlag,
    body: Mutex<Option<Body<T>>>,
    result: Mutex<Option<Result<T>>>,
    ended: WaitQueue,
}

impl<T: Send + 'static> Shared<T> {
    /// For whoever has claimed the job.
    fn end(&self, result: Result<T>) {
        let unrun = self.body.lock().take();
        discard(unrun);
        *self.result.lock() = Some(result.map_err(|error| error.in_job(Some(self.name.clone()))));
        self.ended.signal(Rule::Positive, |_| Some(1));
    }

    fn advance(self: &Arc<Self>, cx: &Cx) -> Poll<T> {
        let body = self.body.lock().take();
        match body.expect("a claimed job has its body") {
            Body::Closure(job) => Poll::Ready(job(cx)),
            Body::Future(mut future) => {
                let waker = Waker::from(self.clone());
                let polled = future.as_mut().poll(&mut task::Context::from_waker(&waker));
                *self.body.lock() = Some(Body::Future(future));
                polled
            }
        }
    }

    fn queue_again(self: &Arc<Self>) {
        self.pool.upgrade().inspect(|pool| pool.queue_errand(self.clone(), true));
    }
}

impl<T: Send + 'static> Wake for Shared<T> {
    fn wake(self: Arc<Self>) {
        let next = |state| match state {
            PARKED => Some(QUEUED),
            RUNNING => Some(WOKEN),
            // Written again, so that the next poll sees what came before this wake.
            state => Some(state),
        };
        if self.state.fetch_update(SeqCst, SeqCst, next) == Ok(PARKED) {
            self.queue_again();
        }
    }
}

impl<T: Send + 'static> BackgroundTask for Shared<T> {
    fn claim(&self) -> bool {
        self.state.compare_exchange(QUEUED, RUNNING, Acquire, Relaxed).is_ok()
    }

    fn is_queued(&self) -> bool {
        self.state.load(SeqCst) == QUEUED
    }

    fn urgency(&self) -> &Urgency {
        &self.urgency
    }

    fn pool(&self) -> Option<Arc<Pool>> {
        self.pool.upgrade()
    }

    fn is_for_caller(&self) -> bool {
        self.is_for_caller
    }

    fn run(self: Arc<Self>, fiber: &Fiber) -> bool {
        let cancel = Cancel::new(Some(&self.cancel), None, None);
        let context = Inherited {
            named: &self.name,
            cancel: Some(&cancel),
            locals: None,
            urgency: Some(&self.urgency),
        };
        let ended = Activation::new(context, None).run(fiber, || {
            let span = fiber.span(|| Origin::Background);
            let advance = || panic::catch_unwind(AssertUnwindSafe(|| self.advance(Cx::of(fiber))));
            match (!self.cancel.is_set()).then(advance) {
                None => self.end(Err(Error::cancelled())),
                Some(Err(payload)) => self.end(Err(Error::from_panic(payload))),
                Some(Ok(Poll::Ready(value))) => self.end(Ok(value)),
                Some(Ok(Poll::Pending)) => {
                    // Queued again at rank 0, one that woke itself would keep out everything else.
                    if fiber.rank() == 0 && self.state.load(Relaxed) == WOKEN {
                        let _ = fiber.yield_now(Location::caller());
                    }
                    span.map(|span| span.end(true));
                    return false;
                }
            }
            true
        });
        let next = |state| Some(if state == WOKEN { QUEUED } else { PARKED });
        if !ended && self.state.fetch_update(SeqCst, SeqCst, next) == Ok(WOKEN) {
            self.queue_again();
        }
        // Another worker may have ended it by now, which would make this the result's last owner.
        discard(self);
        ended
    }

    fn wake(self: Arc<Self>) {
        Wake::wake(self);
    }
}

/// A background job being set up, from [`Handle::background`](crate::Handle::background).
#[must_use = "the job is started by `spawn`"]
pub struct BackgroundBuilder {
    pub(super) pool: Weak<Pool>,
    pub(super) name: JobName,
    pub(super) priority: Priority,
    pub(super) is_for_caller: bool,
}

impl BackgroundBuilder {
    /// Puts the job ahead of or behind other background jobs. Frames go before them all.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Runs the job on the thread that built the system, during or at the end of its next call or
    /// [`pump`](crate::JobSystem::pump). Awaiting such a job is how a future hops to the main thread.
    /// Keep it short: it goes ahead of the frame, and no call waits for it to end.
    pub fn main_thread(self) -> Self {
        Self { is_for_caller: true, ..self }
    }

    /// Queues `job`. It and its children get a worker when frames leave one free, and for one turn
    /// every few milliseconds in any case. A turn lasts until it waits, so a long job should call
    /// [`Cx::yield_now`] every 100 µs or so.
    pub fn spawn<T: Send + 'static>(
        self,
        job: impl FnOnce(&Cx) -> T + Send + 'static,
    ) -> BackgroundJob<T> {
        self.submit(Body::Closure(Box::new(job)))
    }

    /// As [`Self::spawn`], for a future. While it is pending it holds no stack and does not count
    /// against the cap, and cancelling it drops it.
    pub fn spawn_future<F>(self, future: F) -> BackgroundJob<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.submit(Body::Future(Box::pin(future)))
    }

    fn submit<T: Send + 'static>(self, body: Body<T>) -> BackgroundJob<T> {
        let pool = self.pool.upgrade();
        let rank = 1 + Priority::High as u8 - self.priority as u8;
        let shared = Arc::new(Shared {
            name: self.name,
            urgency: Urgency::new(if self.is_for_caller { 0 } else { rank }),
            is_for_caller: self.is_for_caller,
            state: AtomicU8::new(QUEUED),
            cancel: pool
                .as_ref()
                .map(|pool| CancelFlag::under(pool.background.cancel.clone()))
                .unwrap_or_default(),
            pool: self.pool,
            body: Mutex::new(Some(body)),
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

    /// Waits for the result and takes it. The job starts regardless of the cap, and becomes as urgent
    /// as the waiter: if that is a frame's job or a thread, it goes before all other background work.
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
        if let Some(pool) = self.0.pool.upgrade().filter(|_| !self.is_finished()) {
            let needs_the_caller = pool.limits.workers == 1 || self.0.is_for_caller;
            if job.is_none() && needs_the_caller && pool.caller == thread_address() {
                return Err(self.refusal("needs the thread that would block; wait inside `enter`"));
            }
            pool.note_wait_for(self.0.clone(), job.map(Cx::fiber));
        }
        wait(job, &self.0.ended, Rule::Positive, Awaited::BackgroundJob, timeout)?;
        self.take()
    }

    /// As [`Self::wait`], from a future on any executor. If that is one of ours, the job becomes as
    /// urgent as it.
    pub async fn wait_async(&self) -> Result<T> {
        if let Some(pool) = self.0.pool.upgrade() {
            Fiber::with_current(|fiber| pool.note_wait_for(self.0.clone(), Some(fiber)));
        }
        self.0.ended.pass_async(Rule::Positive, Some).await;
        self.take()
    }

    fn take(&self) -> Result<T> {
        self.try_take().unwrap_or_else(|| Err(self.refusal("has already given its result")))
    }

    fn refusal(&self, text: &'static str) -> Error {
        Error::new(ErrorKind::InvalidCall, text).in_job(Some(self.0.name.clone()))
    }

    /// Drops the job if it has not started, or is a future. Otherwise its waits and yields fail from now on.
    pub fn cancel(&self) {
        self.0.cancel.set();
        Wake::wake(self.0.clone());
        if self.0.claim() {
            self.0.end(Err(Error::cancelled()));
            self.0
                .pool
                .upgrade()
                .inspect(|pool| pool.background.note_end(Arc::as_ptr(&self.0).addr()));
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
