use std::cell::Cell;

use engine_jobs::{FrameGraph, JobSystem};

fn guest(jobs: &JobSystem, count: &Cell<u32>) {
    jobs.handle().enter(|_| count.set(1)).unwrap();
}

fn one_frame_twice(jobs: &mut JobSystem) {
    let mut frame = FrameGraph::<()>::new().compile_send().unwrap();
    let _ = jobs.enter(|cx| cx.join(|cx| cx.run(&mut frame, &mut ()), |cx| cx.run(&mut frame, &mut ())));
}

fn main() {}
