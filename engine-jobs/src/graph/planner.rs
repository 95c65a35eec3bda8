//! Makes a plan by playing the frame through on paper: whenever a worker is free, it gets a batch
//! of the ready jobs with the longest paths behind them, and of the jobs that those unlock.
//!
//! The work comes in small steps, so that replanning can be spread over frames. Times are in
//! nanoseconds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::costs::Cost;
use super::plan::Plan;
use super::topology::{Topology, refill};
use crate::worker::Lane;

/// What starting and ending a batch costs, and what it takes for another worker to hear of it.
const BATCH_OVERHEAD: u64 = 120;
const HANDOVER: u64 = 300;
/// Batches are about this long; longer with plenty of ready work, shorter to feed a free worker.
const USUAL_BATCH: u64 = 4_000;
const LONGEST_BATCH: u64 = 16_000;
const SHORTEST_BATCH: u64 = 600;
/// Keeps each step of planning short.
const MOST_JOBS_IN_A_BATCH: usize = 1024;
/// Paths that differ by less than this count as equal. Declared order then decides, which is
/// usually the order of the jobs' data, and does not change with the clock's noise.
const PATH_RESOLUTION: u64 = 1024;

#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    pub topology: &'a Topology,
    pub tied: &'a [bool],
    pub costs: &'a [Cost],
    pub workers: usize,
}

impl Problem<'_> {
    fn nanos(&self, job: u32) -> u64 {
        self.costs[job as usize].nanos.into()
    }
}

/// Jobs by urgency, and their total cost.
#[derive(Default)]
struct Ready {
    heap: BinaryHeap<u64>,
    nanos: u64,
}

impl Ready {
    fn reset(&mut self, capacity: usize) {
        self.heap.clear();
        self.heap.reserve(capacity);
        self.nanos = 0;
    }

    fn push(&mut self, job: u32, path: u64, nanos: u64) {
        self.heap.push((path / PATH_RESOLUTION).min(u32::MAX.into()) << 32 | u64::from(!job));
        self.nanos += nanos;
    }

    /// The most urgent job's urgency, and the job.
    fn peek(&self) -> Option<(u64, u32)> {
        self.heap.peek().map(|&key| (key, !(key as u32)))
    }

    fn pop(&mut self, nanos: u64) {
        self.heap.pop();
        self.nanos -= nanos;
    }
}

#[derive(Clone, Copy, Default)]
struct Node {
    /// The longest path from the start of this job to the end of the frame.
    path: u64,
    /// Edges from jobs whose batches have not ended yet.
    unmet: u32,
    /// How many of those come from the batch being filled.
    from_open_batch: u32,
}

#[derive(Default)]
pub(super) struct Planner {
    nodes: Vec<Node>,
    /// How many jobs, from the front of the topological order, still have no path length.
    unranked: usize,
    total: u64,
    /// When the frame would end if nothing were delayed.
    horizon: u64,
    now: u64,
    shared: Ready,
    tied: Ready,
    /// Jobs that could follow in the batch being filled.
    unlocked: Ready,
    /// The most recently busy comes last.
    free_workers: Vec<u16>,
    /// The worker whose batch ended at `now`, and which therefore needs no handover.
    just_ended: u16,
    running: BinaryHeap<Reverse<(u64, u32)>>,
    edges: Vec<[u32; 2]>,
    /// For each batch, bit `n` says that it follows the batch `n + 1` before it.
    ancestors: Vec<u64>,
    needed: Vec<u32>,
}

impl Planner {
    /// Reserves all that any plan of this graph needs, so that only the first start allocates.
    pub fn start(&mut self, problem: Problem<'_>, plan: &mut Plan) {
        let (jobs, edges) = (problem.costs.len(), problem.topology.after.edge_count());
        plan.reset(jobs, edges);
        self.nodes.clear();
        self.nodes.reserve(jobs);
        self.shared.reset(jobs);
        self.unlocked.reset(jobs);
        self.tied.reset(problem.tied.iter().filter(|&&tied| tied).count());
        self.free_workers.clear();
        self.free_workers.extend((0..problem.workers as u16).rev());
        self.just_ended = 0;
        self.running.clear();
        self.running.reserve(problem.workers);
        self.edges.clear();
        self.edges.reserve(edges);
        self.ancestors.clear();
        self.ancestors.reserve(jobs);
        self.needed.clear();
        self.needed.reserve(edges);
        self.total = problem.costs.iter().map(|cost| u64::from(cost.nanos)).sum();
        (self.unranked, self.horizon, self.now) = (jobs, self.total / problem.workers as u64, 0);
    }

    /// Plans about `steps` jobs' worth more, and returns whether `plan` is finished.
    pub fn advance(&mut self, problem: Problem<'_>, plan: &mut Plan, steps: usize) -> bool {
        if self.nodes.is_empty() {
            let nothing_to_gain =
                problem.topology.is_chain || problem.workers == 1 || self.total < SHORTEST_BATCH;
            if nothing_to_gain && self.try_serial(problem, plan) {
                return true;
            }
            refill(&mut self.nodes, problem.costs.len(), Node::default());
        }
        let mut done = 0;
        while done < steps {
            done += if self.unranked > 0 {
                self.rank_one(problem)
            } else if let Some(lane) = self.free_lane() {
                self.fill_batch(problem, plan, lane)
            } else if let Some(Reverse((end, batch))) = self.running.pop() {
                self.now = end;
                self.end_batch(problem, plan, batch)
            } else {
                // The margin is for what the estimate of the overhead may have missed.
                let margin = 2 * HANDOVER + BATCH_OVERHEAD * plan.batches.len() as u64 / 4;
                if self.total > self.now + margin || !self.try_serial(problem, plan) {
                    plan.link(&self.edges);
                }
                return true;
            };
        }
        false
    }

    fn try_serial(&self, problem: Problem<'_>, plan: &mut Plan) -> bool {
        // In a chain, a job that waits holds up nothing that could have run.
        let fits = problem.topology.is_chain || problem.costs.iter().all(|cost| !cost.waits);
        if fits {
            plan.make_serial(&problem.topology.order, problem.tied.contains(&true));
        }
        fits
    }

    fn rank_one(&mut self, problem: Problem<'_>) -> usize {
        self.unranked -= 1;
        let job = problem.topology.order[self.unranked];
        let after = problem.topology.after.of(job).iter();
        let tail = after.map(|&next| self.nodes[next as usize].path).max().unwrap_or(0);
        let (path, unmet) = (tail + problem.nanos(job), problem.topology.before.of(job).len());
        self.nodes[job as usize] = Node { path, unmet: unmet as u32, from_open_batch: 0 };
        self.horizon = self.horizon.max(path);
        if unmet == 0 {
            self.make_ready(problem, job);
        }
        1
    }

    fn make_ready(&mut self, problem: Problem<'_>, job: u32) {
        let ready = if problem.tied[job as usize] { &mut self.tied } else { &mut self.shared };
        ready.push(job, self.nodes[job as usize].path, problem.nanos(job));
    }

    /// A free worker with something to do. Like a real one, the caller takes its tied jobs first.
    fn free_lane(&self) -> Option<Lane> {
        if self.tied.peek().is_some() && self.free_workers.contains(&0) {
            return Some(Lane { worker: 0, tied: true });
        }
        self.shared.peek().and(self.free_workers.last()).map(|&worker| Lane { worker, tied: false })
    }

    fn fill_batch(&mut self, problem: Problem<'_>, plan: &mut Plan, lane: Lane) -> usize {
        let fair_share = self.shared.nanos / self.free_workers.len() as u64;
        let length = match lane.tied {
            true => USUAL_BATCH,
            false => (self.shared.nanos / (2 * problem.workers as u64))
                .clamp(fair_share.clamp(SHORTEST_BATCH, USUAL_BATCH), LONGEST_BATCH),
        };
        let was_busy = lane.worker == self.just_ended;
        self.free_workers.retain(|&worker| worker != lane.worker);
        let start = self.now + BATCH_OVERHEAD + if was_busy { 0 } else { HANDOVER };
        // How long the batch can get before it delays the frame by holding back a successor.
        let (mut nanos, mut slack) = (0, u64::MAX);
        while plan.open_batch().len() < MOST_JOBS_IN_A_BATCH {
            let ready = if lane.tied { &mut self.tied } else { &mut self.shared };
            let (source, limit) = match self.unlocked.peek() > ready.peek() {
                true => (&mut self.unlocked, length.max(USUAL_BATCH)),
                false => (ready, length),
            };
            let Some((_, job)) = source.peek() else { break };
            let (cost, waits) = (problem.nanos(job), problem.costs[job as usize].waits);
            if nanos > 0 && (waits || nanos + cost / 2 > limit.min(slack.max(SHORTEST_BATCH))) {
                break;
            }
            source.pop(cost);
            plan.place(job);
            let path = self.nodes[job as usize].path;
            self.horizon = self.horizon.max(start + nanos + path);
            nanos += cost;
            if !self.unlock_successors(problem, job, lane) {
                slack = slack.min(self.horizon - start - (path - cost));
            }
            let others_could_help = !self.free_workers.is_empty()
                && self.unlocked.heap.len() > 1
                && self.unlocked.nanos > 2 * SHORTEST_BATCH;
            if waits || others_could_help {
                break;
            }
        }
        self.unlocked.reset(0);
        self.running.push(Reverse((start + nanos, plan.batches.len() as u32)));
        self.close_batch(problem, plan, lane)
    }

    /// Returns whether nothing outside the open batch is left waiting for `job`.
    fn unlock_successors(&mut self, problem: Problem<'_>, job: u32, lane: Lane) -> bool {
        let after = problem.topology.after.of(job);
        let mut unlocked = 0;
        for &next in after {
            let node = &mut self.nodes[next as usize];
            node.from_open_batch += 1;
            if node.from_open_batch == node.unmet && problem.tied[next as usize] == lane.tied {
                self.unlocked.push(next, node.path, problem.nanos(next));
                unlocked += 1;
            }
        }
        after.len() == unlocked && unlocked <= 1
    }

    /// Gives the batch its edges, leaving out those that its other edges imply nearby.
    fn close_batch(&mut self, problem: Problem<'_>, plan: &mut Plan, lane: Lane) -> usize {
        let (batch, jobs) = (plan.batches.len() as u32, plan.open_batch().len());
        // Bit `n` stands for the batch `n + 1` before this one.
        let bit = |earlier: u32| 1u64.checked_shl(batch - 1 - earlier).unwrap_or(0);
        let (mut near, mut implied) = (0, 0);
        self.needed.clear();
        for &job in plan.open_batch() {
            for &next in problem.topology.after.of(job) {
                self.nodes[next as usize].from_open_batch = 0;
            }
            let before = problem.topology.before.of(job).iter();
            for earlier in before.map(|&job| plan.batch_of[job as usize]).filter(|&b| b != batch) {
                if near & bit(earlier) == 0 && self.needed.last() != Some(&earlier) {
                    near |= bit(earlier);
                    implied |= self.ancestors[earlier as usize].unbounded_shl(batch - earlier);
                    self.needed.push(earlier);
                }
            }
        }
        self.needed.retain(|&earlier| implied & bit(earlier) == 0);
        self.needed.sort_unstable();
        self.needed.dedup();
        self.edges.extend(self.needed.iter().map(|&earlier| [earlier, batch]));
        self.ancestors.push(near | implied);
        plan.close_batch(lane, self.needed.len() as u32);
        jobs
    }

    fn end_batch(&mut self, problem: Problem<'_>, plan: &Plan, ended: u32) -> usize {
        let batch = plan.batches[ended as usize];
        for &job in &plan.order[batch.positions()] {
            for &next in problem.topology.after.of(job) {
                let node = &mut self.nodes[next as usize];
                node.unmet -= 1;
                if node.unmet == 0 && plan.batch_of[next as usize] != ended {
                    self.make_ready(problem, next);
                }
            }
        }
        self.free_workers.push(batch.lane.worker);
        self.just_ended = batch.lane.worker;
        1
    }
}
