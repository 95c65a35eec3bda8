//! All that a graph keeps between frames, and when it replans.
#![allow(unsafe_code)]

use super::adjacency::refill;
use super::costs::{Cost, Costs, RESCUE};
use super::declared::Declared;
use super::plan::{Plan, Room};
use super::planner::{Planner, Problem};
use super::progress::Progress;
use super::run::{Caller, Inputs, Run};
use super::shape::Tie;
use super::sketch::Sketcher;
use super::topology::Topology;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::event::{Event, GraphView};
use crate::base::link::unique_id;
use crate::base::name::JobName;
use crate::worker::{Placement, Pool};

/// Replanning starts when the estimates are off by one part in this many of the frame's work.
const TOLERATED_ERROR: u64 = 32;
/// It then gets, in each frame, this fraction of the time by which they are off.
const PLANNING_SHARE: u64 = 8;
const NANOS_PER_STEP: u64 = 30;
const FEWEST_STEPS: usize = 8;
/// A new graph gets a real plan at once if that takes about a 64th of its frame or less.
const NANOS_TO_PLAN_AT_ONCE: u64 = 64 * 4 * NANOS_PER_STEP;
/// Otherwise, jobs under this many nanoseconds are not worth even a sketch, if the frame is over
/// before an idle worker would come to their rescue.
const NANOS_TO_SKETCH: u64 = 8;
/// A sketch is replaced once its graph has lasted this many frames.
const FRAMES_TO_SETTLE: u32 = 3;
/// But not if it has more jobs than the caches hold, of a few nanoseconds each. A sketch walks
/// through their memory in order, which gains more than a plan's better balance would.
const JOBS_IN_CACHE: u64 = 1 << 15;
const NANOS_WORTH_REORDERING: u64 = 12;

#[derive(Default)]
pub(super) struct Schedule {
    topology: Topology,
    costs: Costs,
    plan: Plan,
    /// The serial of the system that `plan` and `homes` are for; zero if there is none.
    system: u64,
    workers: usize,
    homes: Vec<Option<u16>>,
    pub progress: Progress,
    planner: Planner,
    next_plan: Plan,
    /// While `next_plan` is being made, how much of it to do after each frame.
    steps_per_frame: Option<usize>,
    sketcher: Sketcher,
    /// If `plan` is a sketch, for how many frames it has served.
    sketched_for: Option<u32>,
    plans_made: u64,
    frames_shuffled: u64,
}

struct View<'a>(&'a Schedule, &'a Declared);

impl GraphView for View<'_> {
    fn id(&self) -> u64 {
        self.0.progress.graph_id
    }

    fn names(&self) -> &[JobName] {
        &self.1.names
    }

    fn before(&self, job: u32) -> &[u32] {
        self.0.topology.before.of(job)
    }

    fn tied_to(&self, job: u32) -> Option<usize> {
        let is_tied = self.1.shape.traits[job as usize].tie != Tie::NONE;
        is_tied.then(|| self.0.homes[job as usize].map_or(0, usize::from))
    }
}

impl Schedule {
    pub fn rebuild(&mut self, declared: &Declared) -> Result<()> {
        (self.system, self.progress.graph_id) = (0, unique_id());
        self.topology.rebuild(&declared.shape, &declared.names)?;
        self.costs.resize(declared.shape.len());
        Ok(())
    }

    /// As `rebuild`, for a graph that is going to last.
    pub fn compile(&mut self, declared: &Declared) -> Result<()> {
        self.rebuild(declared).map(|()| self.topology.link_forwards())
    }

    pub fn reserve_edges(&mut self, edges: usize) {
        self.topology.reserve(edges);
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// What the newest plan assumes.
    pub fn costs(&self) -> &[Cost] {
        &self.costs.planned
    }

    pub fn plans_made(&self) -> u64 {
        self.plans_made
    }

    /// Runs one frame.
    ///
    /// # Safety
    /// The last `rebuild` succeeded on a graph of this shape, and the state is free for its jobs and
    /// of their type.
    pub unsafe fn run(&mut self, caller: Caller<'_>, declared: &Declared) -> Result<()> {
        let (cx, pool) = (caller.cx, caller.cx.0.pool());
        if self.system != pool.serial {
            self.move_to(pool, declared)?;
        }
        let view = View(self, declared);
        cx.0.tell(|| {
            if caller.is_nested {
                Event::NestedGraphStarted(&view)
            } else {
                Event::GraphStarted(&view)
            }
        });
        declared.prologue.iter().for_each(|finder| finder(caller.state));
        // Timings would make a lone worker's order, and a shuffled one, differ from run to run.
        let learns = self.workers > 1 && pool.limits.shuffle.is_none();
        pool.limits.shuffle.inspect(|&seed| self.shuffle(seed));
        let window = if learns { self.costs.window(self.workers) } else { 0..0 };
        let batches = self.plan.batches.len().max(Room::of(&self.topology).batches);
        self.progress.fit(&declared.shape, batches, self.workers, caller.is_nested);
        self.progress.next_frame(&self.plan);
        let Self { topology, plan, progress, costs, homes, .. } = &*self;
        let inputs = Inputs { declared, topology, plan, progress, homes, samples: &costs.samples };
        // SAFETY: the caller's promise.
        let (result, rescued_at) = unsafe { Run::frame(caller, inputs, window.clone()) };
        if learns {
            self.costs.learn(&self.plan.order[window]);
            rescued_at.inspect(|&position| self.costs.note_rescue(position));
            self.replan_if_needed();
        }
        result
    }

    #[cold]
    fn move_to(&mut self, pool: &Pool, declared: &Declared) -> Result<()> {
        (self.system, self.workers) = (0, pool.limits.workers);
        self.find_homes(pool, declared)?;
        if self.workers == 1 || pool.limits.shuffle.is_some() {
            self.plan.reset(&self.topology);
            self.plan.make_serial(&self.topology.order, false);
        } else {
            // Workers beyond the cores add nothing to a plan but handovers. They can still steal.
            let last_home = self.homes.iter().copied().fold(None, Ord::max).unwrap_or(0);
            self.workers =
                self.workers.min(pool.limits.cores.max(2).max(usize::from(last_home) + 1));
            self.plan_afresh();
        }
        self.system = pool.serial;
        Ok(())
    }

    fn find_homes(&mut self, pool: &Pool, declared: &Declared) -> Result<()> {
        let shape = &declared.shape;
        refill(&mut self.homes, shape.len(), None);
        for (job, traits) in shape.traits.iter().enumerate().filter(|(_, t)| t.tie != Tie::NONE) {
            let home = shape.worker_name(traits.tie).map_or(Ok(0), |name| {
                pool.worker_named(name).ok_or_else(|| {
                    let text = format!("is tied to {name:?}, which is not a `named_worker`");
                    Error::new(ErrorKind::InvalidGraph, text)
                        .in_job(Some(declared.names[job].clone()))
                })
            })?;
            self.homes[job] = (self.workers > 1).then_some(home as u16);
        }
        Ok(())
    }

    /// Spends on the first plan what one frame can pay for, since the graph may last no longer.
    fn plan_afresh(&mut self) {
        let (jobs, total) = (self.homes.len() as u64, self.costs.total());
        self.plan.reset(&self.topology);
        self.next_plan.reserve(&self.topology);
        self.sketcher.reserve(self.homes.len());
        if self.topology.has_priorities
            || total / self.workers as u64 >= jobs * NANOS_TO_PLAN_AT_ONCE
        {
            return self.replan(Some(usize::MAX));
        }
        if self.costs.error() > total / TOLERATED_ERROR {
            self.costs.adopt();
        }
        let Self { topology, homes, costs, workers, plan, planner, .. } = self;
        let problem = Problem { topology, homes, costs: &costs.planned, workers: *workers };
        planner.reserve(problem);
        let is_slight = total < (jobs * NANOS_TO_SKETCH).min(RESCUE / 2);
        if !((is_slight || topology.is_chain) && problem.try_serial(plan)) {
            self.sketcher.sketch(problem, plan, &mut planner.links);
        }
        (self.sketched_for, self.steps_per_frame) = (Some(0), None);
    }

    #[cold]
    fn shuffle(&mut self, seed: u64) {
        self.frames_shuffled += 1;
        let mut rng = fastrand::Rng::with_seed(seed ^ self.frames_shuffled.rotate_left(32));
        self.topology.sort(|_| rng.u32(..));
        self.plan.make_unbatched(&self.topology, |job| match self.homes[job as usize] {
            Some(worker) => Placement { worker, tied: true },
            None => Placement { worker: rng.u16(..self.workers as u16), tied: false },
        });
    }

    fn replan_if_needed(&mut self) {
        self.sketched_for = self.sketched_for.map(|frames| frames.saturating_add(1));
        let (jobs, total) = (self.homes.len() as u64, self.costs.total());
        let streams = jobs > JOBS_IN_CACHE && total < jobs * NANOS_WORTH_REORDERING;
        if streams && self.costs.is_warming_up() {
            return self.plan_afresh();
        }
        let error = match self.sketched_for {
            Some(_) if streams => 0,
            None => self.costs.error(),
            Some(frames) if frames >= FRAMES_TO_SETTLE || self.costs.is_warming_up() => total,
            Some(_) => 0,
        };
        if self.steps_per_frame.is_some() {
            self.replan(None);
        } else if error > total / TOLERATED_ERROR {
            let nanos = error.min(total) / (PLANNING_SHARE * self.workers as u64);
            let steps = ((nanos / NANOS_PER_STEP) as usize).max(FEWEST_STEPS);
            self.replan(Some(if self.costs.is_warming_up() { usize::MAX } else { steps }));
        }
    }

    /// Works on the next plan, starting afresh if given a new pace, and adopts it once finished.
    fn replan(&mut self, new_pace: Option<usize>) {
        if new_pace.is_some() {
            self.costs.adopt();
            self.topology.link_forwards();
            (self.steps_per_frame, self.sketched_for) = (new_pace, None);
        }
        let Self { topology, homes, costs, workers, .. } = self;
        let problem = Problem { topology, homes, costs: &costs.planned, workers: *workers };
        if new_pace.is_some() {
            self.planner.start(problem, &mut self.next_plan);
        }
        if self.planner.advance(problem, &mut self.next_plan, self.steps_per_frame.unwrap_or(0)) {
            std::mem::swap(&mut self.plan, &mut self.next_plan);
            self.steps_per_frame = None;
            self.plans_made += 1;
        }
    }
}
