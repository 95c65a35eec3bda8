//! A plan: the jobs cut into batches, each with a worker and with edges to other batches.

use std::ops::Range;

use super::adjacency::{Adjacency, empty, refill};
use super::topology::Topology;
use crate::worker::Placement;

/// Any plan of a graph of this many jobs fits in the memory that is set aside at the start.
const JOBS_WITH_FULL_ROOM: usize = 1024;
/// Beyond that, there is room for one batch to this many jobs, until a plan needs more.
const JOBS_PER_BATCH: usize = 16;

/// How many batches, and edges between them, memory is set aside for.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub batches: usize,
    pub links: usize,
}

impl Room {
    pub fn of(topology: &Topology) -> Self {
        let jobs = topology.priority.len();
        let batches = jobs.min(JOBS_WITH_FULL_ROOM + jobs / JOBS_PER_BATCH);
        let links = topology.edge_room as u64 * batches as u64 / jobs.max(1) as u64;
        // A chained batch has one edge more than its jobs need.
        Self { batches, links: links as usize + batches }
    }
}

/// When a worker should leave a long batch to the others, and stay free.
#[derive(Clone, Copy, Default)]
pub(super) struct YieldPolicy {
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
    pub placement: Placement,
    pub yield_policy: YieldPolicy,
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
    /// Whether each batch also waits for the one before it on its worker.
    pub is_chained: bool,
    pub batches: Vec<Batch>,
    /// For each job.
    pub batch_of: Vec<u32>,
    pub position_of: Vec<u32>,
    /// For each batch, and lastly for the start of the frame, the batches that wait for it.
    pub after: Adjacency,
    /// How many batches nothing waits for.
    pub sinks: usize,
    /// For how many microseconds an idle worker should stay awake, to be there when next needed.
    pub longest_gap: u32,
}

impl Plan {
    /// Empties the plan, to make one of this graph.
    pub fn reset(&mut self, topology: &Topology) {
        self.reserve(topology);
        refill(&mut self.batch_of, topology.priority.len(), u32::MAX);
        self.position_of.resize(topology.priority.len(), 0);
    }

    pub fn reserve(&mut self, topology: &Topology) {
        let (jobs, room) = (topology.priority.len(), Room::of(topology));
        empty(&mut self.order, jobs);
        empty(&mut self.batch_of, jobs);
        self.position_of.reserve(jobs.saturating_sub(self.position_of.len()));
        empty(&mut self.batches, room.batches);
        self.after.reserve(room.batches + 1, room.links + room.batches);
    }

    /// Adds `job` to the batch that [`Self::close_batch`] will end.
    #[inline]
    pub fn place(&mut self, job: u32) {
        self.batch_of[job as usize] = self.batches.len() as u32;
        self.position_of[job as usize] = self.order.len() as u32;
        self.order.push(job);
    }

    pub fn place_all(&mut self, jobs: &[u32]) {
        let (batch, first) = (self.batches.len() as u32, self.order.len() as u32);
        let (batch_of, position_of) = (&mut self.batch_of[..], &mut self.position_of[..]);
        for (&job, position) in jobs.iter().zip(first..) {
            (batch_of[job as usize], position_of[job as usize]) = (batch, position);
        }
        self.order.extend_from_slice(jobs);
    }

    pub fn open_batch(&self) -> &[u32] {
        &self.order[self.batches.last().map_or(0, |batch| batch.end as usize)..]
    }

    pub fn close_batch(&mut self, placement: Placement, needs: u32, yield_policy: YieldPolicy) {
        let end = self.order.len() as u32;
        let start = end - self.open_batch().len() as u32;
        self.batches.push(Batch { start, end, needs, placement, yield_policy });
    }

    /// Ends the plan, given the edges between its batches in the order of their targets.
    pub fn link(&mut self, edges: impl Iterator<Item = [u32; 2]> + Clone) {
        self.is_in_declared_order = self.order.is_sorted();
        (self.is_chained, self.longest_gap) = (false, 0);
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
        self.place_all(order);
        if !order.is_empty() {
            self.close_batch(Placement { worker: 0, tied }, 0, YieldPolicy::default());
        }
        self.link(std::iter::empty());
    }

    /// Makes this a plan with a batch for each job, in the topology's order.
    pub fn make_unbatched(
        &mut self,
        topology: &Topology,
        mut placement: impl FnMut(u32) -> Placement,
    ) {
        self.reset(topology);
        for &job in &topology.order {
            self.place(job);
            self.close_batch(
                placement(job),
                topology.before.of(job).len() as u32,
                YieldPolicy::default(),
            );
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
