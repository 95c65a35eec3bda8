//! Graphs that nothing was tuned for: other shapes, uneven costs, changing costs, and memory traffic.

use std::f64::consts::TAU;
use std::sync::Mutex;

use anyhow::Result;
use engine_jobs_benches::cases::{self, Case, Kind};
use engine_jobs_benches::task::{Graph, Task, lay_out};
use engine_jobs_benches::work::Particles;
use engine_jobs_tools::generate::{Recipe, Shape};
use engine_jobs_tools::spin::Calibration;
use engine_jobs_tools::workload::{Job, Workload};
use fastrand::Rng;

/// Unlike any in `versus`.
const SEED: u64 = 1009;
const JOBS: usize = 2025;
const SIDE: usize = JOBS.isqrt();
/// The frames of a round in which costs change. The first few only wake the threads.
const CYCLE: u64 = 32;
const WARM_UP: u64 = 2;

/// The parents of a job.
type Edges = fn(usize) -> Vec<usize>;

const SHAPES: [(&str, Edges); 6] = [
    ("wavefront", |job| {
        let left = (job % SIDE > 0).then(|| job - 1);
        left.into_iter().chain(job.checked_sub(SIDE)).collect()
    }),
    ("butterfly", |job| {
        let above = job.checked_sub(128);
        above.map_or(Vec::new(), |above| vec![above, above ^ (1 << (above / 128 % 7))])
    }),
    ("reduction", |job| {
        let pair = job.checked_sub(JOBS.div_ceil(2));
        pair.map_or(Vec::new(), |pair| vec![2 * pair, 2 * pair + 1])
    }),
    // Stages of eight jobs, each closed by a ninth.
    ("barriers", |job| match job % 9 {
        8 => (job - 8..job).collect(),
        place => Vec::from_iter(job.checked_sub(place + 1)),
    }),
    ("three-chains", |job| Vec::from_iter(job.checked_sub(3))),
    // The chain is declared last, and is nearly half of the work.
    ("long-pole", |job| Vec::from_iter((job > JOBS * 11 / 20).then(|| job - 1))),
];

/// From a job and the frame's number in its round, a factor on its cost.
type Change = fn(usize, u64) -> f64;

const CHANGES: [(&str, Change); 4] = [
    // A wave of cost moves once through the jobs.
    ("drift", |job, frame| {
        1.0 + 0.9 * (TAU * (job as f64 / JOBS as f64 + frame as f64 / CYCLE as f64)).sin()
    }),
    ("swap", |job, frame| if (job % SIDE < SIDE / 2) == (frame < CYCLE / 2) { 1.9 } else { 0.1 }),
    ("spikes", |job, frame| if noise(job, frame) < 0.002 { 200.0 } else { 0.6 }),
    ("jitter", |job, frame| 2.0 * noise(job, frame)),
];

fn noise(job: usize, frame: u64) -> f64 {
    Rng::with_seed(frame << 32 | job as u64).f64()
}

fn generated(shape: Shape, jobs: usize, cost_us: f64, spread: f64) -> Result<Workload> {
    Recipe { shape, jobs, cost_us, spread, seed: SEED }.generate()
}

pub fn cases(workers: usize) -> Result<Vec<Case>> {
    let speed = Calibration::measure();
    let fixed = |name: String, workload: Workload| {
        cases::from_workload(format!("fresh/{name}"), Kind::Fresh, workers, &workload, speed)
    };
    let mut cases = Vec::new();
    for (size, cost_us) in [("20ns", 0.02), ("200ns", 0.2), ("2us", 2.0)] {
        for (name, edges) in SHAPES {
            let job = |index| Job::new(format!("job-{index}"), cost_us, edges(index));
            let workload = Workload::new(name, (0..JOBS).map(job).collect())?;
            cases.push(fixed(format!("{name}/{size}"), workload)?);
        }
        for (name, shape, jobs, spread) in [
            ("random", Shape::Random, JOBS, 0.5),
            ("game", Shape::Game, 300, 1.0),
            ("small", Shape::Layered, 25, 0.5),
            ("heavy-tail-wide", Shape::Wide, JOBS, 2.5),
            ("heavy-tail-layered", Shape::Layered, JOBS, 2.0),
        ] {
            cases.push(fixed(format!("{name}/{size}"), generated(shape, jobs, cost_us, spread)?)?);
        }
    }
    let layered = generated(Shape::Layered, JOBS, 0.5, 0.0)?;
    for (name, change) in CHANGES {
        let (nodes, work) = lay_out(&layered, |job| speed.rounds(job.cost_us));
        let work = work.varied(move |job, frame, usual| (usual as f64 * change(job, frame)) as u64);
        let case = of_graph(name, workers, Graph::fixed((nodes, work)));
        cases.push(Case { timed_frames: Some(WARM_UP..WARM_UP + CYCLE), ..case });
    }
    cases.push(of_graph("one-edge-changes", workers, one_edge_changes(&layered, speed)?));
    for (name, kib) in [("stream/cached", 4), ("stream/memory", 1024)] {
        cases.push(of_graph(name, workers, streaming(kib)?));
    }
    Ok(cases)
}

/// Its floor is an even split, which these graphs are wide enough to come close to.
fn of_graph(name: &str, workers: usize, graph: Graph) -> Case {
    Case::new(format!("fresh/{name}"), Kind::Fresh, workers, Task::Graph(graph))
}

/// A graph that is declared in every frame, and lacks one edge in every other.
fn one_edge_changes(workload: &Workload, speed: Calibration) -> Result<Graph> {
    let mut jobs = workload.jobs().to_vec();
    jobs[JOBS / 2].after.pop();
    let shapes = [workload.clone(), Workload::new(workload.name(), jobs)?];
    Ok(Graph::redeclared(&shapes, |job| speed.rounds(job.cost_us)))
}

/// Three passes over 96 blocks of `kib` each. A pass over a block follows the pass before, so it
/// gains by running soon after that one, on the same core. The serial loop does not, so a
/// system can beat this floor.
fn streaming(kib: usize) -> Result<Graph> {
    const BLOCKS: usize = 96;
    let job = |index: usize| {
        Job::new(format!("pass-{index}"), 0.0, Vec::from_iter(index.checked_sub(BLOCKS)))
    };
    let workload = Workload::new("stream", (0..3 * BLOCKS).map(job).collect())?;
    let blocks = Vec::from_iter((0..BLOCKS).map(|_| Mutex::new(vec![0.0; kib * 256])));
    let (nodes, work) = lay_out(&workload, |_| 0);
    let work = work.varied(move |job, _, _| {
        Particles::advance_all(&mut blocks[job % BLOCKS].lock().expect("no pass panics"));
        0
    });
    Ok(Graph::fixed((nodes, work)))
}
