//! A look at every fiber of some pools, with their workers held still.
#![allow(unsafe_code)]

use std::any::Any;

use crate::base::backtrace::Backtrace;
use crate::base::biased::{Biased, VisitorGuard};
use crate::base::error::Error;
use crate::base::list::List;
use crate::base::name::JobName;
use crate::worker::fiber::activation::Activation;
use crate::worker::fiber::control_block::Fiber;
use crate::worker::fiber::wait::{Awaited, Site, Wait};
use crate::worker::sched::pool::Pool;

/// Room for a snapshot, made ahead so that taking one allocates nothing.
pub(crate) struct Snapshotter<'a>(Vec<VisitorGuard<'a, List<Fiber>>>);

impl<'a> Snapshotter<'a> {
    pub fn new(workers: usize) -> Self {
        Self(Vec::with_capacity(workers))
    }

    /// During `f`, no job of `pools` starts, ends or resumes, though running jobs run on and may park
    /// (W4). It must not run any of the user's code. The pools' workers are numbered in a row.
    pub fn with<R>(
        &mut self,
        pools: impl Iterator<Item = &'a Pool>,
        f: impl FnOnce(Snapshot<'_>) -> R,
    ) -> R {
        let mut pools = pools.peekable();
        let first_worker = pools.peek().map_or(0, |pool| pool.limits.first_worker);
        let workers = pools.flat_map(|pool| &pool.workers);
        Biased::visit_all(workers.map(|worker| &**worker.live_fibers), &mut self.0);
        let result = f(Snapshot { workers: &self.0, first_worker });
        self.0.clear();
        result
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Snapshot<'a> {
    workers: &'a [VisitorGuard<'a, List<Fiber>>],
    first_worker: usize,
}

impl<'a> Snapshot<'a> {
    pub fn jobs(self) -> impl Iterator<Item = FiberView<'a>> + Clone {
        self.workers.iter().zip(self.first_worker..).flat_map(|(fibers, worker)| {
            // SAFETY: W4.
            fibers.iter().filter_map(move |fiber| unsafe {
                let fiber = fiber.as_ref();
                Some(FiberView {
                    worker,
                    id: fiber.id(),
                    fiber,
                    top: fiber.try_top()?,
                    wait: Wait::of(fiber),
                    is_blocked: fiber.is_blocked.get(),
                })
            })
        })
    }
}

/// One fiber that is inside a job.
#[derive(Clone, Copy)]
pub(crate) struct FiberView<'a> {
    pub worker: usize,
    pub id: usize,
    fiber: &'a Fiber,
    top: &'a Activation<'a>,
    wait: Option<&'a Wait<'a>>,
    /// Whether it waits and keeps its thread.
    pub is_blocked: bool,
}

impl FiberView<'_> {
    pub fn name(&self) -> JobName {
        self.top.inherited.named.name()
    }

    pub fn local<T: Any>(&self) -> Option<&T> {
        self.top.local()
    }

    /// What the job is parked on.
    pub fn awaited(&self) -> Option<Awaited> {
        self.wait.map(|wait| wait.awaited)
    }

    pub fn site(&self) -> Option<Site> {
        self.wait?.site
    }

    /// It is empty unless the job waits.
    pub fn backtrace(&self) -> Backtrace {
        // SAFETY: W4: the fiber cannot leave its wait during a snapshot.
        self.wait.map(|_| unsafe { self.fiber.backtrace() }).unwrap_or_default()
    }

    /// Whether it waits for a signal that has not come.
    pub fn waits_for_a_signal(&self) -> bool {
        self.wait.is_some_and(|wait| wait.awaited != Awaited::Sleep && wait.is_open())
    }

    /// As that, but not on behalf of its futures.
    pub fn waits_for_a_primitive(&self) -> bool {
        self.waits_for_a_signal()
            && !matches!(self.awaited(), Some(Awaited::Futures | Awaited::Gate))
    }

    /// Whether it has no parent: it is the closure given to `enter`, say.
    pub fn is_root(&self) -> bool {
        self.top.is_root()
    }

    pub fn is_under_seal(&self) -> bool {
        self.top.is_under_seal()
    }

    pub fn is_under_failure(&self) -> bool {
        self.top.is_under_failure()
    }

    /// How many rounds ago its wait was first asked this. `round` is above zero.
    pub fn age(&self, round: u32) -> u32 {
        let Some(wait) = self.wait else { return 0 };
        wait.seen_in.update(|seen_in| if seen_in == 0 { round } else { seen_in });
        round - wait.seen_in.get()
    }

    /// The address of something that must be released before this job can go on.
    pub fn needs(&self) -> Option<usize> {
        self.wait?.needs()
    }

    /// Whether its wait ends by itself in the end.
    pub fn has_timer(&self) -> bool {
        self.wait.is_some_and(|wait| wait.has_timer.get())
    }

    /// The addresses, as `needs` gives them, of what is not released until this job goes on.
    pub fn holds(&self) -> impl Iterator<Item = usize> + use<'_> {
        self.top.counts_held().chain([self.id])
    }

    /// Ends the job's wait with `error`, unless its signal has come.
    pub fn fail(&self, error: Error) {
        // SAFETY: W4: the fiber cannot leave its wait during a snapshot.
        self.wait.inspect(|wait| unsafe { wait.interrupt(Some(error)) });
    }
}
