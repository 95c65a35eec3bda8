//! One frame is simulated while the one before is rendered, from an event loop's callback.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use engine_jobs::{BoxError, FrameGraph, JobSystem, Pipeline, access};

#[derive(Default)]
struct World {
    stick: i32,
    position: i32,
    snapshot: i32,
    shown: Vec<i32>,
}

struct App {
    jobs: JobSystem,
    pipeline: Pipeline<'static, World>,
    inputs: Rc<RefCell<VecDeque<i32>>>,
}

impl App {
    fn new() -> engine_jobs::Result<Self> {
        let inputs = Rc::new(RefCell::new(VecDeque::new()));
        let queue = inputs.clone();
        let mut graph = FrameGraph::<World>::new();
        // The pipeline owns the state, so input comes in through a job: one entry for each frame.
        graph.job("input").main_thread().access(access!(World: &mut stick)).run(move |_, stick| {
            *stick = queue.borrow_mut().pop_front().unwrap_or(0);
        });
        let simulate = graph.job("simulate").access(access!(World: &stick, &mut position));
        simulate.run(|_, (stick, position)| *position += stick);
        // The renderer reads a copy, which leaves the next frame free to change the original.
        let extract = graph.job("extract").access(access!(World: &position, &mut snapshot));
        extract.run(|_, (position, snapshot)| *snapshot = *position);
        let render = graph.job("render").access(access!(World: &snapshot, &mut shown));
        render.run(|_, (snapshot, shown)| shown.push(*snapshot));
        let pipeline = graph.compile()?.pipeline(World::default(), 2)?;
        Ok(Self { jobs: JobSystem::new()?, pipeline, inputs })
    }

    /// What a windowing library calls once a frame.
    fn redraw(&mut self, stick: i32) -> engine_jobs::Result<()> {
        self.inputs.borrow_mut().push_back(stick);
        self.jobs.step(&mut self.pipeline)
    }
}

fn main() -> Result<(), BoxError> {
    let mut app = App::new()?;
    (1..=10).try_for_each(|stick| app.redraw(stick))?;
    let world = app.jobs.drain(&mut app.pipeline)?;
    println!("shown: {:?}", world.shown);
    assert_eq!(world.shown, [1, 3, 6, 10, 15, 21, 28, 36, 45, 55]);
    Ok(())
}
