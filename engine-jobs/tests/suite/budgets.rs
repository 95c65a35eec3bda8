use std::sync::{Arc, Mutex};
use std::thread;

use engine_jobs::{Cx, ErrorKind, FiberCounter, FiberEvent, FrameGraph, JobSystem};

use crate::support::*;

#[test]
fn settings_that_make_no_sense_are_named() {
    let builder = JobSystem::builder;
    for (setting, builder) in [
        ("workers", builder().workers(0)),
        ("workers", builder().workers(usize::MAX)),
        ("stack_size", builder().stack_size(1024)),
        ("stack_size", builder().stack_size(usize::MAX)),
        ("large_stack_size", builder().large_stack_size(0)),
        ("max_fibers", builder().max_fibers(0)),
        ("max_jobs", builder().max_jobs(0)),
        ("max_large_stacks", builder().max_large_stacks(0)),
        ("stall_after", builder().stall_after(ms(0))),
    ] {
        let error = builder.build().unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidSetting && error.to_string().contains(setting));
    }
}

check!(fn many_jobs_pass_through_few_slots(builder: Builder in ANY) {
    let mut jobs = builder.max_jobs(64).fixed_budget().build().unwrap();
    let ran = Count::default();
    jobs.enter(|cx| cx.scope(|s| (0..1_000_000).for_each(|_| s.spawn(|_| _ = ran.bump())))).unwrap();
    assert_eq!((ran.get(), jobs.stats().peak_jobs), (1_000_000, 64));
});

check!(fn a_full_queue_runs_no_child_on_top_of_its_parent(builder: Builder in ANY) {
    let mut jobs = builder.max_jobs(2).fixed_budget().build().unwrap();
    let (go, ran) = (FiberEvent::new(), Count::default());
    jobs.enter(|cx| cx.scope(|s| {
        (0..100).for_each(|_| s.spawn(|cx| (go.wait(cx).unwrap(), ran.bump()).0));
        go.set();
    })).unwrap();
    assert_eq!(ran.get(), 100);
});

check!(fn try_spawn_hands_the_closure_back_when_full(builder: Builder in &[1]) {
    let mut jobs = builder.max_jobs(8).fixed_budget().build().unwrap();
    let ran = Count::default();
    jobs.enter(|cx| cx.scope(|s| {
        let job = |_: &Cx| _ = ran.bump();
        let refused: Vec<_> = (0..10).filter_map(|_| s.try_spawn(job).err()).collect();
        assert_eq!((refused.len(), ran.get()), (2, 0));
        refused.into_iter().for_each(|job| job(cx));
        assert!(s.spawn_task(|_| ()).err().unwrap().to_string().contains("max_jobs"));
    })).unwrap();
    assert_eq!(ran.get(), 10);
});

check!(fn too_few_fibers_only_slow_down_waits_that_end(builder: Builder in ANY) {
    let mut jobs = builder.max_fibers(4).build().unwrap();
    let ran = Count::default();
    jobs.enter(|cx| cx.for_each(0..200, |cx, _| (cx.sleep(ms(1) / 10).unwrap(), ran.bump()).0)).unwrap();
    assert_eq!(ran.get(), 200);
});

check!(fn too_few_fibers_is_an_error_and_the_next_frame_works(builder: Builder in ANY) {
    let mut jobs = builder.max_fibers(4).build().unwrap();
    let all = FiberCounter::new();
    let mut graph = FrameGraph::new();
    for _ in 0..100 {
        graph.job("crowd").try_run(|cx| match all.count() {
            0 => Ok(()),
            _ => Ok((all.done(), all.wait(cx)).1?),
        });
    }
    let mut frame = graph.compile().unwrap();
    all.add(100);
    let error = jobs.run(&mut frame, &mut ()).unwrap_err();
    assert_eq!((error.kind(), error.job()), (ErrorKind::OverBudget, Some("crowd")));
    assert!(error.to_string().contains("max_fibers"), "{error}");
    warm_up(&mut jobs, &mut frame, &mut ());
});

check!(fn waits_nested_past_the_limit_end(builder: Builder in &[1, 2, 8]) {
    fn nest(cx: &Cx, depth: u32) -> engine_jobs::Result<()> {
        let (started, mut inner) = (FiberEvent::new(), Ok(()));
        cx.scope(|s| {
            s.spawn(|cx| {
                inner = if depth > 0 { nest(cx, depth - 1) } else { Ok(()) };
                started.set();
            });
            started.wait(cx)
        }).and(inner)
    }
    let mut jobs = builder.max_fibers(4).build().unwrap();
    let error = jobs.enter(|cx| nest(cx, 100)).unwrap().unwrap_err();
    assert!(error.to_string().contains("max_fibers"), "{error}");
    jobs.enter(|cx| nest(cx, 2)).unwrap().unwrap();
});

fn nest_main_thread_jobs(cx: &Cx) -> engine_jobs::Result<()> {
    cx.handle().background("nested").main_thread().spawn(nest_main_thread_jobs).wait(cx)?
}

check!(fn a_wait_for_a_main_thread_job_that_has_no_fiber_ends(builder: Builder in ANY) {
    let error = builder.max_fibers(4).build().unwrap().enter(nest_main_thread_jobs).unwrap().unwrap_err();
    assert!(error.to_string().contains("max_fibers"), "{error}");
});

check!(fn running_out_of_large_stacks_is_an_error(builder: Builder in ANY) {
    let mut jobs = builder.large_stack_size(8 << 20).max_large_stacks(1).build().unwrap();
    let error = jobs.enter(|cx| cx.with_large_stack(|_| ())).unwrap().unwrap_err();
    assert!(error.to_string().contains("max_large_stacks"));
});

check!(fn statistics_give_a_budget_that_is_enough(builder: Builder in ANY) {
    let play = |jobs: &mut JobSystem| {
        let all = FiberCounter::new();
        all.add(300);
        jobs.enter(|cx| cx.scope(|s| for _ in 0..300 {
            s.spawn(|cx| {
                all.done();
                all.wait(cx).unwrap();
                use_stack(100 << 10);
            });
        })).unwrap();
        jobs.stats()
    };
    let mut jobs = builder.large_stack_size(8 << 20).build().unwrap();
    let stats = play(&mut jobs);
    assert!((299..700).contains(&stats.peak_fibers) && stats.switches >= 290, "{stats:?}");
    assert!(stats.peak_jobs > 0 && stats.peak_large_stacks == 1, "{stats:?}");
    assert!(!cfg!(unix) || (100 << 10..140 << 10).contains(&stats.peak_stack_bytes.unwrap()));
    let fixed = JobSystem::builder().workers(jobs.workers()).fixed_budget();
    play(&mut fixed.max_fibers(stats.peak_fibers).max_jobs(stats.peak_jobs).build().unwrap());
});

check!(fn the_host_can_start_the_threads(builder: Builder in ANY) {
    let threads = Arc::new(Mutex::new(Vec::new()));
    let started = threads.clone();
    let mut jobs = builder.spawn_with(move |spec| {
        started.lock().unwrap().push((spec.worker(), thread::spawn(|| spec.run())));
        Ok(())
    }).build().unwrap();
    let workers = jobs.workers();
    assert_eq!(jobs.enter(|cx| cx.reduce(0..1000, || 0, |_, i| i, |a, b| a + b)).unwrap(), 499_500);
    drop(jobs);
    let ended = threads.lock().unwrap().drain(..).map(|(w, t)| (t.join().unwrap(), w).1).collect::<Vec<_>>();
    assert!(ended.into_iter().eq([None].into_iter().chain((1..2 * workers).map(Some))));
});

check!(fn a_host_that_refuses_a_thread_gets_an_error(builder: Builder in &[3]) {
    let error = builder.spawn_with(|spec| match spec.worker() {
        Some(2) => Err(std::io::Error::other("no more")),
        _ => thread::Builder::new().spawn(|| spec.run()).map(drop),
    }).build().unwrap_err();
    assert!(error.kind() == ErrorKind::System && error.to_string().contains("no more"));
});

#[cfg(unix)]
check!(fn the_host_can_supply_the_stacks(builder: Builder in ANY) {
    let memory = |bytes| {
        let block = Box::leak(Box::<[u8]>::new_uninit_slice(bytes));
        forget(block.as_ptr());
        block
    };
    let stacks = memory(32 << 20);
    let range = stacks.as_ptr().addr()..stacks.as_ptr().addr() + stacks.len();
    let mut jobs = builder.max_fibers(64).fixed_budget().stack_memory(stacks).build().unwrap();
    let mut graph = FrameGraph::new();
    graph.job("where").run(|_| assert!(range.contains(&stack_pointer())));
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    let too_little = JobSystem::builder().fixed_budget().stack_memory(memory(1 << 20)).build();
    assert!(too_little.unwrap_err().to_string().contains("max_fibers"));
});

check!(fn a_burst_of_one_size_leaves_room_for_others(builder: Builder in ANY) {
    let mut jobs = builder.max_jobs(64).fixed_budget().build().unwrap();
    let sizes = jobs.enter(|cx| {
        let (medium, large) = ([0u8; 150], [0u8; 1500]);
        cx.scope(|s| (0..3000).for_each(|_| s.spawn(|_| {})));
        cx.scope(|s| (0..3000).for_each(|_| s.spawn(move |_| _ = std::hint::black_box(medium))));
        cx.scope(|s| s.spawn_task(move |_| large)?.join().map(|bytes| bytes.len()))
    });
    assert_eq!(sizes.unwrap().unwrap(), 1500);
});

check!(fn a_job_that_polls_does_not_hide_a_lack_of_fibers(builder: Builder in &[1]) {
    let mut jobs = builder.max_fibers(8).on_stall(|_| {}).build().unwrap();
    let (all, refused) = (FiberCounter::new(), Count::default());
    all.add(64);
    let poll = |cx: &Cx| while !all.try_wait() {
        cx.sleep(ms(20)).unwrap();
    };
    jobs.enter(|cx| cx.join(poll, |cx| cx.for_each(0..64, |cx, _| {
        all.done();
        if all.wait(cx).is_err_and(|error| error.to_string().contains("max_fibers")) {
            refused.bump();
        }
    }))).unwrap();
    assert!(refused.get() > 0);
});

check!(fn a_future_that_polls_does_not_hide_a_lack_of_fibers(builder: Builder in &[2]) {
    let mut jobs = builder.max_fibers(4).build().unwrap();
    jobs.background("poll").spawn_future(std::future::poll_fn(|context| {
        context.waker().wake_by_ref();
        std::task::Poll::<()>::Pending
    }));
    assert_eq!(jobs.enter(nest_main_thread_jobs).unwrap().unwrap_err().kind(), ErrorKind::OverBudget);
});

check!(fn items_that_wait_for_each_other_need_no_job_storage(builder: Builder in ANY) {
    let mut jobs = builder.fixed_budget().max_jobs(1).max_fibers(256).build().unwrap();
    let (arrivals, passed) = (FiberCounter::new(), Count::default());
    arrivals.add(40);
    let meet = |cx: &Cx, _| {
        arrivals.done();
        arrivals.wait(cx).unwrap();
        passed.bump();
    };
    jobs.enter(|cx| cx.for_each(0..40, meet)).unwrap();
    assert_eq!(passed.get(), 40);
});
