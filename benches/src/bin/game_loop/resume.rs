//! Work that only one worker can do, while a job known to be long is ready for either.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use engine_jobs::{FiberCounter, FrameGraph, access};
use engine_jobs_tools::stats::FrameStats;

use crate::bench::{Bench, system};
use crate::frames::{self, Pace, WARM_UP};

const LONG_US: f64 = 50_000.0;
const FRAMES_A_ROUND: usize = 8;

#[derive(Default)]
struct Log {
    ready: Option<Instant>,
    delays: Vec<Duration>,
}

/// From the end of a parent's last child until the parent goes on.
pub fn parent(bench: &mut Bench) -> Result<()> {
    let (tiny, long) = (bench.cost(20.0), bench.cost(LONG_US));
    let mut graph = FrameGraph::<Log>::new();
    let children = FiberCounter::new();
    graph.job("parent").access(access!(Log: &mut delays)).try_run(move |cx, delays| {
        let mut ends = [None; 8];
        let resumed = cx.scope(|s| {
            for end in &mut ends {
                s.spawn_counted(&children, move |_| {
                    tiny.pay();
                    *end = Some(Instant::now());
                });
            }
            children.wait(cx).map(|()| Instant::now())
        })?;
        delays.extend(ends.into_iter().flatten().max().map(|last| resumed - last));
        Ok(())
    });
    // The long job becomes ready while the children run.
    let lead = graph.job("lead").run(move |_| tiny.pay());
    graph.job("long").after(lead).run(move |_| long.pay());
    measure(bench, graph)
}

/// The hard case of [`parent`]: the child is on the other worker, so the parent's has nothing else
/// to do at the moment when the long job becomes ready.
pub fn stolen_child(bench: &mut Bench) -> Result<()> {
    const PATIENCE: Duration = Duration::from_millis(2);
    let (short, long) = (bench.cost(100.0), bench.cost(LONG_US));
    let (children, held) = (FiberCounter::new(), FiberCounter::new());
    let mut graph = FrameGraph::<Log>::new();
    let hold = graph.job("hold").run(|_| held.add(1));
    let gate = graph.job("gate").after(hold).gate(&held);
    graph.job("long").after(gate).run(move |_| long.pay());
    graph.job("parent").after(hold).access(access!(Log: &mut delays)).try_run(|cx, delays| {
        let (stolen, start, mut end) = (AtomicBool::new(false), Instant::now(), None);
        let resumed = cx.scope(|s| {
            s.spawn_counted(&children, |_| {
                stolen.store(true, Relaxed);
                short.pay();
                end = Some(Instant::now());
            });
            while !stolen.load(Relaxed) && start.elapsed() < PATIENCE {
                std::hint::spin_loop();
            }
            held.done();
            children.wait(cx).map(|()| Instant::now())
        })?;
        delays.extend(end.map(|end| resumed - end));
        Ok(())
    });
    measure(bench, graph)
}

/// From the end of the job before a critical tied job until that one starts.
pub fn tied(bench: &mut Bench) -> Result<()> {
    let (short, long, longer) = (bench.cost(200.0), bench.cost(LONG_US), bench.cost(1.1 * LONG_US));
    let mut graph = FrameGraph::<Log>::new();
    graph.job("long").run(move |_| long.pay());
    // This keeps the caller busy, so the render worker is the one that is offered the long job.
    graph.job("input").main_thread().access(access!(Log: &mut ready)).run(move |_, ready| {
        short.pay();
        *ready = Some(Instant::now());
    });
    let render = graph.job("render").on_worker("render").access(access!(Log: &ready, &mut delays));
    render.run(move |_, (ready, delays)| {
        delays.extend(ready.map(|ready| ready.elapsed()));
        longer.pay();
    });
    measure(bench, graph)
}

fn measure(bench: &mut Bench, graph: FrameGraph<'_, Log>) -> Result<()> {
    let mut jobs = system().named_worker("render").build()?;
    let (mut frame, mut log) = (graph.compile()?, Log::default());
    let count = FRAMES_A_ROUND * bench.rounds;
    frames::time(Pace::BackToBack, count, |_| Ok(jobs.run(&mut frame, &mut log)?))?;
    let delays =
        log.delays.get(WARM_UP..).and_then(FrameStats::of).context("no delay was timed")?;
    bench.note("delay", delays)?;
    bench.judge("p99 delay under 2% of the long job", delays.p99, 0.02, LONG_US)
}
