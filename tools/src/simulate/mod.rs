//! Predicts frame times: the library's planner makes the plan, and a model of the workers runs it.

mod change;
mod workers;

use std::time::Duration;

use anyhow::Result;
pub use change::{Change, DEFAULT_PIECES};
use engine_jobs::{Frame, PlannedBatch};

use crate::workload::{Job, Workload};

/// The planner is told how long each loop took, which depends on the plan before.
const PLANS_UNTIL_LOOPS_SETTLE: usize = 3;

/// A frame to simulate.
#[derive(Clone, Debug)]
pub struct Model {
    /// Its jobs.
    pub workload: Workload,
    /// For each job, how long it waits for something outside the frame, off its worker.
    pub waits_us: Vec<f64>,
}

impl From<Workload> for Model {
    fn from(workload: Workload) -> Self {
        Self { waits_us: vec![0.0; workload.jobs().len()], workload }
    }
}

/// What the scheduler's own steps cost, in microseconds. The default is nothing at all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overheads {
    frame: f64,
    batch: f64,
    job: f64,
    /// A job reads what another worker wrote: one cache line for each such edge.
    foreign_edge: f64,
    /// A spinning worker notices work.
    handover: f64,
    steal: f64,
    /// A worker that has been idle for `spin` is asleep, and takes `wake` to come back. Within a
    /// frame, the plan keeps it awake through shorter gaps.
    spin: f64,
    wake: f64,
}

impl Overheads {
    /// Fitted to `manycore` on 4 to 32 simulated cores. `tools/check-simulation` compares them with real runs.
    pub const USUAL: Self = Self {
        frame: 0.4,
        batch: 0.19,
        job: 0.004,
        foreign_edge: 0.004,
        handover: 0.48,
        steal: 0.4,
        spin: 400.0,
        wake: 22.0,
    };
}

/// A model, compiled for the planner.
pub struct Simulator<'m> {
    model: &'m Model,
    frame: Frame<'static, ()>,
    overheads: Overheads,
}

impl<'m> Simulator<'m> {
    /// Compiles the model's graph.
    pub fn new(model: &'m Model, overheads: Overheads) -> Result<Self> {
        let frame = model.workload.outline(|_| String::new()).compile()?;
        Ok(Self { model, frame, overheads })
    }

    /// The time of a warmed-up frame on `workers`, from 1 to 1,024, each with a core of its own.
    pub fn frame_us(&self, workers: usize) -> f64 {
        let jobs = self.model.workload.jobs();
        let unhindered = |(job, wait_us): (&Job, &f64)| {
            let (pieces, cost_us) = job.pieces();
            cost_us * f64::from(pieces.div_ceil(workers as u32)) + wait_us
        };
        let mut took_us: Vec<_> = jobs.iter().zip(&self.model.waits_us).map(unhindered).collect();
        let has_loops = workers > 1 && jobs.iter().any(|job| job.pieces().0 > 1);
        let mut frame_us = 0.0;
        for _ in 0..if has_loops { PLANS_UNTIL_LOOPS_SETTLE } else { 1 } {
            let plan = self.frame.plan(workers, |job| Duration::from_secs_f64(took_us[job] / 1e6));
            (frame_us, took_us) =
                workers::run(self.model, &self.rescued(plan), workers, self.overheads);
        }
        frame_us
    }

    /// Once a job waits inside a batch, the real frame goes on job by job, in the plan's order.
    fn rescued(&self, plan: Vec<PlannedBatch>) -> Vec<PlannedBatch> {
        let waits = |&job: &u32| self.model.waits_us[job as usize] > 0.0;
        if !plan.iter().any(|batch| batch.jobs.len() > 1 && batch.jobs.iter().any(waits)) {
            return plan;
        }
        let jobs = self.model.workload.jobs();
        let (mut singles, mut places) = (Vec::<PlannedBatch>::new(), vec![0usize; jobs.len()]);
        for mut batch in plan {
            batch.followers.clear();
            for index in std::mem::take(&mut batch.jobs) {
                let (job, place, mut single) =
                    (&jobs[index as usize], singles.len(), batch.clone());
                for &parent in &job.after {
                    singles[places[parent]].followers.push(place as u32);
                }
                (single.jobs, single.is_tied) = (vec![index], job.main_thread);
                places[index as usize] = place;
                singles.push(single);
            }
        }
        singles
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(name: &str, cost_us: f64, after: &[usize]) -> Job {
        Job::new(name, cost_us, after.to_vec())
    }

    fn model(jobs: &[Job]) -> Model {
        Workload::new("test", jobs.to_vec()).unwrap().into()
    }

    fn ideal(model: &Model, workers: usize) -> f64 {
        Simulator::new(model, Overheads::default()).unwrap().frame_us(workers)
    }

    #[test]
    fn a_loop_spreads_unless_it_is_tied() {
        let looped = Job { items: 64, ..job("loop", 100.0, &[]) };
        let free = model(&[looped.clone(), job("last", 50.0, &[0])]);
        assert_eq!([1, 4, 64].map(|workers| ideal(&free, workers)), [6450.0, 1650.0, 150.0]);
        assert_eq!(ideal(&model(&[Job { main_thread: true, ..looped }]), 64), 6400.0);
    }

    #[test]
    fn tied_jobs_are_not_stolen() {
        let tied = |name| Job { main_thread: true, ..job(name, 100.0, &[]) };
        assert_eq!(ideal(&model(&[tied("a"), tied("b"), job("c", 150.0, &[])]), 8), 200.0);
    }

    #[test]
    fn a_wait_holds_up_its_followers_but_not_its_worker() {
        let jobs = [job("gate", 0.0, &[]), job("a", 100.0, &[]), job("b", 100.0, &[])];
        let mut model = model(&[&jobs[..], &[job("last", 10.0, &[0])]].concat());
        model.waits_us[0] = 150.0;
        assert_eq!(ideal(&model, 2), 160.0);
        assert_eq!(ideal(&model, 1), 210.0);
    }

    #[test]
    fn changes_take_effect() {
        let chain = model(&[job("a", 800.0, &[]), job("b", 400.0, &[0])]);
        let with = |change| ideal(&chain.changed(&change).unwrap(), 4);
        assert_eq!(with(Change::Split { job: "a".into(), pieces: 2 }), 800.0);
        assert_eq!(with(Change::Split { job: "a".into(), pieces: 8 }), 600.0);
        assert_eq!(with(Change::DropEdge { before: "a".into(), after: "b".into() }), 800.0);
    }
}
