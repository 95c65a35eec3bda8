//! Waiting for a future on a fiber.
#![allow(unsafe_code)]

use std::future::{Future, IntoFuture};
use std::panic::Location;
use std::pin::pin;
use std::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use parking_lot::Mutex;

use crate::base::error::Result;
use crate::context::Cx;
use crate::worker::{Awaited, Rule, WaitQueue};

/// Bells that no job is using. They are reused but never freed, so a waker needs no count and may
/// be kept for ever: at worst it makes a later job poll once more than it needed to.
static SPARE_BELLS: Mutex<(Vec<&'static WaitQueue>, usize)> = Mutex::new((Vec::new(), 0));
const FEWEST_BELLS: usize = 256;

struct Bell(&'static WaitQueue);

impl Bell {
    fn take() -> Self {
        let (spare, made) = &mut *SPARE_BELLS.lock();
        if spare.is_empty() {
            let more = (*made).max(FEWEST_BELLS);
            *made += more;
            spare.reserve(*made);
            spare.extend(&*Vec::leak((0..more).map(|_| WaitQueue::new(0)).collect()));
        }
        Self(spare.pop().expect("some were just made"))
    }

    fn waker(&self) -> Waker {
        static VTABLE: RawWakerVTable =
            RawWakerVTable::new(|bell| RawWaker::new(bell, &VTABLE), ring, ring, |_| {});

        unsafe fn ring(bell: *const ()) {
            // SAFETY: it is a bell, and those live for ever.
            unsafe { &*bell.cast::<WaitQueue>() }.signal(Rule::TakeOne, |_| Some(1));
        }

        // SAFETY: any thread may call any of the functions at any time.
        unsafe { Waker::new(std::ptr::from_ref(self.0).cast(), &VTABLE) }
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        SPARE_BELLS.lock().0.push(self.0);
    }
}

impl Cx {
    /// Runs `future` to its end, suspending only this job whenever it is pending. Fails, dropping
    /// the future, if the job is cancelled.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// assert_eq!(JobSystem::new()?.enter(|cx| cx.block_on(async { 6 * 7 }))??, 42);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    #[track_caller]
    pub fn block_on<F: IntoFuture>(&self, future: F) -> Result<F::Output> {
        let (mut future, bell) = (pin!(future.into_future()), Bell::take());
        let waker = bell.waker();
        self.check_cancelled()?;
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(output);
            }
            // A future that wakes itself is asking for others to go first.
            if bell.0.try_pass(Rule::TakeOne) {
                self.yield_now()?;
            } else {
                self.fiber().wait_on(
                    bell.0,
                    Rule::TakeOne,
                    Awaited::Future,
                    None,
                    Location::caller(),
                )?;
            }
        }
    }
}
