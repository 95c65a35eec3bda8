//! The one door to atomics, so that a model checker can stand in for them.

pub(crate) use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicIsize, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize,
    compiler_fence, fence,
};
use std::time::Duration;

/// Waits for another thread to leave a section that is a few instructions long.
pub(crate) fn spin_until(mut done: impl FnMut() -> bool) {
    let mut tries = 0u32;
    while !done() {
        match tries {
            0..200 => std::hint::spin_loop(),
            200..300 => std::thread::yield_now(),
            // Yielding never lets a thread of lower priority run.
            _ => std::thread::sleep(Duration::from_micros(50)),
        }
        tries = tries.saturating_add(1);
    }
}

/// A count with one writer, which therefore needs no locked instruction.
#[derive(Default)]
pub(crate) struct Tally(AtomicU64);

impl Tally {
    #[inline]
    pub fn bump(&self) -> u64 {
        let count = self.get() + 1;
        self.0.store(count, Relaxed);
        count
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
