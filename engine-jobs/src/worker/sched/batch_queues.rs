//! The batches of the call's own frame that are ready, each in the queue of the worker that should run it.
//!
//! A batch is only a number here, and a lower one is more urgent. The frame's *runner* knows the rest.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::frames::{FrameRef, FrameRunner, HidingFrames};
use crate::base::atomic::{Acquire, AtomicPtr, AtomicU32, AtomicUsize, Relaxed, Release};
use crate::base::bit_set::AtomicBitSet;
use crate::base::threading::scaled;

/// Size class `n` has room for `SMALLEST << 2 * n` batches.
const SMALLEST: usize = scaled(256, 4);
const SIZE_CLASSES: usize = 13;

/// Where work is posted: a worker, and whether others must leave it there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Placement {
    pub worker: u16,
    pub tied: bool,
}

pub(super) struct WorkerBatches {
    pub tied: AtomicBitSet,
    pub shared: AtomicBitSet,
}

struct SizeClass {
    workers: Box<[WorkerBatches]>,
    /// Long batches that a worker has turned down in order to stay free.
    declined: AtomicBitSet,
}

pub(crate) struct BatchQueues {
    workers: usize,
    /// None is ever freed or resized, so workers can poll without a lock.
    size_classes: [OnceLock<SizeClass>; SIZE_CLASSES],
    size_class: AtomicUsize,
    pub(super) urgent_frames: AtomicUsize,
    /// For how many microseconds the frame may have no work for a worker that it needs again.
    longest_gap: AtomicU32,
    /// Published by the batches.
    runner: CachePadded<AtomicPtr<&'static dyn FrameRunner>>,
    pub(super) hiding: CachePadded<HidingFrames>,
}

impl BatchQueues {
    pub(super) fn new(workers: usize) -> Self {
        let (size_classes, size_class, urgent_frames, longest_gap, runner, hiding) =
            Default::default();
        let queues =
            Self { workers, size_classes, size_class, urgent_frames, longest_gap, runner, hiding };
        queues.make_room(0);
        queues
    }

    fn make_room(&self, batches: usize) {
        let class = batches.div_ceil(SMALLEST).next_power_of_two().ilog2().div_ceil(2) as usize;
        let set = || AtomicBitSet::new(SMALLEST << (2 * class));
        let workers = (0..self.workers).map(|_| WorkerBatches { tied: set(), shared: set() });
        self.size_classes[class]
            .get_or_init(|| SizeClass { workers: workers.collect(), declined: set() });
        if self.size_class.load(Relaxed) != class {
            self.size_class.store(class, Release);
        }
    }

    #[inline]
    fn size_class(&self) -> &SizeClass {
        self.size_classes[self.size_class.load(Acquire)].get().expect("it is made, then chosen")
    }

    #[inline]
    pub(super) fn of_workers(&self) -> &[WorkerBatches] {
        &self.size_class().workers
    }

    #[inline]
    pub(super) fn declined(&self) -> &AtomicBitSet {
        &self.size_class().declined
    }

    /// Makes `runner` the active frame during `run`.
    ///
    /// # Safety
    /// There is no other, and `run` does not unwind, or return before the runner's latch is at zero.
    pub(super) unsafe fn with_frame(
        &self,
        runner: &dyn FrameRunner,
        (batches, longest_gap): (usize, u32),
        run: impl FnOnce(),
    ) {
        self.make_room(batches);
        self.expect_gaps(longest_gap);
        self.runner.store((&raw const runner).cast_mut().cast(), Relaxed);
        run();
        self.expect_gaps(0);
    }

    fn expect_gaps(&self, micros: u32) {
        if self.longest_gap.load(Relaxed) != micros {
            self.longest_gap.store(micros, Relaxed);
        }
    }

    pub(super) fn longest_gap(&self) -> Duration {
        Duration::from_micros(self.longest_gap.load(Relaxed).into())
    }

    pub(super) fn hides_work(&self) -> bool {
        self.hiding.count() > 0
    }

    /// # Safety
    /// The caller has claimed a batch, which keeps the latch above zero (W6).
    pub(super) unsafe fn frame_of_batch(&self) -> FrameRef {
        // SAFETY: the caller's promise.
        unsafe {
            let runner = *self.runner.load(Relaxed);
            runner.group().latch.add();
            FrameRef::new(runner.into())
        }
    }
}
