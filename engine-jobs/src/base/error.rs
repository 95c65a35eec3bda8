//! The one error type.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;

use super::name::JobName;

/// A `Result` whose error is this crate's [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a job declared with `try_run` may fail with: any error converts into it through `?`.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What a panic carries.
pub(crate) type Payload = Box<dyn Any + Send>;

/// Why something failed. Its text names the job concerned, where there is one.
pub struct Error {
    kind: ErrorKind,
    job: Option<JobName>,
    text: Cow<'static, str>,
    cause: Option<BoxError>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A job panicked.
    Panicked,
    /// A job returned an error of its own, which is the [`source`](std::error::Error::source).
    Failed,
    /// The job, its group or its frame was cancelled, or passed its deadline.
    Cancelled,
    /// A wait reached its timeout.
    TimedOut,
    /// A wait could never have ended.
    Deadlock,
    /// A pool reached its limit; the text names the setting to raise.
    OverBudget,
    /// The graph has a cycle, an id or a value from another graph, or a job whose borrows clash.
    InvalidGraph,
    /// A setting of the builder makes no sense.
    InvalidSetting,
    /// The call cannot be made from here: the `JobSystem` inside a job, or a wait during a panic.
    InvalidCall,
    /// The operating system refused a thread or memory.
    System,
}

impl Error {
    /// `text` follows the job's name, if one is added.
    pub(crate) fn new(kind: ErrorKind, text: impl Into<Cow<'static, str>>) -> Self {
        Self { kind, job: None, text: text.into(), cause: None }
    }

    pub(crate) fn in_job(mut self, job: Option<JobName>) -> Self {
        self.job = self.job.or(job);
        self
    }

    pub(crate) fn caused_by(self, cause: impl Into<BoxError>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "was cancelled")
    }

    pub(crate) fn timed_out() -> Self {
        Self::new(ErrorKind::TimedOut, "timed out")
    }

    pub(crate) fn lost_futures() -> Self {
        let text = "was cancelled, and its scope's futures were dropped; call `check_cancelled` after the scope";
        Self::new(ErrorKind::Cancelled, text)
    }

    /// Fails the job from where no error can be returned, by unwinding to it, unless it is failing already.
    pub(crate) fn raise(self) {
        if cfg!(panic = "abort") {
            eprintln!("engine-jobs: {self}");
        }
        if !std::thread::panicking() {
            std::panic::resume_unwind(Box::new(self));
        }
    }

    pub(crate) fn from_panic(payload: Payload) -> Self {
        let payload = match payload.downcast::<Self>() {
            Ok(raised) => return *raised,
            Err(payload) => payload,
        };
        let message = (payload.downcast_ref::<&str>().copied())
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
            .unwrap_or("(not a string)");
        let error = Self::new(ErrorKind::Panicked, format!("panicked: {message}"));
        discard(payload);
        error
    }

    /// Our own errors pass through a job's `?` with their kind intact.
    pub(crate) fn from_job(error: BoxError) -> Self {
        match error.downcast::<Self>() {
            Ok(ours) => *ours,
            Err(theirs) => Self::new(ErrorKind::Failed, "failed").caused_by(theirs),
        }
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The name of the job concerned. A job's children go by its name.
    pub fn job(&self) -> Option<&str> {
        self.job.as_deref()
    }
}

/// Drops a user's value where unwinding would tear through the scheduler.
pub(crate) fn discard<T>(value: T) {
    let dropping = std::panic::AssertUnwindSafe(|| drop(value));
    if let Err(payload) = std::panic::catch_unwind(dropping) {
        // Its destructor might panic in turn.
        std::mem::forget(payload);
    }
}

/// Calls `f`, which has fibers and lists in hand that no unwinding could put back in order.
#[inline(always)]
pub(crate) fn abort_on_unwind(f: impl FnOnce()) {
    struct Abort;
    impl Drop for Abort {
        fn drop(&mut self) {
            eprintln!("engine-jobs: a panic outside any job has reached the scheduler");
            std::process::abort();
        }
    }
    let abort = Abort;
    f();
    std::mem::forget(abort);
}

/// Lets `?` pass a job's own error out of [`try_enter`](crate::JobSystem::try_enter).
impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        Self::from_job(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(job) = &self.job {
            write!(f, "job {job:?} ")?;
        }
        f.write_str(&self.text)?;
        self.cause.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}

// `main` and `unwrap` print this form, so it reads as well as the other.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}
