use std::cell::Cell;
use std::rc::Rc;

use engine_jobs::{FrameGraph, access};

struct Game {
    clock: Cell<u32>,
    views: Vec<Rc<u32>>,
}

fn main() {
    let mut graph = FrameGraph::<Game>::new();
    let clock = graph.share(access!(Game: &clock));
    graph.job("shared").access(clock).run(|_, clock| clock.set(1));
    graph.job("value").produce(|_, _: &mut Rc<u32>| {});
    graph.job("elements").access(access!(Game: &mut views)).run_each(FrameGraph::<Rc<u32>>::new);
}
