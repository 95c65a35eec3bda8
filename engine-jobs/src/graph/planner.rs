//! Makes a plan by playing the frame through on paper: whenever a worker is free, it gets a batch
//! of the ready jobs with the longest paths behind them, and of the jobs that those unlock.
//!
//! The work comes in small steps, so that replanning can be spread over frames. Times are in
//! nanoseconds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::adjacency::{empty, refill};
use super::costs::Cost;
use super::links::BatchEdges;
use super::plan::{Plan, Room, YieldPolicy};
use super::topology::Topology;
use crate::worker::Placement;

/// What starting and ending a batch costs, and what it takes for another worker to hear of it.
const BATCH_OVERHEAD: u64 = 120;
const HANDOVER: u64 = 300;
/// Batches are about this long; longer with plenty of ready work, shorter to feed a free worker.
pub(super) const USUAL_BATCH: u64 = 4_000;
pub(super) const LONGEST_BATCH: u64 = 16_000;
const SHORTEST_BATCH: u64 = 600;
/// Where the frame is short, so are batches: each worker gets at least this many usual ones.
const FEWEST_BATCHES: u64 = 64;
/// From this length on, it is worth keeping a worker out of a batch for more urgent work.
const LONG_BATCH: u64 = 200_000;
/// The longest that a worker stays free for a suspended job, which may never come back.
const LONGEST_PATIENCE: u64 = 1_000_000;
/// Waking a worker takes tens of microseconds, which is little only beside a longer gap than this.
const LONGEST_GAP_AWAKE: u64 = 400_000;
/// Keeps each step of planning short.
const MOST_JOBS_IN_A_BATCH: usize = 1024;
/// Paths that differ by less than this count as equal. Declared order then decides, which is
/// usually the order of the jobs' data, and does not change with the clock's noise.
const PATH_RESOLUTION: u64 = 1024;
/// While each worker has this many times the longest path left to do, order matters little to the
/// frame's length, and caches decide.
const PLENTY_OF_WORK: u64 = 4;
/// An edge between batches moves a cache line. With less work than this for each edge of the graph,
/// chaining the batches saves more than it loses to jobs that take longer than planned.
const NANOS_TO_BEAR_AN_EDGE: u64 = 400;

#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    pub topology: &'a Topology,
    /// For each job, the worker that it is tied to.
    pub homes: &'a [Option<u16>],
    pub costs: &'a [Cost],
    pub workers: usize,
}

impl Problem<'_> {
    pub fn nanos(&self, job: u32) -> u64 {
        self.costs[job as usize].allowance()
    }

    fn has_waits(&self) -> bool {
        self.costs.iter().fold(false, |any, cost| any | cost.waits)
    }

    /// Whether no job waits or is tied.
    pub fn is_plain(&self) -> bool {
        !self.has_waits() && self.homes.iter().fold(true, |all, home| all & home.is_none())
    }

    /// A job that is long, or waits, may be late by too much to have a chain wait for it.
    fn suits_chains(&self, total: u64) -> bool {
        self.topology.before.edge_count() as u64 * NANOS_TO_BEAR_AN_EDGE > total
            && self.costs.iter().all(|cost| cost.allowance() <= LONGEST_BATCH)
            && self.is_plain()
    }

    /// Makes `plan` one batch, unless that would hold jobs back or put them on the wrong worker.
    pub fn try_serial(&self, plan: &mut Plan) -> bool {
        // In a chain, a job that waits holds up nothing that could have run.
        let last_home = self.homes.iter().copied().fold(None, Ord::max);
        let fits = (self.topology.is_chain || !self.has_waits()) && last_home <= Some(0);
        if fits {
            plan.make_serial(&self.topology.order, last_home.is_some());
        }
        fits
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

    fn push(&mut self, problem: Problem<'_>, job: u32, path: u64) {
        let priority = u64::from(problem.topology.priority[job as usize]);
        let path = (path / PATH_RESOLUTION).min((1 << 28) - 1);
        self.heap.push(priority << 60 | path << 32 | u64::from(!job));
        self.nanos += problem.nanos(job);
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
#[repr(C, packed(4))]
struct Node {
    /// The longest path from the start of this job to the end of the frame.
    path: u64,
    /// Edges from jobs whose batches have not ended yet.
    unmet: u32,
    /// How many of those come from the batch being filled.
    from_open_batch: u32,
    /// Edges from jobs that are in no batch yet. Kept up for tied jobs only.
    unplaced: u32,
}

/// One worker's part.
#[derive(Default)]
struct Tied {
    /// The jobs that it alone may run.
    ready: Ready,
    unplaced: usize,
    /// The next such job that waits only for running batches, and when those end.
    imminent: Option<(u64, u32)>,
    /// When its last batch ended.
    free_since: u64,
}

#[derive(Default)]
pub(super) struct Planner {
    nodes: Vec<Node>,
    /// How many jobs, from the front of the topological order, still have no path length.
    unranked: usize,
    total: u64,
    /// How much of that is in no batch yet.
    unplaced: u64,
    /// When the frame would end if nothing were delayed.
    horizon: u64,
    now: u64,
    shared: Ready,
    /// For each worker.
    tied: Vec<Tied>,
    /// Jobs that could follow in the batch being filled.
    unlocked: Ready,
    /// The most recently busy comes last.
    free_workers: Vec<u16>,
    /// The worker whose batch ended at `now`, and which therefore needs no handover.
    just_ended: u16,
    /// The longest wait for a batch that is worth spinning through.
    longest_gap: u64,
    running: BinaryHeap<Reverse<(u64, u32)>>,
    pub links: BatchEdges,
    /// The last tied job that a worker was kept free for, and for how long.
    kept_free: Option<(u64, u32)>,
    /// When each batch ends.
    ends: Vec<u64>,
}

impl Planner {
    /// Sets aside what planning `problem` needs, so that it need not allocate later.
    pub fn reserve(&mut self, problem: Problem<'_>) {
        let (jobs, room) = (problem.costs.len(), Room::of(problem.topology));
        empty(&mut self.nodes, jobs);
        self.shared.reset(jobs);
        self.unlocked.reset(jobs.min(MOST_JOBS_IN_A_BATCH));
        self.tied.resize_with(problem.workers, Tied::default);
        self.tied
            .iter_mut()
            .for_each(|tied| (tied.unplaced, tied.imminent, tied.free_since) = (0, None, 0));
        if !problem.is_plain() {
            let homes = problem.homes.iter().flatten();
            homes.for_each(|&home| self.tied[usize::from(home)].unplaced += 1);
        }
        self.tied.iter_mut().for_each(|tied| tied.ready.reset(tied.unplaced));
        empty(&mut self.free_workers, problem.workers);
        self.running.clear();
        self.running.reserve(problem.workers);
        self.links.reset(room, problem.workers);
        empty(&mut self.ends, room.batches);
    }

    /// The topology must be linked forwards.
    pub fn start(&mut self, problem: Problem<'_>, plan: &mut Plan) {
        plan.reset(problem.topology);
        self.reserve(problem);
        self.free_workers.extend((0..problem.workers as u16).rev());
        (self.just_ended, self.kept_free, self.longest_gap) = (0, None, 0);
        self.total = problem.costs.iter().map(|cost| cost.allowance()).sum();
        self.unplaced = self.total;
        self.links.is_chained = problem.suits_chains(self.total);
        (self.unranked, self.horizon, self.now) =
            (problem.costs.len(), self.total / problem.workers as u64, 0);
    }

    /// Plans about `steps` jobs' worth more, and returns whether `plan` is finished.
    pub fn advance(&mut self, problem: Problem<'_>, plan: &mut Plan, steps: usize) -> bool {
        if self.nodes.is_empty() {
            let nothing_to_gain = problem.topology.is_chain || self.total < SHORTEST_BATCH;
            if nothing_to_gain && problem.try_serial(plan) {
                return true;
            }
            refill(&mut self.nodes, problem.costs.len(), Node::default());
        }
        let mut done = 0;
        while done < steps {
            done += if self.unranked > 0 {
                self.rank_one(problem)
            } else if let Some(placement) = self.free_placement(problem) {
                self.fill_batch(problem, plan, placement)
            } else if let Some(Reverse((end, batch))) = self.running.pop() {
                self.kept_free = self
                    .shared
                    .peek()
                    .and_then(|(_, job)| self.delayed_by(problem, job))
                    .or(self.kept_free);
                self.now = end;
                self.end_batch(problem, plan, batch)
            } else {
                // The margin is for what the estimate of the overhead may have missed.
                let margin = 2 * HANDOVER + BATCH_OVERHEAD * plan.batches.len() as u64 / 4;
                if self.total > self.now + margin || !problem.try_serial(plan) {
                    plan.link(self.links.edges());
                    plan.is_chained = self.links.is_chained;
                    // Whichever of them is idle at the end may be the caller, who must end the frame.
                    (0..problem.workers as u16).for_each(|worker| self.note_needed(worker));
                    plan.longest_gap = (self.longest_gap * 5 / 4 / 1000) as u32;
                }
                return true;
            };
        }
        false
    }

    fn note_needed(&mut self, worker: u16) {
        let gap = self.now - self.tied[usize::from(worker)].free_since;
        if gap <= LONGEST_GAP_AWAKE {
            self.longest_gap = self.longest_gap.max(gap);
        }
    }

    fn rank_one(&mut self, problem: Problem<'_>) -> usize {
        self.unranked -= 1;
        let job = problem.topology.order[self.unranked];
        let after = problem.topology.after.of(job).iter();
        let tail = after.map(|&next| self.nodes[next as usize].path).max().unwrap_or(0);
        let (path, unmet) =
            (tail + problem.nanos(job), problem.topology.before.of(job).len() as u32);
        self.nodes[job as usize] = Node { path, unmet, from_open_batch: 0, unplaced: unmet };
        self.horizon = self.horizon.max(path);
        if unmet == 0 {
            self.make_ready(problem, job, path);
        }
        1
    }

    /// The path by which to queue `next`, which `job` has just unlocked. A job's only successor is
    /// likely to use its data, so it goes first if the frame can afford that.
    fn path_after(&self, problem: Problem<'_>, job: u32, next: u32) -> u64 {
        let affordable = self.unplaced / (problem.workers as u64 * PLENTY_OF_WORK);
        let goes_first = problem.topology.after.of(job).len() == 1
            && self
                .shared
                .peek()
                .is_some_and(|(_, first)| self.nodes[first as usize].path < affordable);
        if goes_first { u64::MAX } else { self.nodes[next as usize].path }
    }

    fn make_ready(&mut self, problem: Problem<'_>, job: u32, path: u64) {
        let ready = match problem.homes[job as usize] {
            Some(home) => &mut self.tied[usize::from(home)].ready,
            None => &mut self.shared,
        };
        ready.push(problem, job, path);
    }

    /// A free worker with something to do. Like a real one, it takes its tied jobs first.
    fn free_placement(&self, problem: Problem<'_>) -> Option<Placement> {
        let tied = |worker: u16| &self.tied[usize::from(worker)];
        let free = self.free_workers.iter().rev().copied();
        if let Some(worker) = free.clone().find(|&worker| tied(worker).ready.peek().is_some()) {
            return Some(Placement { worker, tied: true });
        }
        let (_, job) = self.shared.peek()?;
        let willing = free.filter(|&worker| self.would_delay(problem, job, tied(worker)).is_none());
        let is_long = problem.nanos(job) >= LONG_BATCH;
        let worker = willing.min_by_key(|&worker| is_long && tied(worker).unplaced > 0)?;
        (tied(worker).free_since > 0 || self.needs_another_worker(job))
            .then_some(Placement { worker, tied: false })
    }

    /// Whether the frame could get longer if `job`, and all that is ready, waited for the running batches.
    fn needs_another_worker(&self, job: u32) -> bool {
        let Some(&Reverse((next_end, _))) = self.running.peek() else { return true };
        let workers = self.running.len() as u64;
        let last_ready_ends = self.shared.nanos / workers + self.nodes[job as usize].path;
        next_end + last_ready_ends.max(self.unplaced / workers) > self.horizon
    }

    /// The tied job for which it would be worth not starting `job`, and how soon it is ready.
    fn would_delay(&self, problem: Problem<'_>, job: u32, tied: &Tied) -> Option<(u64, u32)> {
        let (ready_at, urgent) = tied.imminent?;
        let wait = ready_at.checked_sub(self.now).filter(|&wait| wait > 0)?;
        let nanos = problem.nanos(job);
        let path = |job: u32| self.nodes[job as usize].path;
        (nanos >= LONG_BATCH && wait < nanos / 2 && path(urgent) + nanos / 4 >= path(job))
            .then_some((wait, urgent))
    }

    fn delayed_by(&self, problem: Problem<'_>, job: u32) -> Option<(u64, u32)> {
        self.tied.iter().find_map(|tied| self.would_delay(problem, job, tied))
    }

    fn yield_policy(&self, problem: Problem<'_>, job: u32, placement: Placement) -> YieldPolicy {
        if placement.tied || problem.nanos(job) < LONG_BATCH {
            return YieldPolicy::default();
        }
        // In the real frame, a worker that the plan keeps free could steal any of the later batches.
        let delayed = self.delayed_by(problem, job).or(self.kept_free);
        let for_tied = delayed.map_or(0, |(wait, _)| wait + wait / 4 + LONG_BATCH / 4);
        let patience = (problem.nanos(job) / 8).min(LONGEST_PATIENCE).max(for_tied);
        YieldPolicy { patience: (patience / 1000) as u32, yields_to: delayed.map(|(_, job)| job) }
    }

    fn fill_batch(&mut self, problem: Problem<'_>, plan: &mut Plan, placement: Placement) -> usize {
        let fair_share = self.shared.nanos / self.free_workers.len() as u64;
        let workers = problem.workers as u64;
        let usual = (self.total / (workers * FEWEST_BATCHES)).clamp(SHORTEST_BATCH, USUAL_BATCH);
        let length = match placement.tied {
            true => usual,
            false => (self.shared.nanos / (2 * workers))
                .clamp(fair_share.clamp(SHORTEST_BATCH, usual), LONGEST_BATCH),
        };
        self.note_needed(placement.worker);
        let was_busy = placement.worker == self.just_ended;
        self.free_workers.retain(|&worker| worker != placement.worker);
        let start = self.now + BATCH_OVERHEAD + if was_busy { 0 } else { HANDOVER };
        // How long the batch can get before it delays the frame by holding back a successor.
        let (mut nanos, mut slack) = (0, u64::MAX);
        while plan.open_batch().len() < MOST_JOBS_IN_A_BATCH {
            let ready = match placement.tied {
                true => &mut self.tied[usize::from(placement.worker)].ready,
                false => &mut self.shared,
            };
            let (source, limit) = match self.unlocked.peek() > ready.peek() {
                true => (&mut self.unlocked, USUAL_BATCH.max(length)),
                false => (ready, length),
            };
            let Some((_, job)) = source.peek() else { break };
            let (cost, waits) = (problem.nanos(job), problem.costs[job as usize].waits);
            if nanos > 0 && (waits || nanos + cost / 2 > limit.min(slack.max(SHORTEST_BATCH))) {
                break;
            }
            source.pop(cost);
            plan.place(job);
            self.tied[usize::from(placement.worker)].unplaced -= usize::from(placement.tied);
            let path = self.nodes[job as usize].path;
            self.horizon = self.horizon.max(start + nanos + path);
            (nanos, self.unplaced) = (nanos + cost, self.unplaced - cost);
            if !self.unlock_successors(problem, job, placement) {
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
        self.ends.push(start + nanos);
        self.close_batch(problem, plan, placement)
    }

    /// Returns whether nothing outside the open batch is left waiting for `job`.
    fn unlock_successors(&mut self, problem: Problem<'_>, job: u32, placement: Placement) -> bool {
        let after = problem.topology.after.of(job);
        let mut unlocked = 0;
        for &next in after {
            let node = &mut self.nodes[next as usize];
            node.from_open_batch += 1;
            if { node.from_open_batch } == { node.unmet }
                && self.unlocked.heap.len() < MOST_JOBS_IN_A_BATCH
                && problem.homes[next as usize] == placement.tied.then_some(placement.worker)
            {
                self.unlocked.push(problem, next, self.path_after(problem, job, next));
                unlocked += 1;
            }
        }
        after.len() == unlocked && unlocked <= 1
    }

    fn close_batch(
        &mut self,
        problem: Problem<'_>,
        plan: &mut Plan,
        placement: Placement,
    ) -> usize {
        let jobs = plan.open_batch().len();
        let yield_policy = self.yield_policy(problem, plan.open_batch()[0], placement);
        for &job in plan.open_batch() {
            for &next in problem.topology.after.of(job) {
                self.nodes[next as usize].from_open_batch = 0;
                if let Some(home) = problem.homes[next as usize] {
                    self.note_placed_before(problem, plan, next, home);
                }
            }
        }
        self.links.close_batch(problem.topology, plan, placement, yield_policy);
        jobs
    }

    /// One more of the jobs before `job`, which is tied to `home`, is in a batch.
    fn note_placed_before(&mut self, problem: Problem<'_>, plan: &Plan, job: u32, home: u16) {
        self.nodes[job as usize].unplaced -= 1;
        if self.nodes[job as usize].unplaced == 0 && plan.batch_of[job as usize] == u32::MAX {
            let before = problem.topology.before.of(job).iter();
            let ready_at = before.map(|&job| self.ends[plan.batch_of[job as usize] as usize]).max();
            let imminent = &mut self.tied[usize::from(home)].imminent;
            let pending = imminent.filter(|&(at, _)| at > self.now);
            *imminent = pending.into_iter().chain(ready_at.map(|at| (at, job))).min();
        }
    }

    fn end_batch(&mut self, problem: Problem<'_>, plan: &Plan, ended: u32) -> usize {
        let batch = plan.batches[ended as usize];
        for &job in &plan.order[batch.positions()] {
            for &next in problem.topology.after.of(job) {
                let node = &mut self.nodes[next as usize];
                node.unmet -= 1;
                if node.unmet == 0 && plan.batch_of[next as usize] != ended {
                    self.make_ready(problem, next, self.path_after(problem, job, next));
                }
            }
        }
        self.free_workers.push(batch.placement.worker);
        self.tied[usize::from(batch.placement.worker)].free_since = self.now;
        self.just_ended = batch.placement.worker;
        1
    }
}
