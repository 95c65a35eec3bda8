//! What workers do between frames, and a hint for frames that keep no rhythm.

use std::thread;
use std::time::{Duration, Instant};

use engine_jobs::{BoxError, FrameGraph, Idle, JobSystem, access};

struct World {
    frames: usize,
}

fn main() -> Result<(), BoxError> {
    const GAPS_MS: [u64; 5] = [8, 20, 5, 30, 12];
    for idle in [Idle::Adaptive, Idle::Spin, Idle::Sleep] {
        let mut graph = FrameGraph::<World>::new();
        graph.job("count").access(access!(World: &mut frames)).run(|_, frames| *frames += 1);
        let mut jobs = JobSystem::builder().workers(2).idle(idle).build()?;
        let (mut frame, mut world) = (graph.compile()?, World { frames: 0 });
        for gap in GAPS_MS {
            let due = Instant::now() + Duration::from_millis(gap);
            jobs.expect_frame_at(due); // Regular frames would not need this.
            thread::sleep(due.saturating_duration_since(Instant::now()));
            jobs.run(&mut frame, &mut world)?;
        }
        let sleeps = jobs.stats().sleeps;
        println!("{idle:?}: workers went to sleep {sleeps} times");
        assert_eq!(world.frames, GAPS_MS.len());
        assert_eq!(sleeps == 0, idle == Idle::Spin);
    }
    Ok(())
}
