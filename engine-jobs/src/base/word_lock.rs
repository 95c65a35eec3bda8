//! A spin lock that shares one word with a number, and sticks to a thread that keeps taking it.
//!
//! Sharing the word makes the store that shows a new number the writer's last touch, so whoever
//! sees it may free the lock at once. Sticking spares two fibers of one worker every atomic
//! instruction: the thread simply never unlocks, until another takes the lock from it, for good.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;

use super::atomic::{
    Acquire, AtomicBool, AtomicUsize, Relaxed, Release, SeqCst, can_fence_all_threads,
    compiler_fence, fence_all_threads, spin_until,
};
use super::threading::{scaled, thread_id};

const LOCKED: usize = 1;
/// Taking the lock back interrupts every thread. By then, this many turns have paid for it.
const TURNS_TO_STICK: u32 = scaled(1024, 1);
const NEVER_STUCK: usize = 0;
const UNSTUCK: usize = 1;

#[repr(C)]
struct Guarded<T> {
    last_thread: usize,
    turns_in_a_row: u32,
    value: T,
}

#[repr(C)]
pub(crate) struct WordLock<T> {
    word: AtomicUsize,
    /// The thread that it has stuck to, or one of the two constants.
    keeper: AtomicUsize,
    keeper_inside: AtomicBool,
    guarded: UnsafeCell<Guarded<T>>,
}

// SAFETY: as with a mutex, one thread at a time reaches the value.
unsafe impl<T: Send> Sync for WordLock<T> {}

impl<T> WordLock<T> {
    pub const MAX: usize = usize::MAX >> 1;

    pub const fn new(number: usize, value: T) -> Self {
        Self {
            word: AtomicUsize::new(number << 1),
            keeper: AtomicUsize::new(NEVER_STUCK),
            keeper_inside: AtomicBool::new(false),
            guarded: UnsafeCell::new(Guarded { value, last_thread: 0, turns_in_a_row: 0 }),
        }
    }

    #[inline]
    pub fn number(&self) -> usize {
        self.word.load(Acquire) >> 1
    }

    /// Runs `f`, which must neither unwind nor come back here, on the number and the value.
    ///
    /// # Safety
    /// `this` is valid until the new number is stored, or throughout if any caller lets it stick.
    #[inline(always)]
    pub unsafe fn with<R>(
        this: *const Self,
        may_stick: bool,
        f: impl FnOnce(&mut usize, &mut T) -> R,
    ) -> R {
        // SAFETY: the caller's promise, and holding or keeping the lock makes the value ours.
        unsafe {
            let kept = (*this).enter_as_keeper();
            let mut number = if kept { (*this).word.load(Relaxed) >> 1 } else { (*this).lock() };
            let guarded = &mut *(*this).guarded.get();
            let result = f(&mut number, &mut guarded.value);
            if kept {
                (*this).word.store(number << 1 | LOCKED, Release);
                (*this).keeper_inside.store(false, Release);
            } else if may_stick && guarded.count_turn() && (*this).can_stick() {
                (*this).word.store(number << 1 | LOCKED, Release);
                (*this).keeper.store(thread_id(), Release);
            } else {
                (*this).word.store(number << 1, Release);
            }
            result
        }
    }

    #[cold]
    fn can_stick(&self) -> bool {
        // With a second keeper, the first could still be about to write `keeper_inside`.
        self.keeper.load(Relaxed) == NEVER_STUCK && can_fence_all_threads()
    }

    /// The cheap side of the same handshake as in `alarm`.
    #[inline(always)]
    fn enter_as_keeper(&self) -> bool {
        let is_keeper = || self.keeper.load(Relaxed) == thread_id();
        is_keeper() && {
            self.keeper_inside.store(true, Relaxed);
            compiler_fence(SeqCst);
            is_keeper() || {
                self.keeper_inside.store(false, Release);
                false
            }
        }
    }

    #[inline]
    fn lock(&self) -> usize {
        let seen = self.word.load(Relaxed) & !LOCKED;
        match self.word.compare_exchange(seen, seen | LOCKED, Acquire, Relaxed) {
            Ok(_) => seen >> 1,
            Err(_) => self.lock_contended(),
        }
    }

    #[cold]
    fn lock_contended(&self) -> usize {
        spin_until(|| match self.word.load(Relaxed) {
            free if free & LOCKED == 0 => {
                self.word.compare_exchange(free, free | LOCKED, Acquire, Relaxed).is_ok()
            }
            _ => self.take_from_keeper(),
        });
        self.word.load(Relaxed) >> 1
    }

    fn take_from_keeper(&self) -> bool {
        let taken =
            self.keeper.load(Relaxed) > UNSTUCK && self.keeper.swap(UNSTUCK, SeqCst) > UNSTUCK;
        if taken {
            fence_all_threads();
            spin_until(|| !self.keeper_inside.load(Acquire));
        }
        taken
    }
}

impl<T> Guarded<T> {
    #[inline]
    fn count_turn(&mut self) -> bool {
        let again = std::mem::replace(&mut self.last_thread, thread_id()) == thread_id();
        self.turns_in_a_row = if again { self.turns_in_a_row.wrapping_add(1) } else { 0 };
        self.turns_in_a_row == TURNS_TO_STICK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_when_the_lock_is_taken_from_its_keeper() {
        for _ in 0..300 {
            let lock = WordLock::new(0, 0usize);
            // SAFETY: it outlives both threads.
            let bump =
                || unsafe { WordLock::with(&lock, true, |n, m| (*n, *m) = (*m + 1, *n + 1)) };
            let mut turns = 2 * TURNS_TO_STICK as usize;
            (0..turns).for_each(|_| bump());
            assert_eq!(lock.keeper.load(Relaxed) > UNSTUCK, can_fence_all_threads());
            std::thread::scope(|s| {
                let other = s.spawn(|| (0..100).for_each(|_| bump()));
                while !other.is_finished() {
                    bump();
                    turns += 1;
                }
            });
            assert_eq!(lock.number(), turns + 100);
        }
    }
}
