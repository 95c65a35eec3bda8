//! Counts and high-water marks.

use crate::base::atomic::Tally;
use crate::worker::{Counts, Pool};

/// What a system has done and needed since it was built. The workers and the background threads each
/// have the whole of every limit, so a peak is the higher of their two.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The most ordinary stacks in use at once. That many is enough for `max_fibers`.
    pub peak_fibers: usize,
    /// The most large stacks in use at once; compare `max_large_stacks`.
    pub peak_large_stacks: usize,
    /// The most slots of job storage that were in use or in a worker's cache; compare `max_jobs`.
    pub peak_jobs: usize,
    /// The deepest that an ordinary stack has been, in bytes rounded up to pages; compare
    /// `stack_size`. It is `None` where the operating system cannot tell.
    pub peak_stack_bytes: Option<usize>,
    /// The same for large stacks.
    pub peak_large_stack_bytes: Option<usize>,
    /// How often a suspended fiber was resumed.
    pub switches: u64,
    /// How often a worker took work from another.
    pub steals: u64,
    /// How often a worker went to sleep.
    pub sleeps: u64,
    /// How many runs of jobs the observers, or Tracy, were told of.
    pub observed_jobs: u64,
}

impl Stats {
    pub(super) fn of<'a>(pools: impl Iterator<Item = &'a Pool> + Clone) -> Self {
        let sum = |count: fn(&Counts) -> &Tally| pools.clone().map(|pool| pool.total(count)).sum();
        let peak = |of: fn(&Pool) -> Option<usize>| pools.clone().filter_map(of).max();
        Self {
            peak_fibers: peak(|pool| Some(pool.memory.stacks.peak_out())).unwrap_or(0),
            peak_large_stacks: peak(|pool| Some(pool.memory.large_stacks.peak_out())).unwrap_or(0),
            peak_jobs: peak(|pool| Some(pool.memory.slots.peak())).unwrap_or(0),
            peak_stack_bytes: peak(|pool| pool.memory.stacks.peak_depth()),
            peak_large_stack_bytes: peak(|pool| pool.memory.large_stacks.peak_depth()),
            switches: sum(|counts| &counts.switches),
            steals: sum(|counts| &counts.steals),
            sleeps: sum(|counts| &counts.sleeps),
            observed_jobs: sum(|counts| &counts.observed),
        }
    }
}
