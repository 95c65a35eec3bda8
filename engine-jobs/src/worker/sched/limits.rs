//! A pool's settings, and the memory that they allow it.

use std::sync::Arc;

use crate::base::arenas::ArenaPool;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::frame_scratch::FrameScratch;
use crate::base::slots::SlotPool;
use crate::base::stack::{HostMemory, StackPool};
use crate::worker::idle::pacing::Idle;

/// They have been checked.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub workers: usize,
    /// The number that users know its first worker by. If it is 0, that is the calling thread.
    pub first_worker: usize,
    /// Whether its threads have a low priority, so that one may not run for long after its wake.
    pub gives_way: bool,
    pub cores: usize,
    pub max_fibers: usize,
    pub max_large_stacks: usize,
    pub max_jobs: usize,
    pub stack_size: usize,
    pub large_stack_size: usize,
    /// How much must be left of the calling thread's own stack for jobs to run on it.
    pub least_thread_stack: usize,
    pub scratch_size: usize,
    pub fixed: bool,
    pub idle: Idle,
    pub shuffle: Option<u64>,
}

impl Limits {
    /// Spare stacks that a worker keeps. With one it can always go on after resuming a fiber; the
    /// caller's second carries the job that waits for the frame.
    pub fn stacks_kept(&self, worker: usize) -> usize {
        (self.max_fibers / (64 * self.workers)).clamp(1, 256) + usize::from(worker == 0)
    }

    pub fn is_oversubscribed(&self) -> bool {
        self.workers > self.cores
    }
}

pub(crate) struct Memory {
    pub stacks: Arc<StackPool>,
    pub large_stacks: StackPool,
    pub slots: Arc<SlotPool>,
    pub arenas: ArenaPool,
    pub frame_scratch: FrameScratch,
}

impl Memory {
    pub fn reserve(limits: &Limits, stack_memory: Option<HostMemory>) -> Result<Self> {
        let refused = |what| Error::new(ErrorKind::System, format!("could not reserve {what}"));
        let kept: usize = (0..limits.workers).map(|worker| limits.stacks_kept(worker)).sum();
        // The size promised to each job, plus room to run children on top of their parent.
        let stack_bytes = limits.stack_size + (limits.stack_size / 4).max(32 << 10);
        let stacks = StackPool::new(stack_bytes, limits.max_fibers + kept, stack_memory);
        let large_stacks = StackPool::new(limits.large_stack_size, limits.max_large_stacks, None);
        let (small, large) = match limits.fixed {
            true => (limits.max_fibers + kept, limits.max_large_stacks),
            false => (limits.workers + 1, 1),
        };
        stacks.reserve(small).map_err(|error| {
            refused(format!("{small} stacks (see `max_fibers` and `stack_size`)")).caused_by(error)
        })?;
        large_stacks.reserve(large).map_err(|error| {
            refused(format!("{large} large stacks (see `max_large_stacks`)")).caused_by(error)
        })?;
        let slots =
            SlotPool::new(limits.max_jobs, limits.max_jobs + limits.max_fibers, limits.fixed)
                .ok_or_else(|| refused("job storage (see `max_jobs`)".into()))?;
        let arenas = ArenaPool::new(limits.scratch_size, 8 + 2 * limits.workers);
        let in_frames = if limits.first_worker == 0 { limits.workers } else { 0 };
        let frame_scratch = FrameScratch::new(in_frames, limits.scratch_size);
        Ok(Self { stacks: stacks.into(), large_stacks, slots: slots.into(), arenas, frame_scratch })
    }
}
