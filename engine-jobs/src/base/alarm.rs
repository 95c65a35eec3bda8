//! A flag that a hot path checks for the price of a load, yet can never miss.
//!
//! One side stores something and then calls [`Alarm::is_raised`]; the other calls
//! [`Alarm::raise`] and then loads that thing. At least one of them sees the other. That takes a
//! full fence on both sides, but the OS can run the checker's fence on the raiser's behalf.

use super::atomic::{
    Acquire, AtomicU8, Release, SeqCst, can_fence_all_threads, compiler_fence, fence,
    fence_all_threads,
};

const RAISED: u8 = 1;
/// Always set where the OS has no such service. It sends each check to the path with the fence.
const SELF_FENCING: u8 = 2;

pub(crate) struct Alarm {
    state: AtomicU8,
    lowered: u8,
}

impl Default for Alarm {
    fn default() -> Self {
        let lowered = if can_fence_all_threads() { 0 } else { SELF_FENCING };
        Self { state: AtomicU8::new(lowered), lowered }
    }
}

impl Alarm {
    #[inline]
    pub fn is_raised(&self) -> bool {
        compiler_fence(SeqCst);
        self.state.load(Acquire) != 0 && self.is_raised_after_fence()
    }

    #[cold]
    fn is_raised_after_fence(&self) -> bool {
        fence(SeqCst);
        self.state.load(Acquire) & RAISED != 0
    }

    /// Interrupts every running thread of the process, which takes a few microseconds, unless
    /// `is_needless`, which is told whether the alarm was raised already.
    pub fn raise(&self, is_needless: impl FnOnce(bool) -> bool) {
        let was_raised = self.state.swap(self.lowered | RAISED, Release) & RAISED != 0;
        fence(SeqCst);
        if self.lowered != SELF_FENCING && !is_needless(was_raised) {
            fence_all_threads();
        }
    }

    pub fn lower(&self) {
        self.state.store(self.lowered, Release);
    }
}
