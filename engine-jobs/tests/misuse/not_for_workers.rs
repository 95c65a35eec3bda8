use std::cell::Cell;
use std::rc::Rc;

use engine_jobs::{FrameGraph, access};

struct World { cell: Cell<u32>, shared: Rc<u32> }

fn reads(graph: &mut FrameGraph<World>) {
    graph.job("reads").access(access!(World: &cell)).run(|_, _| {});
}

fn writes(graph: &mut FrameGraph<World>) {
    graph.job("writes").access(access!(World: &mut shared)).run(|_, _| {});
}

fn captures(graph: &mut FrameGraph<World>, captured: Rc<u8>) {
    graph.job("captures").run(move |_| drop(captured.clone()));
}

fn main() {}
