//! One visit of the calling thread to the workers.

use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use crate::background::Background;
use crate::base::error::{Error, Result};
use crate::base::event::Origin;
use crate::base::name::JobName;
use crate::context::Cx;
use crate::graph::{Frame, FrameGraph, GraphCache, Pipeline};
use crate::jobs::CancelToken;
use crate::worker::{Activation, Cancel, Inherited, Worker};

/// One call of a [`JobSystem`](crate::JobSystem) that can be cancelled, from [`JobSystem::cancellable`](crate::JobSystem::cancellable).
///
/// Cancelling ends the waits of its jobs with an error and skips the graph's jobs that have not
/// started. The call still returns only when the started ones have ended.
#[must_use]
pub struct Cancellable<'a> {
    caller: &'a Worker,
    background: &'a Background,
    token: Option<&'a CancelToken>,
    deadline: Option<Instant>,
}

impl<'a> Cancellable<'a> {
    pub(super) fn new(caller: &'a Worker, background: &'a Background) -> Self {
        Self { caller, background, token: None, deadline: None }
    }

    /// Lets `token` cancel the call.
    pub fn token(self, token: &'a CancelToken) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Cancels the call at `deadline`. Each job of a graph then reads the clock before it starts.
    pub fn deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// As [`JobSystem::run`](crate::JobSystem::run).
    pub fn run<S>(self, frame: &mut Frame<'_, S, impl Sized>, state: &mut S) -> Result<()> {
        self.frame(|cx| frame.run(cx, state, false))
    }

    /// As [`JobSystem::run_declared`](crate::JobSystem::run_declared).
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

    /// As [`JobSystem::step`](crate::JobSystem::step).
    pub fn step<S>(self, pipeline: &mut Pipeline<'_, S>) -> Result<()> {
        self.frame(|cx| pipeline.advance(cx, true))
    }

    /// As [`JobSystem::enter`](crate::JobSystem::enter).
    pub fn enter<R>(self, job: impl FnOnce(&Cx) -> R) -> Result<R> {
        let (mut job, mut value) = (Some(job), None);
        self.enter_erased(&mut |cx| value = job.take().map(|job| job(cx)))?;
        Ok(value.expect("the job has run"))
    }

    fn enter_erased(self, job: &mut dyn FnMut(&Cx)) -> Result<()> {
        self.call("enter", &mut |cx| {
            let _span = cx.0.span(|| Origin::Enter);
            cx.0.on_main_stack(|| job(cx))
        })
    }

    pub(super) fn frame(self, mut run: impl FnMut(&Cx) -> Result<()>) -> Result<()> {
        self.call("frame", &mut run)
    }

    fn call(self, name: &'static str, root: &mut Root<'_>) -> Result<()> {
        self.background.check_process()?;
        let (name, flag) = (JobName::from(name), self.token.map(|token| &*token.0));
        let (caller, mut outcome) = (self.caller, Ok(()));
        caller.call(true, &mut || {
            outcome = Cancel::with(flag, self.deadline, None, |cancel| {
                let cancel = (flag.is_some() || self.deadline.is_some()).then_some(cancel);
                let job = Activation::new(Inherited { named: &name, cancel, locals: None }, None);
                run_root(caller, job, root)
            });
            self.background.end_call(caller);
        })?;
        outcome
    }
}

type Root<'a> = dyn FnMut(&Cx) -> Result<()> + 'a;

/// Runs `root` as `job`, which has no parent, and turns a panic or lost work into an error.
pub(super) fn run_root(worker: &Worker, job: Activation<'_>, root: &mut Root<'_>) -> Result<()> {
    let Inherited { named, cancel, .. } = job.inherited;
    let run = || {
        root(Cx::of(worker))?;
        match cancel.is_some_and(Cancel::hides_a_loss) {
            true => Err(worker.fiber().blame(Error::lost_futures())),
            false => Ok(()),
        }
    };
    worker.run_as(job, || {
        let failure = |payload| Err(Error::from_panic(payload).in_job(Some(named.name())));
        panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(failure)
    })
}
