//! Frames for which the learned costs are wrong.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use engine_jobs::Cx;

use crate::bench::{Bench, Cost, system};
use crate::frames::{self, Pace};

const JOBS: usize = 1000;

/// Times `count` frames of independent jobs on engine-jobs or on rayon. `job` gets its worker's
/// number and its own, and `before` gets each frame's.
fn round(
    on_rayon: bool,
    count: usize,
    before: impl Fn(usize) + Sync,
    job: impl Fn(usize, usize) + Sync,
) -> Result<Vec<Duration>> {
    if on_rayon {
        let job = |index| job(rayon::current_thread_index().unwrap_or(0), index);
        return frames::on_rayon(|| {
            frames::time(Pace::BackToBack, count, |number| {
                before(number);
                frames::flat_on_rayon(JOBS, job);
                Ok(())
            })
        });
    }
    let job = |cx: &Cx, index| job(cx.worker(), index);
    let (mut jobs, mut frame) = (system().build()?, frames::flat(JOBS, &job)?);
    frames::time(Pace::BackToBack, count, |number| {
        before(number);
        Ok(jobs.run(&mut frame, &mut ())?)
    })
}

/// Four neighbouring tiny jobs, which a plan would batch together, take 2 ms in one frame of 50.
pub fn jump(bench: &mut Bench) -> Result<()> {
    const EVERY: usize = 50;
    let (tiny, large) = (bench.cost(0.2), bench.cost(2000.0));
    let jumps = AtomicBool::new(false);
    let jumps_in = |number: usize| number % EVERY == EVERY - 1;
    let before = |number| jumps.store(jumps_in(number), Relaxed);
    let job = |_, index| {
        if (300..304).contains(&index) && jumps.load(Relaxed) { large } else { tiny }.pay();
    };
    let [ours, rayon] = bench.alternate([false, true], |on_rayon| {
        let times = (frames::WARM_UP..).zip(round(on_rayon, 20 * EVERY, before, job)?);
        Ok(times.filter(|&(number, _)| jumps_in(number)).map(|(_, time)| time).collect())
    })?;
    bench.note("engine-jobs", ours)?;
    bench.note("rayon", rayon)?;
    bench.judge("the median such frame within 10% of rayon's", ours.p50, 1.1, rayon.p50)
}

/// Every job takes three times as long on worker 1.
pub fn slow_worker(bench: &mut Bench) -> Result<()> {
    const JOB_US: f64 = 3.0;
    let cost = bench.cost(JOB_US);
    let job = |worker, _| Cost(cost.0 * if worker == 1 { 3 } else { 1 }).pay();
    let [ours, rayon] = bench.alternate([false, true], |side| round(side, 60, |_| {}, job))?;
    bench.note("engine-jobs", ours)?;
    bench.note("rayon", rayon)?;
    bench.note("a perfect split", format!("{:.1} µs", JOBS as f64 * JOB_US * 0.75))?;
    bench.judge("median within 10% of rayon's", ours.p50, 1.1, rayon.p50)
}
