//! A job's side of a wait: what it waits for, and how that ends.

use std::cell::Cell;
use std::panic::Location;
use std::ptr;
use std::time::Instant;

use super::job::JoinGroup;
use super::worker::Worker;
use crate::base::atomic::AtomicUsize;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::list::{Linked, Links};
use crate::worker::fiber::cancel::{NO_BUCKET, earliest};
use crate::worker::fiber::control_block::Fiber;
use crate::worker::fiber::wait_queue::{Rule, Target, WaitNode, WaitQueue};

/// The line of the user's code that waits.
pub(crate) type Site = &'static Location<'static>;

/// What a parked fiber is waiting for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Frame,
    Children(*const JoinGroup),
    Counter,
    /// A counter whose waiter would only wait again if its wait failed.
    ForeignTask,
    /// Points to the mutex's record of which fiber holds it.
    Mutex(*const AtomicUsize),
    Event,
    AutoResetEvent,
    Semaphore,
    Sleep,
    Turn,
    Gate,
    BackgroundJob,
    Future,
    Futures,
    #[cfg(feature = "io")]
    Blocking,
    Room,
}

impl Awaited {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Frame => "its jobs",
            Self::Children(_) => "its children",
            Self::Counter | Self::ForeignTask => "a FiberCounter",
            Self::Mutex(_) => "a FiberMutex",
            Self::Event => "a FiberEvent",
            Self::AutoResetEvent => "a FiberAutoResetEvent",
            Self::Semaphore => "a FiberSemaphore",
            Self::Sleep => "the end of a sleep",
            Self::Gate => "its gate or future",
            Self::BackgroundJob => "a background job",
            Self::Futures => "the futures that it spawned",
            #[cfg(feature = "io")]
            Self::Blocking => "a blocking call",
            Self::Future => "a future",
            Self::Turn => "its turn",
            Self::Room => "room to spawn (see `max_jobs`)",
        }
    }
}

/// Lives on the parked fiber's stack. Its cells are covered by the roster's lock (W4).
#[repr(C)]
pub(crate) struct Wait<'a> {
    /// For the worker's list of timed waits.
    links: Links,
    pub awaited: Awaited,
    pub site: Option<Site>,
    /// Present if the wait can be interrupted.
    pub leaf: Option<Leaf<'a>>,
    /// Why the wait must fail, once the watchdog or a starved worker has decided so.
    pub verdict: Cell<Option<Box<Error>>>,
    /// How many of the watchdog's rounds have seen it, and how many in a row under a failure.
    pub age: Cell<[u32; 2]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Leaf<'a> {
    pub fiber: &'a Fiber,
    pub queue: &'a WaitQueue,
    pub waiter: &'a WaitNode,
    pub deadline: Option<Instant>,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for Wait<'_> {}

impl Wait<'_> {
    #[inline]
    pub fn new(awaited: Awaited, site: Option<Site>) -> Self {
        let (links, verdict, age) = Default::default();
        Self { links, awaited, site, leaf: None, verdict, age }
    }
}

impl Worker {
    /// As [`WaitQueue::pass_or_queue`], but behind this worker's last waiter there if it can.
    /// A background fiber must not lead, since it may be resumed much later, and an observed one
    /// must not follow, since it would be signalled late and under the roster's lock.
    #[inline(always)]
    unsafe fn pass_or_queue(
        &self,
        queue: &WaitQueue,
        rule: Rule,
        waiter: &WaitNode,
        fiber: &Fiber,
    ) -> bool {
        // SAFETY: the caller's promise; `step_down` forgets a leader before it goes.
        unsafe {
            if rule != Rule::TakeOne
                && let Some((led_in, leader)) = self.leader.get()
                && ptr::eq(led_in, queue)
                && !fiber.is_observed()
                && (*leader).is_queued()
            {
                waiter.follow(&*leader);
                return false;
            }
            let passed = queue.pass_or_queue(rule, Some(waiter));
            if !passed && rule != Rule::TakeOne && !fiber.is_background() {
                self.leader.set(Some((queue, waiter)));
            }
            passed
        }
    }

    #[inline]
    fn step_down(&self, waiter: &WaitNode) {
        if self.leader.get().is_some_and(|(_, leader)| ptr::eq(leader, waiter)) {
            self.leader.set(None);
        }
        waiter.dismiss_followers();
    }
}

impl Fiber {
    #[inline]
    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled() { Err(self.blame(Error::cancelled())) } else { Ok(()) }
    }

    /// Suspends until `rule` lets this job pass `queue`. Fails if the job is cancelled, or at
    /// `timeout`.
    #[inline(always)]
    pub fn wait_on(
        &self,
        queue: &WaitQueue,
        rule: Rule,
        awaited: Awaited,
        timeout: Option<Instant>,
        site: Site,
    ) -> Result<()> {
        if timeout.is_none() && self.with_activation(|top| top.context.cancel.is_none()) {
            self.wait_until(queue, rule, awaited, None, site)
        } else {
            self.wait_with_limits(queue, rule, awaited, timeout, site)
        }
    }

    #[inline(never)]
    fn wait_with_limits(
        &self,
        queue: &WaitQueue,
        rule: Rule,
        awaited: Awaited,
        timeout: Option<Instant>,
        site: Site,
    ) -> Result<()> {
        let limits =
            self.with_activation(|top| top.context.cancel.map(|c| (c.note_wait(), c.deadline)));
        let (bucket, cancelled_at) = limits.unwrap_or_default();
        self.check_cancelled()?;
        self.listed_in(bucket.unwrap_or(NO_BUCKET), || {
            self.wait_until(queue, rule, awaited, earliest(timeout, cancelled_at), site)
        })
    }

    #[inline(always)]
    fn wait_until(
        &self,
        queue: &WaitQueue,
        rule: Rule,
        awaited: Awaited,
        deadline: Option<Instant>,
        site: Site,
    ) -> Result<()> {
        let worker = self.worker();
        if queue.try_pass(rule) {
            return Ok(());
        }
        if self.is_unwinding() {
            return Err(self.cannot_wait());
        }
        if !worker.has_ready() && worker.linger(true, move || queue.try_pass(rule)) {
            return Ok(());
        }
        let waiter = WaitNode::new(Target::Fiber(self));
        // SAFETY: nothing below unwinds, and the fiber resumes only once woken or withdrawn.
        if unsafe { worker.pass_or_queue(queue, rule, &waiter, self) } {
            return Ok(());
        }
        let leaf = Some(Leaf { fiber: self, queue, waiter: &waiter, deadline });
        let wait = Wait { leaf, ..Wait::new(awaited, Some(site)) };
        if let Some(deadline) = deadline {
            // SAFETY: it is stopped below.
            unsafe { worker.start_timer(&wait, deadline) };
        }
        self.park(&wait, || {
            if rule != Rule::TakeOne {
                worker.step_down(&waiter);
            }
        });
        if deadline.is_some() {
            // SAFETY: it was started above.
            unsafe { worker.stop_timer(&wait) };
        }
        if waiter.was_withdrawn() { Err(self.why_withdrawn(&wait)) } else { Ok(()) }
    }

    /// W5.
    #[cold]
    fn cannot_wait(&self) -> Error {
        self.blame(Error::new(ErrorKind::InvalidCall, "cannot wait in a destructor during a panic"))
    }

    #[cold]
    fn why_withdrawn(&self, wait: &Wait<'_>) -> Error {
        self.blame(match wait.verdict.take() {
            Some(verdict) => *verdict,
            None if self.is_cancelled() => Error::cancelled(),
            None => Error::timed_out(),
        })
    }

    /// Lets the ready fibers and one new job go first.
    pub fn yield_now(&self, site: Site) -> Result<()> {
        if !self.is_unwinding() {
            let worker = self.worker();
            worker.poll();
            worker.owes_a_turn.set(self.rank() == 0);
            // SAFETY: this is the wake for the park that follows.
            unsafe { Self::wake(self) };
            self.park(&Wait::new(Awaited::Turn, Some(site)), || ());
        }
        self.check_cancelled()
    }
}
