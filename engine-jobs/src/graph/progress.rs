//! How far a frame has got, in memory that its graph keeps from one frame to the next.

use super::nested::BatchChild;
use super::per_job::JobStates;
use super::plan::Plan;
use super::shape::Shape;
use crate::base::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// Batches whose progress is this far apart have it in cache lines of their own.
const WIDEST_STRIDE: usize = 8;
/// So many batches for each worker get that much room. More are crowded, but then each is long.
const SPREAD_BATCHES: usize = 128;

#[derive(Default)]
pub(super) struct BatchProgress {
    /// The frame's stamp plus the position of the job that it is on.
    pub cursor: AtomicU64,
    /// How many of the batches that it needs have ended. The last one clears it.
    pub arrived: AtomicU32,
}

/// The words that workers write during a frame. None needs resetting between frames.
#[derive(Default)]
pub(super) struct Progress {
    batches: Vec<BatchProgress>,
    /// How many batches there is room for.
    pub room: usize,
    /// The frame's number, in the upper half.
    pub stamp: u64,
    /// How far apart in `batches` those of the plan in use are.
    stride: usize,
    /// What observers know the graph by.
    pub graph_id: u64,
    pub job_states: JobStates,
    /// For each job that is a future, whether it is pending.
    pub pending: Vec<AtomicBool>,
    /// For each batch, if the frame is nested.
    pub children: Vec<BatchChild>,
}

impl Progress {
    /// Makes room for a plan of `batches`.
    pub fn fit(&mut self, shape: &Shape, batches: usize, workers: usize, is_nested: bool) {
        let batches = batches.max(self.room);
        let spread = WIDEST_STRIDE * batches.min(SPREAD_BATCHES * workers);
        self.room = batches;
        self.pending.resize_with(shape.gates.len(), Default::default);
        self.batches.resize_with(batches.max(spread), Default::default);
        self.job_states.resize(shape.len(), batches);
        if is_nested {
            self.children.resize_with(batches, BatchChild::new);
        }
    }

    #[inline]
    pub fn of(&self, batch: usize) -> &BatchProgress {
        &self.batches[batch * self.stride]
    }

    pub fn next_frame(&mut self, plan: &Plan) {
        self.stride = (self.batches.len() / plan.batches.len().max(1)).min(WIDEST_STRIDE);
        self.stamp = self.stamp.checked_add(1 << 32).unwrap_or_else(|| {
            self.batches.fill_with(Default::default);
            1 << 32
        });
    }
}
