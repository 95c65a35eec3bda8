//! Calls that block, run off the workers.
#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Weak;

use super::service::Background;
use crate::context::Cx;
use crate::worker::{Awaited, Latch};

/// Pays its latch when dropped, even if the thread pool drops it unrun.
pub(super) struct BlockingCall {
    call: *mut (dyn FnMut() + Send),
    ended: *const Latch,
}

// SAFETY: the closure is `Send`, and any thread may count a latch down.
unsafe impl Send for BlockingCall {}

impl BlockingCall {
    pub fn run(self) {
        // SAFETY: its owner waits on the latch, which is not yet paid.
        unsafe { (*self.call)() }
    }
}

impl Drop for BlockingCall {
    fn drop(&mut self) {
        // SAFETY: this is the one count that the latch is owed.
        unsafe { Latch::count_down(self.ended, 1) };
    }
}

impl Cx {
    /// Runs `call`, which may block, on a thread that is not a worker, and suspends this job until
    /// it returns. Needs the feature `io`.
    ///
    /// It may borrow. So neither a cancellation nor a deadline ends the wait: the call would still
    /// be using what it borrowed. A panic in it goes on from here.
    ///
    /// The system starts such threads as they are needed, up to 500; further calls wait their turn. Each
    /// ends after a second without work, or with the system. If there is none and none can be started,
    /// `call` runs here, and holds up this worker.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// # use std::io::Read;
    /// let mut buffer = [0; 64];
    /// let read = JobSystem::new()?
    ///     .enter(|cx| cx.blocking(|| std::fs::File::open("Cargo.toml")?.read(&mut buffer)))?;
    /// assert!(buffer[..read?].starts_with(b"[package]"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[track_caller]
    pub fn blocking<R: Send>(&self, call: impl FnOnce() -> R + Send) -> R {
        let (mut call, mut outcome) = (Some(call), None);
        let mut run =
            || outcome = call.take().map(|call| panic::catch_unwind(AssertUnwindSafe(call)));
        let ended = Latch::new(self.fiber(), 0);
        let run: *mut (dyn FnMut() + Send + '_) = &raw mut run;
        // SAFETY: only the lifetime changes, and nothing below returns before the latch is paid.
        let run = unsafe {
            std::mem::transmute::<*mut (dyn FnMut() + Send + '_), *mut (dyn FnMut() + Send)>(run)
        };
        let (worker, pool) = (&self.0, self.0.pool());
        let owner = pool.owner.get().and_then(Weak::upgrade);
        let system = owner.and_then(|it| it.downcast::<Background>().ok());
        let threads = &system.expect("a system outlives its jobs").blocking;
        let blocking_call = BlockingCall { call: run, ended: &ended };
        if let Some(seat) = threads.submit(blocking_call, pool.limits.gives_way) {
            // A thread that the host starts would inherit the worker's pin.
            pool.pins.lifted(worker.index(), || threads.start_thread(seat));
        }
        worker.wait_for(&ended, 1, Awaited::Blocking, Some(Location::caller()));
        match outcome {
            Some(outcome) => outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)),
            None => call.expect("no thread has taken it")(),
        }
    }
}
