use engine_jobs::{FrameGraph, access};

struct Game {
    clock: u32,
    views: Vec<u32>,
}

fn main() {
    let (mut kept, mut total) = (None, 0);
    let mut graph = FrameGraph::<Game>::new();
    let clock = graph.share(access!(Game: &clock));
    graph.job("writes a value").access(clock).run(|_, clock| *clock += 1);
    graph.job("keeps a value").access(clock).run(|_, clock| kept = Some(clock));
    graph.job("elements share a local").access(access!(Game: &mut views)).run_each(|| {
        let mut graph = FrameGraph::<u32>::new();
        graph.job("count").run(|_| total += 1);
        graph
    });
}
