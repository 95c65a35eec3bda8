//! The calling thread's visits: it is a worker only while it is inside one of these.

use std::time::{Duration, Instant};

use super::worker::Worker;
use crate::base::atomic::{Relaxed, Release, SeqCst, fence};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::event::Event;
use crate::base::threading;
use crate::worker::fiber::activation::{Activation, Inherited};
use crate::worker::fiber::control_block::Fiber;
use crate::worker::fiber::wait_queue::Rule;

std::thread_local! {
    /// First used as a background job starts on the caller. Thread-locals are destroyed newest
    /// first, so it goes before one that already held the system.
    static THREAD_LIVES: Box<()> = Box::default();
}

impl Worker {
    pub(crate) fn note_errand(&self) {
        if self.index() == 0 {
            let _ = THREAD_LIVES.try_with(|_| ());
        }
    }

    fn has_outlived_its_thread(&self) -> bool {
        self.with_roster(|fibers| !fibers.is_empty()) && THREAD_LIVES.try_with(|_| ()).is_err()
    }

    /// Whether the caller's jobs can be run to their end. Not if one of them is exiting the process,
    /// or if the thread-locals that they may have borrowed are being destroyed.
    pub fn can_drain(&self) -> bool {
        !self.pool().caller_is_inside() && !self.has_outlived_its_thread()
    }

    pub fn check_can_call(&self) -> Result<()> {
        if !Self::current().is_null() {
            let text = "called into a `JobSystem`; inside a job, use its `Cx` instead";
            let error = || Error::new(ErrorKind::InvalidCall, text);
            return Err(Fiber::with_current(|fiber| fiber.blame(error())).unwrap_or_else(error));
        }
        if std::thread::panicking() {
            let text = "cannot run jobs on a thread that is unwinding from a panic";
            return Err(Error::new(ErrorKind::InvalidCall, text));
        }
        if self.has_outlived_its_thread() {
            let text = "cannot resume jobs on a thread that is destroying its thread-locals";
            return Err(Error::new(ErrorKind::InvalidCall, text));
        }
        Ok(())
    }

    /// Works until `root`, which must not unwind, has returned.
    pub fn call(&self, context: Inherited<'_>, root: &mut dyn FnMut(&Fiber)) -> Result<()> {
        self.check_can_call()?;
        let pool = self.pool();
        // The caller keeps a stack for this, unless a lone worker's background jobs have them all.
        let stack = self.take_stack().or_else(|| pool.stacks.take_past_limit());
        let stack = stack.ok_or_else(|| Error::new(ErrorKind::System, "no memory for a stack"))?;
        pool.calls.store(pool.calls.load(Relaxed) + 1, Relaxed);
        // A watcher that sees no call gives up without fencing this thread.
        fence(SeqCst);
        pool.scratch_clock.note_call();
        pool.pins.make_way_for_caller();
        self.metronome.tick(&pool.forecast, pool.call_number());
        self.tell(|| Event::CallStarted);
        let body = |fiber: &Fiber| {
            Activation::new(context, None).run(fiber, || root(fiber));
            self.finished.set(true);
        };
        // SAFETY: `drive` returns only once `finished` is set, by the last line of the body.
        self.drive(Some(unsafe { Fiber::spawn(self, stack, body) }));
        pool.calls.store(pool.calls.load(Relaxed) + 1, Release);
        if pool.exhausted.load(Relaxed) {
            pool.exhausted.store(false, Relaxed);
        }
        // A call that never waits has not looked at the jobs left suspended by earlier ones.
        self.poll();
        if self.has_ready() || self.background_is_overdue() || self.has_errand_for_caller() {
            self.pump(threading::now());
        }
        self.tell(|| Event::CallEnded);
        Ok(())
    }

    /// Gives background work one turn, and more until `deadline`, for as long as any is ready.
    /// Returns whether some still is.
    pub fn pump(&self, deadline: Instant) -> bool {
        self.pool().is_pumped.store(true, Relaxed);
        // As in `call`.
        fence(SeqCst);
        self.pumping.set(Some((deadline, true)));
        self.drive(None);
        self.pumping.set(None);
        self.pool().is_pumped.store(false, Release);
        self.has_work_to_pump()
    }

    fn has_work_to_pump(&self) -> bool {
        self.has_background_work() || self.has_errand_for_caller() || self.has_ready()
    }

    /// Waits until every background job has ended. Unlike `call`, it works wherever a system may be
    /// dropped: in a job of another system, or during a panic.
    pub fn drain_background(&self) {
        self.dropped_by_panic.set(std::thread::panicking());
        let live = &self.pool().background.live;
        while live.value() > 0 {
            if !self.pump(threading::now()) {
                live.block_thread(Rule::Zero, Some(threading::now() + Duration::from_micros(200)));
            }
        }
    }

    /// Has the workers awake at `instant`.
    pub fn expect_frame_at(&self, instant: Instant) {
        let pool = self.pool();
        pool.forecast.hint(instant);
        (1..pool.workers.len()).for_each(|worker| pool.sleepers.wake(worker));
    }
}

impl Fiber {
    /// The loop of a worker that is being pumped.
    pub(crate) fn work_while_pumped(&self) {
        let worker = self.worker();
        while let Some((deadline, first_turn)) = worker.pumping.get() {
            worker.pumping.set(Some((deadline, false)));
            worker.owes_a_turn.set(false);
            worker.poll();
            if !worker.has_work_to_pump() || !first_turn && threading::now() >= deadline {
                return worker.finished.set(true);
            }
            if worker.has_background_work() || worker.has_errand_for_caller() {
                self.background_turn();
            }
            if worker.has_ready() {
                return;
            }
        }
    }
}
