//! Memory that is never freed piece by piece: an arena for one job, and a slice for the frame.

use engine_jobs::{BoxError, FrameGraph, FrameSlice, JobSystem, access, bumpalo};

#[derive(Default)]
struct World {
    depths: Vec<u32>,
    visible: FrameSlice<u32>,
    nearest: Option<u32>,
}

fn main() -> Result<(), BoxError> {
    let mut graph = FrameGraph::<World>::new();
    let cull = graph.job("cull").access(access!(World: &depths, &mut visible));
    cull.try_run(|cx, (depths, visible)| {
        *visible = cx.frame_slice(depths.iter().copied().filter(|&depth| depth < 50))?;
        Ok(())
    });
    let sort = graph.job("sort").access(access!(World: &visible, &mut nearest));
    sort.try_run(|cx, (visible, nearest)| {
        let visible = visible.get(cx).ok_or("the list has expired")?;
        cx.scratch(|arena| {
            let mut sorted = bumpalo::collections::Vec::from_iter_in(visible, arena);
            cx.yield_now()?; // The arena stays this job's across a wait.
            sorted.sort_unstable();
            *nearest = sorted.first().map(|&&depth| depth);
            Ok(())
        })
    });

    let mut jobs = JobSystem::new()?;
    let mut world = World { depths: vec![70, 30, 90, 20], ..World::default() };
    jobs.run(&mut graph.compile()?, &mut world)?;
    println!("nearest: {:?}", world.nearest);
    assert_eq!(world.nearest, Some(20));

    // A slice outlasts its frame by three calls, and then reads as `None`.
    for is_alive in [true, true, true, false] {
        assert_eq!(jobs.enter(|cx| world.visible.get(cx).is_some())?, is_alive);
    }
    Ok(())
}
