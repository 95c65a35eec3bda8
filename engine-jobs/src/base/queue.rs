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

use crossbeam_utils::CachePadded;

use super::atomic::{AtomicUsize, Relaxed};
use super::biased::Biased;
use super::list::{Chain, Linked, List};
use super::threading::deque::{Stealer, Worker};

/// The deque reallocates, on the way up and down, once it holds more than 64.
const MOST_OFFERED: usize = 63;
/// Siblings are offered several to an entry, up to this many, since each steal costs cache misses.
const MOST_IN_AN_ENTRY: usize = 32;

/// How much of a run of siblings to offer in one entry. Its value is the divisor.
pub(crate) enum Share {
    All = 1,
    Half = 2,
}

/// What a queue holds.
pub(crate) trait Queued: Linked {
    /// Equal for siblings, which are likely to be of one size.
    ///
    /// # Safety
    /// The job is valid.
    unsafe fn group(job: NonNull<Self>) -> usize;
}

struct Hidden<T> {
    jobs: Biased<List<T>>,
    /// Changes whenever the oldest hidden job does; zero when there is none.
    oldest: AtomicUsize,
    /// What `oldest` was when another worker last looked.
    seen: AtomicUsize,
}

/// The owner's end.
pub(crate) struct Queue<T> {
    offered: Worker<Chain<T>>,
    hidden: Arc<CachePadded<Hidden<T>>>,
    most_offered: usize,
    generation: Cell<usize>,
}

type Steal<T> = fn(&Stealer<Chain<T>>) -> Option<Chain<T>>;

/// Everyone else's end.
pub(crate) struct Victim<T> {
    offered: Stealer<Chain<T>>,
    /// Stealing registers the thread with the copy of crossbeam that does it, which must stay loaded.
    steal: Steal<T>,
    hidden: Arc<CachePadded<Hidden<T>>>,
}

impl<T: Queued> Queue<T> {
    pub fn new(thieves: usize) -> (Self, Victim<T>) {
        let offered = Worker::new_lifo();
        let (jobs, oldest, seen) = Default::default();
        let hidden = Arc::new(CachePadded::new(Hidden { jobs, oldest, seen }));
        let steal = |offered: &Stealer<_>| offered.steal().success();
        let victim = Victim { offered: offered.stealer(), steal, hidden: hidden.clone() };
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
    pub fn offers(&self) -> usize {
        self.offered.len()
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

    /// Offers the oldest hidden job, if there is one, with a share of the siblings next to it.
    pub fn offer_oldest(&self, share: Share) -> bool {
        let share = share as usize;
        let oldest = self.with_hidden(|jobs| {
            // SAFETY: queued jobs are valid.
            let mut groups = jobs.iter().map(|job| unsafe { T::group(job) }).peekable();
            let first = *groups.peek()?;
            let siblings =
                groups.take(share * MOST_IN_AN_ENTRY).take_while(|&f| f == first).count();
            let oldest = jobs.detach_front((siblings / share).max(1));
            self.oldest_changed(jobs);
            oldest
        });
        oldest.map(|jobs| self.offered.push(jobs)).is_some()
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
        self.keep_all_but_one(self.offered.pop()?.into())
    }

    /// `None` also after a lost race, so ask [`Victim::has_offer`] before giving up. More jobs may
    /// come with it, and are hidden here.
    pub fn steal(&self, victim: &Victim<T>) -> Option<NonNull<T>> {
        self.keep_all_but_one((victim.steal)(&victim.offered)?.into())
    }

    fn keep_all_but_one(&self, mut taken: List<T>) -> Option<NonNull<T>> {
        let newest = taken.pop_back();
        self.keep(taken);
        newest
    }

    fn keep(&self, taken: List<T>) -> bool {
        !taken.is_empty()
            && self.with_hidden(|jobs| {
                jobs.append(taken);
                self.oldest_changed(jobs);
                true
            })
    }

    /// Moves `victim`'s hidden jobs here: all, or those that are `wanted`.
    pub fn rescue(&self, victim: &Victim<T>, wanted: Option<&dyn Fn(NonNull<T>) -> bool>) -> bool {
        let mut jobs = victim.hidden.jobs.visit();
        let taken = match wanted {
            Some(wanted) => jobs.extract(wanted),
            None => std::mem::take(&mut *jobs),
        };
        if jobs.is_empty() {
            victim.hidden.oldest.store(0, Relaxed);
        }
        drop(jobs);
        self.keep(taken)
    }

    /// Hides every job, and makes those that are `wanted` the newest.
    pub fn move_to_back(&self, wanted: impl Fn(NonNull<T>) -> bool) {
        let mut all = self.with_hidden(std::mem::take);
        while let Some(older) = self.offered.pop() {
            let newer = std::mem::replace(&mut all, older.into());
            all.append(newer);
        }
        let wanted = all.extract(wanted);
        all.append(wanted);
        self.keep(all);
    }

    /// As `Iterator::all`, newest first.
    pub fn all_hidden(&self, f: impl FnMut(NonNull<T>) -> bool) -> bool {
        self.with_hidden(|jobs| jobs.iter_back().all(f))
    }
}

impl<T> Victim<T> {
    #[inline]
    pub fn offers(&self) -> usize {
        self.offered.len()
    }

    #[inline]
    pub fn has_offer(&self) -> bool {
        !self.offered.is_empty()
    }

    #[inline]
    pub fn has_hidden(&self) -> bool {
        self.hidden.oldest.load(Relaxed) != 0
    }

    /// Whether the oldest hidden job is the one that it was when this was last asked.
    pub fn is_stuck(&self) -> bool {
        let oldest = self.hidden.oldest.load(Relaxed);
        oldest != 0 && self.hidden.seen.swap(oldest, Relaxed) == oldest
    }
}
