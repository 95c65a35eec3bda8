//! Frames in flight: a serial simulation beside a serial renderer.

use anyhow::{Result, ensure};
use engine_jobs::{FrameGraph, access};

use crate::bench::{Bench, WORKERS, system};
use crate::frames::{self, Pace, WARM_UP};

const FRAMES: usize = 50;
const JOBS_IN_A_HALF: usize = 4;

#[derive(Default)]
struct World {
    simulated: usize,
    snapshot: usize,
    shown: usize,
}

pub fn two_halves(bench: &mut Bench) -> Result<()> {
    let cost = bench.cost(2000.0 / JOBS_IN_A_HALF as f64);
    let [serial, overlapped] = bench.alternate([(1, 1), (WORKERS, 2)], |(workers, depth)| {
        let mut graph = FrameGraph::<World>::new();
        for _ in 0..JOBS_IN_A_HALF {
            graph.job("simulate").access(access!(World: &mut simulated)).run(
                move |_, simulated| {
                    cost.pay();
                    *simulated += 1;
                },
            );
        }
        let extract = graph.job("extract").access(access!(World: &simulated, &mut snapshot));
        extract.run(|_, (simulated, snapshot)| *snapshot = *simulated);
        for _ in 0..JOBS_IN_A_HALF {
            let render = graph.job("render").access(access!(World: &snapshot, &mut shown));
            render.run(move |_, (snapshot, shown)| {
                cost.pay();
                *shown += snapshot;
            });
        }
        let mut jobs = system().workers(workers).build()?;
        let mut pipeline = graph.compile()?.pipeline(World::default(), depth)?;
        let times = frames::time(Pace::BackToBack, FRAMES, |_| Ok(jobs.step(&mut pipeline)?))?;
        let expected = (1..=WARM_UP + FRAMES).sum::<usize>() * JOBS_IN_A_HALF.pow(2);
        ensure!(jobs.drain(&mut pipeline)?.shown == expected, "a frame saw the wrong snapshot");
        Ok(times)
    })?;
    bench.note("one worker", serial)?;
    bench.note("two workers, depth 2", overlapped)?;
    bench.note("speed-up", format!("{:.2}x", serial.p50 / overlapped.p50))?;
    bench.judge("1.8x one worker's frame rate", overlapped.p50, 1.0 / 1.8, serial.p50)
}
