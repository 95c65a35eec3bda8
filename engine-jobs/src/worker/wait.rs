//! A job's side of a wait: what it waits for, and how that ends.

use std::cell::Cell;
use std::panic::Location;
use std::ptr::NonNull;
use std::time::Instant;

use super::cancel::earliest;
use super::fiber::Fiber;
use super::job::Family;
use super::wait_queue::{Rule, Target, WaitQueue, Waiter};
use crate::base::atomic::AtomicUsize;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::list::{Linked, Links};

/// The line of the user's code that waits.
pub(crate) type Site = &'static Location<'static>;

/// What a parked fiber is waiting for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Frame,
    Children(*const Family),
    Counter,
    /// Points to the mutex's record of which fiber holds it.
    Mutex(*const AtomicUsize),
    Other(&'static str),
}

impl Awaited {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Frame => "its jobs",
            Self::Children(_) => "its children",
            Self::Counter => "a FiberCounter",
            Self::Mutex(_) => "a FiberMutex",
            Self::Other(what) => what,
        }
    }
}

/// Lives on the parked fiber's stack. Its cells are covered by the roster's lock (W4).
#[repr(C)]
pub(super) struct Wait<'a> {
    /// For the worker's list of timed waits.
    links: Links,
    pub awaited: Awaited,
    pub site: Option<Site>,
    /// Present if the wait can be interrupted.
    pub leaf: Option<Leaf<'a>>,
    /// Why the wait must fail, once the watchdog or a starved worker has decided so.
    pub verdict: Cell<Option<Box<Error>>>,
    /// How many of the watchdog's rounds have seen it.
    pub age: Cell<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Leaf<'a> {
    pub fiber: &'a Fiber,
    pub queue: &'a WaitQueue,
    pub waiter: &'a Waiter,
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

impl Fiber {
    #[inline]
    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled() { Err(self.blame(Error::cancelled())) } else { Ok(()) }
    }

    /// Suspends until `rule` lets this job pass `queue`, or until `timeout`, which gives false.
    #[inline]
    pub fn wait_on(
        &self,
        queue: &WaitQueue,
        rule: Rule,
        awaited: Awaited,
        timeout: Option<Instant>,
        site: Site,
    ) -> Result<bool> {
        let mut deadline = timeout;
        if let Some(by) = self.with_activation(|top| top.context.cancel.map(|c| c.deadline)) {
            self.check_cancelled()?;
            deadline = earliest(timeout, by);
        }
        if std::thread::panicking() {
            // W5.
            let text = "cannot wait in a destructor during a panic";
            let refusal = || self.blame(Error::new(ErrorKind::InvalidCall, text));
            return queue.try_pass(rule).then_some(true).ok_or_else(refusal);
        }
        let waiter = Waiter::new(Target::Fiber(self));
        // SAFETY: nothing below unwinds, and the fiber resumes only once woken or withdrawn.
        if unsafe { queue.pass_or_queue(rule, Some(&waiter)) } {
            return Ok(true);
        }
        let mut wait = Wait::new(awaited, Some(site));
        wait.leaf = Some(Leaf { fiber: self, queue, waiter: &waiter, deadline });
        match deadline {
            None => self.park(&wait),
            Some(deadline) => self.park_until(&wait, deadline),
        }
        if waiter.was_withdrawn() { self.why_withdrawn(&wait) } else { Ok(true) }
    }

    fn park_until(&self, wait: &Wait<'_>, deadline: Instant) {
        let worker = self.worker();
        let member = NonNull::from(wait).cast();
        worker.next_deadline.set(earliest(worker.next_deadline.get(), Some(deadline)));
        // SAFETY: it is removed again before this frame ends.
        unsafe { worker.timed_waits.borrow_mut().push_back(member) };
        self.park(wait);
        let mut timed = worker.timed_waits.borrow_mut();
        // SAFETY: it was added above.
        unsafe { timed.remove(member) };
        if timed.is_empty() {
            worker.next_deadline.set(None);
        }
    }

    #[cold]
    fn why_withdrawn(&self, wait: &Wait<'_>) -> Result<bool> {
        match wait.verdict.take() {
            Some(verdict) => Err(self.blame(*verdict)),
            None => self.check_cancelled().map(|()| false),
        }
    }

    /// Lets the ready fibers and one new job go first.
    pub fn yield_now(&self, site: Site) -> Result<()> {
        if !std::thread::panicking() {
            let worker = self.worker();
            worker.poll();
            worker.owes_a_turn.set(true);
            // SAFETY: this is the wake for the park that follows.
            unsafe { worker.make_ready(self) };
            self.park(&Wait::new(Awaited::Other("its turn"), Some(site)));
        }
        self.check_cancelled()
    }
}
