//! A look at every fiber from outside, with the workers held still.

use std::ptr;

use crate::base::atomic::{Acquire, Relaxed};
use crate::base::biased::VisitorGuard;
use crate::base::error::Error;
use crate::base::list::List;
use crate::base::name::JobName;
use crate::worker::fiber::activation::Activation;
use crate::worker::fiber::cancel::EVERY_WAIT;
use crate::worker::fiber::control_block::Fiber;
use crate::worker::sched::pool::{Pool, WorkerShared};
use crate::worker::sched::wait::{Awaited, Site, Wait};

/// While this exists no job starts, ends or resumes, though running jobs run on and may park (W4).
pub(crate) struct Snapshot<'a> {
    pool: &'a Pool,
    rosters: &'a [VisitorGuard<'a, List<Fiber>>],
}

/// One fiber that is inside a job.
#[derive(Clone, Copy)]
pub(crate) struct FiberView<'a> {
    pub worker: usize,
    pool: &'a Pool,
    fiber: *const Fiber,
    top: &'a Activation<'a>,
    wait: Option<&'a Wait<'a>>,
}

/// Room for a census, made ahead so that taking one allocates nothing.
pub(crate) struct Snapshotter<'a> {
    pool: &'a Pool,
    rosters: Vec<VisitorGuard<'a, List<Fiber>>>,
}

impl<'a> Snapshotter<'a> {
    pub fn new(pool: &'a Pool) -> Self {
        Self { pool, rosters: Vec::with_capacity(pool.workers.len()) }
    }

    /// `f` must not run any of the user's code.
    pub fn survey<R>(&mut self, f: impl FnOnce(&Snapshot<'_>) -> R) -> R {
        self.rosters.extend(
            self.pool.workers.iter().map(|shared: &WorkerShared| shared.live_fibers.visit()),
        );
        let result = f(&Snapshot { pool: self.pool, rosters: &self.rosters });
        self.rosters.clear();
        result
    }
}

impl Snapshot<'_> {
    pub fn caller_is_blocked(&self) -> bool {
        self.pool.caller_is_blocked.load(Relaxed)
    }

    pub fn jobs(&self) -> impl Iterator<Item = FiberView<'_>> {
        self.rosters.iter().enumerate().flat_map(move |(worker, live_fibers)| {
            live_fibers.iter().filter_map(move |fiber| {
                let fiber = fiber.as_ptr().cast_const();
                // SAFETY: W4.
                let (top, wait) = unsafe {
                    (
                        (*fiber).top.get().as_ref()?,
                        (*fiber).wait.load(Acquire).cast::<Wait<'_>>().as_ref(),
                    )
                };
                Some(FiberView { worker, pool: self.pool, fiber, top, wait })
            })
        })
    }
}

impl FiberView<'_> {
    pub fn name(&self) -> JobName {
        self.top.context.named.name()
    }

    /// What the job is parked on, and where.
    pub fn waits_for(&self) -> Option<(Awaited, Option<Site>)> {
        self.wait.map(|wait| (wait.awaited, wait.site))
    }

    /// Whether it is background work that no frame is waiting for.
    pub fn is_unhurried(&self) -> bool {
        self.top.context.urgency.is_some_and(|urgency| urgency.rank.load(Relaxed) > 0)
    }

    /// Whether this is only the caller, waiting for its frame.
    pub fn is_frame(&self) -> bool {
        self.wait.is_some_and(|wait| matches!(wait.awaited, Awaited::Frame))
    }

    /// Whether it waits for a signal that has not come.
    pub fn waits_for_a_signal(&self) -> bool {
        let wait = self.wait.filter(|wait| !matches!(wait.awaited, Awaited::Sleep));
        wait.and_then(|wait| wait.leaf).is_some_and(|leaf| leaf.waiter.is_queued())
    }

    /// Whether this is the closure given to `enter`, or the caller's side of a frame.
    pub fn is_root(&self) -> bool {
        self.top.parent.is_none()
    }

    /// How many times this same wait has been aged.
    pub fn age(&self) -> u32 {
        self.wait.map_or(0, |wait| wait.age.get()[0])
    }

    /// How many of those came after a failure of a job that it belongs with.
    pub fn age_under_failure(&self) -> u32 {
        self.wait.map_or(0, |wait| wait.age.get()[1])
    }

    pub fn grow_older(&self) {
        let Some(wait) = self.wait else { return };
        let [age, under_failure] = wait.age.get().map(|age| age.saturating_add(1));
        let is_under_failure = self.waits_for_a_signal() && self.top.is_under_failure();
        wait.age.set([age, if is_under_failure { under_failure } else { 0 }]);
    }

    /// The address of something that must be released before this job can go on.
    pub fn needs(&self) -> Option<usize> {
        let wait = self.wait?;
        match wait.awaited {
            Awaited::Children(group) => Some(group.addr()),
            _ if !self.waits_for_a_signal() || wait.leaf?.deadline.is_some() => None,
            Awaited::Counter | Awaited::ForeignTask => Some(ptr::from_ref(wait.leaf?.queue).addr()),
            // SAFETY: the parked fiber borrows the mutex.
            Awaited::Mutex(holder) => Some(unsafe { (*holder).load(Relaxed) }),
            _ => None,
        }
    }

    /// The addresses, as `needs` gives them, of what is not released until this job goes on.
    pub fn holds(&self) -> impl Iterator<Item = usize> {
        // SAFETY: W4.
        std::iter::successors(Some(self.top), |activation| unsafe { activation.below.as_ref() })
            .flat_map(|activation| [activation.group.addr(), activation.counter.addr()])
            .filter(|&address| address != 0)
            .chain([self.fiber.addr()])
    }

    /// Has the job's worker end the wait with `error`, unless its signal comes first.
    pub fn fail(&self, error: Error) {
        self.wait.inspect(|wait| wait.verdict.set(Some(Box::new(error))));
        self.pool.review(self.worker, EVERY_WAIT);
    }
}
