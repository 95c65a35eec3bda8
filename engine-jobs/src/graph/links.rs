//! The edges between the batches of a plan that is being made.

use super::adjacency::empty;
use super::chains::Chains;
use super::plan::{Plan, Room, YieldPolicy};
use super::topology::Topology;
use crate::worker::Placement;

#[derive(Default)]
pub(super) struct BatchEdges {
    edges: Vec<[u32; 2]>,
    /// For each batch, bit `n` says that it follows the batch `n + 1` before it.
    ancestors: Vec<u64>,
    /// For each batch, the last one that was found to need it from further off than that.
    needed_by: Vec<u32>,
    chains: Chains,
    /// Whether the edges come from `chains`.
    pub is_chained: bool,
}

impl BatchEdges {
    pub fn reset(&mut self, room: Room, workers: usize) {
        self.is_chained = false;
        self.chains.reset(room, workers);
        empty(&mut self.edges, room.links);
        empty(&mut self.ancestors, room.batches);
        empty(&mut self.needed_by, room.batches);
    }

    /// In the order of their targets.
    pub fn edges(&self) -> impl Iterator<Item = [u32; 2]> + Clone {
        self.edges.iter().copied()
    }

    /// Ends the open batch and gives it its edges, leaving out those that its others imply.
    pub fn close_batch(
        &mut self,
        topology: &Topology,
        plan: &mut Plan,
        placement: Placement,
        yield_policy: YieldPolicy,
    ) {
        let (batch, edges_before) = (plan.batches.len() as u32, self.edges.len());
        if self.is_chained {
            let follow = |earlier| self.edges.push([earlier, batch]);
            self.chains.add(topology, plan, placement.worker.into(), follow);
        } else {
            self.link_to_parents(topology, plan, batch);
        }
        plan.close_batch(placement, (self.edges.len() - edges_before) as u32, yield_policy);
    }

    /// It finds only those implied edges that are short.
    fn link_to_parents(&mut self, topology: &Topology, plan: &Plan, batch: u32) {
        // Bit `n` stands for the batch `n` before this one.
        let mut near = 0u64;
        for run in plan.open_batch().chunk_by(|&a, &b| a + 1 == b) {
            for &job in topology.before.of_each(run[0], run[run.len() - 1]) {
                let earlier = plan.batch_of[job as usize];
                if let Some(bit) = 1u64.checked_shl(batch - earlier) {
                    near |= bit;
                } else if std::mem::replace(&mut self.needed_by[earlier as usize], batch) != batch {
                    self.edges.push([earlier, batch]);
                }
            }
        }
        let (mut unmet, mut ancestors) = (near >> 1, 0);
        while unmet != 0 {
            let distance = unmet.trailing_zeros() + 1;
            let earlier = batch - distance;
            self.edges.push([earlier, batch]);
            ancestors |= 1 << (distance - 1) | self.ancestors[earlier as usize] << distance;
            unmet &= !ancestors;
        }
        self.ancestors.push(ancestors);
        self.needed_by.push(0);
    }
}
