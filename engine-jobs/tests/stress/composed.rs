//! A job that runs a frame of modules, values and elements, whose jobs do random things of their own.

use std::sync::Mutex;

use engine_jobs::{Cx, ErrorKind, FrameGraph, PerWorker, Value, access};

use crate::turn::{Outcome, Turn};

struct Part<'a> {
    turn: Turn<'a>,
    sum: u64,
}

struct State<'a> {
    clock: u64,
    boxed: Option<Box<Part<'a>>>,
    list: Vec<Part<'a>>,
}

fn module<'a>(clock: Value<u64>) -> FrameGraph<'a, Part<'a>> {
    let mut graph = FrameGraph::new();
    let twice = graph.job("double").access(clock).produce(|_, clock, twice| *twice = 2 * clock);
    let acted = graph
        .job("act")
        .access(access!(Part<'a>: &mut turn))
        .try_run(|cx, turn| turn.child().act(cx));
    graph
        .job("add")
        .after(acted)
        .access((twice, access!(Part<'a>: &mut sum)))
        .run(|_, (twice, sum)| *sum += twice);
    graph
}

pub fn frame<'a>(cx: &Cx, turn: &mut Turn<'a>) -> Outcome {
    let mut graph = FrameGraph::new();
    graph.job("tick").access(access!(State<'a>: &mut clock)).run(|_, clock| *clock += 1);
    let clock = graph.share(access!(State<'a>: &clock));
    graph.mount("boxed", access!(State<'a>: &mut boxed), module(clock)).add();
    graph.job("list").access(access!(State<'a>: &mut list)).run_each(move || module(clock));
    let (mut frame, mut state) =
        (graph.compile_send().unwrap(), State { clock: 0, boxed: None, list: vec![] });
    for clock in 1..=turn.dice.u64(1..4) {
        let (is_loaded, len) = (turn.dice.bool(), turn.dice.usize(..4));
        let mut part = || Part { turn: turn.child(), sum: 0 };
        state.boxed = is_loaded.then(|| Box::new(part()));
        state.list = std::iter::repeat_with(part).take(len).collect();
        match cx.run(&mut frame, &mut state) {
            Err(error) if matches!(error.kind(), ErrorKind::Failed | ErrorKind::Panicked) => {
                assert!(turn.rules.rough, "a nested frame failed for no reason: {error}");
                return Err(error.into());
            }
            result => turn.waited(result)?,
        }
        let mut parts = state.list.iter().chain(state.boxed.as_deref());
        assert!(parts.all(|part| part.sum == 2 * clock), "a nested frame gave the wrong result");
    }
    Ok(())
}

/// The loops that are built on the others, with items that may wait.
pub fn algorithms(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let (len, failure) = (turn.dice.usize(..40), Mutex::new(None));
    let mut buffers = PerWorker::<Vec<usize>>::default();
    let actors: Vec<_> =
        (0..len).map(|index| (index, (index % 16 == 3).then(|| turn.child()))).collect();
    cx.for_each_in(actors, |cx, (index, actor)| {
        buffers.with(cx, |buffer| {
            if let Some(Err(error)) = actor.map(|actor| actor.act(cx)) {
                *failure.lock().unwrap() = Some(error);
            }
            buffer.push(index);
        });
    });
    let (mut all, mut even): (Vec<_>, _) =
        (buffers.iter_mut().flat_map(std::mem::take).collect(), vec![]);
    cx.sort_unstable_by(&mut all, Ord::cmp);
    cx.filter_map_into(0..len, &mut even, |_, index| (index % 2 == 0).then(|| all[index]));
    assert!(all.len() == len && even.into_iter().eq((0..len).step_by(2)), "an item was lost");
    failure.into_inner().unwrap().map_or(Ok(()), Err)
}
