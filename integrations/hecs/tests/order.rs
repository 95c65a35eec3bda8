//! A query orders its job by exactly the components that it borrows.

use std::sync::mpsc;
use std::time::Duration;

use engine_jobs::{FrameGraph, JobSystem, access};
use engine_jobs_hecs::WorldInput;
use hecs::{With, World};

struct Position(u64);
struct Velocity(u64);

/// Whether the second of two jobs with these queries follows the first.
fn follows<A: hecs::Query + 'static, B: hecs::Query + 'static>() -> bool {
    let (mut graph, world) = (FrameGraph::<World>::new(), access!(World: &self));
    graph.job("first").access(world.query::<A>()).run(|_, _| {});
    graph.job("second").access(world.query::<B>()).run(|_, _| {});
    graph.to_dot().contains("->")
}

#[test]
fn only_a_written_component_orders_two_jobs() {
    assert!(follows::<&mut Position, &Position>());
    assert!(follows::<Option<&Position>, (&Velocity, &mut Position)>());
    assert!(!follows::<&Position, &Position>());
    assert!(!follows::<&mut Position, With<&mut Velocity, &Position>>());
}

fn play(workers: usize) -> u64 {
    let (mut graph, mut module) = (FrameGraph::<(World, u64)>::new(), FrameGraph::<u64>::new());
    let world = graph.share(access!((World, u64): &0));
    for _ in 0..4 {
        graph.job("move").access(world.query::<(&mut Position, &Velocity)>()).run(|cx, all| {
            all.for_each(cx, |_, (position, velocity)| position.0 += velocity.0);
        });
        graph.job("steer").access(world.query::<(&Position, &mut Velocity)>()).run(|cx, all| {
            all.for_each(cx, |_, (position, velocity)| velocity.0 = position.0 % 7);
        });
    }
    module.job("sum").access((world.query::<&Position>(), access!(u64: &mut self))).run(
        |_, (all, sum)| {
            *sum += all.borrow().iter().map(|position| position.0).sum::<u64>();
        },
    );
    graph.mount("stats", access!((World, u64): &mut 1), module).add();

    let (mut frame, mut state) = (graph.compile().unwrap(), (World::new(), 0));
    state.0.spawn_batch((0..5000).map(|n| (Position(n), Velocity(1))));
    state.0.spawn_batch((0..70).map(|n| (Position(n), Velocity(2), "another archetype")));
    let mut jobs = JobSystem::builder().workers(workers).build().unwrap();
    (0..30).for_each(|_| jobs.run(&mut frame, &mut state).unwrap());
    state.1
}

#[test]
fn thousands_of_entities_give_one_result_on_any_number_of_workers() {
    let (sender, sums) = mpsc::channel();
    std::thread::spawn(move || sender.send([1, 2, 3, 8].map(play)));
    let sums = sums.recv_timeout(Duration::from_secs(120)).unwrap();
    assert!(sums[0] > 0 && sums == [sums[0]; 4], "{sums:?}");
}
