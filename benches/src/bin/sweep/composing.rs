//! What a frame pays for being composed, and for work that comes from elsewhere.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use engine_jobs::{Cx, FrameGraph, JobSystem, Scope, access};

use crate::features::{Feature, Tally, counted, expect, frames_of, steady, time};

pub const FEATURES: &[Feature] = &[
    Feature::new("compose/values", values),
    Feature::new("compose/modules", modules),
    Feature::new("compose/elements", elements),
    Feature::new("compose/one-nested-frame", |jobs, size| nested(jobs, 1, size)),
    Feature::new("compose/nested-frames", |jobs, size| nested(jobs, size / 10, 10)),
    Feature::new("spawn/from-children", |jobs, size| {
        counted(jobs, size, |cx, tally| {
            cx.scope(|s| spread(s, tally, size));
            Ok(())
        })
    }),
    Feature::new("loops/under-a-lock", |jobs, size| {
        counted(jobs, size * 10, |cx, tally| {
            let locks = [(); 10].map(|()| Mutex::new(()));
            cx.for_each(0..size, |cx, index| {
                let _held = locks[index % locks.len()].lock();
                cx.for_each(0..10, |cx, _| tally.add(cx));
            });
            Ok(())
        })
    }),
    Feature::new("loops/through-with-current", |jobs, size| {
        counted(jobs, size * 10, |_, tally| {
            let inner = |cx: &Cx| cx.for_each(0..10, |cx, _| tally.add(cx));
            (0..size).for_each(|_| _ = Cx::with_current(inner));
            Ok(())
        })
    }),
    Feature::new("guests/enter", |jobs, size| {
        let handle = jobs.handle();
        time(|| expect((0..size).map(|_| handle.enter(|_| 1)).sum::<Result<_, _>>()?, size))
    })
    .at([10, 100, 1000]),
];

/// Pairs of a producer and a reader.
fn values(jobs: &mut JobSystem, size: usize) -> Result<Duration> {
    let tally = &Tally::new(jobs);
    let mut graph = FrameGraph::new();
    for _ in 0..size / 2 {
        let value = graph.job("producer").produce(|_, count: &mut usize| *count = 2);
        graph.job("reader").access(value).run(|cx, count| (0..*count).for_each(|_| tally.add(cx)));
    }
    frames_of(jobs, graph, tally, size)
}

/// Two jobs that each count a frame.
fn counting() -> FrameGraph<'static, (usize, usize)> {
    let mut graph = FrameGraph::new();
    graph.job("first").access(access!((usize, usize): &mut 0)).run(|_, count| *count += 1);
    graph.job("second").access(access!((usize, usize): &0, &mut 1)).run(|_, (a, b)| *b = *a);
    graph
}

/// They are all mounted on one boxed field, so they run in a chain.
fn modules(jobs: &mut JobSystem, size: usize) -> Result<Duration> {
    type Game = (Box<(usize, usize)>,);
    let mut graph = FrameGraph::new();
    (0..size).for_each(|_| _ = graph.mount("module", access!(Game: &mut 0), counting()).add());
    let (mut frame, mut game, mut frames) = (graph.compile()?, Game::default(), 0);
    let time = steady(|| jobs.run(&mut frame, &mut game).map(|()| frames += 1))?;
    expect(game.0.1, frames * size).map(|()| time)
}

fn elements(jobs: &mut JobSystem, size: usize) -> Result<Duration> {
    type Game = (Vec<(usize, usize)>,);
    let mut graph = FrameGraph::new();
    graph.job("list").access(access!(Game: &mut 0)).run_each(counting);
    let (mut frame, mut game, mut frames) = (graph.compile()?, (vec![(0, 0); size],), 0);
    let time = steady(|| jobs.run(&mut frame, &mut game).map(|()| frames += 1))?;
    expect(game.0.iter().map(|counts| counts.1).sum(), frames * size).map(|()| time)
}

fn nested(jobs: &mut JobSystem, frames: usize, jobs_in_each: usize) -> Result<Duration> {
    let tally = &Tally::new(jobs);
    let mut graph = FrameGraph::new();
    for _ in 0..frames {
        let mut inner = tally.graph(jobs_in_each).compile_send()?;
        graph.job("outer").try_run(move |cx| Ok(cx.run(&mut inner, &mut ())?));
    }
    frames_of(jobs, graph, tally, frames * jobs_in_each)
}

/// Spawns `count` children in all, each of which spawns half of those that are left to it.
fn spread<'s>(s: &'s Scope<'s, '_>, tally: &'s Tally, count: usize) {
    if count > 0 {
        s.spawn(move |cx| {
            tally.add(cx);
            [count / 2, (count - 1) / 2].into_iter().for_each(|count| spread(s, tally, count));
        });
    }
}
