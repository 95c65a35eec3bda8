//! Chained batches: each waits for the one before it on its worker, whether its jobs need that or not.
//!
//! That one edge implies most of the others, and the worker that ends a batch mostly finds its next one
//! ready. But a batch that is late holds up its whole chain, until a search finds what is left lying.

use super::adjacency::{empty, refill};
use super::plan::{Plan, Room};
use super::topology::Topology;

/// Every number here is a batch's plus one, so that zero stands for none.
#[derive(Default)]
pub(super) struct Chains {
    /// For each batch, a vector clock: for each worker, the last batch there that this one is or follows.
    clocks: Vec<u32>,
    /// For each worker, its last batch so far.
    last: Vec<u32>,
    /// For each worker, the last of its batches that the open one needs.
    needed: Vec<u32>,
}

impl Chains {
    pub fn reset(&mut self, room: Room, workers: usize) {
        empty(&mut self.clocks, room.batches * workers);
        refill(&mut self.last, workers, 0);
        refill(&mut self.needed, workers, 0);
    }

    /// Adds the open batch to the chain of `worker`, and tells `follow` each batch that it needs an edge from.
    pub fn add(
        &mut self,
        topology: &Topology,
        plan: &Plan,
        worker: usize,
        mut follow: impl FnMut(u32),
    ) {
        let (batch, workers) = (plan.batches.len(), self.last.len());
        self.needed.fill(0);
        self.needed[worker] = std::mem::replace(&mut self.last[worker], batch as u32 + 1);
        for &job in plan.open_batch().iter().flat_map(|&job| topology.before.of(job)) {
            let earlier = plan.batch_of[job as usize];
            if let Some(closed) = plan.batches.get(earlier as usize) {
                let needed = &mut self.needed[usize::from(closed.placement.worker)];
                *needed = (earlier + 1).max(*needed);
            }
        }
        self.clocks.resize((batch + 1) * workers, 0);
        let (clocks, clock) = self.clocks.split_at_mut(batch * workers);
        // The latest goes first, since it implies the most.
        let latest_unmet = |clock: &[u32]| {
            let unmet = self.needed.iter().zip(clock).filter(|(needed, known)| needed > known);
            unmet.map(|(needed, _)| needed - 1).max()
        };
        while let Some(earlier) = latest_unmet(clock) {
            follow(earlier);
            let its_clock = &clocks[earlier as usize * workers..];
            clock.iter_mut().zip(its_clock).for_each(|(known, &its)| *known = its.max(*known));
        }
        clock[worker] = batch as u32 + 1;
    }
}
