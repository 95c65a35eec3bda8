//! A job's side of a wait.
#![allow(unsafe_code)]

use std::time::Instant;

use super::sources::Source;
use super::worker::Worker;
use crate::base::atomic::spin_until;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::event::Event;
use crate::base::spans;
use crate::base::threading::earliest;
use crate::worker::fiber::control_block::Fiber;
use crate::worker::fiber::latch::Latch;
use crate::worker::fiber::wait::{Awaited, Site, Wait, WaitOn};
use crate::worker::fiber::wait_node::{Target, WaitNode};
use crate::worker::fiber::wait_queue::{Rule, WaitQueue};
use crate::worker::fiber::wake_group::Place;

impl Worker {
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
        let fiber = self.fiber();
        // Nearly all waits are plain, and get a copy of the code with the rest left out.
        let is_plain = timeout.is_none() && fiber.top().has_plain_waits.get() && !spans::are_on();
        match is_plain && self.state.float_mode.get().is_current() {
            true => self.wait_in_queue::<true>(fiber, (queue, rule), (awaited, site), None),
            false => self.wait_with_limits(fiber, (queue, rule), (awaited, site), timeout),
        }
    }

    #[inline(never)]
    fn wait_with_limits(
        &self,
        fiber: &Fiber,
        on: (&WaitQueue, Rule),
        what: (Awaited, Site),
        timeout: Option<Instant>,
    ) -> Result<()> {
        self.attach();
        fiber.check_cancelled()?;
        self.wait_in_queue::<false>(fiber, on, what, timeout)
    }

    #[inline(always)]
    fn wait_in_queue<const IS_PLAIN: bool>(
        &self,
        fiber: &Fiber,
        (queue, rule): (&WaitQueue, Rule),
        (awaited, site): (Awaited, Site),
        timeout: Option<Instant>,
    ) -> Result<()> {
        if queue.try_pass(rule) {
            return Ok(());
        }
        self.check_can_suspend(fiber)?;
        if !self.has_ready() && self.linger(true, move || queue.try_pass(rule)) {
            return Ok(());
        }
        let node = WaitNode::new(Target::Fiber(fiber.into()), !IS_PLAIN && self.gives_way(rule));
        // SAFETY: nothing below unwinds, and the fiber resumes only once the node is woken or
        // withdrawn. Either comes with one wake.
        unsafe {
            let Some(place) = self.queue_node(queue, rule, &node, false) else { return Ok(()) };
            loop {
                let on = WaitOn::Queue(place, &node);
                self.suspend::<IS_PLAIN>(
                    fiber,
                    Wait::new(fiber, awaited, Some(site), on),
                    timeout,
                )?;
                if IS_PLAIN || rule != Rule::TakeOne || queue.claim(&node) {
                    return Ok(());
                }
            }
        }
    }

    #[inline]
    pub fn gives_way(&self, rule: Rule) -> bool {
        rule == Rule::TakeOne && self.pool().limits.gives_way
    }

    /// Queues `node` and says where, unless it may pass.
    ///
    /// # Safety
    /// As for [`WaitQueue::pass_or_queue`].
    #[inline(always)]
    pub(in crate::worker) unsafe fn queue_node<'a>(
        &self,
        queue: &'a WaitQueue,
        rule: Rule,
        node: &WaitNode,
        is_future: bool,
    ) -> Option<Place<'a>> {
        // SAFETY: the caller's promise.
        unsafe {
            // Observers must hear who signalled, which a group does not pass on.
            if rule == Rule::TakeOne || self.fiber().is_observed.get() {
                return (!queue.pass_or_queue(rule, node)).then_some(Place::alone(queue));
            }
            self.wake_groups.queue(queue, rule, node, is_future)
        }
    }

    /// Parks until `latch`, with `expected` added, is at zero, or wakes its waiter early. It does not
    /// park if `is_pointless` once the latch is ready for that.
    pub fn wait_for_news(
        &self,
        latch: &Latch,
        expected: isize,
        site: Site,
        is_pointless: impl FnOnce() -> bool,
    ) {
        let fiber = self.fiber();
        if latch.prepare_to_park(expected) && !(is_pointless() && latch.withdraw()) {
            let wait = Wait::new(fiber, Awaited::Children, Some(site), WaitOn::Latch(latch));
            // SAFETY: the latch brings the wake.
            unsafe { self.park::<false>(fiber, &wait) };
        }
    }

    /// Waits until `latch`, with `expected` added, is at zero. Nothing interrupts that.
    pub fn wait_for(&self, latch: &Latch, expected: isize, awaited: Awaited, site: Option<Site>) {
        let (fiber, is_paid) = (self.fiber(), || latch.is_paid(expected));
        if std::thread::panicking() {
            // W5.
            return spin_until(is_paid);
        }
        // A thief that is nearly done finishes its own children sooner than we could steal them.
        if (awaited == Awaited::Frame || !self.linger(false, is_paid))
            && latch.prepare_to_park(expected)
        {
            // SAFETY: the latch's last count brings the wake.
            unsafe {
                self.park::<false>(fiber, &Wait::new(fiber, awaited, site, WaitOn::Latch(latch)))
            };
        }
    }

    /// As [`Self::wait_for`], for a latch that counts futures. Whatever would fail a wait calls
    /// `abandon` instead, which must have them dropped; the wait then goes on to its end.
    pub fn wait_for_futures(
        &self,
        latch: &Latch,
        expected: isize,
        (awaited, site): (Awaited, Site),
        abandon: impl FnOnce(Error),
    ) {
        let (fiber, mut expected) = (self.fiber(), expected);
        let waited = self.check_can_suspend(fiber).and_then(|()| {
            if !latch.prepare_to_park(std::mem::take(&mut expected)) {
                return Ok(());
            }
            let wait = Wait::new(fiber, awaited, Some(site), WaitOn::Futures(latch));
            // SAFETY: the latch's last count brings the wake, unless the waiter is withdrawn.
            unsafe { self.suspend::<false>(fiber, wait, None) }
        });
        if let Err(error) = waited {
            abandon(error);
            self.wait_for(latch, expected, awaited, Some(site));
        }
    }

    /// Lets the ready fibers and one new job go first.
    pub fn yield_now(&self, site: Site) -> Result<()> {
        let fiber = self.fiber();
        if !std::thread::panicking() && !self.is_sealed() {
            self.poll();
            self.owe_turn_after(Source::LAST);
            // SAFETY: this is the wake for the park that follows.
            unsafe {
                Fiber::signal(fiber.into());
                self.park::<false>(
                    fiber,
                    &Wait::new(fiber, Awaited::Turn, Some(site), WaitOn::Nothing),
                );
            }
        }
        fiber.check_cancelled()
    }

    /// W5.
    #[inline]
    fn check_can_suspend(&self, fiber: &Fiber) -> Result<()> {
        let text = "cannot wait in a destructor during a panic";
        match std::thread::panicking() && !self.is_sealed() {
            true => Err(fiber.blame(Error::new(ErrorKind::InvalidCall, text))),
            false => Ok(()),
        }
    }

    /// Parks in a wait that can be interrupted, which gives an error.
    ///
    /// # Safety
    /// As for `park`.
    #[inline(always)]
    unsafe fn suspend<const IS_PLAIN: bool>(
        &self,
        fiber: &Fiber,
        wait: Wait<'_>,
        timeout: Option<Instant>,
    ) -> Result<()> {
        // Each job in a deadlock holds up another, as the holder of a mutex or as a child.
        let is_risky = match wait.awaited {
            Awaited::Counter | Awaited::ForeignTask => !fiber.top().is_root(),
            awaited => matches!(awaited, Awaited::Mutex(_)),
        };
        is_risky.then(|| self.counts().risky_waits[0].bump());
        // SAFETY: the caller's promise.
        unsafe {
            match IS_PLAIN {
                true => self.park::<true>(fiber, &wait),
                false => self.park_with_limits(fiber, &wait, timeout),
            }
        }
        is_risky.then(|| self.counts().risky_waits[1].bump());
        wait.into_interruption().map_or(Ok(()), |error| Err(Self::explain(fiber, error)))
    }

    #[cold]
    fn explain(fiber: &Fiber, error: Option<Box<Error>>) -> Error {
        match error {
            Some(error) => fiber.blame(*error),
            None if fiber.is_cancelled() => fiber.report_cancellation(),
            None => fiber.blame(Error::timed_out()),
        }
    }

    #[inline]
    unsafe fn park_with_limits(&self, fiber: &Fiber, wait: &Wait<'_>, timeout: Option<Instant>) {
        let cancel = fiber.top().inherited.cancel;
        let deadline = earliest(timeout, cancel.and_then(|cancel| cancel.deadline()));
        // SAFETY: the caller's promise.
        unsafe {
            self.timers.interrupting(wait, deadline, || match cancel {
                Some(cancel) => cancel.interrupting(wait, || self.park::<false>(fiber, wait)),
                None => self.park::<false>(fiber, wait),
            });
        }
    }

    /// The one place where a job suspends.
    ///
    /// # Safety
    /// `fiber` is the running one, and gets exactly one wake for this (W2).
    #[inline(always)]
    unsafe fn park<const IS_PLAIN: bool>(&self, fiber: &Fiber, wait: &Wait<'_>) {
        if !self.held.get().is_null() {
            self.release_held_jobs();
        }
        if IS_PLAIN {
            // SAFETY: the caller's promise.
            return unsafe { self.switch_away::<true>(fiber, wait) };
        }
        self.tell(|| Self::suspended(fiber, wait));
        if self.is_sealed() {
            // SAFETY: the caller's promise.
            unsafe { self.block(fiber, wait, |_| ()) };
        } else {
            let top = fiber.top();
            top.note_suspension();
            top.has_plain_waits.set(top.inherited.cancel.is_none() && !self.has_observers());
            // SAFETY: the caller's promise.
            self.as_stranger(|| unsafe { self.switch_away::<false>(fiber, wait) });
        }
        self.tell(|| Event::Resumed { fiber: fiber.id(), job: fiber.run.get() });
    }

    /// All of it is inlined, since each return after a switch is mispredicted.
    #[inline(always)]
    unsafe fn switch_away<const IS_PLAIN: bool>(&self, fiber: &Fiber, wait: &Wait<'_>) {
        // SAFETY: the promise made to `park`.
        unsafe {
            self.fibers.park(
                fiber,
                wait,
                #[inline(always)]
                || self.resume_ready_from::<IS_PLAIN>(fiber),
            )
        }
    }

    pub(super) fn suspended(fiber: &Fiber, wait: &Wait<'_>) -> Event<'static> {
        Event::Suspended {
            job: fiber.run.get(),
            awaited: wait.awaited.describe(),
            location: wait.site,
        }
    }
}
