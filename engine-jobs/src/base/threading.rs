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
    use std::sync::{Condvar, PoisonError};
    pub use std::sync::{MutexGuard, Once};
    use std::time::Instant;
    pub use std::{thread, thread_local};

    pub use crossbeam_deque as deque;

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

    /// Where one thread sleeps. An `unpark` that comes first ends the next `park` at once.
    #[derive(Default)]
    pub struct Parker {
        unparked: Mutex<bool>,
        condvar: Condvar,
    }

    impl Parker {
        /// It may return early.
        pub fn park(&self, deadline: Option<Instant>) {
            let mut unparked = self.unparked.lock();
            if !*unparked {
                unparked = match deadline.map(|at| at.saturating_duration_since(now())) {
                    None => self.condvar.wait(unparked).unwrap_or_else(PoisonError::into_inner),
                    Some(time) => {
                        let waited = self.condvar.wait_timeout(unparked, time);
                        waited.unwrap_or_else(PoisonError::into_inner).0
                    }
                };
            }
            *unparked = false;
        }

        pub fn unpark(&self) {
            *self.unparked.lock() = true;
            self.condvar.notify_one();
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

/// A number that no other running thread has. It is above 1.
#[inline]
pub(crate) fn thread_id() -> usize {
    thread_local!(static MARK: u16 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

#[inline]
pub(crate) fn earliest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

/// A capacity or a number of tries, and a smaller one that a model checker can get to the end of.
pub(crate) const fn scaled<T: Copy>(real: T, in_a_model: T) -> T {
    if cfg!(engine_jobs_model) { in_a_model } else { real }
}
