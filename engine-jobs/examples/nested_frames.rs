//! A sub-world whose frame a job runs until it has settled, and a thread that borrows the workers.

use std::thread;

use engine_jobs::{AnyWorker, Frame, FrameGraph, JobSystem, Result, access};

struct Cloth {
    stretch: Vec<f32>,
    worst: f32,
}

struct World {
    cloth: Cloth,
    passes: u32,
}

fn relaxation() -> Result<Frame<'static, Cloth, AnyWorker>> {
    let mut graph = FrameGraph::new();
    graph.job("relax").access(access!(Cloth: &mut stretch)).run(|cx, stretch| {
        cx.for_each_mut(stretch, |_, _, stretch| *stretch /= 2.0);
    });
    graph.job("measure").access(access!(Cloth: &stretch, &mut worst)).run(
        |cx, (stretch, worst)| {
            *worst = cx.reduce(0..stretch.len(), || 0.0, |_, i| stretch[i], f32::max);
        },
    );
    graph.compile_send()
}

fn main() -> Result<()> {
    let mut relaxation = thread::spawn(relaxation).join().expect("it does not panic")?;
    let mut graph = FrameGraph::new();
    let settle = graph.job("cloth").access(access!(World: &mut cloth, &mut passes));
    settle.try_run(move |cx, (cloth, passes)| {
        while cloth.worst > 1.0 {
            cx.run(&mut relaxation, cloth)?;
            *passes += 1;
        }
        Ok(())
    });

    let (mut jobs, mut frame) = (JobSystem::new()?, graph.compile()?);
    let mut world = World { cloth: Cloth { stretch: vec![64.0; 1000], worst: 64.0 }, passes: 0 };
    let (handle, mut light_map) = (jobs.handle(), vec![0; 4096]);
    thread::scope(|s| {
        let bake =
            || handle.enter(|cx| cx.for_each_mut(&mut light_map, |_, i, texel| *texel = i % 256));
        let baker = s.spawn(bake);
        jobs.run(&mut frame, &mut world)?;
        baker.join().expect("it does not panic")
    })?;

    println!("the cloth settled in {} passes", world.passes);
    assert_eq!((world.passes, light_map[300]), (6, 44));
    Ok(())
}
