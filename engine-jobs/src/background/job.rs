//! One background job, from its builder to its result.
#![allow(unsafe_code)]

use std::fmt;
use std::panic::{self, AssertUnwindSafe};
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
    }
}

/// Runs a closure, or polls a future, and leaves any value where the job's handle finds it. It is all of a
/// job that may be code of a dynamic library, and is dropped before the job counts as ended.
type Body = Box<dyn FnMut(&Cx, &Waker) -> Poll<Result<()>> + Send>;

type Output<T> = Arc<Mutex<Option<T>>>;

fn body_of<T: Send + 'static>(
    output: Output<T>,
    mut advance: impl FnMut(&Cx, &Waker) -> Poll<T> + Send + 'static,
) -> Body {
    Box::new(move |cx, waker| {
        let advance = || advance(cx, waker).map(|value| *output.lock() = Some(value));
        panic::catch_unwind(AssertUnwindSafe(advance)).map_or_else(
            |payload| Poll::Ready(Err(Error::from_panic(payload))),
            |polled| polled.map(Ok),
        )
    })
}

struct Shared {
    /// With the vtable of the copy of this crate that started it.
    this: Weak<dyn Entry>,
    name: JobName,
    service: Weak<Background>,
    backlog: Arc<Backlog>,
    urgency: Urgency,
    is_queued: AtomicBool,
    cancel: Arc<CancelFlag>,
    body: Mutex<Option<Body>>,
    /// For a future. Whoever clears `is_queued` owns the task.
    task: Mutex<Option<Task<Requeue>>>,
    waker: OnceLock<Waker>,
    result: Mutex<Option<Result<()>>>,
    ended: WaitQueue,
}

impl Shared {
    fn entry(&self) -> Arc<dyn Entry> {
        self.this.upgrade().expect("it is borrowed")
    }

    /// For whoever has the job to run.
    fn end(&self, result: Result<()>) {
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

    fn advance(&self, cx: &Cx) -> Poll<Result<()>> {
        let mut body = self.body.lock().take().expect("a queued job has its body");
        let polled = body(cx, self.waker.get().unwrap_or(Waker::noop()));
        *self.body.lock() = Some(body);
        polled
    }

    /// Returns whether the job has ended.
    fn take_turn(&self, worker: &Worker, cancel: &Cancel<'_>) -> bool {
        let span = worker.span(|| Origin::Background);
        match (!self.cancel.is_set())
            .then(|| worker.on_thread_stack_if_free(|| self.advance(Cx::of(worker))))
        {
            None => self.end(Err(Error::cancelled())),
            Some(Poll::Ready(Ok(()))) if cancel.hides_a_loss() => {
                self.end(Err(Error::lost_futures()))
            }
            Some(Poll::Ready(result)) => self.end(result),
            Some(Poll::Pending) => return (span.map(|span| span.end(true)), false).1,
        }
        true
    }
}

impl RootJob for Shared {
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
    }
}

impl Entry for Shared {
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

/// Starts jobs with the code of the copy of this crate that made it.
#[derive(Clone, Copy)]
pub(crate) struct Starter(fn(BackgroundBuilder, bool, Body) -> Arc<Shared>);

impl Default for Starter {
    fn default() -> Self {
        Self(BackgroundBuilder::start)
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
        let mut job = Some(job);
        self.submit(false, move |cx, _| Poll::Ready(job.take().expect("it runs once")(cx)))
    }

    /// As [`Self::spawn`], for a future. While it is pending it holds no stack and does not count
    /// against the cap, and cancelling it drops it.
    pub fn spawn_future<F>(self, future: F) -> BackgroundJob<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let mut future = Box::pin(future);
        self.submit(true, move |_, waker| future.as_mut().poll(&mut Context::from_waker(waker)))
    }

    fn submit<T: Send + 'static>(
        self,
        is_future: bool,
        advance: impl FnMut(&Cx, &Waker) -> Poll<T> + Send + 'static,
    ) -> BackgroundJob<T> {
        let (output, service) = (Output::default(), self.service.upgrade());
        let Starter(start) = service.map(|it| it.starter).unwrap_or_default();
        BackgroundJob(start(self, is_future, body_of(output.clone(), advance)), output)
    }

    fn start(self, is_future: bool, body: Body) -> Arc<Shared> {
        let service = self.service.upgrade();
        let backlog = match &service {
            Some(service) if self.is_for_main_thread => service.main_thread.clone(),
            Some(service) => service.threads.clone(),
            None => Arc::new(Backlog::new(0)),
        };
        let (is_queued, task, waker, result) = Default::default();
        let shared = Arc::new_cyclic(|this: &Weak<Shared>| Shared {
            this: this.clone(),
            name: self.name.to_string().into(),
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
            shared.waker.get_or_init(|| Waker::clone(&task.waker(None)));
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
        shared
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
pub struct BackgroundJob<T>(Arc<Shared>, Output<T>);

impl<T: Send + 'static> BackgroundJob<T> {
    /// Whether the job has ended, or been dropped unstarted.
    pub fn is_finished(&self) -> bool {
        self.0.ended.value() > 0
    }

    /// The result, if the job has finished and it has not been taken: its value, its panic, or
    /// `Cancelled` if it never started.
    pub fn try_take(&self) -> Option<Result<T>> {
        self.is_finished()
            .then(|| self.0.result.lock().take())?
            .map(|result| result.map(|()| self.1.lock().take().expect("it has succeeded")))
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
        promote(self.0.entry(), urgency);
        if blocks {
            service.release_lockstep(Duration::ZERO);
        }
        Ok((urgency.is_none() && !is_for_main_thread).then_some(&service.urgent_waits))
    }

    /// As [`Self::wait`], from a future on any executor. If that is one of ours, the job becomes as
    /// urgent as it.
    pub async fn wait_async(&self) -> Result<T> {
        Cx::peek(|cx| promote(self.0.entry(), cx.fiber().top().local()));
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
