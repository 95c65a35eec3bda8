//! The one door to locks, threads, the clock and the deque, so that a model checker can stand in
//! for them.

pub(crate) use door::{
    Mutex, MutexGuard, Once, Parker, StaticMutex, Tracked, cores, deque, now, spin_loop, thread,
    thread_local,
};

#[cfg(engine_jobs_model)]
use super::model as door;

// These are the standard library's locks because they keep no table of waiters: a table would be
// shared by all workers, and a second copy of this crate would have its own.
#[cfg(not(engine_jobs_model))]
mod door {
    pub use std::hint::spin_loop;
    use std::sync::PoisonError;
    pub use std::sync::{MutexGuard, Once};
    use std::time::Instant;
    pub use std::{thread, thread_local};

    pub use crossbeam_deque as deque;

    pub use crate::base::parker::Parker;

    /// A cell that passes between threads, which a model checker watches for races.
    pub type Tracked<T> = std::cell::Cell<T>;

    /// A mutex in a `static`, which a model checker empties between executions.
    pub type StaticMutex<T> = Mutex<T>;

    /// A mutex that a panic does not poison.
    #[derive(Default)]
    pub struct Mutex<T>(std::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub const fn new(value: T) -> Self {
            Self(std::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap_or_else(PoisonError::into_inner)
        }
    }

    #[inline]
    pub fn now() -> Instant {
        Instant::now()
    }

    /// Within the affinity mask and the CPU quota.
    pub fn cores() -> usize {
        thread::available_parallelism().map_or(1, std::num::NonZero::get)
    }
}

/// A number that no other running thread has. It is above 1. It is the operating system's, since each
/// copy of this crate in a process has thread-locals of its own.
#[inline]
#[allow(unsafe_code)]
pub(crate) fn thread_id() -> usize {
    cfg_select! {
        engine_jobs_model => {
            thread_local!(static MARK: u16 = const { 0 });
            MARK.with(|mark| std::ptr::from_ref(mark).addr())
        }
        all(target_arch = "x86_64", any(windows, target_os = "linux")) => {
            let block;
            // SAFETY: the thread's control block holds its own address there.
            unsafe {
                #[cfg(windows)]
                std::arch::asm!("mov {}, gs:0x30", out(reg) block, options(pure, nomem, nostack, preserves_flags));
                #[cfg(not(windows))]
                std::arch::asm!("mov {}, fs:0", out(reg) block, options(pure, nomem, nostack, preserves_flags));
            }
            block
        }
        // SAFETY: the call takes no pointer.
        unix => unsafe { libc::pthread_self() as usize },
        _ => unreachable!("`stack` refuses this target"),
    }
}

#[inline]
pub(crate) fn earliest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

/// A capacity or a number of tries, and a smaller one that a model checker can get to the end of.
pub(crate) const fn scaled<T: Copy>(real: T, in_a_model: T) -> T {
    if cfg!(engine_jobs_model) { in_a_model } else { real }
}
