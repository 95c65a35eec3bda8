//! Work that does not run to its end fails its job, and a wait that can end does not fail.

use std::future::pending;
use std::thread;

use engine_jobs::{
    CancelToken, Cx, ErrorKind, FiberEvent, FiberMutex, FrameGraph, FrameSlice, JobSystem, access,
};

use crate::support::*;

/// Runs `load`, and returns the frame's error. The job after it must be skipped.
fn skips_the_save(
    jobs: &mut JobSystem,
    has_a_failure: bool,
    load: impl Fn(&Cx) + Sync,
) -> engine_jobs::Error {
    let (saves, mut graph) = (Count::default(), FrameGraph::new());
    graph
        .job("optional audio")
        .try_run(move |_| if has_a_failure { Err("no device".into()) } else { Ok(()) });
    let load = graph.job("load").run(&load);
    graph.job("save").after(load).run(|_| _ = saves.bump());
    let error = jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap_err();
    assert_eq!(saves.get(), 0);
    error
}

check!(fn a_scope_whose_futures_are_given_up_does_not_return(jobs in &[1, 3]) {
    let returns = Count::default();
    skips_the_save(jobs, true, |cx| (cx.scope(|s| s.spawn_future(pending())), _ = returns.bump()).1);
    assert_eq!(returns.get(), 0);
});

check!(fn futures_that_a_cancellation_drops_fail_a_job_that_does_not_ask(jobs in ANY) {
    let lose = |cx: &Cx, token: &CancelToken| cx.scope(|s| (s.spawn_future(pending()), token.cancel()).1);
    let error = skips_the_save(jobs, false, |cx| {
        let token = CancelToken::new();
        cx.with_token(&token, |cx| lose(cx, &token));
    });
    assert!(error.job() == Some("load") && error.to_string().contains("check_cancelled"), "{error}");

    let [asked, unasked, last, in_group] = [(); 4].map(|()| CancelToken::new());
    let ask = |cx: &Cx| (lose(cx, &asked), cx.check_cancelled()).1;
    assert!(jobs.enter(|cx| cx.with_token(&asked, ask)).unwrap().is_err());
    assert!(jobs.cancellable().token(&unasked).enter(|cx| lose(cx, &unasked)).is_err());
    let mut graph = FrameGraph::new();
    graph.job("last").run(|cx| lose(cx, &last));
    assert!(jobs.cancellable().token(&last).run(&mut graph.compile().unwrap(), &mut ()).is_err());
    let group = jobs.enter(|cx| cx.group(|g| (g.cancel(), lose(cx, &in_group))));
    assert_eq!(group.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
});

check!(fn futures_at_the_limits_all_finish_or_their_job_fails(builder: Builder in &[1, 2]) {
    let mut jobs = builder.max_jobs(64).max_fibers(16).fixed_budget().build().unwrap();
    let (go, finished) = (FiberEvent::new(), Count::default());
    let error = skips_the_save(&mut jobs, false, |cx| cx.scope(|s| {
        (0..90).for_each(|_| s.spawn_future(async { (go.wait_async().await, _ = finished.bump()).1 }));
        go.set();
    }));
    assert!(error.kind() == ErrorKind::OverBudget && finished.get() < 90, "{error}");
});

check!(fn waits_for_fibers_outlast_a_slow_blocking_call(builder: Builder in &[1, 2]) {
    let (mut jobs, header) = (builder.max_fibers(16).on_stall(|_| {}).build().unwrap(), FiberEvent::new());
    let read = |cx: &Cx| (cx.blocking(|| thread::sleep(ms(1500))), header.set());
    jobs.enter(|cx| cx.join(read, |cx| cx.for_each(0..100, |cx, _| header.wait(cx).unwrap()))).unwrap();
});

check!(fn a_failure_spares_waits_whose_signaller_is_alive(jobs in &[1, 3]) {
    let (level, lock, passed) = (jobs.background("level").spawn(|cx| cx.sleep(ms(1500))), FiberMutex::new(()), Count::default());
    let pass = |is_ok: bool| _ = is_ok.then(|| passed.bump());
    let mut graph = FrameGraph::new();
    graph.job("optional audio").try_run(|_| Err("no device".into()));
    graph.job("wait").run(|cx| pass(level.wait(cx).is_ok()));
    graph.job("task").run(|cx| cx.scope(|s| {
        let task = s.spawn_task(|cx| cx.blocking(|| thread::sleep(ms(1400)))).unwrap();
        pass(cx.sleep(ms(5)).and_then(|()| task.join()).is_ok());
    }));
    let write = |cx: &Cx, _| pass(lock.lock(cx).map(|_held| cx.blocking(|| thread::sleep(ms(50)))).is_ok());
    graph.job("write").run(|cx| cx.for_each(0..30, write));
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap_err();
    assert_eq!(passed.get(), 32);
});

#[derive(Default)]
struct World {
    slice: FrameSlice<u32>,
    seen: Vec<bool>,
}

fn has_its_items(cx: &Cx, slice: &FrameSlice<u32>) -> bool {
    slice.get(cx) == Some(&[0, 1, 2])
}

check!(fn a_frame_in_flight_keeps_its_slice_through_any_pause(jobs in ANY) {
    let [mut game, mut menu] = [(); 2].map(|()| {
        let mut graph = FrameGraph::<World>::new();
        graph.job("cull").access(access!(World: &mut slice)).run(|cx, slice| *slice = cx.frame_slice(0..3).unwrap());
        let draw = graph.job("draw").access(access!(World: &slice, &mut seen));
        let draw = draw.run(|cx, (slice, seen)| seen.push(has_its_items(cx, slice)));
        graph.compile().unwrap().pipeline_cut_at(World::default(), &[draw]).unwrap()
    });
    jobs.step(&mut game).unwrap();
    (0..600).for_each(|_| _ = jobs.enter(|cx| cx.frame_slice(7..10).unwrap()).unwrap());
    jobs.step(&mut game).unwrap();
    (0..20).for_each(|_| jobs.step(&mut menu).unwrap());
    assert_eq!(jobs.drain(&mut game).unwrap().seen, [true; 2]);
});

check!(fn a_drain_does_not_age_the_last_frames_slice(jobs in ANY) {
    let mut graph = FrameGraph::<World>::new();
    let mut last = graph.job("physics").access(access!(World: &mut slice, &mut seen)).run(|cx, (slice, seen)| {
        seen.push(has_its_items(cx, slice));
        *slice = cx.frame_slice(0..3).unwrap();
    });
    let cuts = [(); 3].map(|()| (last = graph.job("later").after(last).run(|_| {}), last).1);
    let mut game = graph.compile().unwrap().pipeline_cut_at(World::default(), &cuts).unwrap();
    for _ in 0..3 {
        (0..5).for_each(|_| jobs.step(&mut game).unwrap());
        jobs.drain(&mut game).unwrap();
    }
    assert_eq!(game.state().seen[1..], [true; 14]);
});

check!(fn main_thread_jobs_start_by_priority(jobs in ANY) {
    use engine_jobs::Priority::{High, Low, Normal};
    let turns = std::sync::Arc::new(Count::default());
    let all = [Low, Normal, High].map(|priority| {
        let turns = turns.clone();
        jobs.background("upload").main_thread().priority(priority).spawn(move |_| turns.bump())
    });
    jobs.enter(|_| ()).unwrap();
    assert_eq!(all.map(|job| job.try_take().unwrap().unwrap()), [2, 1, 0]);
});
