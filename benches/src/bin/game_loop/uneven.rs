//! Frames for which the learned costs are wrong.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use engine_jobs::{Cx, FrameGraph};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::bench::{Bench, Cost, WORKERS, system};
use crate::frames::{self, Pace};

const JOBS: usize = 1000;
const FRAMES: usize = 60;

/// Times frames of independent jobs on engine-jobs or on rayon. `job` gets its worker's number.
fn round(on_rayon: bool, job: impl Fn(usize) + Sync) -> Result<Vec<Duration>> {
    if on_rayon {
        let job = |_| job(rayon::current_thread_index().unwrap_or(0));
        let frame = |_| {
            (0..JOBS).into_par_iter().with_max_len(1).for_each(job);
            Ok(())
        };
        // The whole round runs inside the pool, so that no frame pays to get in.
        return ThreadPoolBuilder::new().num_threads(WORKERS).build_scoped(
            |thread| thread.run(),
            |pool| pool.install(|| frames::time(Pace::BackToBack, FRAMES, frame)),
        )?;
    }
    let job = |cx: &Cx, _| job(cx.worker());
    let (mut jobs, mut frame) = (system().build()?, frames::flat(JOBS, &job)?);
    frames::time(Pace::BackToBack, FRAMES, |_| Ok(jobs.run(&mut frame, &mut ())?))
}

/// Every job takes three times as long on worker 1.
pub fn slow_worker(bench: &mut Bench) -> Result<()> {
    const JOB_US: f64 = 3.0;
    let cost = bench.cost(JOB_US);
    let job = |worker| Cost(cost.0 * if worker == 1 { 3 } else { 1 }).pay();
    let [ours, rayon] = bench.alternate([false, true], |side| round(side, job))?;
    bench.note("engine-jobs", ours)?;
    bench.note("rayon", rayon)?;
    bench.note("a perfect split", format!("{:.1} µs", JOBS as f64 * JOB_US * 0.75))?;
    bench.judge("median within 10% of rayon's", ours.p50, 1.1, rayon.p50)
}

/// The times of those frames of `graph` that are the last of `period`, but for the first few such.
fn hitches(
    graph: FrameGraph<'_, ()>,
    frame_number: &AtomicUsize,
    period: usize,
) -> Result<Vec<Duration>> {
    let (mut jobs, mut frame) = (system().build()?, graph.compile()?);
    let times = (1..=12 * period).map(|number| {
        frame_number.store(number, Relaxed);
        let start = std::time::Instant::now();
        jobs.run(&mut frame, &mut ()).map(|()| start.elapsed())
    });
    let times = times.collect::<Result<Vec<_>, _>>()?;
    Ok(times.into_iter().skip(4 * period - 1).step_by(period).collect())
}

/// Now and then, 40 adjacent items of a trivial loop of 256 take 200 µs each.
pub fn spiking_loop(bench: &mut Bench) -> Result<()> {
    const PERIOD: usize = 1000;
    let (cost, frame) = (bench.cost(200.0), &AtomicUsize::new(0));
    let round = |first: Option<usize>| {
        let mut graph = FrameGraph::new();
        graph.job("loop").run(move |cx| {
            let spikes = frame.load(Relaxed).is_multiple_of(PERIOD);
            match first {
                Some(first) => cx.for_each(0..256, |_, item| {
                    if spikes && (first..first + 40).contains(&black_box(item)) {
                        cost.pay();
                    }
                }),
                None => (0..20 * usize::from(spikes)).for_each(|_| cost.pay()),
            }
        });
        hitches(graph, frame, PERIOD)
    };
    let [floor, sides @ ..] = bench.alternate([None, Some(0), Some(100), Some(216)], round)?;
    ["first", "middle", "last"].into_iter().zip(sides).try_for_each(|(place, ours)| {
        bench.judge(
            &format!("the {place} items: within 15% of the floor"),
            ours.p50,
            1.15,
            floor.p50,
        )
    })
}

/// In every sixth frame a job takes 10 ms, beside a chain of 7 ms that ends on the main thread.
pub fn sometimes_long(bench: &mut Bench) -> Result<()> {
    const PERIOD: usize = 6;
    let [usual, long, input, physics, present] =
        [100.0, 10_000.0, 200.0, 1000.0, 6000.0].map(|us| bench.cost(us));
    let frame = &AtomicUsize::new(0);
    let round = |has_chain: bool| {
        let mut graph = FrameGraph::new();
        let is_long = move || frame.load(Relaxed).is_multiple_of(PERIOD);
        graph.job("sometimes").run(move |_| if is_long() { long } else { usual }.pay());
        if has_chain {
            let input = graph.job("input").main_thread().run(move |_| input.pay());
            let physics = graph.job("physics").run(move |_| physics.pay());
            graph
                .job("present")
                .after_all([input, physics])
                .main_thread()
                .run(move |_| present.pay());
        }
        hitches(graph, frame, PERIOD)
    };
    let [floor, ours] = bench.alternate([false, true], round)?;
    bench.judge("those frames within 15% of the job alone", ours.p50, 1.15, floor.p50)
}
