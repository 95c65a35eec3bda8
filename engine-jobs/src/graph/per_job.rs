//! The rest of a frame whose plan has turned out wrong.
//!
//! A batch hides its later jobs, and holds back whole batches for the sake of single jobs. That is
//! harmless until a job in it is slow, waits or fails. An idle worker then finds a job left
//! lying, and switches the frame to per-job scheduling: each job gets a state, and whoever finds its dependencies
//! settled may claim it. Batches still flow as before, skipping the jobs that others have taken.
#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe};

use super::closures::Exit;
use super::run::{Run, WorkerRun};
use super::search::is_time_to_check;
use crate::base::atomic::{AcqRel, Acquire, AtomicU8, AtomicU32, AtomicUsize, Relaxed, Release};
use crate::base::error::Error;
use crate::base::threading::Once;
use crate::context::Cx;
use crate::worker::Worker;

const FREE: u8 = 0;
const CLAIMED: u8 = 1;
const DONE: u8 = 2;
/// The job failed, or was skipped because something that it depends on did.
const FAILED: u8 = 3;

const NOTHING: u32 = u32::MAX;

/// Filled in when a frame switches to it, and meaningless before.
#[derive(Default)]
pub(super) struct JobStates {
    /// For each job.
    states: Vec<AtomicU8>,
    /// For each batch, its unsettled jobs, plus one until its own turn has come and gone.
    left: Vec<AtomicU32>,
    /// For each batch, the position that it was on, whose job counts as claimed for it.
    held: Vec<AtomicU32>,
}

impl JobStates {
    pub fn resize(&mut self, jobs: usize, batches: usize) {
        self.states.resize_with(jobs, Default::default);
        self.left.resize_with(batches, Default::default);
        self.held.resize_with(batches, Default::default);
    }
}

pub(super) struct PerJob {
    switch: Once,
    /// Where a batch of several jobs was when a rescue began, plus one.
    suspect: AtomicUsize,
}

impl PerJob {
    pub fn new() -> Self {
        Self { switch: Once::new(), suspect: AtomicUsize::new(0) }
    }

    pub fn rescued_at(&self) -> Option<usize> {
        self.suspect.load(Relaxed).checked_sub(1)
    }
}

impl Run<'_> {
    fn state(&self, job: u32) -> &AtomicU8 {
        &self.progress.job_states.states[job as usize]
    }

    fn switch_to_per_job(&self, worker: &Worker, is_rescue: bool) {
        self.per_job.switch.call_once(|| {
            self.alarm.raise(|_| worker.pool().limits.workers == 1);
            let job_states = &self.progress.job_states;
            for (index, batch) in self.plan.batches.iter().enumerate().rev() {
                let positions = batch.positions();
                let reached = self.position(index);
                let held = reached.filter(|position| positions.contains(position));
                let first_unsettled = reached.unwrap_or(positions.start);
                for position in positions.clone() {
                    let state = match position {
                        _ if held == Some(position) => CLAIMED,
                        _ if position < first_unsettled => DONE,
                        _ => FREE,
                    };
                    self.state(self.plan.order[position]).store(state, Relaxed);
                }
                job_states.left[index].store((positions.end - first_unsettled) as u32 + 1, Relaxed);
                job_states.held[index].store(held.map_or(NOTHING, |held| held as u32), Relaxed);
                if let Some(held) = held.filter(|_| is_rescue) {
                    self.per_job.suspect.store(held + 1, Relaxed);
                }
            }
            self.search.urgent.set(worker);
        });
    }

    /// Takes over a batch that has met the alarm, or a failure, at the position `stop`.
    pub fn go_on_per_job(
        &self,
        local: &mut WorkerRun<'_>,
        batch: usize,
        stop: usize,
        failure: Option<Error>,
    ) {
        self.switch_to_per_job(local.worker, false);
        // G2: the switch saw this batch at `stop`, or one job before it, or not yet started.
        match self.progress.job_states.held[batch].load(Relaxed) {
            NOTHING => {}
            held if (held as usize) < stop => self.settle(local, held as usize, DONE),
            _ if failure.is_some() => self.report(local, stop, failure),
            // SAFETY: G2: the switch claimed it for us.
            _ => unsafe { self.run_claimed(local, stop) },
        }
        for position in stop..self.plan.batches[batch].end as usize {
            self.try_job(local, position);
        }
        self.count_off(local, batch);
    }

    /// Runs every job that it can from `start` on, until the worker is needed elsewhere.
    pub fn rescue_from(&self, local: &mut WorkerRun<'_>, start: usize) {
        let worker = local.worker;
        self.switch_to_per_job(worker, true);
        for position in start..self.plan.order.len() {
            let ran = self.is_claimable(self.plan.order[position]) && {
                // Before the job, since the next search may well come while it is suspended.
                self.search.go_on_from(position);
                self.try_job(local, position)
            };
            if (ran || is_time_to_check(position - start)) && worker.sees_work() {
                break;
            }
        }
    }

    pub fn may_run_on(&self, job: u32, worker: &Worker) -> bool {
        self.home(job).is_none_or(|home| home == worker.index())
    }

    fn try_job(&self, local: &mut WorkerRun<'_>, position: usize) -> bool {
        let job = self.plan.order[position];
        if self.state(job).load(Relaxed) != FREE || !self.may_run_on(job, local.worker) {
            return false;
        }
        let mut before =
            self.topology.before.of(job).iter().map(|&job| self.state(job).load(Acquire));
        let settled = |worst: u8, state: u8| (state >= DONE).then_some(worst.max(state));
        let Some(worst) = before.try_fold(DONE, settled) else { return false };
        if self.state(job).compare_exchange(FREE, CLAIMED, Relaxed, Relaxed).is_err() {
            return false;
        }
        match worst {
            // SAFETY: G1: we claimed it, what it depends on is done, and it may run here.
            DONE => unsafe { self.run_claimed(local, position) },
            _ => self.settle(local, position, FAILED),
        }
        true
    }

    /// # Safety
    /// As for `run_observed`.
    pub unsafe fn run_claimed(&self, local: &mut WorkerRun<'_>, position: usize) {
        let worker = local.worker;
        // SAFETY: the caller's promise.
        let run = AssertUnwindSafe(|| unsafe { self.run_observed(Cx::of(worker), position) });
        let outcome = self.as_job(worker, self.name_at(position), || panic::catch_unwind(run));
        match outcome {
            Ok(None | Some(Exit::Abandon)) => self.report(local, position, None),
            Ok(Some(Exit::Failed(error))) => self.report(local, position, Some(*error)),
            Ok(Some(Exit::Pending(task))) => self.park(worker, position, task, false),
            Err(payload) => self.report(local, position, Some(Error::from_panic(payload))),
        }
    }

    pub fn report(&self, local: &mut WorkerRun<'_>, position: usize, failure: Option<Error>) {
        let state = if failure.is_some() { FAILED } else { DONE };
        if let Some(error) = failure {
            // SAFETY: only whoever ran the job, or was to poll it again, reports it.
            unsafe { self.abandon(local.worker, position) };
            self.fail(local.worker, position, error);
        }
        self.settle(local, position, state);
    }

    fn settle(&self, local: &mut WorkerRun<'_>, position: usize, state: u8) {
        let job = self.plan.order[position];
        self.state(job).store(state, Release);
        local.worker.counts().jobs.bump();
        self.count_off(local, self.plan.batch_of[job as usize] as usize);
    }

    fn count_off(&self, local: &mut WorkerRun<'_>, batch: usize) {
        if self.progress.job_states.left[batch].fetch_sub(1, AcqRel) == 1 {
            self.release(local, batch);
            local.keep_nothing(self);
        }
    }

    /// Whether the frame has switched, and the states are filled in.
    pub fn is_per_job(&self) -> bool {
        self.per_job.switch.is_completed()
    }

    /// After the switch, a number that falls with each job of `batch` that ends, to zero.
    pub fn unsettled(&self, batch: usize) -> u32 {
        self.progress.job_states.left[batch].load(Acquire)
    }

    /// After the switch, whether `job` could be claimed. Only a hint: a claim looks again.
    pub fn is_claimable(&self, job: u32) -> bool {
        self.state(job).load(Relaxed) == FREE
            && self.topology.before.of(job).iter().all(|&job| self.state(job).load(Relaxed) >= DONE)
    }
}
