//! `timers`: frames that spike, and a paused game, on systems whose timers are coarse.
//!
//! On Linux x86-64 a shim rounds the timed sleeps up. Elsewhere it measures the system's own timers.
//! With `--check`, it fails if a target is missed.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[path = "../../../engine-jobs/tests/coarse_timers/shim.rs"]
mod shim;

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use cpu_time::ProcessTime;
use engine_jobs::{Cx, FrameGraph, JobSystem};

const SPIKES: usize = 41;
const LIMIT: f64 = 1.15;

type Case = (&'static str, fn(&mut FrameGraph<'static>));

static SPIKES_NOW: AtomicBool = AtomicBool::new(false);

/// Takes that long only in a frame that spikes.
fn spike(micros: u64) {
    let start = black_box(SPIKES_NOW.load(Relaxed)).then(Instant::now);
    while start.is_some_and(|start| start.elapsed() < Duration::from_micros(micros)) {}
}

fn spiking_loop(cx: &Cx) {
    spike(500);
    cx.for_each(0..32, |_, _| spike(250));
}

const CASES: [Case; 3] = [
    ("batched jobs", |graph| {
        let first = graph.job("first").run(|_| spike(500));
        (0..32).for_each(|_| _ = graph.job("small").after(first).run(|_| spike(250)));
    }),
    ("a short loop", |graph| _ = graph.job("loop").run(spiking_loop)),
    ("a loop under a join", |graph| {
        _ = graph.job("join").run(|cx| _ = cx.join(|_| spike(100), spiking_loop))
    }),
];

/// The median of the frames that spike, in milliseconds, and the share of a core that a pause then takes.
fn measure(declare: fn(&mut FrameGraph<'static>)) -> Result<(f64, f64)> {
    let (mut jobs, mut graph) = (JobSystem::builder().workers(2).build()?, FrameGraph::new());
    declare(&mut graph);
    let (mut frame, mut times) = (graph.compile()?, Vec::new());
    for _ in 0..SPIKES {
        // Enough for any plan to forget the last spike.
        (0..2000).try_for_each(|_| jobs.run(&mut frame, &mut ()))?;
        std::thread::sleep(Duration::from_millis(2));
        SPIKES_NOW.store(true, Relaxed);
        let start = Instant::now();
        jobs.run(&mut frame, &mut ())?;
        times.push(start.elapsed());
        SPIKES_NOW.store(false, Relaxed);
    }
    // The kernel accounts for a thread's last moments of work only later.
    std::thread::sleep(Duration::from_millis(300));
    let cpu = ProcessTime::try_now()?;
    std::thread::sleep(Duration::from_secs(1));
    times.sort_unstable();
    Ok((times[SPIKES / 2].as_secs_f64() * 1e3, cpu.try_elapsed()?.as_secs_f64()))
}

fn main() -> Result<ExitCode> {
    let ticks: &[u64] = if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        &[0, 1000, 15_600]
    } else {
        &[0]
    };
    let mut is_met = true;
    for (name, declare) in CASES {
        let mut fine = None;
        for &tick in ticks {
            #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
            shim::set_tick(Duration::from_micros(tick));
            let (millis, paused) = measure(declare)?;
            let ratio = millis / *fine.get_or_insert(millis);
            is_met &= ratio <= LIMIT && paused < 0.001;
            println!(
                "{name:20} tick {tick:5} µs: {millis:.2} ms, ratio {ratio:.2}; paused, {:.3}% of a core",
                100.0 * paused
            );
        }
    }
    println!(
        "a ratio of at most {LIMIT}, and under 0.1% when paused: {}",
        if is_met { "met" } else { "MISSED" }
    );
    Ok(if is_met || std::env::args().all(|it| it != "--check") {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
