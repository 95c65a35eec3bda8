use engine_jobs::{FrameGraph, access};

struct Bodies { position: u32 }
struct World { boxed: Box<Bodies>, list: Vec<u32> }

fn main() {
    let _ = access!(World: &mut boxed.position);
    let _ = access!(Box<World>: &list);
    let mut graph = FrameGraph::<World>::new();
    graph.job("coerced").access(access!(World: &list)).run(|_, _: &[u32]| {});
}
