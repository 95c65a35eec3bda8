//! All that a graph keeps between frames, and when it replans.
#![allow(unsafe_code)]

use super::costs::Costs;
use super::declare::Declared;
use super::plan::Plan;
use super::planner::{Planner, Problem};
use super::run::{Progress, Run};
use super::topology::Topology;
use crate::base::error::Result;
use crate::context::Cx;

/// Replanning starts when the estimates are off by one part in this many of the frame's work.
const TOLERATED_ERROR: u64 = 32;
/// It then gets, in each frame, this fraction of the time by which they are off.
const PLANNING_SHARE: u64 = 8;
const NANOS_PER_STEP: u64 = 30;
const FEWEST_STEPS: usize = 8;

#[derive(Default)]
pub(super) struct Schedule {
    topology: Topology,
    costs: Costs,
    plan: Plan,
    /// How many workers `plan` is for; zero if there is no plan.
    workers: usize,
    progress: Progress,
    planner: Planner,
    next_plan: Plan,
    /// While `next_plan` is being made, how much of it to do after each frame.
    steps_per_frame: Option<usize>,
}

impl Schedule {
    pub fn rebuild(&mut self, declared: &Declared) -> Result<()> {
        self.workers = 0;
        self.topology.rebuild(&declared.shape, &declared.names)?;
        self.costs.resize(declared.shape.len());
        self.progress.resize(declared.shape.len());
        self.plan.reset(declared.shape.len(), self.topology.after.edge_count());
        Ok(())
    }

    /// Runs one frame.
    ///
    /// # Safety
    /// The last `rebuild` succeeded on a graph of this shape, `state` is free for its jobs and of
    /// their type, and `cx` is the root job of a call.
    pub unsafe fn run(&mut self, cx: &Cx, declared: &Declared, state: *mut u8) -> Result<()> {
        if self.workers != cx.workers() {
            self.workers = cx.workers();
            self.replan(declared, Some(usize::MAX));
        }
        let window = self.costs.window(self.workers);
        self.progress.next_frame();
        let Self { topology, plan, progress, costs, .. } = &*self;
        let inputs = (declared, topology, plan, progress, &costs.samples[..]);
        // SAFETY: the caller's promise.
        let (result, rescued_at) = unsafe { Run::frame(cx, inputs, window.clone(), state) };
        self.costs.learn(&self.plan.order[window]);
        if let Some(position) = rescued_at {
            self.costs.note_rescue(position);
        }
        let error = self.costs.error();
        if self.steps_per_frame.is_some() {
            self.replan(declared, None);
        } else if error > self.costs.total() / TOLERATED_ERROR {
            let nanos = error.min(self.costs.total()) / (PLANNING_SHARE * self.workers as u64);
            let steps = ((nanos / NANOS_PER_STEP) as usize).max(FEWEST_STEPS);
            self.replan(
                declared,
                Some(if self.costs.is_warming_up() { usize::MAX } else { steps }),
            );
        }
        result
    }

    /// Works on the next plan, starting afresh if given a new pace, and adopts it once finished.
    fn replan(&mut self, declared: &Declared, new_pace: Option<usize>) {
        if new_pace.is_some() {
            self.costs.adopt();
            self.steps_per_frame = new_pace;
        }
        let problem = Problem {
            topology: &self.topology,
            tied: &declared.shape.tied,
            costs: &self.costs.planned,
            workers: self.workers,
        };
        if new_pace.is_some() {
            self.planner.start(problem, &mut self.next_plan);
        }
        if self.planner.advance(problem, &mut self.next_plan, self.steps_per_frame.unwrap_or(0)) {
            std::mem::swap(&mut self.plan, &mut self.next_plan);
            self.steps_per_frame = None;
        }
    }
}
