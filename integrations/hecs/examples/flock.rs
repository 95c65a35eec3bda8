//! Four systems over one world. Those that share no written component run side by side.

use engine_jobs::{FrameGraph, JobSystem, Result, access};
use engine_jobs_hecs::WorldInput;
use hecs::{Entity, World};

struct Position(f32);
struct Velocity(f32);
struct Age(u32);

fn main() -> Result<()> {
    let (mut graph, world) = (FrameGraph::<World>::new(), access!(World: &self));
    graph.job("move").access(world.query::<(&mut Position, &Velocity)>()).run(|cx, birds| {
        birds.for_each(cx, |_, (position, velocity)| position.0 += velocity.0);
    });
    graph
        .job("age")
        .access(world.query::<&mut Age>())
        .run(|cx, ages| ages.for_each(cx, |_, age| age.0 += 1));
    let gone = graph.job("find the gone").access(world.query::<(Entity, &Position)>()).produce(
        |_, birds, gone: &mut Vec<Entity>| {
            gone.clear();
            gone.extend(birds.borrow().iter().filter(|(_, at)| at.0 > 100.0).map(|(bird, _)| bird));
        },
    );
    graph
        .job("despawn")
        .access((gone, access!(World: &mut self)))
        .try_run(|_, (gone, world)| Ok(gone.iter().try_for_each(|&bird| world.despawn(bird))?));

    let (mut jobs, mut frame, mut world) = (JobSystem::new()?, graph.compile()?, World::new());
    world.spawn_batch((0..5000).map(|bird| (Position(0.0), Velocity((bird % 20) as f32), Age(0))));
    for _ in 0..10 {
        jobs.run(&mut frame, &mut world)?;
    }
    println!("{} birds are still in sight", world.len());
    assert_eq!(world.len(), 5000 / 20 * 11);
    Ok(())
}
