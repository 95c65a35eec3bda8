use engine_jobs::{FrameGraph, JobSystem};

fn main() {
    let mut jobs = JobSystem::new().unwrap();
    let mut graph = FrameGraph::new();
    let level = String::new();
    graph.job("borrows").run(|_| println!("{level}"));
    let mut frame = graph.compile().unwrap();
    drop(level);
    jobs.run(&mut frame, &mut ()).unwrap();

    let _ = jobs.enter(|cx| {
        cx.scope(|s| {
            let inside = 0;
            s.spawn(|_| println!("{inside}"));
        })
    });
}
