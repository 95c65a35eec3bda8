//! Telling the observers. With none, each call here is one test of a flag.

use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use crate::base::atomic::Relaxed;
use crate::base::error::discard;
use crate::base::event::{Event, Observer, Origin, Ready, RunId};
use crate::base::name::JobName;
use crate::worker::fiber::control_block::Fiber;
use crate::worker::sched::pool::Pool;
use crate::worker::sched::worker::Worker;

/// A run's id has its worker above this many bits.
const SERIAL_BITS: u32 = 46;

impl Pool {
    /// Observers are users' code in the middle of ours, so to them the thread is no worker: they can
    /// neither suspend nor reach its queues. Never call this under a roster's or a queue's lock.
    #[inline(always)]
    fn ask_observers(&self, mut ask: impl FnMut(&dyn Observer)) {
        Worker::as_outsider(|| {
            for observer in &self.observers {
                if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| ask(&**observer))) {
                    discard(payload);
                }
            }
        });
    }

    #[inline(never)]
    fn tell(&self, worker: Option<usize>, event: &Event<'_>) {
        self.ask_observers(|observer| observer.on_event(worker, event));
    }

    /// Call from any thread, before the write that lets `what` run.
    #[inline]
    pub(crate) fn tell_ready(&self, what: Ready) {
        if !self.observers.is_empty() {
            self.tell_ready_here(what);
        }
    }

    #[cold]
    fn tell_ready_here(&self, what: Ready) {
        // SAFETY: both are further down the calling code's stack, or its thread's.
        let (worker, by) = unsafe {
            let worker = Worker::current().as_ref().filter(|w| ptr::eq(&**w.pool(), self));
            (worker, worker.and_then(|worker| worker.running.get().as_ref()?.run.get()))
        };
        self.tell(worker.map(Worker::index), &Event::Ready { what, by });
    }
}

impl Worker {
    #[inline(always)]
    pub fn tell<'a>(&self, event: impl FnOnce() -> Event<'a>) {
        if self.has_observers {
            std::hint::cold_path();
            self.pool().tell(Some(self.index()), &event());
        }
    }
}

/// A job's run, as the observers see it. Dropping it ends that.
pub(crate) struct Span<'a> {
    fiber: &'a Fiber,
    id: RunId,
    outer: Option<RunId>,
    is_pending: bool,
}

impl Span<'_> {
    #[inline]
    pub fn end(mut self, is_pending: bool) -> RunId {
        self.is_pending = is_pending;
        self.id
    }
}

impl Drop for Span<'_> {
    #[inline]
    fn drop(&mut self) {
        self.fiber.worker().tell(|| Event::Ended { job: self.id, is_pending: self.is_pending });
        self.fiber.run.set(self.outer);
    }
}

impl Fiber {
    pub(crate) fn id(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    #[cold]
    pub(crate) fn tell_taken(&self) {
        let mut is_observed = false;
        self.worker().pool().ask_observers(|observer| is_observed |= observer.is_listening());
        self.is_observed.set(is_observed);
        self.worker().tell(|| Event::FiberTaken(self.id()));
    }

    /// Whether the jobs on this fiber are told of one by one.
    #[inline]
    pub fn is_observed(&self) -> bool {
        self.is_observed.get()
    }

    /// Starts a run of the innermost activation's job, if it is observed.
    #[inline]
    pub fn span(&self, origin: impl FnOnce() -> Origin) -> Option<Span<'_>> {
        self.is_observed().then(|| self.named_span(&self.name(), origin()))
    }

    #[inline]
    pub fn named_span(&self, name: &JobName, origin: Origin) -> Span<'_> {
        let worker = self.worker();
        let serial = worker.shared().counts.observed.bump() % (1 << SERIAL_BITS);
        let id = RunId::new((worker.index() as u64) << SERIAL_BITS | serial).unwrap_or(RunId::MIN);
        self.with_activation(|top| top.run.store(id.get(), Relaxed));
        worker.tell(|| Event::Started { job: id, name, origin });
        Span { fiber: self, id, outer: self.run.replace(Some(id)), is_pending: false }
    }

    /// Has the signals that `f` sends put down to `job`, which has just ended.
    #[inline]
    pub(crate) fn on_behalf_of(&self, job: Option<RunId>, f: impl FnOnce()) {
        let outer = self.run.replace(job);
        f();
        self.run.set(outer);
    }
}
