//! The plan that a graph would get, for tools that predict frame times.

use std::time::Duration;

use super::costs::Cost;
use super::frame::Frame;
use super::plan::Plan;
use super::planner::{Planner, Problem};
use super::shape::Tie;

/// Jobs that one worker calls back to back, from [`Frame::plan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlannedBatch {
    /// Their indices in the order declared.
    pub jobs: Vec<u32>,
    /// The worker that it is posted to.
    pub worker: usize,
    /// Whether the others may not steal it.
    pub is_tied: bool,
    /// The batches that wait for it, which all come later.
    pub followers: Vec<u32>,
}

impl<S> Frame<'_, S> {
    /// The batches that the planner makes for `workers` (from 1 to 1,024), the most urgent first, if
    /// each job took what `cost` says of its index. Nothing is run.
    pub fn plan(&self, workers: usize, cost: impl Fn(usize) -> Duration) -> Vec<PlannedBatch> {
        let (shape, workers) = (&self.declared.shape, workers.clamp(1, 1024));
        let home = |tie: Tie| match tie.name_index() {
            Some(index) if workers > 1 => Some((1 + index % (workers - 1)) as u16),
            _ => (tie != Tie::NONE).then_some(0),
        };
        let homes: Vec<_> = shape.traits.iter().map(|traits| home(traits.tie)).collect();
        let costs: Vec<_> = (0..shape.len()).map(|job| Cost::of(cost(job))).collect();
        let problem =
            Problem { topology: self.schedule.topology(), homes: &homes, costs: &costs, workers };
        let (mut planner, mut plan) = (Planner::default(), Plan::default());
        planner.start(problem, &mut plan);
        planner.advance(problem, &mut plan, usize::MAX);
        let batches = plan.batches.iter().zip(0..).map(|(batch, index)| PlannedBatch {
            jobs: plan.order[batch.positions()].to_vec(),
            worker: batch.placement.worker.into(),
            is_tied: batch.placement.tied,
            followers: plan.after.of(index).to_vec(),
        });
        batches.collect()
    }
}
