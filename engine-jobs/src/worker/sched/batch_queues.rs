//! The running frame's batches that are ready, each in the queue of the worker that should run it.
//!
//! A batch is only a number here, and a lower one is more urgent. The frame's *runner* knows the rest.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::worker::Worker;
use crate::base::atomic::{
    Acquire, AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Relaxed, Release, Tally,
};
use crate::base::bit_set::AtomicBitSet;
use crate::base::spin_lock::SpinLock;
use crate::base::threading::scaled;
use crate::worker::fiber::latch::Latch;

/// Size class `n` has room for `SMALLEST << 2 * n` batches.
const SMALLEST: usize = scaled(256, 4);
const SIZE_CLASSES: usize = 13;

/// Where work is posted: a worker, and whether others must leave it there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Placement {
    pub worker: u16,
    pub tied: bool,
}

/// The result of looking for a job that is ready although no batch shows it.
#[derive(PartialEq)]
pub(crate) enum Search {
    Nothing,
    /// There is one, but it is too soon to tell whether it has been left lying.
    Again,
    /// One is at this place.
    Found(usize),
}

pub(crate) trait FrameRunner: Sync {
    /// Stays above zero for as long as any batch is posted or yet to be posted.
    fn latch(&self) -> &Latch;
    /// Runs `batch`, and maybe more. Returns how far to count the latch down.
    fn run(&self, worker: &Worker, batch: usize) -> usize;
    fn search(&self, worker: &Worker) -> Search;
    /// Runs what a search found. Returns how far to count the latch down.
    fn rescue(&self, worker: &Worker, place: usize) -> usize;
}

/// A count on a frame's latch, which keeps its runner alive (W6).
pub(super) struct FrameRef {
    runner: NonNull<dyn FrameRunner>,
    counts: usize,
}

impl FrameRef {
    pub fn runner(&self) -> &dyn FrameRunner {
        // SAFETY: W6.
        unsafe { self.runner.as_ref() }
    }

    pub fn run(mut self, worker: &Worker, batch: usize) {
        self.counts += self.runner().run(worker, batch);
    }

    pub fn rescue(mut self, worker: &Worker, place: usize) {
        self.counts += self.runner().rescue(worker, place);
    }
}

impl Drop for FrameRef {
    fn drop(&mut self) {
        let latch = ptr::from_ref(self.runner().latch());
        // SAFETY: W6; the runner is not touched again.
        unsafe { Latch::count_down(latch, self.counts) };
    }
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

#[derive(Default)]
struct ActiveFrame {
    /// Published by the batches, and by `hiding`.
    runner: AtomicPtr<&'static dyn FrameRunner>,
    /// Held to reach the runner without a batch, and to remove it.
    lock: SpinLock<()>,
    /// A number unique to the frame if it may hide work, and zero otherwise.
    hiding: AtomicU64,
    serial: Tally,
    /// What `hiding` was at the last look.
    seen: AtomicU64,
}

pub(crate) struct BatchQueues {
    workers: usize,
    /// None is ever freed or resized, so workers can poll without a lock.
    size_classes: [OnceLock<SizeClass>; SIZE_CLASSES],
    size_class: AtomicUsize,
    is_urgent: AtomicBool,
    /// For how many microseconds the frame may have no work for a worker that it needs again.
    longest_gap: AtomicU32,
    frame: CachePadded<ActiveFrame>,
}

impl BatchQueues {
    pub(super) fn new(workers: usize) -> Self {
        let (size_classes, size_class, is_urgent, longest_gap, frame) = Default::default();
        let queues = Self { workers, size_classes, size_class, is_urgent, longest_gap, frame };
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
        (batches, hides_work, longest_gap): (usize, bool, u32),
        run: impl FnOnce(),
    ) {
        let frame = &*self.frame;
        self.make_room(batches);
        self.expect_gaps(longest_gap);
        frame.runner.store((&raw const runner).cast_mut().cast(), Relaxed);
        if hides_work {
            frame.hiding.store(frame.serial.bump(), Release);
        }
        run();
        frame.lock.with(|()| frame.hiding.store(0, Relaxed));
        if self.is_urgent() {
            self.is_urgent.store(false, Relaxed);
        }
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
        self.frame.hiding.load(Relaxed) != 0
    }

    /// Whether the frame is the one that it was when this was last asked.
    pub(super) fn is_lingering(&self) -> bool {
        let hiding = self.frame.hiding.load(Relaxed);
        self.frame.seen.swap(hiding, Relaxed) == hiding
    }

    /// Has idle workers search the frame at once, from now until it ends.
    pub fn set_urgent(&self) {
        self.is_urgent.store(true, Relaxed);
    }

    pub(super) fn is_urgent(&self) -> bool {
        self.is_urgent.load(Relaxed)
    }

    /// # Safety
    /// There is an active frame, and the caller has added a count to its latch, or will before
    /// that can reach zero.
    unsafe fn runner(&self) -> NonNull<dyn FrameRunner> {
        // SAFETY: the caller's promise.
        unsafe { *self.frame.runner.load(Relaxed) }.into()
    }

    /// # Safety
    /// The caller has claimed a batch, which keeps the latch above zero (W6).
    pub(super) unsafe fn frame_of_batch(&self) -> FrameRef {
        // SAFETY: the caller's promise.
        let frame = FrameRef { runner: unsafe { self.runner() }, counts: 1 };
        frame.runner().latch().add();
        frame
    }

    /// The frame, if it hides work and has not finished.
    pub(super) fn hiding_frame(&self) -> Option<FrameRef> {
        self.hides_work().then_some(())?;
        // SAFETY: `with_frame` takes the lock to clear `hiding` before it lets the runner go.
        self.frame.lock.with(|()| unsafe {
            let runner = (self.frame.hiding.load(Acquire) != 0).then(|| self.runner())?;
            runner.as_ref().latch().try_add().then(|| FrameRef { runner, counts: 1 })
        })
    }
}
