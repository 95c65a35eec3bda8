//! A value for each worker, lent to one job at a time.
//!
//! P1: only the thread that has claimed a slot reaches its value through `&PerWorker`, and only
//! while it has marked the slot as lent. A claim lasts until the next `&mut PerWorker`.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::sync::{Mutex, OnceLock, PoisonError};

use crossbeam_utils::CachePadded;

use crate::base::atomic::{Acquire, AtomicUsize, Relaxed, Release};
use crate::base::threading::thread_id;
use crate::context::Cx;

/// No thread has either of these as its id.
const UNCLAIMED: usize = 0;
const LENT: usize = 1;

/// A value for each worker, such as a command buffer, that jobs change without taking a lock.
///
/// Which value an item gets depends on the schedule. For a result that does not, tag what you
/// record with the item's index and sort by that, or merge in a way that ignores order.
///
/// ```
/// # use engine_jobs::{JobSystem, PerWorker};
/// let mut despawns = PerWorker::<Vec<usize>>::default();
/// JobSystem::new()?.enter(|cx| {
///     cx.for_each(0..100, |cx, index| {
///         if index % 40 == 0 {
///             despawns.with(cx, |list| list.push(index));
///         }
///     });
/// })?;
/// let mut all: Vec<_> = despawns.iter_mut().flat_map(|list| list.drain(..)).collect();
/// all.sort_unstable();
/// assert_eq!(all, [0, 40, 80]);
/// # Ok::<(), engine_jobs::Error>(())
/// ```
pub struct PerWorker<T, F = fn() -> T> {
    slots: OnceLock<Block<T>>,
    /// For jobs that find their slot taken. Those on loan are not in the list.
    spares: Mutex<Vec<T>>,
    init: F,
}

/// The slots for a run of worker numbers. Background threads or a larger system add a block.
struct Block<T> {
    slots: Box<[CachePadded<Slot<T>>]>,
    next: Box<OnceLock<Block<T>>>,
}

struct Slot<T> {
    /// `UNCLAIMED`, `LENT`, or the id of the thread that has claimed it. A worker's number would
    /// not do, since each system has a worker of that number.
    state: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: P1: one job at a time reaches the value.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T> Slot<T> {
    fn new(value: T) -> Self {
        Self { state: AtomicUsize::new(UNCLAIMED), value: UnsafeCell::new(value) }
    }

    /// Hands `f` back unless this thread has the claim and the value is free. No locked instruction
    /// is needed, as the jobs of one thread cannot race.
    #[inline]
    fn lend<R, F: FnOnce(&mut T) -> R>(&self, f: F) -> Result<R, F> {
        let thread = thread_id();
        // `Acquire`, since a thread may have the id of one that has ended.
        if self.state.load(Acquire) != thread {
            return Err(f);
        }
        self.state.store(LENT, Relaxed);
        let _loan = Loan { state: &self.state, thread };
        // SAFETY: P1: this thread has the claim, and the loan lasts until `f` has ended.
        Ok(f(unsafe { &mut *self.value.get() }))
    }
}

struct Loan<'a> {
    state: &'a AtomicUsize,
    thread: usize,
}

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        self.state.store(self.thread, Release);
    }
}

/// Goes back to its list when dropped, so that a panic loses nothing that was recorded.
struct Spare<'a, T> {
    value: Option<T>,
    list: &'a Mutex<Vec<T>>,
}

impl<T> Drop for Spare<'_, T> {
    fn drop(&mut self) {
        self.list.lock().unwrap_or_else(PoisonError::into_inner).extend(self.value.take());
    }
}

impl<T, F: Fn() -> T> PerWorker<T, F> {
    /// The first use calls `init` once for every worker, so that one which joins in only in a later
    /// frame allocates nothing. Give buffers their capacity there, as a worker's share varies.
    pub const fn new(init: F) -> Self {
        Self { slots: OnceLock::new(), spares: Mutex::new(Vec::new()), init }
    }

    /// Lends `f` this worker's value. `f` may loop, wait and call this again.
    ///
    /// If the value is already lent out, to an outer call or to a suspended job, `f` gets a spare
    /// one from behind a lock. Spares are made on demand and kept.
    #[inline]
    pub fn with<R>(&self, cx: &Cx, f: impl FnOnce(&mut T) -> R) -> R {
        // The rest is one call, so that a loop's body stays small enough to be inlined.
        match self.slots.get().and_then(|block| block.slots.get(cx.worker())) {
            Some(slot) => slot.lend(f),
            None => Err(f),
        }
        .unwrap_or_else(|f| self.with_any(cx, f))
    }

    #[cold]
    #[inline(never)]
    fn with_any<R>(&self, cx: &Cx, f: impl FnOnce(&mut T) -> R) -> R {
        let slot = self.find_slot(cx);
        if slot.state.load(Relaxed) == UNCLAIMED {
            _ = slot.state.compare_exchange(UNCLAIMED, thread_id(), Relaxed, Relaxed);
        }
        slot.lend(f).unwrap_or_else(|f| {
            let value = self.spares.lock().unwrap_or_else(PoisonError::into_inner).pop();
            f(Spare { value, list: &self.spares }.value.get_or_insert_with(&self.init))
        })
    }

    fn find_slot(&self, cx: &Cx) -> &Slot<T> {
        let (mut link, mut first) = (&self.slots, 0);
        loop {
            let slot = |_| CachePadded::new(Slot::new((self.init)()));
            let slots = || (first..cx.workers()).map(slot).collect();
            let block = link.get_or_init(|| Block { slots: slots(), next: Box::default() });
            match block.slots.get(cx.worker() - first) {
                Some(slot) => return slot,
                None => (link, first) = (&block.next, first + block.slots.len()),
            }
        }
    }

    /// Every value made so far, spares included, in no particular order.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let mut link = Some(&mut self.slots);
        let blocks = std::iter::from_fn(move || {
            let Block { slots, next } = link.take()?.get_mut()?;
            link = Some(next);
            Some(slots)
        });
        let values = blocks.flatten().map(|slot| {
            // The next frame may be run by another thread or another system.
            slot.state.store(UNCLAIMED, Relaxed);
            slot.value.get_mut()
        });
        values.chain(self.spares.get_mut().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<T: Default> Default for PerWorker<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

impl<T, F> fmt::Debug for PerWorker<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerWorker").finish_non_exhaustive()
    }
}
