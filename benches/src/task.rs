//! What a system is asked to run.
//!
//! A task's data is leaked, so that peers whose jobs must be `'static` pay for no reference count.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use crossbeam_utils::CachePadded;
use engine_jobs_tools::workload::{Job, Workload};

use crate::stopwatch::Stopwatch;
use crate::work::{Particles, Work};

/// Jobs in the suspend workload.
pub const WAITERS: usize = 256;
/// Events that each of those jobs waits for in a frame.
pub const PHASES: usize = 16;
/// Times that each side of ping-pong wakes the other in a frame.
pub const EXCHANGES: usize = 1024;

/// One frame.
#[derive(Clone, Copy)]
pub enum Task {
    /// A graph.
    Graph(Graph),
    /// A tree of spawns, laid out as [`children`] says.
    SpawnTree(&'static Work),
    /// A tree of joins, laid out likewise.
    JoinTree(&'static Work),
    /// [`WAITERS`] jobs that go through [`PHASES`] phases.
    Suspend(&'static Phases),
    /// A future for each slot.
    SpawnFutures(&'static Work),
    /// One side runs the first [`EXCHANGES`] slots and the other the rest, in turns.
    PingPong(&'static Work),
    /// A parallel loop.
    Loop(&'static Particles),
}

impl Task {
    /// The job bodies, or for a loop its particles.
    pub fn bodies(self) -> Bodies {
        match self {
            Self::Graph(Graph { work, .. }) | Self::SpawnTree(work) | Self::JoinTree(work) => {
                Bodies::Jobs(work)
            }
            Self::SpawnFutures(work) | Self::PingPong(work) => Bodies::Jobs(work),
            Self::Suspend(phases) => Bodies::Jobs(&phases.work),
            Self::Loop(particles) => Bodies::Particles(particles),
        }
    }
}

/// A job of a graph.
#[derive(PartialEq)]
pub struct Node {
    /// Its bodies. More than one makes it a parallel loop.
    pub slots: Range<usize>,
    /// The earlier nodes that it follows.
    pub after: Vec<usize>,
}

/// Jobs with dependencies.
#[derive(Clone, Copy)]
pub struct Graph {
    /// The frames of a round take these in turn. They differ only in their edges.
    pub shapes: &'static [Vec<Node>],
    /// Whether it is built in every frame, or once.
    pub redeclared: bool,
    /// The bodies.
    pub work: &'static Work,
}

impl Graph {
    /// A graph that is built once.
    pub fn fixed((nodes, work): (Vec<Node>, Work)) -> Self {
        Self { shapes: vec![nodes].leak(), redeclared: false, work: leak(work) }
    }

    /// A graph that is built in every frame, with the edges of each of `workloads` in turn.
    ///
    /// # Panics
    ///
    /// If there is no workload.
    pub fn redeclared(workloads: &[Workload], rounds: impl Fn(&Job) -> u64) -> Self {
        let (shapes, works): (Vec<_>, Vec<_>) =
            workloads.iter().map(|workload| lay_out(workload, &rounds)).unzip();
        let work = works.into_iter().reduce(Work::then_in_order_of).expect("there is a workload");
        Self { shapes: shapes.leak(), redeclared: true, work: leak(work) }
    }

    /// The nodes of the frame that `watch` has just begun.
    pub fn shape(&self, watch: &Stopwatch) -> &'static [Node] {
        &self.shapes[(watch.frames() - 1) as usize % self.shapes.len()]
    }
}

/// Gives each item of each job a slot, sized by `rounds`.
pub fn lay_out(workload: &Workload, rounds: impl Fn(&Job) -> u64) -> (Vec<Node>, Work) {
    let mut nodes: Vec<Node> = Vec::new();
    let mut bodies = Vec::new();
    for job in workload.jobs() {
        let slots = bodies.len()..bodies.len() + job.items as usize;
        let parents = job.after.iter().map(|&parent| nodes[parent].slots.clone()).collect();
        bodies.resize(slots.end, (rounds(job), parents));
        nodes.push(Node { slots, after: job.after.clone() });
    }
    (nodes, Work::new(bodies))
}

/// Makes `value` last as long as the process.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// The children of a node in a tree workload.
#[inline]
pub fn children(work: &Work, node: usize) -> Option<(usize, usize)> {
    let right = 2 * node + 2;
    (right < work.slots()).then_some((right - 1, right))
}

/// The part of the suspend workload that is the same for every system.
pub struct Phases {
    work: Work,
    arrivals: CachePadded<AtomicUsize>,
}

impl Phases {
    /// Makes the bodies, each of which follows the whole phase before it.
    pub fn new(rounds: u64) -> Self {
        let body = |slot: usize| {
            let before = (slot / WAITERS).checked_sub(1);
            (rounds, Vec::from_iter(before.map(|phase| phase * WAITERS..(phase + 1) * WAITERS)))
        };
        Self { work: Work::new((0..PHASES * WAITERS).map(body)), arrivals: CachePadded::default() }
    }

    /// Changes the bodies.
    pub fn map(self, change: impl FnOnce(Work) -> Work) -> Self {
        Self { work: change(self.work), ..self }
    }

    /// Runs a job's body for a phase. The last job to arrive gets `true`, and must set the
    /// phase's event; every other must wait for it, and so really suspends.
    #[inline]
    pub extern "C-unwind" fn arrive(&self, phase: usize, job: usize) -> bool {
        self.work.run(phase * WAITERS + job);
        (self.arrivals.fetch_add(1, Ordering::AcqRel) + 1).is_multiple_of(WAITERS)
    }
}

/// A task's work, apart from how it is scheduled.
#[derive(Clone, Copy)]
pub enum Bodies {
    /// Job bodies.
    Jobs(&'static Work),
    /// Loop items.
    Particles(&'static Particles),
}

impl Bodies {
    /// How many run in a frame.
    pub fn count(self) -> usize {
        match self {
            Self::Jobs(work) => work.slots(),
            Self::Particles(particles) => particles.lock().len(),
        }
    }

    /// Checks that each ran `frames` times, and starts the counts again.
    pub fn settle(self, frames: u64) -> Result<()> {
        match self {
            Self::Jobs(work) => work.settle(frames),
            Self::Particles(particles) => particles.settle(frames),
        }
    }
}
