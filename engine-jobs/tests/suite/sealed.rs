//! Waits that keep their thread: through `Cx::with_current`, and with `ThisThread` inside a job.

use std::thread;

use engine_jobs::{
    CancelToken, Cx, ErrorKind, FiberEvent, FiberMutex, FrameGraph, Result, ThisThread,
};

use crate::support::*;

check!(fn a_thread_locals_initialiser_runs_once(jobs in ANY) {
    thread_local!(static RUNS: Count = Count::default());
    thread_local!(static TABLE: Vec<u64> = {
        assert_eq!(RUNS.with(Count::bump), 0);
        let mut table = vec![0; 8];
        Cx::with_current(|cx| {
            cx.yield_now().and_then(|()| cx.sleep(ms(1))).unwrap();
            cx.for_each_mut(&mut table, |cx, _, item| (cx.sleep(ms(1)).unwrap(), *item = 7).1);
        });
        table
    });
    let read = |cx: &Cx| TABLE.with(|table| (cx.sleep(ms(2)).unwrap(), assert_eq!(table[..], [7; 8])).1);
    jobs.enter(|cx| cx.scope(|s| (0..20).for_each(|_| s.spawn(read)))).unwrap();
});

check!(fn a_sealed_wait_ends_with_its_signal_its_timeout_or_its_token(jobs in ANY) {
    let (outside, never, token, other) = (FiberEvent::new(), FiberEvent::new(), CancelToken::new(), Count::default());
    let sealed = |cx: &Cx| {
        let before = other.get();
        outside.wait(cx).unwrap();
        assert_eq!(never.wait_timeout(cx, ms(1)).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(cx.with_token(&token, |cx| never.wait(cx)).unwrap_err().kind(), ErrorKind::Cancelled);
        let mut polled = 0;
        cx.scope(|s| s.spawn_future(async { (futures_lite::future::yield_now().await, polled = 1).1 }));
        assert_eq!(cx.scope(|s| [1, 2].map(|n| s.spawn_task(move |_| n).unwrap()).map(|task| task.join().unwrap())), [1, 2]);
        assert_eq!((other.get(), polled), (before, 1));
    };
    let mut graph = FrameGraph::new();
    graph.job("ready meanwhile").main_thread().run(|cx| (cx.sleep(ms(1)).unwrap(), _ = other.bump()).1);
    graph.job("callback").main_thread().run(|_| Cx::with_current(sealed).unwrap());
    thread::scope(|s| {
        s.spawn(|| (thread::sleep(ms(20)), outside.set(), thread::sleep(ms(20)), token.cancel()));
        jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    });
    assert_eq!(other.get(), 1);
});

/// The signal has to come from a job that needs the waiter's thread.
fn wait_for_a_neighbour(
    builder: engine_jobs::Builder,
    wait: fn(&FiberEvent) -> Result<()>,
) -> Result<()> {
    let (go, mut graph) = (FiberEvent::new(), FrameGraph::new());
    graph.job("callback").main_thread().try_run(|_| Ok(wait(&go)?));
    graph.job("signaller").main_thread().run(|_| go.set());
    builder.on_stall(|_| {}).build()?.run(&mut graph.compile()?, &mut ())
}

check!(fn a_sealed_wait_that_cannot_end_names_the_unsafe_form(builder: Builder in &[1, 3]) {
    let error = wait_for_a_neighbour(builder, |go| Cx::with_current(|cx| go.wait(cx)).unwrap()).unwrap_err();
    assert_eq!((error.kind(), error.job()), (ErrorKind::Deadlock, Some("callback")));
    assert!(error.to_string().contains("`unsafe` form, `Cx::with_current_unchecked`"), "{error}");
});

check!(fn a_wait_as_this_thread_that_cannot_end_says_why(builder: Builder in &[2]) {
    let error = wait_for_a_neighbour(builder, |go| go.wait(&ThisThread)).unwrap_err();
    assert!(error.to_string().contains("`ThisThread`"), "{error}");
});

check!(fn the_unsafe_form_suspends(builder: Builder in ANY) {
    #[allow(unsafe_code)]
    // SAFETY: nothing between here and the job minds other jobs.
    let wait = |go: &FiberEvent| unsafe { Cx::with_current_unchecked(|cx| go.wait(cx)) }.unwrap();
    wait_for_a_neighbour(builder, wait).unwrap();
});

check!(fn a_sealed_wait_for_a_lock_that_is_held_on_its_thread_is_a_deadlock(builder: Builder in ANY) {
    let (lock, mut graph) = (FiberMutex::new(()), FrameGraph::new());
    graph.job("holder").main_thread().try_run(|cx| {
        let _held = lock.lock(cx)?;
        Ok(cx.sleep(ms(20))?)
    });
    graph.job("callback").main_thread().try_run(|_| Ok(Cx::with_current(|cx| lock.lock(cx).map(drop)).unwrap()?));
    let error = builder.stall_after(ms(200)).build().unwrap().run(&mut graph.compile().unwrap(), &mut ()).unwrap_err();
    assert!(["holder", "with_current_unchecked"].iter().all(|word| error.to_string().contains(word)), "{error}");
});
