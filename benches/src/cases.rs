//! The frames that systems race on.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use crossbeam_utils::CachePadded;
use engine_jobs_tools::floor::floor_us;
use engine_jobs_tools::generate::{Recipe, Shape};
use engine_jobs_tools::spin::Calibration;
use engine_jobs_tools::workload::{Job, Workload};
use serde::Serialize;

use crate::work::{Particles, Work};

/// Jobs in the suspend workload.
pub const WAITERS: usize = 256;
/// Events that each of those jobs waits for in a frame.
pub const PHASES: usize = 16;
/// Times that each side of ping-pong wakes the other in a frame.
pub const EXCHANGES: usize = 1024;

const TREE_LEVELS: u32 = 14;
const FUTURES: usize = 10_000;

/// A family of cases, which share their targets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// One root, 10,000 independent jobs, one sink.
    Wide,
    /// 64 layers of 64 jobs, with three random parents each.
    Layered,
    /// The layered graph, declared anew in every frame.
    Redeclared,
    /// 4,096 jobs in a row.
    Chain,
    /// Each job runs its body, spawns two children and waits for them.
    SpawnTree,
    /// The same through `join`.
    JoinTree,
    /// Jobs meet at one event after another; the last to arrive sets it.
    Suspend,
    /// 10,000 futures that finish at their first poll, spawned by one job.
    SpawnFutures,
    /// The suspend workload, with futures for jobs.
    WakeFutures,
    /// Two jobs wake each other.
    PingPong,
    /// A light body over particles, written for one item.
    LoopEach,
    /// The same, written for a chunk.
    LoopChunk,
    /// A workload file.
    Real,
}

impl Kind {
    /// Whether its cases are parallel loops.
    pub fn is_loop(self) -> bool {
        matches!(self, Self::LoopEach | Self::LoopChunk)
    }
}

/// A job of a graph.
pub struct Node {
    /// Its bodies. More than one makes it a parallel loop.
    pub slots: Range<usize>,
    /// The earlier nodes that it follows.
    pub after: Vec<usize>,
}

/// What a system is asked to run.
pub enum Task {
    /// A graph that is built once.
    Graph(Vec<Node>, Work),
    /// A graph that is built in every frame.
    Redeclared(Vec<Node>, Work),
    /// A tree of spawns, laid out as [`children`] says.
    SpawnTree(Work),
    /// A tree of joins, laid out likewise.
    JoinTree(Work),
    /// [`WAITERS`] jobs that go through [`PHASES`] phases.
    Suspend(Arc<Phases>),
    /// A future for each slot.
    SpawnFutures(Arc<Work>),
    /// One side runs the first [`EXCHANGES`] slots and the other the rest, in turns.
    PingPong(Arc<Work>),
    /// A parallel loop.
    Loop(Particles),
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
    /// Runs a job's body for a phase. The last job to arrive gets `true`, and must set the
    /// phase's event; every other must wait for it, and so really suspends.
    #[inline]
    pub fn arrive(&self, phase: usize, job: usize) -> bool {
        self.work.run(phase * WAITERS + job);
        (self.arrivals.fetch_add(1, Ordering::AcqRel) + 1).is_multiple_of(WAITERS)
    }
}

impl Task {
    /// The job bodies, or for a loop its particles.
    pub fn bodies(&self) -> Bodies<'_> {
        match self {
            Self::Graph(_, work) | Self::Redeclared(_, work) => Bodies::Jobs(work),
            Self::SpawnTree(work) | Self::JoinTree(work) => Bodies::Jobs(work),
            Self::Suspend(phases) => Bodies::Jobs(&phases.work),
            Self::SpawnFutures(work) | Self::PingPong(work) => Bodies::Jobs(work),
            Self::Loop(particles) => Bodies::Particles(particles),
        }
    }
}

/// A task's work, apart from how it is scheduled.
#[derive(Clone, Copy)]
pub enum Bodies<'a> {
    /// Job bodies.
    Jobs(&'a Work),
    /// Loop items.
    Particles(&'a Particles),
}

impl Bodies<'_> {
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

/// One frame at one job size and thread count.
pub struct Case {
    /// Such as `wide/30`; filters match it.
    pub name: String,
    /// Its family.
    pub kind: Kind,
    /// The size of its jobs, where they all have one.
    pub rounds: Option<u64>,
    /// The threads that every system gets.
    pub workers: usize,
    /// The floor as a share of the serial time.
    pub floor_share: f64,
    /// What to run.
    pub task: Task,
}

/// Every case: the synthetic frames at each size in `rounds`, then the workloads in `real`.
pub fn all(workers: usize, rounds: &[u64], real: &[Workload]) -> Result<Vec<Case>> {
    type MakeTask = fn(Vec<Node>, Work) -> Task;
    let tree = (1 << TREE_LEVELS) - 1;
    let graphs: [(_, _, _, _, MakeTask); 6] = [
        ("wide", Kind::Wide, Shape::Wide, 10_002, Task::Graph),
        ("layered", Kind::Layered, Shape::Layered, 64 * 64, Task::Graph),
        ("redeclared", Kind::Redeclared, Shape::Layered, 64 * 64, Task::Redeclared),
        ("chain", Kind::Chain, Shape::Chain, 4096, Task::Graph),
        ("spawn-tree", Kind::SpawnTree, Shape::Tree, tree, |_, work| Task::SpawnTree(work)),
        ("join-tree", Kind::JoinTree, Shape::Tree, tree, |_, work| Task::JoinTree(work)),
    ];
    let mut cases = Vec::new();
    for (name, kind, shape, jobs, task) in graphs {
        let workload = Recipe::uniform(shape, jobs).generate()?;
        let floor_share = floor_share(&workload, workers);
        for &rounds in rounds {
            let (nodes, work) = lay_out(&workload, |_| rounds);
            let (name, task) = (format!("{name}/{rounds}"), task(nodes, work));
            cases.push(Case { name, kind, rounds: Some(rounds), workers, floor_share, task });
        }
    }
    for (name, kind) in [("suspend", Kind::Suspend), ("wake-futures", Kind::WakeFutures)] {
        cases.extend(rounds.iter().map(|&rounds| suspend(name, kind, workers, rounds)));
    }
    cases.extend(rounds.iter().map(|&rounds| spawn_futures(workers, rounds)));
    cases.push(ping_pong("one-worker", 1));
    cases.extend((workers > 1).then(|| ping_pong("two-workers", 2)));
    for (name, kind) in [("loop-each", Kind::LoopEach), ("loop-chunk", Kind::LoopChunk)] {
        cases.extend((2..=7).map(|power| particle_loop(name, kind, workers, 10_usize.pow(power))));
    }
    for workload in real {
        let calibration = Calibration::measure();
        for scale in [1.0, 0.1] {
            cases.push(from_file(workload, workers, scale, calibration)?);
        }
    }
    Ok(cases)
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

fn floor_share(workload: &Workload, workers: usize) -> f64 {
    let work = workload.work_us();
    if work > 0.0 { floor_us(workload, workers) / work } else { 1.0 / workers as f64 }
}

fn spawn_futures(workers: usize, rounds: u64) -> Case {
    Case {
        name: format!("spawn-futures/{rounds}"),
        kind: Kind::SpawnFutures,
        rounds: Some(rounds),
        workers,
        floor_share: FUTURES.div_ceil(workers) as f64 / FUTURES as f64,
        task: Task::SpawnFutures(Arc::new(Work::new(vec![(rounds, Vec::new()); FUTURES]))),
    }
}

fn suspend(name: &str, kind: Kind, workers: usize, rounds: u64) -> Case {
    let body = |slot: usize| {
        let before = (slot / WAITERS).checked_sub(1);
        (rounds, Vec::from_iter(before.map(|phase| phase * WAITERS..(phase + 1) * WAITERS)))
    };
    let work = Work::new((0..PHASES * WAITERS).map(body));
    Case {
        name: format!("{name}/{rounds}"),
        kind,
        rounds: Some(rounds),
        workers,
        floor_share: WAITERS.div_ceil(workers) as f64 / WAITERS as f64,
        task: Task::Suspend(Arc::new(Phases { work, arrivals: CachePadded::default() })),
    }
}

fn ping_pong(name: &str, workers: usize) -> Case {
    let pings = (0..EXCHANGES).map(|turn| turn.checked_sub(1).map(|last| EXCHANGES + last));
    let pongs = (0..EXCHANGES).map(Some);
    let body = |before: Option<usize>| (0, Vec::from_iter(before.map(|slot| slot..slot + 1)));
    Case {
        name: format!("ping-pong/{name}"),
        kind: Kind::PingPong,
        rounds: Some(0),
        workers,
        floor_share: 1.0,
        task: Task::PingPong(Arc::new(Work::new(pings.chain(pongs).map(body)))),
    }
}

fn particle_loop(name: &str, kind: Kind, workers: usize, count: usize) -> Case {
    Case {
        name: format!("{name}/{count}"),
        kind,
        rounds: None,
        workers,
        floor_share: 1.0 / workers as f64,
        task: Task::Loop(Particles::new(count)),
    }
}

fn from_file(file: &Workload, workers: usize, scale: f64, speed: Calibration) -> Result<Case> {
    // rayon cannot tie a job to a thread, so no system is asked to.
    let untied = file.jobs().iter().map(|job| Job { main_thread: false, ..job.clone() });
    let workload = Workload::new(file.name(), untied.collect())?.scaled(scale)?;
    let (nodes, work) = lay_out(&workload, |job| speed.rounds(job.cost_us));
    Ok(Case {
        name: format!("real/{}/x{scale}", file.name()),
        kind: Kind::Real,
        rounds: None,
        workers,
        floor_share: floor_share(&workload, workers),
        task: Task::Graph(nodes, work),
    })
}
