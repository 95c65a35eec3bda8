//! Safe code that does what no game should need to.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use engine_jobs::{CancelToken, FiberEvent, FrameGraph, GraphCache, JobSystem};

use crate::support::{ANY, Count, check, ms};

check!(fn promotion_leaves_a_job_in_its_own_system(ours in &[1]) {
    static NEVER: FiberEvent = FiberEvent::new();
    let mut theirs = JobSystem::builder().workers(1).build().unwrap();
    let parked = theirs.background("parked").spawn(|cx| NEVER.wait(cx));
    let inner = Arc::new(ours.background("inner").spawn(|_| ()));
    let awaited = inner.clone();
    let outer = theirs.background("outer").spawn(move |cx| awaited.wait(cx));
    while theirs.handle().dump().jobs.len() < 2 {
        theirs.pump(ms(1)).unwrap();
    }
    theirs.enter(|cx| outer.wait_timeout(cx, ms(20))).unwrap().unwrap_err();
    assert!(!inner.is_finished());
    drop(theirs);
    assert!(parked.is_finished());
});

check!(fn a_main_thread_job_that_holds_up_its_call_is_reported(builder: Builder in ANY) {
    let (stalled, reports) = mpsc::channel();
    let next_frame = Arc::new(FiberEvent::new());
    let rescue = next_frame.clone();
    let on_stall = move |report: &engine_jobs::Report| {
        stalled.send(report.to_string()).unwrap();
        rescue.set();
    };
    let mut jobs = builder.stall_after(ms(40)).on_stall(on_stall).build().unwrap();
    let loader = jobs.background("loader").main_thread().spawn(move |cx| next_frame.wait(cx));
    jobs.pump(ms(1)).unwrap();
    assert!(loader.is_finished());
    let report = reports.recv().unwrap();
    assert!(report.contains("\"loader\" on worker 0") && report.contains("spawn_future"), "{report}");
});

check!(fn a_scratch_limit_ends_with_its_loan(jobs in ANY) {
    jobs.enter(|cx| cx.scratch(|arena| arena.set_allocation_limit(Some(2 << 20)))).unwrap();
    let filled = jobs.enter(|cx| cx.scratch(|arena| arena.alloc_slice_fill_copy(4 << 20, 0u8).len()));
    assert_eq!(filled.unwrap(), 4 << 20);
});

#[test]
fn a_panicking_destructor_leaks_no_other_closure() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    let (held, bomb) = (Arc::new(()), Bomb);
    let (copy, mut graph) = (held.clone(), FrameGraph::<()>::new());
    graph.job("holds").run(move |_| _ = std::hint::black_box(&copy));
    graph.job("bomb").run(move |_| _ = std::hint::black_box(&bomb));
    assert!(catch_unwind(AssertUnwindSafe(|| drop(graph))).is_err());
    assert_eq!(Arc::strong_count(&held), 1);
}

check!(fn closures_declared_anew_keep_what_they_captured(jobs in ANY) {
    let (mut cache, mut rng) = (GraphCache::new(), fastrand::Rng::with_seed(1));
    let mut values = vec![0u64; 300];
    for _ in 0..200 {
        let count = if rng.bool() { values.len() } else { rng.usize(..values.len()) };
        values[rng.usize(..300)] = rng.u64(..);
        let mut seen = vec![None; count];
        let outcome = jobs.run_declared(&mut cache, &mut (), |graph| {
            for (&value, seen) in values.iter().zip(&mut seen) {
                // Two sizes, so that a change moves all the later closures.
                let (wide, job) = ((value as u8, [value; 3]), graph.job("copy"));
                match value % 2 {
                    0 => job.run(move |_| *seen = Some(value)),
                    _ => job.run(move |_| *seen = Some(std::hint::black_box(wide).1[2])),
                };
            }
        });
        outcome.unwrap();
        assert!(seen.iter().flatten().eq(&values[..count]));
    }
});

check!(fn each_of_many_tokens_cancels_its_own_wait_alone(jobs in ANY) {
    let (all, never, ended) = (CancelToken::new(), FiberEvent::new(), Count::default());
    let tokens: Vec<_> = (0..300).map(|_| all.child()).collect();
    let outcome = jobs.enter(|cx| {
        cx.scope(|s| {
            for token in &tokens {
                s.spawn(|cx| {
                    cx.with_token(token, |cx| never.wait(cx)).unwrap_err();
                    assert!(token.is_cancelled());
                    ended.bump();
                });
            }
            for (index, token) in tokens[..200].iter().enumerate() {
                token.cancel();
                while ended.get() <= index {
                    cx.yield_now().unwrap();
                }
            }
            assert_eq!(ended.get(), 200);
            all.cancel();
        });
    });
    outcome.unwrap();
    assert_eq!(ended.get(), 300);
});
