//! Who waits: a job, which suspends, or a plain thread, which blocks.

use std::panic::Location;
use std::time::{Duration, Instant};

use crate::base::error::{Error, Result};
use crate::base::threading;
use crate::context::Cx;
use crate::worker::{Awaited, Rule, WaitQueue};

/// The first argument of every wait: a job's [`Cx`], or [`ThisThread`] outside jobs.
pub trait Waiter: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn job(&self) -> Option<&super::Cx>;
    }
}

/// Stands in for a [`Cx`] on the game thread between frames, or on any other thread. The wait then
/// blocks the thread. It does inside a job too, and fails if other work needs that thread and nothing moves.
///
/// ```
/// # use engine_jobs::{FiberEvent, ThisThread};
/// let loaded = FiberEvent::new();
/// std::thread::scope(|s| {
///     s.spawn(|| loaded.set());
///     loaded.wait(&ThisThread)
/// })?;
/// # Ok::<(), engine_jobs::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ThisThread;

impl Waiter for Cx {}
impl Waiter for ThisThread {}
impl<W: Waiter> Waiter for &W {}

impl sealed::Sealed for Cx {
    #[inline]
    fn job(&self) -> Option<&Cx> {
        Some(self)
    }
}

impl sealed::Sealed for ThisThread {
    fn job(&self) -> Option<&Cx> {
        None
    }
}

impl<W: Waiter> sealed::Sealed for &W {
    #[inline]
    fn job(&self) -> Option<&Cx> {
        W::job(self)
    }
}

pub(super) fn blame(job: Option<&Cx>, error: Error) -> Error {
    match job {
        Some(cx) => cx.fiber().blame(error),
        None => error,
    }
}

#[inline(always)]
#[track_caller]
pub(crate) fn wait(
    job: Option<&Cx>,
    queue: &WaitQueue,
    rule: Rule,
    awaited: Awaited,
    timeout: Option<Duration>,
) -> Result<()> {
    let until = timeout.and_then(|timeout| threading::now().checked_add(timeout));
    match job {
        Some(cx) => cx.0.wait_on(queue, rule, awaited, until, Location::caller()),
        None => block(queue, rule, awaited, until),
    }
}

#[track_caller]
fn block(queue: &WaitQueue, rule: Rule, awaited: Awaited, until: Option<Instant>) -> Result<()> {
    let site = Location::caller();
    let in_job = |cx: &Cx| cx.0.sealed(false, || cx.0.wait_on(queue, rule, awaited, until, site));
    Cx::peek(in_job).unwrap_or_else(|| {
        let has_passed = queue.try_pass(rule) || queue.block_thread(rule, until);
        has_passed.then_some(()).ok_or_else(Error::timed_out)
    })
}
