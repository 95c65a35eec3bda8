//! Running a job that a worker has taken.
#![allow(unsafe_code)]

use std::ptr;

use super::job::{Job, JobRef};
use super::worker::Worker;
use crate::base::event::{Event, Origin};
use crate::base::spans;
use crate::base::stack::Stack;
use crate::worker::fiber::activation::Activation;
use crate::worker::fiber::latch::Latch;
use crate::worker::fiber::wait::Awaited;
use crate::worker::fiber::wait_queue::{Rule, WaitQueue};

impl Worker {
    /// Runs `f` as `activation`, on the running fiber.
    #[inline]
    pub fn run_as<R>(&self, activation: Activation<'_>, f: impl FnOnce() -> R) -> R {
        struct InJob<'a>(&'a Worker);
        impl Drop for InJob<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.state.fibers_in_jobs.update(|count| count - 1);
                self.0.tell(|| Event::FiberReleased(self.0.fiber().id()));
            }
        }
        let fiber = self.fiber();
        let _in_job = fiber.try_top().is_none().then(|| {
            self.state.fibers_in_jobs.update(|count| count + 1);
            fiber.was_refused.set(false);
            if self.has_observers() {
                self.tell_taken();
            }
            InJob(self)
        });
        self.fibers.run_as(fiber, &activation, f)
    }

    /// Runs a child as a job of its own, pays its counter, and tells `then` whether it has ended.
    pub(super) fn run_child(&self, job: JobRef, then: impl FnOnce(bool)) {
        let Job { run, group, .. } = *job.get();
        let (counter, is_half, job) = (job.get().counter(), job.get().is_half(), job.into_raw());
        // SAFETY: the job is ours, and its group and counter outlive it (W3).
        unsafe {
            let parent = (*group).parent();
            let origin = || Origin::Child {
                parent: parent.observed_run(),
                slot: (!is_half).then(|| job.addr().get()),
            };
            let activation = Activation::child(parent, &raw const (*group).latch, counter);
            self.show_lineage(activation.lineage);
            let (park, id) = self.run_as(activation, || {
                let span = self.span(origin);
                let park = run(job, self);
                (park, span.map(|span| span.end(park.is_some())))
            });
            self.on_behalf_of(id, || {
                if let Some(park) = park {
                    (*group).park_child(park, job, self);
                } else if !counter.is_null() {
                    WaitQueue::update(counter, Rule::Zero, |count| Some(count.saturating_sub(1)));
                }
                park.is_none().then(|| self.counts().jobs.bump());
                then(park.is_none());
            });
        }
    }

    /// Runs a job and then, while it `may_go_on`, the siblings that are next in this worker's queue.
    /// Their group is told once for all, since every worker writes that cache line.
    #[inline]
    pub(super) fn execute(&self, first: JobRef, may_go_on: impl Fn() -> bool) {
        let Job { run, group, .. } = *first.get();
        if group.is_null() {
            // SAFETY: the job is ours.
            unsafe { run(first.into_raw(), self) };
            return;
        }
        let (mut next, mut owed) = (Some(first), 0);
        while let Some(job) = next.take() {
            self.run_child(job, |has_ended| {
                owed += usize::from(has_ended);
                if owed > 0 && may_go_on() {
                    next = self.pop_if(|job| job.group == group);
                }
                if owed > 0 && next.is_none() {
                    // SAFETY: each child owes one count as it ends, and the group lives till then.
                    unsafe { Latch::count_down(&raw const (*group).latch, owed) };
                }
            });
        }
    }

    /// Runs queued jobs that hold a count on `counter` and are cancelled together with this one:
    /// the wait that follows could not end before they do (W7).
    #[inline]
    pub fn help_counter(&self, counter: &WaitQueue) {
        let fiber = self.fiber();
        let cancel_of = |activation: &Activation<'_>| {
            activation.inherited.cancel.map(|cancel| ptr::from_ref(cancel).addr())
        };
        let helps = |job: &Job| {
            // SAFETY: W3: only a child holds a count.
            ptr::eq(job.counter(), counter)
                && cancel_of(unsafe { (*job.group).parent() }) == cancel_of(fiber.top())
                && (!self.is_sealed()
                    || unsafe { (*job.group).parent() }.is_inside_the_seal_of(fiber.top()))
        };
        // During a panic they would find that they cannot wait (W5).
        while fiber.can_nest()
            && !std::thread::panicking()
            && let Some(job) =
                self.pop_if(helps).or_else(|| self.is_sealed().then(|| self.dig_out(helps))?)
        {
            self.as_stranger(|| self.execute(job, || false));
        }
    }

    /// Calls `f`, which lets other jobs run and must not unwind, without the running job's spans and
    /// floating-point mode.
    #[inline(always)]
    pub(super) fn as_stranger(&self, f: impl FnOnce()) {
        spans::outside(|| self.state.float_mode.get().during(f));
    }

    pub(super) fn start_fiber_for(&self, stack: Stack, job: JobRef) {
        // SAFETY: it borrows only the worker, and `drive` outlasts every job.
        unsafe { self.start_fiber(stack, move || self.execute(job, || false)) };
    }

    /// Starts `job` at once, on a fiber of its own. If it suspends, the running job goes on.
    pub fn start_beside(&self, job: JobRef) -> Result<(), JobRef> {
        let Some(stack) = self.take_any_stack() else { return Err(job) };
        let fiber = self.fiber();
        self.tell(|| Event::Suspended {
            job: fiber.run.get(),
            awaited: Awaited::Room.describe(),
            location: None,
        });
        // Fibers that it resumed as it parked could go on to idle, with the running job under them.
        let had_host = self.state.has_host.replace(true);
        self.as_stranger(|| (self.code.start_fiber_for)(self, stack, job));
        self.state.has_host.set(had_host);
        self.tell(|| Event::Resumed { fiber: fiber.id(), job: fiber.run.get() });
        Ok(())
    }
}
