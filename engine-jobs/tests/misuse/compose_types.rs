use engine_jobs::{FrameGraph, access};

struct Physics;

struct Game {
    clock: u32,
    worlds: Vec<Physics>,
}

fn main() {
    let (mut graph, mut module) = (FrameGraph::<Game>::new(), FrameGraph::<Physics>::new());
    module.job("reaches out").access(access!(Game: &clock));
    graph.mount("list", access!(Game: &mut worlds), module).add();
    graph.mount("read only", access!(Game: &clock), FrameGraph::<u32>::new()).add();
}
