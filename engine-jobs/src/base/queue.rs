//! One worker's unstarted jobs.
//!
//! The few oldest are *offered* in a crossbeam deque, where any worker can steal them. The rest
//! are *hidden* in a linked list that costs its owner no atomic instruction and has no capacity
//! to outgrow. The owner tops the offer up as it goes; if it is stuck in a long job, another
//! worker rescues the whole list.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::Arc;

use crossbeam_deque::{Steal, Stealer, Worker};
use crossbeam_utils::CachePadded;

use super::atomic::{AtomicUsize, Relaxed};
use super::biased::Biased;
use super::list::{Linked, List};

/// The deque reallocates, on the way up and down, once it holds more than 64.
const MOST_OFFERED: usize = 63;

struct Entry<T>(NonNull<T>);

// SAFETY: `Queue::push` asks for jobs that any thread may run.
unsafe impl<T> Send for Entry<T> {}

struct Hidden<T> {
    jobs: Biased<List<T>>,
    /// Changes whenever the oldest hidden job does; zero when there is none.
    oldest: AtomicUsize,
}

/// The owner's end.
pub(crate) struct Queue<T> {
    offered: Worker<Entry<T>>,
    hidden: Arc<CachePadded<Hidden<T>>>,
    most_offered: usize,
    generation: Cell<usize>,
}

/// Everyone else's end.
pub(crate) struct Victim<T> {
    offered: Stealer<Entry<T>>,
    hidden: Arc<CachePadded<Hidden<T>>>,
}

impl<T: Linked> Queue<T> {
    pub fn new(thieves: usize) -> (Self, Victim<T>) {
        let offered = Worker::new_lifo();
        let hidden = Hidden { jobs: Biased::default(), oldest: AtomicUsize::new(0) };
        let hidden = Arc::new(CachePadded::new(hidden));
        let victim = Victim { offered: offered.stealer(), hidden: hidden.clone() };
        let most_offered = (2 * thieves).min(MOST_OFFERED);
        (Self { offered, hidden, most_offered, generation: Cell::new(0) }, victim)
    }

    /// A thread's first steal allocates, which must not be in a frame.
    pub fn warm_up_thread() {
        let _ = Worker::<()>::new_lifo().stealer().steal();
    }

    #[inline(always)]
    fn with_hidden<R>(&self, f: impl FnOnce(&mut List<T>) -> R) -> R {
        // SAFETY: `Queue` is not `Sync`, and nothing passed here unwinds or comes back in.
        unsafe { self.hidden.jobs.own(f) }
    }

    #[inline]
    fn oldest_changed(&self, jobs: &List<T>) {
        self.generation.set(self.generation.get().wrapping_add(2));
        let mark = if jobs.is_empty() { 0 } else { self.generation.get() | 1 };
        self.hidden.oldest.store(mark, Relaxed);
    }

    /// Adds a hidden job.
    ///
    /// # Safety
    /// Any thread may run `job`, which is in no list and stays valid until it is taken out.
    #[inline]
    pub unsafe fn push(&self, job: NonNull<T>) {
        self.with_hidden(|jobs| {
            let was_empty = jobs.is_empty();
            // SAFETY: the caller's promise.
            unsafe { jobs.push_back(job) };
            if was_empty {
                self.oldest_changed(jobs);
            }
        });
    }

    #[inline]
    pub fn offer_is_short(&self) -> bool {
        self.offered.len() < self.most_offered
    }

    #[inline]
    pub fn has_hidden(&self) -> bool {
        self.hidden.oldest.load(Relaxed) != 0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.has_hidden() && self.offered.is_empty()
    }

    /// Offers the oldest hidden job, if there is one.
    pub fn offer_one(&self) -> bool {
        let oldest = self.with_hidden(|jobs| {
            let oldest = jobs.pop_front()?;
            self.oldest_changed(jobs);
            Some(oldest)
        });
        oldest.map(|job| self.offered.push(Entry(job))).is_some()
    }

    /// Takes the newest job if `wanted`, which must not unwind, agrees. An unwanted job may be
    /// left hidden where it was offered before.
    #[inline]
    pub fn pop_if(&self, wanted: impl Fn(NonNull<T>) -> bool) -> Option<NonNull<T>> {
        let from_hidden = self.with_hidden(|jobs| {
            let newest = jobs.back()?;
            if !wanted(newest) {
                return Some(None);
            }
            jobs.pop_back();
            if jobs.is_empty() {
                self.hidden.oldest.store(0, Relaxed);
            }
            Some(Some(newest))
        });
        from_hidden.unwrap_or_else(|| {
            let newest = self.pop_offered()?;
            if wanted(newest) {
                return Some(newest);
            }
            // SAFETY: it was pushed under the same terms.
            unsafe { self.push(newest) };
            None
        })
    }

    #[inline(never)]
    fn pop_offered(&self) -> Option<NonNull<T>> {
        self.offered.pop().map(|entry| entry.0)
    }

    /// Moves all of `victim`'s hidden jobs here, where there must be none.
    pub fn rescue(&self, victim: &Victim<T>) -> bool {
        let taken = {
            let mut jobs = victim.hidden.jobs.visit();
            victim.hidden.oldest.store(0, Relaxed);
            std::mem::take(&mut *jobs)
        };
        self.with_hidden(|jobs| {
            debug_assert!(jobs.is_empty());
            *jobs = taken;
            self.oldest_changed(jobs);
            !jobs.is_empty()
        })
    }
}

impl<T> Victim<T> {
    #[inline]
    pub fn has_offer(&self) -> bool {
        !self.offered.is_empty()
    }

    /// `None` also after a lost race, so ask [`Self::has_offer`] before giving up.
    pub fn steal(&self) -> Option<NonNull<T>> {
        match self.offered.steal() {
            Steal::Success(entry) => Some(entry.0),
            Steal::Empty | Steal::Retry => None,
        }
    }

    /// A mark of the oldest hidden job: the same mark twice means that the job is still there.
    pub fn oldest_hidden(&self) -> Option<usize> {
        Some(self.hidden.oldest.load(Relaxed)).filter(|&mark| mark != 0)
    }
}
