//! One background job, from its builder to its result.
#![allow(unsafe_code)]

use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::backlog::{Backlog, Entry, Urgency, promote};
use super::service::Background;
use crate::base::atomic::{AtomicBool, AtomicUsize, Relaxed, SeqCst};
use crate::base::error::{Error, ErrorKind, Result, discard};
use crate::base::event::Origin;
use crate::base::name::JobName;
use crate::base::threading::{Mutex, thread_id};
use crate::context::Cx;
use crate::graph::Priority;
use crate::sync::{Waiter, wait};
use crate::worker::{
    Activation, Awaited, Cancel, CancelFlag, Inherited, Local, RootJob, Rule, Schedule, Task,
    WaitFuture, WaitQueue, Wake, Worker,
};

/// What the task of a background future carries.
struct Requeue(Arc<dyn Entry>);

impl Schedule for Requeue {
    unsafe fn schedule(this: NonNull<Self>, _: Wake) {
        // SAFETY: the task is ours until the job is queued.
        let entry = unsafe { this.as_ref() }.0.clone();
        entry.backlog().push_woken(entry.clone());
        discard(entry);
    }
}

enum Body<T> {
    Closure(Box<dyn FnOnce(&Cx) -> T + Send>),
    Future(Pin<Box<dyn Future<Output = T> + Send>>),
}

struct Shared<T> {
    name: JobName,
    service: Weak<Background>,
    backlog: Arc<Backlog>,
    urgency: Urgency,
    is_queued: AtomicBool,
    cancel: Arc<CancelFlag>,
    body: Mutex<Option<Body<T>>>,
    /// For a future. Whoever clears `is_queued` owns the task.
    task: Mutex<Option<Task<Requeue>>>,
    waker: OnceLock<Waker>,
    result: Mutex<Option<Result<T>>>,
    ended: WaitQueue,
}

impl<T> Shared<T> {
    /// For whoever has the job to run.
    fn end(&self, result: Result<T>) {
        let (unrun, task) = (self.body.lock().take(), self.task.lock().take());
        discard(unrun);
        // SAFETY: we own it, and it is on the heap.
        task.inspect(|task| unsafe { task.finish(None) });
        *self.result.lock() = Some(result.map_err(|error| error.in_job(Some(self.name.clone()))));
        self.ended.signal(Rule::Positive, |_| Some(1));
    }

    fn leave_backlog(&self) {
        self.backlog.live.signal(Rule::Zero, |live| live.checked_sub(1));
    }

    fn advance(&self, cx: &Cx) -> Poll<T> {
        let body = self.body.lock().take();
        match body.expect("a queued job has its body") {
            Body::Closure(job) => Poll::Ready(job(cx)),
            Body::Future(mut future) => {
                let waker = self.waker.get().expect("a future has a waker");
                let polled = future.as_mut().poll(&mut Context::from_waker(waker));
                *self.body.lock() = Some(Body::Future(future));
                polled
            }
        }
    }

    /// Returns whether the job has ended.
    fn take_turn(&self, worker: &Worker, cancel: &Cancel<'_>) -> bool {
        let span = worker.span(|| Origin::Background);
        let advance = || panic::catch_unwind(AssertUnwindSafe(|| self.advance(Cx::of(worker))));
        match (!self.cancel.is_set()).then(advance) {
            None => self.end(Err(Error::cancelled())),
            Some(Err(payload)) => self.end(Err(Error::from_panic(payload))),
            Some(Ok(Poll::Ready(value))) if cancel.hides_a_loss() => {
                discard(value);
                self.end(Err(Error::lost_futures()));
            }
            Some(Ok(Poll::Ready(value))) => self.end(Ok(value)),
            Some(Ok(Poll::Pending)) => return (span.map(|span| span.end(true)), false).1,
        }
        true
    }
}

impl<T> RootJob for Shared<T> {
    fn run(self: Arc<Self>, worker: &Worker) {
        let urgency = Local { value: &self.urgency, outer: None };
        let has_ended = Cancel::with(Some(&self.cancel), None, None, |cancel| {
            let inherited =
                Inherited { named: &self.name, cancel: Some(cancel), locals: Some(&urgency) };
            worker.run_as(Activation::new(inherited, None), || self.take_turn(worker, cancel))
        });
        self.backlog.note_stop();
        if has_ended {
            worker.counts().jobs.bump();
            self.leave_backlog();
        } else {
            let task = self.task.lock().expect("only a future is pending");
            // SAFETY: we have just polled it.
            unsafe { task.park(worker) };
        }
        // This may be the result's last owner.
        discard(self);
    }
}

impl<T: Send> Entry for Shared<T> {
    fn is_queued(&self) -> &AtomicBool {
        &self.is_queued
    }

    fn urgency(&self) -> &Urgency {
        &self.urgency
    }

    fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    fn drop_unrun(&self) {
        self.end(Err(Error::cancelled()));
        self.leave_backlog();
    }
}

/// A background job being set up, from [`Handle::background`](crate::Handle::background).
#[must_use = "the job is started by `spawn`"]
pub struct BackgroundBuilder {
    service: Weak<Background>,
    name: JobName,
    priority: Priority,
    is_for_main_thread: bool,
}

impl BackgroundBuilder {
    pub(crate) fn new(service: Weak<Background>, name: JobName) -> Self {
        Self { service, name, priority: Priority::Normal, is_for_main_thread: false }
    }

    /// Puts the job ahead of or behind other background jobs. Frames go before them all.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Runs the job on the thread that built the system, during or at the end of its next call or
    /// [`pump`](crate::JobSystem::pump). Awaiting such a job is how a future hops to the main thread.
    ///
    /// Keep it short: once it has started, that call returns only when it has ended. A future may stay
    /// pending from call to call, so use [`Self::spawn_future`] for work that waits for later frames.
    pub fn main_thread(self) -> Self {
        Self { is_for_main_thread: true, ..self }
    }

    /// Queues `job`. It and its children run on background threads, which the kernel stops when a
    /// frame needs the core. It need not yield; doing so lets other background jobs have its thread.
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
        let service = self.service.upgrade();
        let backlog = match &service {
            Some(service) if self.is_for_main_thread => service.main_thread.clone(),
            Some(service) => service.threads.clone(),
            None => Arc::new(Backlog::new(0)),
        };
        let is_future = matches!(body, Body::Future(_));
        let (is_queued, task, waker, result) = Default::default();
        let shared = Arc::new(Shared {
            name: self.name,
            service: self.service,
            urgency: Urgency::new(1 + Priority::High as u8 - self.priority as u8),
            is_queued,
            cancel: backlog.shutdown.child(),
            backlog,
            body: Mutex::new(Some(body)),
            task,
            waker,
            result,
            ended: WaitQueue::new(0),
        });
        if is_future {
            // SAFETY: the task keeps the job alive, and the job its backlog.
            let task = unsafe { Task::new(None, &shared.backlog.futures, Requeue(shared.clone())) };
            shared.waker.get_or_init(|| Waker::clone(&task.waker()));
            *shared.task.lock() = Some(task);
        }
        let start = |service: Arc<Background>| {
            if !self.is_for_main_thread {
                service.start_threads()?;
            }
            Ok(shared.backlog.submit(shared.clone()))
        };
        let too_late =
            || Error::new(ErrorKind::Cancelled, "was spawned after its system was dropped");
        match service.map_or(Ok(false), start) {
            Ok(true) => {}
            Ok(false) => shared.end(Err(too_late())),
            Err(error) => shared.end(Err(error)),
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
        let service = self.0.service.upgrade().filter(|_| !self.is_finished());
        let urgent_waits =
            service.as_ref().map(|service| self.hasten(service, job)).transpose()?.flatten();
        urgent_waits.inspect(|waits| _ = waits.fetch_add(1, Relaxed));
        let waited = wait(job, &self.0.ended, Rule::Positive, Awaited::BackgroundJob, timeout);
        urgent_waits.inspect(|waits| _ = waits.fetch_sub(1, Relaxed));
        waited.and_then(|()| self.take())
    }

    /// Sees that the job gets to run. Returns the count of waits that this one belongs to, if any.
    fn hasten<'a>(
        &self,
        service: &'a Background,
        waiter: Option<&Cx>,
    ) -> Result<Option<&'a AtomicUsize>> {
        let is_for_main_thread = Arc::ptr_eq(&self.0.backlog, &service.main_thread);
        let blocks = waiter.is_none_or(|cx| cx.0.is_sealed());
        if blocks && is_for_main_thread && service.caller == thread_id() {
            return Err(self.refusal("needs the thread that would block; wait inside `enter`"));
        }
        let urgency = waiter.and_then(|cx| cx.fiber().top().local());
        promote(self.0.clone(), urgency);
        if blocks {
            service.release_lockstep(Duration::ZERO);
        }
        Ok((urgency.is_none() && !is_for_main_thread).then_some(&service.urgent_waits))
    }

    /// As [`Self::wait`], from a future on any executor. If that is one of ours, the job becomes as
    /// urgent as it.
    pub async fn wait_async(&self) -> Result<T> {
        Cx::peek(|cx| promote(self.0.clone(), cx.fiber().top().local()));
        WaitFuture::new(&self.0.ended, Rule::Positive, Some).await;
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
        self.0.waker.get().inspect(|waker| waker.wake_by_ref());
        if self.0.is_queued.swap(false, SeqCst) {
            self.0.drop_unrun();
        }
    }
}

impl<T> fmt::Debug for BackgroundJob<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BackgroundJob").field(&self.0.name).finish()
    }
}
