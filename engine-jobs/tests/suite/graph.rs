use std::cell::Cell;
use std::rc::Rc;
use std::sync::Mutex;
use std::thread;

use engine_jobs::{ErrorKind, FrameGraph, GraphCache, JobSystem, access};

use crate::support::*;

check!(fn an_empty_graph_runs(jobs in ANY) {
    let mut frame = FrameGraph::new().compile().unwrap();
    (0..20).for_each(|_| assert!(jobs.run(&mut frame, &mut ()).is_ok()));
});

check!(fn an_edge_added_later_can_point_backwards(jobs in ANY) {
    let log = Mutex::new(Vec::new());
    let mut graph = FrameGraph::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| {
        let log = &log;
        graph.job(name).run(move |_| log.lock().unwrap().push(name))
    });
    graph.edge(c, a);
    graph.edge(b, c);
    warm_up(jobs, &mut graph.compile().unwrap(), &mut ());
    assert_eq!(*log.lock().unwrap(), ["b", "c", "a"].repeat(12));
});

check!(fn main_thread_jobs_stay_there_with_the_stack_that_is_asked_for(builder: Builder in ANY) {
    let jobs = &mut builder.large_stack_size(8 << 20).build().unwrap();
    let (caller, runs) = (thread::current().id(), Rc::new(Cell::new(0)));
    let mut graph = FrameGraph::new();
    for _ in 0..20 {
        let before = graph.job("worker").run(|_| burn(ms(1) / 50));
        let runs = runs.clone();
        graph.job("main").after(before).main_thread().try_run(move |cx| {
            use_stack(2 << 20);
            cx.yield_now()?;
            assert_eq!(thread::current().id(), caller);
            runs.set(runs.get() + 1);
            Ok(())
        });
    }
    graph.job("deep").large_stack().run(|_| use_stack(7 << 20));
    warm_up(jobs, &mut graph.compile().unwrap(), &mut ());
    assert_eq!(runs.get(), 20 * 12);
});

check!(fn a_very_deep_graph_compiles_and_runs(jobs in &[1, 2]) {
    let ran = Count::default();
    let mut graph = FrameGraph::new();
    let ids: Vec<_> = (0..100_000).rev().map(|turn| {
        let ran = &ran;
        graph.job("link").run(move |_| assert_eq!(ran.bump(), turn))
    }).collect();
    ids.windows(2).for_each(|two| graph.edge(two[1], two[0]));
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    assert_eq!(ran.get(), 100_000);
});

check!(fn a_redeclared_graph_borrows_locals_and_may_change(jobs in ANY) {
    let (mut cache, mut rng) = (GraphCache::new(), fastrand::Rng::with_seed(3));
    let (drops, mut width) = (Count::default(), 0);
    for frame in 0..300 {
        if rng.u8(..8) == 0 {
            width = rng.usize(..200);
        }
        let (mut parts, mut total) = (vec![0; width], (0, 0));
        jobs.run_declared(&mut cache, &mut total, |graph| {
            for part in &mut parts {
                let capture = drops.on_drop();
                graph.job("fill").run(move |_| (_, *part) = (&capture, frame));
                graph.job("count").access(access!((usize, usize): &mut 0)).run(|_, n| *n += 1);
            }
            graph.job("copy").access(access!((usize, usize): &0, &mut 1)).run(|_, (a, b)| *b = *a);
        }).unwrap();
        assert_eq!((parts, total, drops.take()), (vec![frame; width], (width, width), width));
    }
});

check!(fn a_cache_recovers_from_a_bad_graph(jobs in ANY) {
    let (mut cache, ran) = (GraphCache::new(), Count::default());
    for cyclic in [false, true, true, false] {
        let result = jobs.run_declared(&mut cache, &mut (), |graph| {
            let job = graph.job("only").run(|_| _ = ran.bump());
            if cyclic {
                graph.edge(job, job);
            }
        });
        assert_eq!((result.is_err(), ran.take()), (cyclic, usize::from(!cyclic)));
    }
});

#[test]
fn a_frame_moves_between_systems() {
    with_builders(&[3], |builder| {
        let ran = Count::default();
        let mut graph = FrameGraph::new();
        (0..100).for_each(|_| _ = graph.job("leaf").run(|_| (ran.bump(), burn(ms(1) / 200)).1));
        let mut frame = graph.compile().unwrap();
        warm_up(&mut builder.build().unwrap(), &mut frame, &mut ());
        warm_up(&mut JobSystem::builder().workers(1).build().unwrap(), &mut frame, &mut ());
        assert_eq!(ran.get(), 2400);
    });
}

fn refusal<S>(graph: FrameGraph<'_, S>) -> String {
    let error = graph.compile().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidGraph);
    error.to_string()
}

#[test]
fn a_cycle_is_printed_with_each_reason() {
    struct World {
        score: u32,
    }
    let mut graph = FrameGraph::<World>::new();
    let bystander = graph.job("bystander").run(|_| {});
    let a = graph.job("a").access(access!(World: &mut score)).run(|_, _| {});
    let b = graph.job("b").access(access!(World: &score)).run(|_, _| {});
    let c = graph.job("c").after(b).run(|_| {});
    graph.edge(c, a);
    graph.edge(c, bystander);
    let text = refusal(graph);
    assert!(text.contains(r#""a" -> "b": a write of `score`, then a read of `score`"#), "{text}");
    assert!(text.contains(r#""b" -> "c": declared"#) && text.contains(r#""c" -> "a": declared"#));
    assert!(!text.contains("bystander"));
}

#[test]
fn a_self_edge_is_a_cycle() {
    let mut graph = FrameGraph::<()>::new();
    let job = graph.job("snake").run(|_| {});
    graph.edge(job, job);
    assert!(refusal(graph).contains(r#""snake" -> "snake""#));
}

#[test]
fn an_id_from_another_graph_is_refused() {
    let foreign = FrameGraph::<()>::new().job("elsewhere").run(|_| {});
    for by_edge in [false, true] {
        let mut graph = FrameGraph::<()>::new();
        graph.job("first").run(|_| {});
        let job = graph.job("mine").after_all((!by_edge).then_some(foreign)).run(|_| {});
        if by_edge {
            graph.edge(foreign, job);
        }
        let text = refusal(graph);
        assert!(text.contains("mine") && text.contains("another graph"), "{text}");
    }
}

#[test]
fn an_abandoned_builder_leaves_nothing_behind() {
    let mut graph = FrameGraph::<()>::new();
    let first = graph.job("first").writes::<u8>().run(|_| {});
    let _ = graph.job("abandoned").after(first).reads::<u8>();
    graph.job("second").run(|_| {});
    forget(graph.job("forgotten").after(first));
    assert!(!graph.to_dot().contains("->"));
    assert!(!graph.compile().unwrap().to_dot().contains("->"));
}

#[test]
fn names_stay_text_in_dot() {
    let mut graph = FrameGraph::<()>::new();
    let odd = graph.job("a\"]; x -> y \\N &lt;\né".to_string()).run(|_| {});
    graph.job("plain").after(odd).run(|_| {});
    let dot = graph.compile().unwrap().to_dot();
    assert!(dot.contains(r#"j0 [label="a\"]; x -> y \\N &amp;lt;\né"];"#), "{dot}");
    assert!(dot.contains("j0 -> j1;"));
}
