//! Modules, values, and graphs for the elements of a list.

use std::rc::Rc;

use engine_jobs::{ErrorKind, FiberEvent, FrameGraph, GraphCache, Holds, JobSystem, Value, access};

use crate::support::{ANY, Count, Flag, SEVERAL, block_until, check};

#[derive(Debug, Default, PartialEq)]
struct Physics {
    // So that no field is at the start.
    name: String,
    height: u64,
    seen: Vec<u64>,
}

#[derive(Default)]
struct Game<P> {
    clock: u64,
    physics: P,
    shown: Vec<u64>,
}

/// Returns the new height too.
fn physics<'env>(clock: Value<u64>) -> (FrameGraph<'env, Physics>, Value<u64>) {
    let mut graph = FrameGraph::new();
    let fall = graph.job("fall").access((clock, access!(Physics: &mut height)));
    let height = fall.produce(|_, (clock, height), new| {
        *height += clock;
        *new = *height;
    });
    let mut log = FrameGraph::new();
    let shared = graph.share(access!(Physics: &height));
    log.job("log").access((shared, access!(Vec<u64>: &mut self))).run(|_, (h, seen)| seen.push(*h));
    graph.mount("log", access!(Physics: &mut seen), log).add();
    (graph, height)
}

fn game<'env, P: Holds<Physics> + 'env>() -> FrameGraph<'env, Game<P>> {
    let mut graph = FrameGraph::new();
    graph.job("tick").access(access!(Game<P>: &mut clock)).run(|_, clock| *clock += 1);
    let (module, height) = physics(graph.share(access!(Game<P>: &clock)));
    graph.mount("physics", access!(Game<P>: &mut physics), module).add();
    graph
        .job("show")
        .access((height, access!(Game<P>: &mut shown)))
        .run(|_, (h, all)| all.push(*h));
    graph
}

fn play<P: Holds<Physics>>(jobs: &mut JobSystem, physics: P) -> Game<P> {
    let mut frame = game().compile().unwrap();
    let mut states = vec![Game { clock: 0, physics, shown: vec![] }];
    for _ in 0..4 {
        // The state moves between frames.
        states = std::iter::once(states.pop().unwrap()).collect();
        jobs.run(&mut frame, &mut states[0]).unwrap();
    }
    states.pop().unwrap()
}

check! {
    fn a_module_runs_on_a_plain_boxed_or_optional_field(jobs in ANY) {
        let new = Physics::default;
        let end = Physics { height: 10, seen: vec![1, 3, 6, 10], ..new() };
        assert_eq!(play(jobs, new()).physics, end);
        assert_eq!(*play(jobs, Box::new(new())).physics, end);
        assert_eq!(play(jobs, Some(new())).physics.unwrap(), end);
        let game = play(jobs, Some(Box::new(new())));
        assert_eq!((&game.shown, &*game.physics.unwrap()), (&end.seen, &end));
        assert_eq!(play(jobs, None::<Physics>).shown, []);
    }
}

check! {
    fn a_module_follows_a_job_that_replaces_its_state(jobs in ANY) {
        type Boxed = Game<Option<Box<Physics>>>;
        let declare = || {
            let mut graph = FrameGraph::new();
            graph.job("load").access(access!(Boxed: &clock, &mut physics)).run(|_, (&clock, physics)| {
                let level = Physics { height: 100 * clock, ..Physics::default() };
                *physics = (clock % 3 != 1).then(|| Box::new(level));
            });
            graph.subgraph("game", game()).add();
            graph.compile().unwrap()
        };
        let expected: Vec<_> = (0..60).filter(|n| n % 3 != 1).map(|n| 101 * n + 1).collect();
        let (mut frame, mut state) = (declare(), Boxed::default());
        (0..60).for_each(|_| jobs.run(&mut frame, &mut state).unwrap());
        assert_eq!(state.shown, expected);

        let mut pipeline = Box::new(declare().pipeline(Boxed::default(), 3).unwrap());
        for _ in 0..60 {
            jobs.step(&mut pipeline).unwrap();
            pipeline = std::iter::once(*pipeline).map(Box::new).next().unwrap();
        }
        assert_eq!(jobs.drain(&mut pipeline).unwrap().shown, expected);
    }
}

check! {
    fn a_frame_in_flight_finds_a_box_that_was_replaced_between_steps(jobs in ANY) {
        type Boxed = Game<Box<Physics>>;
        let (mut graph, mut module) = (FrameGraph::new(), FrameGraph::new());
        module.job("rise").access(access!(Physics: &mut height)).run(|_, height| *height += 1);
        let late = graph.mount("physics", access!(Boxed: &mut physics), module).add();
        let mut pipeline = graph.compile().unwrap().pipeline_cut_at(Boxed::default(), &[late]).unwrap();
        jobs.step(&mut pipeline).unwrap();
        let old = std::mem::take(&mut pipeline.state().physics);
        assert_eq!((old.height, jobs.drain(&mut pipeline).unwrap().physics.height), (0, 1));
    }
}

check! {
    fn a_modules_jobs_conflict_only_over_what_they_touch(jobs in ANY) {
        type Plain = Game<Physics>;
        let (logged, mut graph, mut module) = (FiberEvent::new(), FrameGraph::new(), FrameGraph::new());
        module.job("fall").access(access!(Physics: &mut height)).try_run(|cx, height| {
            logged.wait(cx)?;
            *height = 7;
            Ok(())
        });
        graph.mount("physics", access!(Plain: &mut physics), module).add();
        graph.job("log").access(access!(Plain: &mut physics.seen)).run(|_, _| logged.set());
        graph.job("show").access(access!(Plain: &physics.height, &mut clock)).run(|_, (h, c)| *c = *h);
        let mut state = Plain::default();
        jobs.run(&mut graph.compile().unwrap(), &mut state).unwrap();
        assert_eq!(state.clock, 7);
    }
}

check! {
    fn readers_of_a_value_are_skipped_with_its_producer(jobs in ANY) {
        type State = Game<()>;
        let (mut graph, mut steps) = (FrameGraph::new(), FrameGraph::new());
        let due = graph.job("due").access(access!(State: &clock)).decide(|_, &clock| clock as usize);
        let count = steps.job("step").produce(|_, count: &mut u64| *count += 1);
        graph.subgraph("steps", steps).repeat(due, 3).add();
        let twice = graph.job("double").access(count).produce(|_, count, twice| *twice = 2 * count);
        graph.job("show").access((twice, access!(State: &mut shown))).run(|_, (n, all)| all.push(*n));
        let (mut frame, mut state) = (graph.compile().unwrap(), State::default());
        for steps in [1, 0, 3, 0, 2] {
            state.clock = steps;
            jobs.run(&mut frame, &mut state).unwrap();
        }
        assert_eq!(state.shown, [2, 8, 12]);
    }
}

check! {
    fn a_graph_declared_anew_keeps_the_storage_of_its_values(jobs in ANY) {
        let (mut cache, mut lengths) = (GraphCache::new(), vec![]);
        for frame in 0..4 {
            jobs.run_declared(&mut cache, &mut lengths, |graph| {
                if frame % 2 == 1 {
                    graph.job("local").main_thread().produce(|_, _: &mut Rc<u8>| {});
                }
                let list = graph.job("grow").produce(|_, list: &mut Vec<u8>| list.push(0));
                let read = graph.job("read").access((list, access!(Vec<usize>: &mut self)));
                read.run(|_, (list, lengths)| lengths.push(list.len()));
            })
            .unwrap();
        }
        assert_eq!(lengths, [1, 2, 3, 4]);
    }
}

#[track_caller]
fn assert_refused<S>(graph: FrameGraph<'_, S>, words: &str) {
    let error = graph.compile().unwrap_err();
    assert!(
        error.kind() == ErrorKind::InvalidGraph && error.to_string().contains(words),
        "{error}"
    );
}

#[test]
fn borrows_that_clash_and_stray_values_are_refused() {
    type Boxed = Game<Box<Physics>>;
    let mut graph = FrameGraph::new();
    let clock = graph.share(access!(Boxed: &clock));
    graph.job("both").access((clock, access!(Boxed: &mut clock))).run(|_, _| {});
    assert_refused(graph, "job \"both\" cannot have both a read of `clock` and a write of `clock`");

    let mut graph = FrameGraph::new();
    graph.job("twice").access((access!(Boxed: &mut self), access!(Boxed: &shown))).run(|_, _| {});
    assert_refused(graph, "cannot have both");

    let (mut graph, mut module) = (FrameGraph::new(), FrameGraph::new());
    let whole = graph.share(access!(Boxed: &physics));
    module.job("inside").access((whole, access!(Physics: &mut height))).run(|_, _| {});
    graph.mount("physics", access!(Boxed: &mut physics), module).add();
    assert_refused(graph, "cannot have both");

    let mut graph = FrameGraph::<()>::new();
    graph.job("stray").access(clock).run(|_, _| {});
    assert_refused(graph, "job \"stray\" reads a value");

    // A later job could replace the box.
    let (mut graph, mut module) = (FrameGraph::new(), FrameGraph::new());
    let height = module.share(access!(Physics: &height));
    graph.mount("physics", access!(Boxed: &mut physics), module).add();
    graph.job("outside").access(height).run(|_, _| {});
    assert_refused(graph, "reads a value");
}

check! {
    fn a_module_that_is_never_added_does_nothing(jobs in ANY) {
        type Boxed = Game<Box<Physics>>;
        let (mut graph, mut state) = (FrameGraph::new(), Boxed { clock: 1, ..Boxed::default() });
        let (module, _) = physics(graph.share(access!(Boxed: &clock)));
        drop(graph.mount("physics", access!(Boxed: &mut physics), module));
        jobs.run(&mut graph.compile().unwrap(), &mut state).unwrap();
        assert_eq!(*state.physics, Physics::default());
    }
}

type Listed = Game<Vec<Physics>>;

fn for_each_element<'env>(
    mut declare: impl FnMut(Value<u64>) -> FrameGraph<'env, Physics> + Send + 'env,
) -> FrameGraph<'env, Listed> {
    let mut graph = FrameGraph::new();
    graph.job("tick").access(access!(Listed: &mut clock)).run(|_, clock| *clock += 1);
    let clock = graph.share(access!(Listed: &clock));
    graph.job("each").access(access!(Listed: &mut physics)).run_each(move || declare(clock));
    graph
}

check! {
    fn a_graph_runs_for_however_many_elements_there_are(jobs in ANY) {
        let mut frame = for_each_element(|clock| physics(clock).0).compile().unwrap();
        let mut state = Listed::default();
        for (clock, len) in (1..).zip([0, 3, 1, 200, 7, 200]) {
            state.physics = (0..len).map(|height| Physics { height, ..Physics::default() }).collect();
            jobs.run(&mut frame, &mut state).unwrap();
            assert!(state.physics.iter().zip(0..).all(|(it, height)| it.seen == [height + clock]));
        }
    }
}

check! {
    fn one_elements_chain_runs_beside_anothers(jobs in SEVERAL) {
        let drawn = Flag::default();
        let graph = for_each_element(|_| {
            let mut graph = FrameGraph::new();
            let cull = graph.job("cull").access(access!(Physics: &height));
            let cull = cull.run(|_, &height| block_until(|| height == 1 || drawn.get()));
            graph.job("draw").after(cull).run(|_| _ = drawn.put(true));
            graph
        });
        let physics = [0, 1].map(|height| Physics { height, ..Physics::default() }).into();
        let (mut frame, mut state) = (graph.compile().unwrap(), Listed { physics, ..Listed::default() });
        for _ in 0..20 {
            jobs.run(&mut frame, &mut state).unwrap();
            assert!(drawn.put(false));
        }
    }
}

check! {
    fn a_failing_element_fails_the_job_and_spares_the_others(jobs in ANY) {
        let drawn = Count::default();
        let graph = for_each_element(|_| {
            let mut graph = FrameGraph::new();
            let cull = graph.job("cull").access(access!(Physics: &height));
            let cull = cull.try_run(|_, height| Ok((height % 4 != 3).ok_or(format!("at {height}"))?));
            graph.job("draw").after(cull).run(|_| _ = drawn.bump());
            graph
        });
        let physics = (0..8).map(|height| Physics { height, ..Physics::default() }).collect();
        let failed = jobs.run(&mut graph.compile().unwrap(), &mut Listed { physics, ..Listed::default() });
        assert_eq!(failed.unwrap_err().to_string(), "job \"cull\" failed: at 3");
        assert_eq!(drawn.get(), 6);
    }
}

check! {
    fn elements_that_would_race_are_refused(jobs in &[2]) {
        let with = |declare: fn(&mut FrameGraph<'_, Physics>)| {
            for_each_element(move |_| {
                let mut graph = FrameGraph::new();
                declare(&mut graph);
                graph
            })
        };
        assert_refused(with(|graph| _ = graph.job("gl").main_thread().run(|_| {})), "main thread");
        assert_refused(with(|graph| _ = graph.job("ecs").writes::<u8>().run(|_| {})), "writes `u8`");

        let mut is_first = true;
        let fickle = for_each_element(move |clock| match std::mem::take(&mut is_first) {
            true => FrameGraph::new(),
            false => physics(clock).0,
        });
        let mut state = Listed { physics: vec![Physics::default(), Physics::default()], ..Listed::default() };
        let error = jobs.run(&mut fickle.compile().unwrap(), &mut state).unwrap_err();
        assert!(error.to_string().contains("which its first graph did not"), "{error}");
    }
}
