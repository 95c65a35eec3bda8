//! `tracing`'s spans stay with their jobs. A subscriber is set for the whole process, so this is a
//! program of its own.
#![cfg(feature = "tracing")]

#[allow(dead_code)]
#[path = "suite/support.rs"]
mod support;

use engine_jobs::{Cx, FiberCounter, FrameGraph};
use support::*;
use tracing::{Span, info_span};

/// Asserts that `span` is the innermost.
#[track_caller]
fn is_in(span: &Span) {
    assert!(span.id().is_some() && Span::current().id() == span.id());
}

fn busy_job(cx: &Cx, frame: &Span) {
    is_in(frame);
    let (outer, inner) = (info_span!("outer").entered(), info_span!("inner"));
    let inner = &inner;
    let child = |cx: &Cx| {
        is_in(inner);
        let own = info_span!("child").entered();
        burn(ms(1) / 100);
        cx.yield_now().unwrap();
        is_in(&own);
    };
    inner.in_scope(|| {
        cx.sleep(ms(1) / 20).unwrap();
        cx.join(child, child);
        cx.for_each(0..6, |cx, _| child(cx));
        cx.reduce(0..200, || (), |_, _| (burn(ms(1) / 2000), is_in(inner)).1, |(), ()| ());
        is_in(inner);
    });
    let counter = FiberCounter::new();
    cx.scope(|s| {
        inner.in_scope(|| {
            (0..3).for_each(|_| s.spawn_counted(&counter, child));
            s.spawn_future(async { (futures_lite::future::yield_now().await, is_in(inner)).1 });
        });
        counter.wait(cx).unwrap();
    });
    is_in(&outer);
}

check!(fn a_job_keeps_its_span_its_children_inherit_it_and_no_other_job_sees_it(builder: Builder in ANY) {
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry());
    let workers = builder.build().unwrap().workers();
    for slots in [2, 1000] {
        let mut jobs = engine_jobs::JobSystem::builder().workers(workers).max_jobs(slots).build().unwrap();
        let (span, mut graph) = (info_span!("frame"), FrameGraph::new());
        (0..6).for_each(|_| _ = graph.job("system").run(|cx| busy_job(cx, &span)));
        let mut frame = graph.compile().unwrap();
        for _ in 0..50 {
            span.in_scope(|| (jobs.run(&mut frame, &mut ()).unwrap(), is_in(&span)));
            assert!(Span::current().is_none());
        }
    }
});
