//! Running a frame: which batch a worker takes next, and when it would rather take none.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use super::batch_queues::{Placement, WorkerBatches};
use super::frames::FrameRunner;
use super::sources::Source;
use super::worker::{KeepFree, Worker};
use crate::base::bit_set::AtomicBitSet;
use crate::base::threading::now;

impl Worker {
    /// Makes `runner` the pool's frame during `run`. It has so many batches, and may leave a worker idle
    /// for so many microseconds.
    ///
    /// # Safety
    /// The pool has no other. `run` does not unwind, and waits for the runner's latch.
    pub unsafe fn as_own_frame(
        &self,
        runner: &dyn FrameRunner,
        shape: (usize, u32),
        run: impl FnOnce(),
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.pool().batches.with_frame(runner, shape, run) };
    }

    /// Has idle workers search `runner` during `run`, which must not unwind, if it `hides_work`.
    #[inline]
    pub fn watching(&self, runner: &dyn FrameRunner, hides_work: bool, run: impl FnOnce()) {
        if !hides_work {
            return run();
        }
        self.pool().batches.hiding.with(runner, || {
            self.pool().sleepers.ensure_watcher();
            run();
        });
    }

    /// Calls `wait`, which waits for the pool's frame. That is no reason to keep the worker free.
    pub fn await_own_frame(&self, wait: impl FnOnce()) {
        self.state.fibers_in_jobs.update(|count| count - 1);
        wait();
        self.state.fibers_in_jobs.update(|count| count + 1);
    }

    /// For a batch of the running frame that has become ready.
    pub fn post(&self, place: Placement, batch: usize) {
        let (worker, sleepers) = (usize::from(place.worker), &self.pool().sleepers);
        let queues = &self.pool().batches.of_workers()[worker];
        if place.tied { &queues.tied } else { &queues.shared }.insert(batch);
        // Its own worker is worth waking, since the plan has more for that one.
        match place.tied || sleepers.is_idle(worker) {
            true => self.pool().wake_for(place),
            false => sleepers.wake_unless_searched(worker, || 1),
        }
    }

    /// Runs a batch that this worker has claimed.
    pub(super) fn run_batch(&self, batch: usize) {
        // SAFETY: only `claim_batch` gives out the numbers that come here.
        unsafe { self.pool().batches.frame_of_batch() }.run(self, batch);
    }

    #[inline]
    fn own_batches(&self) -> &WorkerBatches {
        &self.pool().batches.of_workers()[self.index()]
    }

    /// Whether jobs are suspended here.
    pub fn has_suspended_jobs(&self) -> bool {
        self.state.fibers_in_jobs.get() > usize::from(self.is_in_job())
    }

    fn keep_free_since(&self) -> Option<(u64, u64)> {
        Some((self.pool().calls.number(), self.counts().switches.get()))
    }

    /// Passes a claimed batch to the other workers, unless this one has already stayed free for
    /// `patience` since its last fiber resumed. Returns whether it did.
    pub fn decline(&self, batch: usize, patience: Duration) -> bool {
        let since = self.keep_free_since();
        if self.state.keep_free.get().since != since {
            self.state.keep_free.set(KeepFree { until: Some(now() + patience), since });
        }
        let declines = self.kept_free_until().is_some();
        if declines {
            self.pool().batches.declined().insert(batch);
            self.pool().sleepers.wake_one(self.index());
        }
        declines
    }

    /// Call when the tied job that the worker was kept free for has come.
    pub fn stop_keeping_free(&self) {
        self.state.keep_free.take();
    }

    #[inline]
    pub fn kept_free_until(&self) -> Option<Instant> {
        let KeepFree { until, since } = self.state.keep_free.get();
        let holds = until? > now() && since == self.keep_free_since();
        if !holds {
            self.state.keep_free.set(KeepFree { until: None, since });
        }
        until.filter(|_| holds)
    }

    /// The sets that this worker takes from without stealing, in order.
    #[inline]
    fn own_sets(&self) -> impl Iterator<Item = &AtomicBitSet> {
        let declined = self.kept_free_until().is_none().then(|| self.pool().batches.declined());
        let WorkerBatches { tied, shared } = self.own_batches();
        [Some(tied), declined, Some(shared)].into_iter().flatten()
    }

    pub(super) fn has_own_batch(&self) -> bool {
        self.own_sets().any(|set| set.first().is_some())
    }

    pub(super) fn claim_batch(&self, set: &AtomicBitSet, batch: usize) -> bool {
        let (is_claimed, sleepers) = (set.claim(batch), &self.pool().sleepers);
        // A claim can hide other batches for a moment, from a worker that then falls asleep.
        if is_claimed && sleepers.count() > 0 && set.first().is_some() {
            // A searcher may be one that keeps itself free, and takes no batch that was declined.
            let is_declined = std::ptr::eq(set, self.pool().batches.declined());
            sleepers
                .wake_unless_searched(self.index(), || if is_declined { usize::MAX } else { 1 });
        }
        is_claimed
    }

    pub(super) fn take_own_batch(&self) -> Option<usize> {
        self.own_sets().find_map(|set| {
            std::iter::from_fn(|| set.first()).find(|&batch| self.claim_batch(set, batch))
        })
    }

    /// The next batch of the frame that this worker is in, unless it is needed elsewhere. `kept` is
    /// one for this worker that has not been posted, to spare the trip. If one `is_due`, it waits a
    /// moment, since leaving the frame and coming back writes a cache line that all workers share.
    pub fn next_batch(&self, kept: Option<(Placement, usize)>, is_due: bool) -> Option<usize> {
        if is_due && kept.is_none() {
            self.linger(false, || self.has_own_batch());
        }
        let is_needed = self.is_needed_before(Source::Batches);
        if let Some((place, batch)) = kept {
            let WorkerBatches { tied, shared } = self.own_batches();
            let is_outranked = !place.tied
                && (tied.first().is_some() || shared.first().is_some_and(|first| first < batch));
            if !is_needed && !is_outranked {
                return Some(batch);
            }
            self.post(place, batch);
        }
        if is_needed { None } else { self.take_own_batch() }
    }
}
