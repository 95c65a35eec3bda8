//! rapier, unchanged, runs its parallel step on our workers.

use engine_jobs::{FrameGraph, JobSystem, Result, access};
use rapier3d::prelude::*;

fn main() -> Result<()> {
    let mut physics = PhysicsWorld::new();
    physics.insert(RigidBodyBuilder::fixed(), ColliderBuilder::cuboid(100.0, 0.5, 100.0));
    for index in 0..400 {
        let place = Vector::new((index % 20 * 2) as f32, 2.0, (index / 20 * 2) as f32);
        physics.insert(RigidBodyBuilder::dynamic().translation(place), ColliderBuilder::ball(0.5));
    }
    let mut graph = FrameGraph::new();
    graph.job("physics").access(access!(PhysicsWorld: &mut self)).run(|_, physics| physics.step());

    // rapier is written for a thread's stack.
    let (mut jobs, mut frame) =
        (JobSystem::builder().stack_size(2 << 20).build()?, graph.compile()?);
    for _ in 0..60 {
        jobs.run(&mut frame, &mut physics)?;
    }
    let landed =
        physics.bodies.iter().filter(|(_, body)| (body.translation().y - 1.0).abs() < 0.05).count();
    println!("{landed} balls have landed");
    assert_eq!(landed, 400);
    Ok(())
}
