//! The calling thread's visits: it is a worker only while it is inside one of these.
#![allow(unsafe_code)]

use std::time::Instant;

use super::worker::Worker;
use crate::base::atomic::Relaxed;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::event::Event;

impl Worker {
    pub fn check_can_call() -> Result<()> {
        let refuse = |worker: &Self| {
            let text = "called into a `JobSystem`; inside a job, use its `Cx` instead";
            let name = worker.is_in_job().then(|| worker.fiber().name());
            Some(Error::new(ErrorKind::InvalidCall, text).in_job(name))
        };
        let text = "cannot run jobs on a thread that is unwinding from a panic";
        let unwinding =
            || std::thread::panicking().then(|| Error::new(ErrorKind::InvalidCall, text));
        Self::with_current(refuse).or_else(unwinding).map_or(Ok(()), Err)
    }

    /// Runs `body`, which must not unwind, on a fiber, and works until every job that has started on
    /// this thread has ended. Observers and the forecast hear of it only if it `is_frame`.
    pub fn call(&self, is_frame: bool, body: &mut dyn FnMut()) -> Result<()> {
        Self::check_can_call()?;
        let pool = self.pool();
        let no_stack = || Error::new(ErrorKind::System, "no memory for a stack");
        let stack = self.take_any_stack().ok_or_else(no_stack)?;
        pool.calls.enter();
        if is_frame {
            pool.memory.frame_scratch.start_call();
            pool.calls.start_frame(&self.idle);
            pool.pins.make_way_for_caller();
            self.tell(|| Event::CallStarted);
        }
        let body = || {
            body();
            self.state.is_finishing.set(true);
        };
        // SAFETY: `drive` returns only after the last line of the body.
        let drive = || self.drive(|| unsafe { self.start_fiber(stack, body) });
        match &self.fibers.thread_stack {
            Some(thread_stack) => thread_stack.vacate(drive),
            None => drive(),
        }
        pool.calls.leave();
        if pool.status.is_out_of_stacks.load(Relaxed) {
            pool.status.is_out_of_stacks.store(false, Relaxed);
        }
        self.slots.empty_if_asked();
        if is_frame {
            self.tell(|| Event::CallEnded);
        }
        Ok(())
    }

    /// Has the workers awake at `instant`.
    pub fn expect_frame_at(&self, instant: Instant) {
        self.pool().calls.expect_frame_at(instant);
        self.pool().sleepers.interrupt_all();
    }
}
