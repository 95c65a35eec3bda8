//! The frames that systems race on.

use std::ops::Range;

use anyhow::Result;
use engine_jobs::{Builder, JobSystem};
use engine_jobs_tools::floor::floor_us;
use engine_jobs_tools::generate::{Recipe, Shape};
use engine_jobs_tools::spin::Calibration;
use engine_jobs_tools::workload::{Job, Workload};
use serde::Serialize;

use crate::task::{EXCHANGES, Graph, Phases, Task, WAITERS, lay_out, leak};
use crate::work::{Particles, Work};

const TREE_JOBS: usize = (1 << 14) - 1;
const LAYERED_JOBS: usize = 64 * 64;
const FUTURES: usize = 10_000;
const CHANGING_SHAPES: u64 = 8;
/// Close enough together to interpolate between, and wide enough for the best peer to reach 90%.
const EFFICIENCY_ROUNDS: [u64; 8] = [10, 30, 80, 130, 200, 450, 1000, 2000];

/// A family of cases, which share their peers and their targets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// One root, 10,000 independent jobs, one sink.
    Wide,
    /// 64 layers of 64 jobs, with three random parents each.
    Layered,
    /// The layered graph over a range of job sizes, all raced together.
    Efficiency,
    /// The layered graph, declared anew in every frame.
    Redeclared,
    /// The same, with other random parents than in the frame before.
    Reshaped,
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
    /// The frame in which a few of 1,000 tiny jobs take milliseconds.
    Jump,
    /// 200 jobs of 5 µs at 60 Hz.
    Paced,
    /// A workload file.
    Real,
    /// A graph that nothing was tuned for.
    Fresh,
}

impl Kind {
    /// Whether it is a graph whose shape stays the same, which must never be behind rayon's.
    pub fn is_steady_graph(self) -> bool {
        use Kind::*;
        matches!(self, Wide | Layered | Efficiency | Redeclared | Chain | Real | Fresh)
    }

    /// Whether its times are given for a whole frame, and not for a job.
    pub fn is_by_frame(self) -> bool {
        matches!(self, Self::LoopEach | Self::LoopChunk | Self::Jump)
    }
}

/// One frame at one job size and thread count.
#[derive(Clone)]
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
    /// Where frames differ in cost, the frames of a round that are timed. It ends with them.
    pub timed_frames: Option<Range<u64>>,
    /// The settings of engine-jobs: its defaults, unless the case is about one of them.
    pub settings: fn() -> Builder,
    /// What to run.
    pub task: Task,
}

impl Case {
    /// A case whose work can be spread evenly.
    pub fn new(name: impl Into<String>, kind: Kind, workers: usize, task: Task) -> Self {
        let (name, floor_share) = (name.into(), 1.0 / workers as f64);
        let settings = JobSystem::builder;
        Self { name, kind, rounds: None, workers, floor_share, timed_frames: None, settings, task }
    }

    /// Takes the floor from a list schedule of `workload`.
    pub fn with_floor_of(self, workload: &Workload) -> Self {
        let work = workload.work_us();
        let share = (work > 0.0).then(|| floor_us(workload, self.workers) / work);
        Self { floor_share: share.unwrap_or(self.floor_share), ..self }
    }

    fn sized(family: &str, kind: Kind, workers: usize, rounds: u64, task: Task) -> Self {
        Self {
            rounds: Some(rounds),
            ..Self::new(format!("{family}/{rounds}"), kind, workers, task)
        }
    }
}

/// Every raced case: the synthetic frames at each size in `rounds`, then the workloads in `real`.
pub fn all(workers: usize, rounds: &[u64], real: &[Workload]) -> Result<Vec<Case>> {
    let speed = Calibration::measure();
    let mut cases = graphs_and_trees(workers, rounds)?;
    for (name, kind) in [("suspend", Kind::Suspend), ("wake-futures", Kind::WakeFutures)] {
        cases.extend(rounds.iter().map(|&rounds| suspend(name, kind, workers, rounds)));
    }
    cases.extend(rounds.iter().map(|&rounds| spawn_futures(workers, rounds)));
    cases.extend((workers > 1).then(|| ping_pong("two-workers", 2)));
    cases.push(ping_pong("one-worker", 1));
    for (name, kind) in [("loop-each", Kind::LoopEach), ("loop-chunk", Kind::LoopChunk)] {
        cases.extend((2..=7).map(|power| 10_usize.pow(power)).map(|count| {
            let task = Task::Loop(leak(Particles::new(count)));
            Case::new(format!("{name}/{count}"), kind, workers, task)
        }));
    }
    cases.push(jump(workers, speed)?);
    for workload in real {
        for scale in [1.0, 0.1] {
            let name = format!("real/{}/x{scale}", workload.name());
            let scaled = workload.clone().scaled(scale)?;
            cases.push(from_workload(name, Kind::Real, workers, &scaled, speed)?);
        }
    }
    Ok(cases)
}

fn graphs_and_trees(workers: usize, rounds: &[u64]) -> Result<Vec<Case>> {
    let families = [
        ("wide", Kind::Wide, Shape::Wide, 10_002, rounds),
        ("layered", Kind::Layered, Shape::Layered, LAYERED_JOBS, rounds),
        ("efficiency", Kind::Efficiency, Shape::Layered, LAYERED_JOBS, &EFFICIENCY_ROUNDS),
        ("redeclared", Kind::Redeclared, Shape::Layered, LAYERED_JOBS, rounds),
        ("reshaped", Kind::Reshaped, Shape::Layered, LAYERED_JOBS, rounds),
        ("chain", Kind::Chain, Shape::Chain, 4096, rounds),
        ("spawn-tree", Kind::SpawnTree, Shape::Tree, TREE_JOBS, rounds),
        ("join-tree", Kind::JoinTree, Shape::Tree, TREE_JOBS, rounds),
    ];
    let mut cases = Vec::new();
    for (family, kind, shape, jobs, sizes) in families {
        let seeds = 0..if kind == Kind::Reshaped { CHANGING_SHAPES } else { 1 };
        let generate = |seed| Recipe { seed, ..Recipe::uniform(shape, jobs) }.generate();
        let workloads = seeds.map(generate).collect::<Result<Vec<_>>>()?;
        for &rounds in sizes {
            let laid_out = || lay_out(&workloads[0], |_| rounds);
            let task = match kind {
                Kind::Redeclared | Kind::Reshaped => {
                    Task::Graph(Graph::redeclared(&workloads, |_| rounds))
                }
                Kind::SpawnTree => Task::SpawnTree(leak(laid_out().1)),
                Kind::JoinTree => Task::JoinTree(leak(laid_out().1)),
                _ => Task::Graph(Graph::fixed(laid_out())),
            };
            let case = Case::sized(family, kind, workers, rounds, task);
            cases.push(case.with_floor_of(&workloads[0]));
        }
    }
    Ok(cases)
}

fn spawn_futures(workers: usize, rounds: u64) -> Case {
    let task = Task::SpawnFutures(leak(Work::new(vec![(rounds, Vec::new()); FUTURES])));
    Case {
        floor_share: FUTURES.div_ceil(workers) as f64 / FUTURES as f64,
        ..Case::sized("spawn-futures", Kind::SpawnFutures, workers, rounds, task)
    }
}

fn suspend(family: &str, kind: Kind, workers: usize, rounds: u64) -> Case {
    Case {
        floor_share: WAITERS.div_ceil(workers) as f64 / WAITERS as f64,
        ..Case::sized(family, kind, workers, rounds, Task::Suspend(leak(Phases::new(rounds))))
    }
}

fn ping_pong(name: &str, workers: usize) -> Case {
    let pings = (0..EXCHANGES).map(|turn| turn.checked_sub(1).map(|last| EXCHANGES + last));
    let pongs = (0..EXCHANGES).map(Some);
    let body = |before: Option<usize>| (0, Vec::from_iter(before.map(|slot| slot..slot + 1)));
    let task = Task::PingPong(leak(Work::new(pings.chain(pongs).map(body))));
    let case = Case::new(format!("ping-pong/{name}"), Kind::PingPong, workers, task);
    Case { rounds: Some(0), floor_share: 1.0, ..case }
}

/// `jobs` independent jobs of `cost_us` each.
pub fn flat(jobs: usize, cost_us: f64) -> Result<Workload> {
    let job = |index| Job::new(format!("job-{index}"), cost_us, Vec::new());
    Workload::new("flat", (0..jobs).map(job).collect())
}

/// Four neighbouring tiny jobs, which a plan would batch together, take 2 ms in a round's last frame.
fn jump(workers: usize, speed: Calibration) -> Result<Case> {
    const CALM_FRAMES: u64 = 49;
    let (nodes, work) = lay_out(&flat(1000, 0.2)?, |job| speed.rounds(job.cost_us));
    let large = speed.rounds(2000.0);
    let work =
        work.varied(
            move |slot, frame, tiny| {
                if frame == CALM_FRAMES && (300..304).contains(&slot) { large } else { tiny }
            },
        );
    let case = Case::new("jump", Kind::Jump, workers, Task::Graph(Graph::fixed((nodes, work))));
    Ok(Case { timed_frames: Some(CALM_FRAMES..CALM_FRAMES + 1), ..case })
}

/// A graph that is built once, with the costs that `workload` gives.
pub fn from_workload(
    name: impl Into<String>,
    kind: Kind,
    workers: usize,
    workload: &Workload,
    speed: Calibration,
) -> Result<Case> {
    // rayon cannot tie a job to a thread, so no system is asked to.
    let untied = workload.jobs().iter().map(|job| Job { main_thread: false, ..job.clone() });
    let workload = Workload::new(workload.name(), untied.collect())?;
    let graph = Graph::fixed(lay_out(&workload, |job| speed.rounds(job.cost_us)));
    Ok(Case::new(name, kind, workers, Task::Graph(graph)).with_floor_of(&workload))
}
