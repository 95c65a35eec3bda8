//! Frames beside background jobs that would use every core.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use engine_jobs_benches::systems::ours;
use engine_jobs_tools::generate::Shape;

use crate::bench::{Bench, WORKERS, micros, system};
use crate::frames::{self, Pace, WARM_UP};

const TURN_US: f64 = 100.0;
/// Enough for a frame to take 2 ms on two workers.
const FRAME_WORK_US: f64 = 4000.0;
/// The background counts as advancing if it gets a turn this often.
const LONGEST_TURN_GAP_US: f64 = 10_000.0;

pub fn saturated(bench: &mut Bench, shape: Shape, pace: Pace) -> Result<()> {
    let (nodes, work) = frames::generated(shape, FRAME_WORK_US, bench.calibration)?;
    let count = if pace == Pace::Hz60 { 40 } else { 120 };
    let turn = bench.cost(TURN_US);
    let (mut all_turns, mut loaded_for) = (0, Duration::ZERO);
    let [alone, loaded] = bench.alternate([0, 4 * WORKERS], |loaders| {
        let (mut jobs, mut frame) = (system().build()?, ours::compile(&nodes, &work)?);
        let turns = Arc::new(AtomicUsize::new(0));
        for turns in vec![turns.clone(); loaders] {
            // Dropping the system cancels it.
            jobs.background("load").spawn(move |cx| {
                while cx.yield_now().is_ok() {
                    turn.pay();
                    turns.fetch_add(1, Relaxed);
                }
            });
        }
        let start = Instant::now();
        let times = frames::time(pace, count, |_| Ok(jobs.run(&mut frame, &mut ())?))?;
        if loaders > 0 {
            all_turns += turns.load(Relaxed);
            loaded_for += start.elapsed();
        }
        work.settle((WARM_UP + count) as u64)?;
        Ok(times)
    })?;
    let gap_us = micros(loaded_for) / all_turns as f64;
    bench.note("alone", alone)?;
    bench.note("saturated", loaded)?;
    bench.note("background", format!("{:.1}% of a core", 100.0 * TURN_US / gap_us))?;
    bench.judge("p99 within 10% of the frame alone", loaded.p99, 1.1, alone.p99)?;
    bench.judge("a background turn every 10 ms on average", gap_us, 1.0, LONGEST_TURN_GAP_US)
}
