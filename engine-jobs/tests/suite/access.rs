use std::cell::Cell;
use std::rc::Rc;

use engine_jobs::{FrameGraph, access};

use crate::support::*;

#[derive(Default)]
struct Bodies {
    position: Vec<u32>,
    velocity: Vec<u32>,
    marker: (),
}

#[derive(Default)]
struct World {
    bodies: Bodies,
    pair: (u8, (u16, u32)),
    r#loop: u32,
    plain: u32,
}

/// Whether the second job is ordered after the first.
macro_rules! conflict {
    ([$($first:tt)+], [$($second:tt)+]) => {{
        let mut graph = FrameGraph::<World>::new();
        graph.job("first").access(access!(World: $($first)+)).run(|_, _| {});
        graph.job("second").access(access!(World: $($second)+)).run(|_, _| {});
        graph.to_dot().contains("j0 -> j1")
    }};
}

#[test]
fn a_write_conflicts_with_its_field_its_parents_and_its_parts() {
    assert!(conflict!([&mut plain], [&plain]));
    assert!(conflict!([&plain], [&mut plain]));
    assert!(conflict!([&mut plain], [&mut r#plain]));
    assert!(conflict!([&mut r#loop], [&mut self]));
    assert!(conflict!([&self], [&mut bodies.velocity]));
    assert!(conflict!([&mut bodies.position], [&bodies]));
    assert!(conflict!([&mut bodies], [&bodies.position]));
    assert!(conflict!([&mut bodies.marker], [&bodies.marker]));
    assert!(conflict!([&bodies], [&mut bodies.marker]));
    assert!(conflict!([&mut pair.1.0], [&pair.1]));
}

#[test]
fn reads_and_separate_fields_do_not_conflict() {
    assert!(!conflict!([&bodies, &plain], [&bodies.position, &self,]));
    assert!(!conflict!([&mut bodies.position], [&mut bodies.velocity]));
    assert!(!conflict!([&mut pair.1.0], [&mut pair.1.1, &mut pair.0]));
    assert!(!conflict!([&mut bodies.marker], [&mut bodies.position]));
}

#[test]
fn declared_types_give_order() {
    struct Position;
    let mut graph = FrameGraph::<()>::new();
    graph.job("move").reads::<Position>().writes::<Position>().run(|_| {});
    graph.job("cull").reads::<Position>().run(|_| {});
    graph.job("audio").reads::<Position>().writes::<u8>().run(|_| {});
    graph.job("teleport").writes::<Position>().run(|_| {});
    let dot = graph.to_dot();
    let mut edges: Vec<_> =
        dot.lines().filter(|line| line.contains("->")).map(|l| &l[2..10]).collect();
    edges.sort();
    assert_eq!(edges, ["j0 -> j1", "j0 -> j2", "j1 -> j3", "j2 -> j3"]);
}

check!(fn conflicting_jobs_run_in_the_order_declared(jobs in ANY) {
    let mut graph = FrameGraph::<World>::new();
    for i in 0..100 {
        graph.job("push").access(access!(World: &mut bodies.position)).run(move |_, p| p.push(i));
        graph.job("read").access(access!(World: &bodies)).run(move |_, bodies| {
            assert_eq!(bodies.position.last(), Some(&i));
        });
        graph.job("deep").access(access!(World: &mut pair.1.1, &plain)).run(|_, (n, by)| *n += by);
    }
    let mut world = World { plain: 2, ..World::default() };
    warm_up(jobs, &mut graph.compile().unwrap(), &mut world);
    assert!(world.bodies.position.into_iter().eq((0..100).cycle().take(1200)));
    assert_eq!(world.pair, (0, (0, 2400)));
});

check!(fn the_state_may_borrow_and_hold_what_is_not_send(jobs in ANY) {
    struct Game<'a> {
        title: &'a str,
        length: usize,
        window: Rc<Cell<usize>>,
    }
    let title = String::from("pong");
    let mut game = Game { title: &title, length: 0, window: Rc::default() };
    let mut graph = FrameGraph::<Game>::new();
    graph.job("measure").access(access!(Game: &title, &mut length)).run(|_, (t, n)| *n = t.len());
    graph.job("show").access(access!(Game: &length, &window)).main_thread().run(|_, (n, w)| w.set(*n));
    jobs.run(&mut graph.compile().unwrap(), &mut game).unwrap();
    assert_eq!(game.window.get(), 4);
});
