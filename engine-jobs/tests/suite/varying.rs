//! Decisions, subgraphs and gates.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use engine_jobs::{CancelToken, ErrorKind, FiberCounter, FrameGraph, GraphCache, access};

use crate::support::*;

#[derive(Default)]
struct World {
    steps: usize,
    log: String,
}

fn log(graph: &mut FrameGraph<'_, World>, letter: char) -> engine_jobs::JobId {
    graph.job("log").access(access!(World: &mut log)).run(move |_, log| log.push(letter))
}

check!(fn decisions_skip_jobs_and_repeat_subgraphs(jobs in ANY) {
    let mut inner = FrameGraph::<World>::new();
    let odd = inner.job("odd").access(access!(World: &log)).decide(|_, log| log.contains('b'));
    log(&mut inner, 'b');
    inner.job("again").run_if(odd).access(access!(World: &mut log)).run(|_, log| log.push('c'));

    let mut graph = FrameGraph::<World>::new();
    let steps = graph.job("steps").access(access!(World: &steps)).decide(|_, &steps| steps);
    let second = graph.job("second").run_if(steps).decide(|_| true);
    log(&mut graph, 'a');
    graph.subgraph("physics", inner).repeat(steps, 3).add();
    graph.job("only").run_if(second).access(access!(World: &mut log)).run(|_, log| log.push('d'));
    log(&mut graph, 'e');
    let mut frame = graph.compile().unwrap();
    for (steps, expected) in [(2, "abbcde"), (0, "ae"), (1, "abde"), (9, "abbcbcde")].repeat(8) {
        let mut world = World { steps, log: String::new() };
        jobs.run(&mut frame, &mut world).unwrap();
        assert_eq!(world.log, expected);
    }
});

check!(fn whole_subgraphs_are_ordered_and_dropped_once(jobs in ANY) {
    let (order, drops, on) = (Mutex::new(Vec::new()), Count::default(), Flag::default());
    let module = |name| {
        let mut graph = FrameGraph::<()>::new();
        for _ in 0..20 {
            let (order, capture) = (&order, drops.on_drop());
            graph.job(name).run(move |_| order.lock().unwrap().push((name, &capture).0));
        }
        graph
    };
    let mut graph = FrameGraph::new();
    let enabled = graph.job("enabled").decide(|_| on.get());
    let ui = graph.subgraph("ui", module("ui")).add();
    let ai = graph.subgraph("ai", module("ai")).run_if(enabled).add();
    let empty = graph.subgraph("empty", FrameGraph::new()).after(ai).add();
    let audio = graph.subgraph("audio", module("audio")).after(empty).add();
    graph.edge(audio, ui);
    let mut frame = graph.compile().unwrap();
    for expected in [&["ai", "audio", "ui"][..], &["audio", "ui"]].repeat(6) {
        on.put(expected.len() == 3);
        jobs.run(&mut frame, &mut ()).unwrap();
        let mut order = std::mem::take(&mut *order.lock().unwrap());
        assert_eq!(order.len(), 20 * expected.len());
        order.dedup();
        assert_eq!(order, expected);
    }
    drop(frame);
    assert_eq!(drops.get(), 60);
});

#[test]
fn a_subgraphs_mistakes_are_refused() {
    let foreign = FrameGraph::<()>::new().job("elsewhere").decide(|_| true);
    let refusal = |declare: &dyn Fn(&mut FrameGraph<'_, ()>)| {
        let mut graph = FrameGraph::new();
        declare(&mut graph);
        graph.compile().unwrap_err().to_string()
    };
    assert!(refusal(&|g| _ = g.job("a").run_if(foreign).run(|_| {})).contains("another graph"));
    let cyclic = |graph: &mut FrameGraph<'_, ()>| {
        let mut inner = FrameGraph::new();
        let job = inner.job("snake").run(|_| {});
        inner.edge(job, job);
        graph.subgraph("inner", inner).add();
    };
    assert!(refusal(&cyclic).contains("snake"));
    let endless = |graph: &mut FrameGraph<'_, ()>| {
        let steps = graph.job("steps").decide(|_| 1usize);
        graph.subgraph("physics", FrameGraph::new()).repeat(steps, usize::MAX).add();
    };
    assert!(refusal(&endless).contains("physics"));
}

check!(fn gates_hold_no_fiber_and_hold_up_only_their_dependents(builder: Builder in ANY) {
    let mut jobs = builder.max_fibers(2).build().unwrap();
    let (fence, [free, gated]) = (FiberCounter::new(), <[Count; 2]>::default());
    let (mut cache, closes) = (GraphCache::new(), Flag::default());
    for frame in 0..40 {
        closes.put(frame % 10 > 6);
        thread::scope(|s| {
            if closes.get() {
                s.spawn(|| (block_until(|| free.get() == 200), assert_eq!(gated.get(), 0), fence.done()));
            }
            jobs.run_declared(&mut cache, &mut (), |graph| {
                let submit = graph.job("submit").run(|_| fence.add(closes.get().into()));
                for index in 0..200 {
                    let gate = graph.job("fence").after(submit).gate(&fence);
                    let job = graph.job("gated").after(gate);
                    match index % 50 {
                        0 => job.main_thread().run(|_| _ = gated.bump()),
                        _ => job.run(|_| _ = gated.bump()),
                    };
                    graph.job("free").after(submit).run(|_| _ = free.bump());
                }
            }).unwrap();
        });
        assert_eq!((free.take(), gated.take()), (200, 200));
    }
});

check!(fn a_closed_gate_is_cancelled_reported_and_given_up_after_a_failure(builder: Builder in ANY) {
    let (token, fails, gated) = (CancelToken::new(), Flag::default(), Count::default());
    let (canceller, report) = (token.clone(), Arc::new(Mutex::new(String::new())));
    let sink = report.clone();
    let mut jobs = builder.stall_after(ms(40)).on_stall(move |report| {
        if report.to_string().contains("\"gpu\"") {
            *sink.lock().unwrap() = report.to_string();
            canceller.cancel();
        }
    }).build().unwrap();
    let fence = FiberCounter::new();
    let ticket = fence.ticket();
    let mut graph = FrameGraph::new();
    let gate = graph.job("gpu").gate(&fence);
    graph.job("gated").after(gate).run(|_| _ = gated.bump());
    graph.job("driver").run(|_| assert!(!fails.get()));
    let mut frame = graph.compile().unwrap();

    let error = jobs.cancellable().token(&token).run(&mut frame, &mut ()).unwrap_err();
    assert_eq!((error.kind(), error.job()), (ErrorKind::Cancelled, Some("gpu")));
    assert!(report.lock().unwrap().contains("its gate"));
    let late = jobs.cancellable().deadline(Instant::now() + ms(2)).run(&mut frame, &mut ());
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Cancelled);
    fails.put(true);
    assert_eq!(jobs.run(&mut frame, &mut ()).unwrap_err().job(), Some("driver"));
    assert!(fails.put(false) && gated.get() == 0);
    drop(ticket);
    jobs.run(&mut frame, &mut ()).unwrap();
    assert_eq!(gated.get(), 1);
});
