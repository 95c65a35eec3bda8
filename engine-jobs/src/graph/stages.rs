//! Cuts a frame into pipeline stages.
//!
//! In one step of a pipeline, a job of stage `s` works on the frame that started `s` steps ago. This
//! is retiming, as for circuits: move jobs to later stages until no chain of jobs within a step is
//! longer than the target, while no job gets ahead of anything that it depends on.

use std::ops::Range;

use super::adjacency::{Adjacency, refill};
use super::costs::Cost;
use super::hazards::Hazards;
use super::shape::{Shape, Use};
use super::topology::Topology;

/// How often the search for the shortest step halves its range.
const HALVINGS: usize = 8;
/// A target that is still not met after this many rounds of moving jobs counts as out of reach.
const MOST_ROUNDS: usize = 16;

pub(super) struct Stager {
    /// For each job, what it follows in its own frame, and in the frame before.
    before: Adjacency,
    before_in_last_frame: Adjacency,
    order: Vec<u32>,
    depth: u8,
    ends: Vec<u64>,
    trial: Vec<u8>,
    best: Vec<u8>,
}

impl Stager {
    pub fn new(shape: &Shape, topology: &Topology, depth: u8) -> Self {
        let jobs = shape.len() as u32;
        let next_frame = shape.uses.iter().map(|&used| Use { job: used.job + jobs, ..used });
        let uses = shape.uses.iter().copied().chain(next_frame).collect();
        let mut edges = Vec::new();
        Hazards::default().for_each_implied_edge(
            &Shape { uses, mounts: shape.mounts.clone(), ..Shape::default() },
            |before, after, _| {
                if before < jobs && after >= jobs {
                    edges.push([after - jobs, before]);
                }
            },
        );
        let mut before_in_last_frame = Adjacency::default();
        before_in_last_frame.rebuild(shape.len(), edges.into_iter());
        let (before, order) = (topology.before.clone(), topology.order.clone());
        let stages = vec![0; shape.len()];
        Self {
            before,
            before_in_last_frame,
            order,
            depth,
            ends: vec![0; shape.len()],
            trial: stages.clone(),
            best: stages,
        }
    }

    /// The most edges that a step can have.
    pub fn edge_count(&self) -> usize {
        self.before.edge_count() + self.before_in_last_frame.edge_count()
    }

    /// What `job` must follow within one step.
    pub fn before_in_step<'a>(
        &'a self,
        stages: &'a [u8],
        job: u32,
    ) -> impl Iterator<Item = u32> + 'a {
        let stage = stages[job as usize];
        let within = |edges: &'a Adjacency, stage: u8| {
            edges.of(job).iter().copied().filter(move |&other| stages[other as usize] == stage)
        };
        within(&self.before, stage).chain(within(&self.before_in_last_frame, stage + 1))
    }

    /// The longest chain in a step. It leaves each job's own in `ends`.
    fn longest_chain(&mut self, stages: &[u8], costs: &[Cost]) -> u64 {
        let mut ends = std::mem::take(&mut self.ends);
        // Edges within a step lead forwards in a frame, or from an older frame to a newer.
        for stage in (0..self.depth).rev() {
            for &job in self.order.iter().filter(|&&job| stages[job as usize] == stage) {
                let start =
                    self.before_in_step(stages, job).map(|other| ends[other as usize]).max();
                ends[job as usize] = start.unwrap_or(0) + u64::from(costs[job as usize].nanos);
            }
        }
        self.ends = ends;
        self.ends.iter().copied().max().unwrap_or(0)
    }

    /// Returns the longest chain if the target was met, with the stages in `trial`.
    fn try_target(&mut self, costs: &[Cost], target: u64) -> Option<u64> {
        let mut stages = std::mem::take(&mut self.trial);
        refill(&mut stages, costs.len(), 0);
        let mut met = None;
        for _ in 0..MOST_ROUNDS {
            met = Some(self.longest_chain(&stages, costs)).filter(|&chain| chain <= target);
            stages
                .iter_mut()
                .zip(&self.ends)
                .for_each(|(stage, &end)| *stage += u8::from(end > target));
            if met.is_some() || stages.contains(&self.depth) {
                break;
            }
        }
        self.trial = stages;
        met
    }

    /// The stages if each of `firsts` begins one, and takes along every job that follows it. Fails
    /// with a job and one in the frame before, which it must follow and would get ahead of.
    pub fn cut_at(&self, firsts: impl Iterator<Item = Range<u32>>) -> Result<Vec<u8>, [u32; 2]> {
        let mut stages = vec![0; self.order.len()];
        for (stage, jobs) in (1..).zip(firsts) {
            jobs.for_each(|job| stages[job as usize] = stage);
        }
        for &job in &self.order {
            for &before in self.before.of(job) {
                stages[job as usize] = stages[job as usize].max(stages[before as usize]);
            }
        }
        for &job in &self.order {
            let is_too_late = |&&other: &&u32| stages[other as usize] > stages[job as usize] + 1;
            if let Some(&other) = self.before_in_last_frame.of(job).iter().find(is_too_late) {
                return Err([job, other]);
            }
        }
        Ok(stages)
    }

    pub fn best(&self) -> &[u8] {
        &self.best
    }

    /// Looks for stages that make a step at least a sixteenth shorter than `current` does, and
    /// returns whether `best` now holds some.
    pub fn improve(&mut self, current: &[u8], costs: &[Cost], workers: usize) -> bool {
        // Below this, the workers are the limit, and more stages would only add latency.
        let floor = costs.iter().map(|cost| u64::from(cost.nanos)).sum::<u64>() / workers as u64;
        let now = self.longest_chain(current, costs);
        let (mut low, mut best) = (floor, now);
        for _ in 0..HALVINGS {
            if low >= best {
                break;
            }
            let target = low.midpoint(best);
            match self.try_target(costs, target) {
                Some(chain) => {
                    best = chain;
                    self.best.clone_from(&self.trial);
                }
                None => low = target + 1,
            }
        }
        best.max(floor) < now - now / 16
    }
}
