use engine_jobs::{Frame, FrameGraph, access};

struct World<'a> { title: &'a str }

fn store_a_short_borrow<'short>(graph: &mut FrameGraph<'short, World<'static>>, short: &'short str) {
    graph.job("store").access(access!(World: &mut title)).run(move |_, title| *title = short);
}

fn shorten<'a>(frame: Frame<'static, World<'static>>) -> Frame<'static, World<'a>> {
    frame
}

fn lengthen<'a>(frame: Frame<'static, World<'a>>) -> Frame<'static, World<'static>> {
    frame
}

fn main() {}
