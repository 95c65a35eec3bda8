//! Criterion benchmarks of the parts of a game loop, with empty jobs, to catch changes in their cost.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use engine_jobs::{FiberCounter, FrameGraph, JobSystem, Pumped};

const JOBS: usize = 1024;

fn empty_jobs(count: usize) -> FrameGraph<'static> {
    let mut graph = FrameGraph::new();
    for _ in 0..count {
        graph.job("job").run(|_| black_box(()));
    }
    graph
}

fn frames(c: &mut Criterion, name: &str, jobs: &mut JobSystem, graph: FrameGraph<'_>) {
    let mut frame = graph.compile().unwrap();
    c.benchmark_group("frame")
        .throughput(Throughput::Elements(JOBS as u64))
        .bench_function(name, |b| b.iter(|| jobs.run(&mut frame, &mut ()).unwrap()));
}

fn decisions(c: &mut Criterion, jobs: &mut JobSystem) {
    frames(c, "plain", jobs, empty_jobs(JOBS));

    let mut graph = FrameGraph::new();
    let never = graph.job("decide").decide(|_| false);
    for _ in 0..JOBS {
        graph.job("job").run_if(never).run(|_| unreachable!());
    }
    frames(c, "skipped", jobs, graph);

    for steps in [0_usize, 1, 4] {
        let mut graph = FrameGraph::new();
        let due = graph.job("clock").decide(move |_| steps);
        graph.subgraph("physics", empty_jobs(JOBS / 4)).repeat(due, 4).add();
        frames(c, &format!("repeat {steps} of 4"), jobs, graph);
    }
}

fn gates(c: &mut Criterion, jobs: &mut JobSystem) {
    let fence = FiberCounter::new();
    let mut graph = FrameGraph::new();
    for _ in 0..JOBS {
        graph.job("gate").gate(&fence);
    }
    frames(c, "open gates", jobs, graph);

    // A lone worker runs these in one fixed order, with the signal last.
    let mut graph = FrameGraph::new();
    let submit = graph.job("submit").run(|_| fence.add(1));
    for _ in 0..JOBS {
        graph.job("gate").after(submit).priority(engine_jobs::Priority::High).gate(&fence);
    }
    graph.job("signal").after(submit).run(|_| fence.done());
    frames(c, "shut gates", &mut JobSystem::builder().workers(1).build().unwrap(), graph);
}

fn background(c: &mut Criterion, jobs: &mut JobSystem) {
    c.bench_function("background/spawn and wait", |b| {
        let handle = jobs.handle();
        jobs.enter(|cx| b.iter(|| handle.background("job").spawn(|_| 1).wait(cx).unwrap()))
            .unwrap();
    });
}

fn scratch(c: &mut Criterion, jobs: &mut JobSystem) {
    c.bench_function("scratch/job", |b| {
        let fill =
            |cx: &engine_jobs::Cx| cx.scratch(|arena| black_box(arena.alloc([1_u32; 64]))[0]);
        jobs.enter(|cx| b.iter(|| fill(cx))).unwrap();
    });
    let mut graph = FrameGraph::new();
    for _ in 0..JOBS {
        graph.job("job").run(|cx| _ = black_box(cx.frame_slice(0..64_u32).unwrap()));
    }
    frames(c, "scratch slices", jobs, graph);
}

fn shuffle(c: &mut Criterion) {
    frames(c, "shuffled", &mut JobSystem::builder().shuffle(1).build().unwrap(), empty_jobs(JOBS));
}

fn pump(c: &mut Criterion) {
    let mut jobs = JobSystem::builder().workers(1).build().unwrap();
    let budget = Duration::from_millis(1);
    c.bench_function("pump/nothing", |b| b.iter(|| jobs.pump(budget).unwrap()));
    c.bench_function("pump/one job", |b| {
        b.iter(|| {
            jobs.background("job").spawn(|_| ());
            while jobs.pump(budget).unwrap() != Pumped::Done {}
        });
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut jobs = JobSystem::new().unwrap();
    decisions(&mut criterion, &mut jobs);
    gates(&mut criterion, &mut jobs);
    background(&mut criterion, &mut jobs);
    scratch(&mut criterion, &mut jobs);
    drop(jobs);
    shuffle(&mut criterion);
    pump(&mut criterion);
    criterion.final_summary();
}
