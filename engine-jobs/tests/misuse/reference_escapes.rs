use engine_jobs::{FrameGraph, JobSystem, access};

struct World { score: u32 }

fn main() {
    let mut kept = None;
    let mut graph = FrameGraph::<World>::new();
    graph.job("keeps").access(access!(World: &mut score)).run(|_, score| kept = Some(score));

    let _cx = JobSystem::new().unwrap().enter(|cx| cx);
}
