//! What waiting for the next frame costs, in latency and in CPU time.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use cpu_time::ProcessTime;
use engine_jobs::Idle;
use engine_jobs_benches::work::Work;

use crate::bench::{Bench, micros, system};
use crate::frames::{self, Pace, WARM_UP};

const JOBS: usize = 200;
const JOB_US: f64 = 5.0;
const FRAMES: usize = 40;

fn work(bench: &Bench) -> Work {
    Work::new((0..JOBS).map(|_| (bench.cost(JOB_US).0, Vec::new())))
}

/// The frames' times, and the process's CPU time over them and the gaps after them.
fn paced_round(mut frame: impl FnMut() -> Result<()>) -> Result<(Vec<Duration>, Duration)> {
    let mut start = ProcessTime::try_now()?;
    let times = frames::time(Pace::Hz60, FRAMES, |number| {
        if number == WARM_UP {
            start = ProcessTime::try_now()?;
        }
        frame()
    })?;
    Ok((times, start.try_elapsed()?))
}

pub fn paced(bench: &mut Bench) -> Result<()> {
    const SIDES: [(&str, Option<Idle>); 4] = [
        ("adaptive", Some(Idle::Adaptive)),
        ("spin", Some(Idle::Spin)),
        ("sleep", Some(Idle::Sleep)),
        ("rayon", None),
    ];
    let work = work(bench);
    let job = |index| work.run(index);
    let [serial] = bench.alternate([()], |()| {
        let times = frames::time(Pace::BackToBack, FRAMES, |_| {
            (0..JOBS).for_each(job);
            Ok(())
        });
        work.settle((WARM_UP + FRAMES) as u64).and(times)
    })?;
    let mut cpu = [Duration::ZERO; SIDES.len()];
    // Each system lives for one round, so that the process's CPU time is its alone.
    let stats = bench.alternate([0, 1, 2, 3], |side| {
        let (times, used) = match SIDES[side].1 {
            Some(idle) => {
                let job = |_: &_, index| job(index);
                let (mut jobs, mut frame) =
                    (system().idle(idle).build()?, frames::flat(JOBS, &job)?);
                paced_round(|| Ok(jobs.run(&mut frame, &mut ())?))?
            }
            None => frames::on_rayon(|| {
                paced_round(|| {
                    frames::flat_on_rayon(JOBS, job);
                    Ok(())
                })
            })?,
        };
        cpu[side] += used;
        work.settle((WARM_UP + FRAMES) as u64)?;
        Ok(times)
    })?;
    let cpu_us = cpu.map(|cpu| micros(cpu) / (FRAMES * bench.rounds) as f64);
    for (((name, _), stats), cpu_us) in SIDES.iter().zip(stats).zip(cpu_us) {
        bench.note(name, format!("{stats}, CPU {:.0}%", 100.0 * cpu_us / serial.p50))?;
    }
    let [adaptive, spin, _, rayon] = stats;
    bench.judge("median within 3% of always spinning", adaptive.p50, 1.03, spin.p50)?;
    bench.judge("CPU time at most 125% of the useful time", cpu_us[0], 1.25, serial.p50)?;
    bench.judge("p99 no worse than rayon's", adaptive.p99, 1.0, rayon.p99)
}

/// The frames stop without warning, once the system has learned their rhythm.
pub fn paused(bench: &mut Bench) -> Result<()> {
    let work = work(bench);
    let job = |_: &_, index| work.run(index);
    let (mut jobs, mut frame) = (system().build()?, frames::flat(JOBS, &job)?);
    frames::time(Pace::Hz60, 0, |_| Ok(jobs.run(&mut frame, &mut ())?))?;
    let (cpu, start) = (ProcessTime::try_now()?, Instant::now());
    thread::sleep(Duration::from_millis(500) * bench.rounds as u32);
    let (used, paused) = (micros(cpu.try_elapsed()?), micros(start.elapsed()));
    bench.note("CPU", format!("{:.4}% of a core", 100.0 * used / paused))?;
    bench.judge("under 0.1% of a core", used, 0.001, paused)
}
