//! Telling the observers. With none, each call here is one test of a flag.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use crate::base::error::discard;
use crate::base::event::{Event, Observer, Origin, Ready, RunId};
use crate::base::name::JobName;
use crate::worker::sched::pool::Pool;
use crate::worker::sched::worker::Worker;

/// A run's id has its worker above this many bits.
const SERIAL_BITS: u32 = 45;

impl Pool {
    /// Observers are users' code in the middle of ours, so to them the thread is no worker: they can
    /// neither suspend nor reach its queues. Never call this under the lock of a queue or of the
    /// live fibers.
    #[inline(always)]
    fn ask_observers(&self, mut ask: impl FnMut(&dyn Observer)) {
        let mut ask_all = || {
            for observer in &*self.observers {
                if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| ask(&**observer))) {
                    discard(payload);
                }
            }
        };
        let as_outsider = |worker: &Worker| {
            worker.fibers.outside(|| Worker::as_current(None, &mut ask_all));
            Some(())
        };
        Worker::with_current(as_outsider).unwrap_or_else(ask_all);
    }

    #[inline(never)]
    fn tell(&self, worker: Option<usize>, event: &Event<'_>) {
        self.ask_observers(|observer| observer.on_event(worker, event));
    }

    /// Call from any thread, before the write that lets `what` run.
    #[inline]
    pub fn tell_ready(&self, what: Ready) {
        if !self.observers.is_empty() {
            self.tell_ready_here(what);
        }
    }

    #[cold]
    fn tell_ready_here(&self, what: Ready) {
        let (worker, by) = Worker::with_current(|worker| {
            let by = worker.fibers.running().and_then(|fiber| fiber.run.get());
            let is_ours = ptr::eq(&*worker.pool().observers, &*self.observers);
            is_ours.then(|| (worker.number(), by))
        })
        .unzip();
        self.tell(worker, &Event::Ready { what, by: by.flatten() });
    }
}

/// A job's run, as the observers see it. Dropping it ends that.
pub(crate) struct Span<'a> {
    worker: &'a Worker,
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
        self.worker.tell(|| Event::Ended { job: self.id, is_pending: self.is_pending });
        self.worker.fiber().run.set(self.outer);
    }
}

/// Tells its event when it is dropped.
struct Closing<'a>(&'a Worker, Event<'static>);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.tell(|| self.1);
    }
}

impl Worker {
    /// Tells the first event now and the second when the result is dropped, if this job is observed.
    #[inline(always)]
    pub fn bracket(&self, events: impl FnOnce() -> [Event<'static>; 2]) -> Option<impl Sized> {
        self.fiber().is_observed.get().then(|| {
            std::hint::cold_path();
            let [opening, closing] = events();
            self.tell(|| opening);
            Closing(self, closing)
        })
    }

    /// Brackets a run of these items of the loop `of`.
    #[inline(always)]
    pub fn part(&self, of: usize, Range { start, end }: Range<usize>) -> Option<impl Sized> {
        self.bracket(move || [Event::PartStarted { of, first: start }, Event::PartEnded(end)])
    }

    #[inline(always)]
    pub fn tell<'a>(&self, event: impl FnOnce() -> Event<'a>) {
        if self.has_observers() {
            std::hint::cold_path();
            self.pool().tell(Some(self.number()), &event());
        }
    }

    #[cold]
    pub(in crate::worker) fn tell_taken(&self) {
        let mut is_observed = false;
        self.pool().ask_observers(|observer| is_observed |= observer.is_listening());
        self.fiber().is_observed.set(is_observed);
        self.tell(|| Event::FiberTaken(self.fiber().id()));
    }

    /// Starts a run of the innermost activation's job, if it is observed.
    #[inline]
    pub fn span(&self, origin: impl FnOnce() -> Origin) -> Option<Span<'_>> {
        let fiber = self.fiber();
        fiber.is_observed.get().then(|| self.named_span(&fiber.name(), origin()))
    }

    #[inline]
    pub fn named_span(&self, name: &JobName, origin: Origin) -> Span<'_> {
        let (fiber, serial) = (self.fiber(), self.counts().observed.bump() % (1 << SERIAL_BITS));
        let id = RunId::new((self.number() as u64) << SERIAL_BITS | serial).unwrap_or(RunId::MIN);
        fiber.top().set_run(id);
        self.tell(|| Event::Started { job: id, name, origin });
        Span { worker: self, id, outer: fiber.run.replace(Some(id)), is_pending: false }
    }

    /// Has the signals that `f` sends put down to `job`, which has just ended.
    #[inline]
    pub(in crate::worker) fn on_behalf_of(&self, job: Option<RunId>, f: impl FnOnce()) {
        let run = &self.fiber().run;
        let outer = run.replace(job);
        f();
        run.set(outer);
    }
}
