//! Cull, then draw, for each camera. One camera draws while another is still culling.

use std::ops::Range;

use engine_jobs::{FrameGraph, JobSystem, Result, Value, access};

struct Camera {
    view: Range<f32>,
    picture: String,
}

struct World {
    position: Vec<f32>,
    cameras: Vec<Camera>,
}

fn camera(position: Value<Vec<f32>>) -> FrameGraph<'static, Camera> {
    let mut graph = FrameGraph::new();
    let cull = graph.job("cull").access((position, access!(Camera: &view)));
    let visible = cull.produce(|cx, (position, view), visible| {
        let if_seen = |_: &_, id| view.contains(&position[id]).then_some(id);
        cx.filter_map_into(0..position.len(), visible, if_seen);
    });
    graph.job("draw").access((visible, access!(Camera: &mut picture))).run(
        |_, (visible, picture)| {
            picture.clear();
            picture.extend(visible.iter().map(|&id| char::from(b'a' + id as u8)));
        },
    );
    graph
}

fn main() -> Result<()> {
    let mut graph = FrameGraph::new();
    graph.job("move").access(access!(World: &mut position)).run(|cx, position| {
        cx.for_each_mut(position, |_, _, position| *position += 1.0);
    });
    let position = graph.share(access!(World: &position));
    graph.job("cameras").access(access!(World: &mut cameras)).run_each(move || camera(position));

    let (mut jobs, mut frame) = (JobSystem::new()?, graph.compile()?);
    let mut world = World { position: (0..26).map(|id| id as f32).collect(), cameras: Vec::new() };
    // A player joins in each frame.
    for view in [0.0..6.0, 10.0..13.0, 25.0..99.0] {
        world.cameras.push(Camera { view, picture: String::new() });
        jobs.run(&mut frame, &mut world)?;
    }

    let pictures: Vec<_> = world.cameras.iter().map(|camera| &camera.picture).collect();
    println!("{pictures:?}");
    assert_eq!(pictures, ["abc", "hij", "wxyz"]);
    Ok(())
}
