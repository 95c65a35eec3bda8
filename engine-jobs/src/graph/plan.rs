//! A plan: the jobs cut into batches, each with a worker and with edges to other batches.

use std::ops::Range;

use super::topology::{Adjacency, Topology, refill};
use crate::worker::Lane;

/// When a worker should leave a long batch to the others, and stay free.
#[derive(Clone, Copy, Default)]
pub(super) struct Courtesy {
    /// For how many microseconds; zero for a short batch.
    pub patience: u32,
    /// A tied job, more urgent, that becomes ready while this batch would be running.
    pub yields_to: Option<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Batch {
    /// Its jobs' places in [`Plan::order`].
    pub start: u32,
    pub end: u32,
    /// How many batches it waits for.
    pub needs: u32,
    pub lane: Lane,
    pub courtesy: Courtesy,
}

impl Batch {
    #[inline]
    pub fn positions(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Batches are numbered in the order that they should start, and a job comes after everything that
/// it depends on: earlier in its batch, or in a batch that its own follows (G1).
#[derive(Default)]
pub(super) struct Plan {
    pub order: Vec<u32>,
    pub is_in_declared_order: bool,
    pub batches: Vec<Batch>,
    /// For each job.
    pub batch_of: Vec<u32>,
    pub position_of: Vec<u32>,
    /// For each batch, and lastly for the start of the frame, the batches that wait for it.
    pub after: Adjacency,
    /// How many batches nothing waits for.
    pub sinks: usize,
}

impl Plan {
    /// Empties the plan, with room for any plan of such a graph.
    pub fn reset(&mut self, jobs: usize, edges: usize) {
        self.order.clear();
        self.order.reserve(jobs);
        self.batches.clear();
        self.batches.reserve(jobs);
        refill(&mut self.batch_of, jobs, u32::MAX);
        refill(&mut self.position_of, jobs, u32::MAX);
        self.after.reserve(jobs + 1, edges + jobs);
    }

    /// Adds `job` to the batch that [`Self::close_batch`] will end.
    #[inline]
    pub fn place(&mut self, job: u32) {
        self.batch_of[job as usize] = self.batches.len() as u32;
        self.position_of[job as usize] = self.order.len() as u32;
        self.order.push(job);
    }

    pub fn open_batch(&self) -> &[u32] {
        &self.order[self.batches.last().map_or(0, |batch| batch.end as usize)..]
    }

    pub fn close_batch(&mut self, lane: Lane, needs: u32, courtesy: Courtesy) {
        let end = self.order.len() as u32;
        let start = end - self.open_batch().len() as u32;
        self.batches.push(Batch { start, end, needs, lane, courtesy });
    }

    /// Ends the plan, given the edges between its batches in the order of their targets.
    pub fn link(&mut self, edges: impl Iterator<Item = [u32; 2]> + Clone) {
        self.is_in_declared_order = self.order.is_sorted();
        let start = self.batches.len() as u32;
        let roots = (0..start).filter(|&batch| self.batches[batch as usize].needs == 0);
        let edges = edges.chain(roots.map(|root| [start, root]));
        self.after.rebuild(self.batches.len() + 1, edges);
        self.sinks = (0..start).filter(|&batch| self.after.of(batch).is_empty()).count();
    }

    /// Makes this the plan that runs everything in `order` on the calling thread.
    pub fn make_serial(&mut self, order: &[u32], tied: bool) {
        self.order.clear();
        self.batches.clear();
        order.iter().for_each(|&job| self.place(job));
        if !order.is_empty() {
            self.close_batch(Lane { worker: 0, tied }, 0, Courtesy::default());
        }
        self.link(std::iter::empty());
    }

    /// Makes this a plan with a batch for each job, in the topology's order.
    pub fn make_unbatched(&mut self, topology: &Topology, mut lane: impl FnMut(u32) -> Lane) {
        self.reset(topology.order.len(), topology.edge_room);
        for &job in &topology.order {
            self.place(job);
            self.close_batch(lane(job), topology.before.of(job).len() as u32, Courtesy::default());
        }
        let batch_of = std::mem::take(&mut self.batch_of);
        let batch = |job: u32| batch_of[job as usize];
        let edges_to = |&job: &u32| topology.before.of(job).iter().map(move |&other| [other, job]);
        self.link(topology.order.iter().flat_map(edges_to).map(|edge| edge.map(batch)));
        self.batch_of = batch_of;
    }

    pub fn roots(&self) -> &[u32] {
        self.after.of(self.batches.len() as u32)
    }
}
