use std::cell::Cell;
use std::rc::Rc;

use engine_jobs::{FrameGraph, JobSystem, access};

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

    let (jobs, count) = (JobSystem::new().unwrap(), Cell::new(0));
    jobs.handle().enter(|_| count.set(1)).unwrap();
    let mut frame = FrameGraph::<()>::new().compile().unwrap();
    graph.job("nested").try_run(move |cx| Ok(cx.run(&mut frame, &mut ())?));
}
