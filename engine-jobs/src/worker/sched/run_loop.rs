//! The two loops that keep a worker busy.
//!
//! The thread's stack runs [`Worker::drive`], which only chooses a fiber. A new fiber runs
//! [`Worker::work`], which calls jobs back to back and ends as soon as a parked fiber is ready.
#![allow(unsafe_code)]

use super::sources::{Reach, Source, Work};
use super::worker::{Turn, Worker};
use crate::base::atomic::Relaxed;
use crate::base::error::abort_on_unwind;
use crate::base::event::Event;
use crate::base::float_mode::FloatMode;
use crate::base::stack::Stack;
use crate::base::threading::scaled;
use crate::worker::fiber::control_block::{Fiber, Woken};

/// Fibers that keep waking each other let one new job in after this many turns.
const TURNS_BEFORE_A_NEW_JOB: u64 = scaled(512, 8);

impl Worker {
    /// Works on a spawned thread until the pool shuts down.
    pub fn run_until_shutdown(&self) {
        self.drive(|| ());
    }

    /// Calls `first`, and works until the worker is finishing and no fiber is left in a job.
    pub(super) fn drive(&self, first: impl FnOnce()) {
        self.state.is_finishing.set(false);
        if !self.state.float_mode.get().is_current() {
            self.state.float_mode.set(FloatMode::current());
        }
        let run = || {
            first();
            while !self.is_finished() {
                self.resume_ready::<false>(None);
                if !self.is_finished() {
                    self.start_working();
                }
            }
        };
        Self::as_current(Some(self), || abort_on_unwind(run));
    }

    /// Whether it is only waiting for the jobs that have started on it.
    pub fn is_finishing(&self) -> bool {
        self.state.is_finishing.get()
    }

    #[inline]
    pub(super) fn is_finished(&self) -> bool {
        self.state.is_finishing.get() && self.state.fibers_in_jobs.get() == 0
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.fibers.ready().is_empty()
    }

    /// Resumes ready fibers until there are none, new work is owed a turn, or it is the turn of
    /// `host`, which gives true.
    #[inline(always)]
    fn resume_ready<const IS_PLAIN: bool>(&self, host: Option<&Fiber>) -> bool {
        loop {
            self.poll();
            let next = self.state.owed.get().is_none().then(|| self.fibers.ready().pop());
            let Some(Some(woken)) = next else { return false };
            if !IS_PLAIN {
                self.tell(|| Event::Switching);
            }
            if self.counts().switches.bump().is_multiple_of(TURNS_BEFORE_A_NEW_JOB) {
                self.owe_turn_after(Source::LAST);
            }
            if self.fibers.resume(woken, host) {
                return true;
            }
        }
    }

    /// Lets a fiber that is about to suspend resume the ready ones itself, which halves the
    /// switches between two that wake each other. Returns true if its own turn came meanwhile.
    #[inline(always)]
    pub(super) fn resume_ready_from<const IS_PLAIN: bool>(&self, host: &Fiber) -> bool {
        self.has_ready() && !self.state.has_host.replace(true) && {
            let is_woken = self.resume_ready::<IS_PLAIN>(Some(host));
            self.state.has_host.set(false);
            is_woken
        }
    }

    /// Starts a fiber that looks for jobs, unless there is no stack for one and a parked fiber can
    /// go on instead.
    #[inline(never)]
    fn start_working(&self) {
        match self.fibers.take_stack().or_else(|| self.wait_for_a_stack()) {
            // SAFETY: it borrows only the worker, and `drive` outlasts every job.
            Some(stack) => unsafe { self.start_fiber(stack, || self.work()) },
            None => self.state.owed.set(None),
        }
    }

    /// # Safety
    /// What `body` borrows outlives it, and it parks only inside a job.
    #[inline]
    pub(super) unsafe fn start_fiber(&self, stack: Stack, body: impl FnOnce()) {
        // SAFETY: the caller's promise; `drive` returns only when no fiber is in a job (W1).
        if unsafe { self.fibers.start(stack, body) } {
            self.note_wait();
        }
    }

    #[inline]
    pub(super) fn note_wait(&self) {
        if !self.state.has_waited.replace(true) {
            self.pool().on_first_wait.get().inspect(|hook| hook());
        }
    }

    fn work(&self) {
        loop {
            self.poll();
            let owed = self.state.owed.take();
            if self.is_finished() || self.has_ready() && owed.is_none() {
                return;
            }
            let work = match owed {
                None => self.take(Reach::Own).or_else(|| Some(self.idle())),
                Some(first) => self.take_in_turn(first),
            };
            match work {
                Some(Work::Job(job)) if !self.may_run(job.get().lineage()) => {
                    self.pool().post_guest(job)
                }
                Some(Work::Job(job)) => self.execute(job, || !self.is_needed_by_fibers()),
                Some(Work::Batch(batch)) => self.run_batch(batch),
                Some(Work::HiddenJob(frame, place)) => frame.rescue(self, place),
                Some(Work::Turn(Turn::Start(job))) => job.run(self),
                Some(Work::Turn(Turn::Resume(woken))) => self.fibers.ready().push(woken),
                // It is still owed its turn.
                Some(Work::Arrived) => self.state.owed.set(owed),
                None => {}
            }
        }
    }

    /// Whether there is mail, or a timer that is due.
    #[inline]
    pub fn has_mail(&self) -> bool {
        self.fibers.has_mail() || self.timers.is_due()
    }

    #[inline]
    pub(super) fn is_needed_by_fibers(&self) -> bool {
        self.has_ready() || self.has_mail()
    }

    /// Makes ready every fiber that has been woken or has timed out.
    #[inline]
    pub(super) fn poll(&self) {
        if self.has_mail() {
            self.read_mail();
        }
    }

    fn read_mail(&self) {
        let receive = |woken: Woken| {
            let woken = match &self.feed {
                Some(feed) if !woken.fiber().is_blocked.get() => feed.receive(woken),
                _ => Some(woken),
            };
            woken.into_iter().for_each(|woken| self.fibers.ready().push(woken));
        };
        if self.fibers.read_mail(receive) {
            self.pool().wake_groups.deliver(self.index());
            if self.pool().status.is_shutting_down.load(Relaxed) {
                self.state.is_finishing.set(true);
            }
        }
        self.timers.fire();
    }
}
