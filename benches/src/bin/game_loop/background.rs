//! Frames beside background jobs that would use every core.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use cpu_time::ProcessTime;
use engine_jobs::{Cx, FiberCounter, FiberMutex, ThisThread};
use engine_jobs_benches::systems::ours;
use engine_jobs_tools::generate::Shape;
use engine_jobs_tools::stats::FrameStats;

use crate::bench::{Bench, WORKERS, micros, system};
use crate::frames::{self, Pace, WARM_UP};

const TURN_US: f64 = 100.0;
/// Enough for a frame to take 4 ms on two workers.
const FRAME_WORK_US: f64 = 8000.0;
/// The longest that Linux lets a thread run beside another, with its usual tick of 250 Hz.
const TIME_SLICE_US: f64 = 4000.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Loader {
    Yields,
    NeverYields,
}

pub fn saturated(bench: &mut Bench, shape: Shape, pace: Pace, loader: Loader) -> Result<()> {
    let (nodes, work) = frames::generated(shape, FRAME_WORK_US, bench.calibration)?;
    let (count, turn) = (if pace == Pace::Hz60 { 40 } else { 120 }, bench.cost(TURN_US));
    let load = move |cx: &Cx, turns: &AtomicUsize| {
        while if loader == Loader::Yields { cx.yield_now() } else { cx.check_cancelled() }.is_ok() {
            turn.pay();
            turns.fetch_add(1, Relaxed);
        }
    };
    // The time that passed and the CPU time used, without the loaders and with them.
    let (mut used, turns) = ([(0.0, 0.0); 2], Arc::new(AtomicUsize::new(0)));
    let [alone, loaded] = bench.alternate([0, 4 * WORKERS], |loaders| {
        let (mut jobs, mut frame) = (system().build()?, ours::compile(&nodes, &work)?);
        for turns in vec![turns.clone(); loaders] {
            // Dropping the system cancels it.
            jobs.background("load").spawn(move |cx| load(cx, &turns));
        }
        let (start, cpu) = (Instant::now(), ProcessTime::try_now()?);
        let times = frames::time(pace, count, |_| Ok(jobs.run(&mut frame, &mut ())?))?;
        let used = &mut used[loaders.min(1)];
        *used = (used.0 + micros(start.elapsed()), used.1 + micros(cpu.try_elapsed()?));
        work.settle((WARM_UP + count) as u64)?;
        Ok(times)
    })?;
    bench.note("alone", alone)?;
    bench.note("saturated", loaded)?;
    if loader == Loader::Yields && pace == Pace::Hz60 {
        bench.judge("p99 within 10% of the frame alone", loaded.p99, 1.1, alone.p99)?;
    } else {
        bench.judge("median within 5% of the frame alone", loaded.p50, 1.05, alone.p50)?;
    }
    if loader == Loader::NeverYields {
        bench.judge("none over a time slice longer", loaded.max, 1.0, alone.max + TIME_SLICE_US)?;
    }
    let [(_, frames_used), (passed, all_used)] = used;
    if pace == Pace::Hz60 {
        let idle = WORKERS as f64 * passed - frames_used;
        let unused = idle - (all_used - frames_used);
        return bench.judge("the background leaves a fifth of the idle time", unused, 0.2, idle);
    }
    let got = TURN_US * turns.load(Relaxed) as f64;
    bench.note("background", format!("{:.1}% of a core", 100.0 * got / passed))?;
    bench.judge("3% of a core is no more than the background gets", 0.03 * passed, 1.0, got)
}

/// Each of a frame's jobs takes a lock five times, which 256 loaders also take between their turns.
pub fn shared_mutex(bench: &mut Bench) -> Result<()> {
    let (lock, [hold, step, turn]) =
        (Arc::new(FiberMutex::new(())), [5.0, 20.0, TURN_US].map(|us| bench.cost(us)));
    let touch = move |cx: &Cx, lock: &FiberMutex<()>| lock.lock(cx).map(|_held| hold.pay());
    let job =
        |cx: &Cx, _| (0..5).for_each(|_| (step.pay(), touch(cx, &lock).expect("not cancelled")).0);
    let [alone, loaded] = bench.alternate([0, 256], |loaders| {
        let (mut jobs, mut frame) = (system().build()?, frames::flat(16, &job)?);
        for lock in vec![lock.clone(); loaders] {
            jobs.background("load").spawn(move |cx| {
                while cx.yield_now().and_then(|()| touch(cx, &lock)).is_ok() {
                    turn.pay();
                }
            });
        }
        frames::time(Pace::Hz60, 40, |_| Ok(jobs.run(&mut frame, &mut ())?))
    })?;
    bench.note("alone", alone)?;
    bench.note("shared", loaded)?;
    bench.judge("median within 25% of the frame alone", loaded.p50, 1.25, alone.p50)
}

/// The watchdog must not stop the frames in order to look at jobs that only wait.
pub fn idle_waiters(bench: &mut Bench) -> Result<()> {
    let (nodes, work) = frames::generated(Shape::Wide, FRAME_WORK_US, bench.calibration)?;
    let [alone, watched] = bench.alternate([0, 50_000], |waiters| {
        let (mut jobs, mut frame) = (system().build()?, ours::compile(&nodes, &work)?);
        let [started, never] = [waiters, 1].map(|count| {
            let counter = Arc::new(FiberCounter::new());
            counter.add(count);
            counter
        });
        for (started, never) in vec![(started.clone(), never); waiters] {
            jobs.background("waiter").spawn(move |cx| (started.done(), never.wait(cx)));
        }
        started.wait(&ThisThread)?;
        let times = frames::time(Pace::BackToBack, 200, |_| Ok(jobs.run(&mut frame, &mut ())?))?;
        work.settle((WARM_UP + 200) as u64)?;
        Ok(times)
    })?;
    bench.note("alone", alone)?;
    bench.note("50,000 waiters", watched)?;
    bench.judge("p99 within 10% of the frame alone", watched.p99, 1.1, alone.p99)
}

/// 100,000 jobs each sleep for a second or so, four times. The first, which they start in, is not timed.
pub fn sleepers(bench: &mut Bench) -> Result<()> {
    let jobs = system().build()?;
    let sleeper = |seed| {
        let (mut rng, mut delays) = (fastrand::Rng::with_seed(seed), [Duration::ZERO; 4]);
        jobs.background("sleeper").spawn(move |cx| {
            for delay in &mut delays {
                let (nap, start) =
                    (Duration::from_micros(rng.u64(1_000_000..2_000_000)), Instant::now());
                cx.sleep(nap)?;
                *delay = start.elapsed() - nap;
            }
            engine_jobs::Result::<_>::Ok(delays)
        })
    };
    let all: Vec<_> = (0..100_000).map(sleeper).collect();
    thread::sleep(Duration::from_secs(2));
    let (cpu, start) = (ProcessTime::try_now()?, Instant::now());
    thread::sleep(Duration::from_secs(2));
    let share = cpu.try_elapsed()?.div_duration_f64(start.elapsed());
    while !all.iter().all(|job| job.is_finished()) {
        thread::sleep(Duration::from_millis(500));
    }
    let mut delays = Vec::new();
    for job in all {
        delays.extend(&job.wait(&ThisThread)??[1..]);
    }
    let late = FrameStats::of(&delays).expect("there are sleepers");
    bench.note("late by", late)?;
    bench.note("CPU, for 67,000 wakes a second", format!("{:.0}% of a core", 100.0 * share))?;
    bench.judge("p99 under 2 ms late", late.p99, 1.0, 2000.0)
}
