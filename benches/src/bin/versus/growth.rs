//! How the time and the memory of a graph of empty jobs grow, from 1,000 jobs to 1,000,000.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use engine_jobs::{Frame, FrameGraph, JobName, JobSystem};
use engine_jobs_benches::report::number;
use engine_jobs_benches::systems::ours;
use engine_jobs_benches::targets::Verdict;
use engine_jobs_benches::task::{Node, lay_out};
use engine_jobs_benches::work::Work;
use engine_jobs_tools::generate::{Recipe, Shape};
use engine_jobs_tools::stats::percentile;
use serde::Serialize;

use crate::heap;

pub const CASES: [(&str, Shape); 3] = [
    ("growth/wide", Shape::Wide),
    ("growth/layered", Shape::Layered),
    ("growth/chain", Shape::Chain),
];

const SIZES: [usize; 4] = [1_000, 10_000, 100_000, 1_000_000];
/// The first frames are those in which the costs are learned and the plan is made.
const STAGES: [&str; 5] = ["declare", "compile", "first frames", "later frames", "serial loop"];
const FRAMES: u64 = 8;
const MIN_LIVES: usize = 3;
const TIME_A_SIZE: Duration = Duration::from_millis(100);
/// A size that has taken this long makes do with fewer lives.
const PATIENCE: Duration = Duration::from_secs(3);
/// Near linear means no faster than size to this power: four times the time for each job or edge
/// over the whole range, where `n log n` takes twice.
const NEAR_LINEAR: f64 = 1.2;
const MAX_BYTES: f64 = 200.0;
const BYTES_A_GRAPH: f64 = 256.0 * 1024.0;
/// A job's closure holds the work and a slot's number.
const CLOSURE_AND_NAME: usize = size_of::<(&Work, usize)>() + size_of::<JobName>();

/// One size of one shape.
#[derive(Serialize)]
pub struct Step {
    name: &'static str,
    jobs: usize,
    edges: usize,
    /// For each of [`STAGES`], the median time for each job or edge; for frames, in one frame.
    stage_ns: Vec<(&'static str, f64)>,
    /// The heap that a running frame keeps for a job, beyond its closure and name.
    bytes: f64,
    /// The same at its highest, while compiling or planning.
    peak_bytes: f64,
}

/// Takes a graph through [`STAGES`], and gives the nanoseconds of each.
fn life<'a>(
    jobs: &mut JobSystem,
    nodes: &[Node],
    work: &'a Work,
) -> Result<(Frame<'a, ()>, [f64; STAGES.len()])> {
    let mut ids = Vec::with_capacity(nodes.len());
    let mut start = Instant::now();
    let mut lap = || std::mem::replace(&mut start, Instant::now()).elapsed().as_nanos() as f64;
    let mut graph = FrameGraph::new();
    ours::declare(&mut graph, &mut ids, nodes, work);
    let declare = lap();
    let mut frame = graph.compile()?;
    let compile = lap();
    let mut frames = || (0..FRAMES).try_for_each(|_| jobs.run(&mut frame, &mut ())).map(|()| lap());
    let [first, later] = [frames()?, frames()?].map(|ns| ns / FRAMES as f64);
    (0..work.slots()).for_each(|slot| work.run(slot));
    let serial = lap();
    work.settle(2 * FRAMES + 1)?;
    Ok((frame, [declare, compile, first, later, serial]))
}

fn step(name: &'static str, shape: Shape, size: usize, jobs: &mut JobSystem) -> Result<Step> {
    let workload = Recipe::uniform(shape, size).generate()?;
    let ((nodes, work), edges) = (lay_out(&workload, |_| 0), workload.edges());
    let (start, mut lives) = (Instant::now(), Vec::new());
    while start.elapsed() < if lives.len() < MIN_LIVES { PATIENCE } else { TIME_A_SIZE } {
        lives.push(life(jobs, &nodes, &work)?.1);
    }
    let median = |(stage, name)| {
        let mut times: Vec<_> = lives.iter().map(|life| life[stage]).collect();
        Some((name, percentile(&mut times, 50)? / (size + edges) as f64))
    };
    let stage_ns: Option<_> = STAGES.into_iter().enumerate().map(median).collect();

    let (counted, heap_bytes) = heap::bytes_of(|| life(jobs, &nodes, &work));
    let [bytes, peak_bytes] = heap_bytes.map(|all| all / size as f64 - CLOSURE_AND_NAME as f64);
    work.check_order(true);
    jobs.run(&mut counted?.0, &mut ())?;
    work.settle(1)?;
    Ok(Step { name, jobs: size, edges, stage_ns: stage_ns.context("no life")?, bytes, peak_bytes })
}

pub fn measure(name: &'static str, shape: Shape, workers: usize) -> Result<Vec<Step>> {
    let mut jobs = JobSystem::builder().workers(workers).build()?;
    SIZES.into_iter().map(|size| step(name, shape, size, &mut jobs).context(name)).collect()
}

pub fn judge(steps: &[Step]) -> Vec<Verdict> {
    let [small, .., large] = steps else { return Vec::new() };
    let ns = |step: &Step, stage: usize| step.stage_ns[stage].1;
    let serial = STAGES.len() - 1;
    let allowed = (large.jobs as f64 / small.jobs as f64).powf(NEAR_LINEAR - 1.0);
    let linear = |stage: usize| {
        // The bodies' slots fall out of the caches too, which is not the scheduler's doing.
        let runs_bodies = STAGES[stage].ends_with("frames");
        let misses =
            if runs_bodies { (ns(large, serial) - ns(small, serial)).max(0.0) } else { 0.0 };
        let (target, limit) =
            (format!("{} near linear", STAGES[stage]), allowed * ns(small, stage));
        Verdict::at_most(large.name, &target, ns(large, stage), limit + misses, "ns")
    };
    let bytes =
        steps.iter().map(|step| step.bytes - BYTES_A_GRAPH / step.jobs as f64).fold(0.0, f64::max);
    let target = "memory for a job beyond its closure and name, and 256 KiB a graph";
    let memory = Verdict::at_most(large.name, target, bytes, MAX_BYTES, "bytes");
    (0..serial).map(linear).chain([memory]).collect()
}

pub fn table(name: &str, steps: &[Step]) -> String {
    let line = |fields: Vec<String>| String::from_iter(fields.iter().map(|f| format!("{f:>13}")));
    let row = |step: &Step| {
        let figures = step.stage_ns.iter().map(|&(_, ns)| ns).chain([step.bytes, step.peak_bytes]);
        line([step.jobs.to_string()].into_iter().chain(figures.map(number)).collect())
    };
    let columns = ["jobs"].into_iter().chain(STAGES).chain(["bytes a job", "at the peak"]);
    let rows = steps.iter().map(row).collect::<Vec<_>>().join("\n");
    format!(
        "\n{name}: ns for each job or edge\n{}\n{rows}",
        line(columns.map(String::from).collect())
    )
}
