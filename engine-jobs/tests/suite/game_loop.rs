//! Threads, priorities, scratch, repeatable and shuffled orders, and idling.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::thread;
use std::time::Instant;

use engine_jobs::{
    Builder, ErrorKind, FiberEvent, FrameGraph, FrameSlice, Idle, JobSystem, Priority, bumpalo,
};

use crate::support::*;

check!(fn tied_jobs_run_on_their_named_workers(builder: Builder in ANY) {
    let events = Arc::new(Mutex::new(Vec::new()));
    let hook = |what| {
        let events = events.clone();
        move |worker| events.lock().unwrap().push((what, worker, thread::current().id()))
    };
    let named = builder.named_worker("render").named_worker("audio");
    let mut jobs = named.on_worker_start(hook("start")).on_worker_stop(hook("stop")).build().unwrap();
    let (workers, ran) = (jobs.workers(), Count::default());
    let mut module = FrameGraph::new();
    module.job("mix").on_worker("audio").run(|cx| assert_eq!(cx.worker(), (workers - 1).min(2)));
    let mut graph = FrameGraph::new();
    for _ in 0..50 {
        let before = graph.job("any").run(|_| _ = ran.bump());
        graph.job("draw").after(before).on_worker("render").run(|cx| {
            assert_eq!(cx.worker(), (workers - 1).min(1));
            assert!(workers == 1 || thread::current().name() == Some("render"));
            ran.bump();
        });
    }
    graph.subgraph("sound", module).add();
    warm_up(&mut jobs, &mut graph.compile().unwrap(), &mut ());
    assert_eq!((ran.get(), events.lock().unwrap().len()), (1200, workers - 1));
    drop(jobs);
    let events = events.lock().unwrap();
    let started = events[..workers - 1].iter().map(|&(_, worker, thread)| ("stop", worker, thread));
    assert_eq!(started.collect::<HashSet<_>>(), events[workers - 1..].iter().copied().collect());
});

check!(fn a_tie_to_an_unknown_worker_is_an_error(jobs in ANY) {
    let mut graph = FrameGraph::new();
    graph.job("draw").on_worker("render").run(|_| unreachable!());
    let error = jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap_err();
    assert!(error.job() == Some("draw") && error.to_string().contains("render"));
});

check!(fn a_start_hook_that_panics_fails_the_build(builder: Builder in SEVERAL) {
    let error = builder.on_worker_start(|_| panic!("no context")).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::System);
});

#[test]
#[cfg(any(target_os = "linux", windows))]
fn an_explicit_cpu_list_is_kept_to_or_refused() {
    let cpu = core_affinity::get_core_ids().unwrap().last().unwrap().id;
    let jobs = JobSystem::builder().cpus([cpu]).build().unwrap();
    assert!(!cfg!(target_os = "linux") || jobs.pinned_cpus() == [None, Some(cpu)]);
    assert!(
        JobSystem::builder().pin(false).build().unwrap().pinned_cpus().iter().all(Option::is_none)
    );
    assert!(JobSystem::builder().cpus([9999]).build().unwrap_err().to_string().contains("9999"));
}

check!(fn urgent_jobs_and_what_they_wait_for_go_first(jobs in ANY) {
    let order = Mutex::new(String::new());
    let mut graph = FrameGraph::new();
    let mut job = |letter, priority, after: Option<_>| {
        let order = &order;
        let job = graph.job("tied").main_thread().priority(priority).after_all(after);
        job.run(move |_| order.lock().unwrap().push(letter))
    };
    job('d', Priority::Low, None);
    job('c', Priority::Normal, None);
    let needed = job('a', Priority::Low, None);
    job('b', Priority::High, Some(needed));
    warm_up(jobs, &mut graph.compile().unwrap(), &mut ());
    assert_eq!(*order.lock().unwrap(), "abcd".repeat(12));
});

check!(fn a_worker_that_leaves_a_long_job_takes_it_if_nobody_else_can(jobs in ANY) {
    let (done, ran) = (FiberEvent::new(), Count::default());
    let mut graph = FrameGraph::new();
    let longs: Vec<_> = (0..4).map(|_| graph.job("long").run(|_| (burn(ms(1)), ran.bump()).0)).collect();
    graph.job("signal").after_all(longs).run(|_| done.set());
    for _ in 0..16 {
        graph.job("waiter").priority(Priority::High).try_run(|cx| Ok(done.wait(cx)?));
    }
    let mut frame = graph.compile().unwrap();
    for _ in 0..20 {
        jobs.run(&mut frame, &mut ()).unwrap();
        done.reset();
        assert_eq!(ran.take(), 4);
    }
});

/// The order in which each frame's jobs and children ran.
fn orders(builder: Builder, jitter: u64) -> Vec<Vec<usize>> {
    let (log, event) = (Mutex::new(Vec::new()), FiberEvent::new());
    let (mut shape, mut graph, mut ids) =
        (fastrand::Rng::with_seed(2), FrameGraph::new(), Vec::new());
    let mut edges = Vec::new();
    for index in 0..40 {
        let before = (index > 0 && index < 39 && shape.bool()).then(|| shape.usize(..index));
        edges.extend(before.map(|before| [before, index]));
        let (log, event, mut rng) = (&log, &event, fastrand::Rng::with_seed(jitter + index as u64));
        ids.push(graph.job("job").after_all(before.map(|job| ids[job])).try_run(move |cx| {
            burn(ms(rng.u64(..20)) / 1000);
            match index % 13 {
                _ if index == 39 => event.set(),
                3 => event.wait(cx)?,
                5 => cx.yield_now()?,
                7 => cx.for_each(0..9, |_, item| log.lock().unwrap().push(100 + item)),
                _ => {}
            }
            log.lock().unwrap().push(index);
            Ok(())
        }));
    }
    let (mut jobs, mut frame) = (builder.build().unwrap(), graph.compile().unwrap());
    let mut one_frame = || {
        jobs.run(&mut frame, &mut ()).unwrap();
        event.reset();
        let order = std::mem::take(&mut *log.lock().unwrap());
        let place = |job| order.iter().position(|&ran| ran == job).unwrap();
        assert!(
            order.len() == 67 && edges.iter().all(|&[before, after]| place(before) < place(after))
        );
        order
    };
    (0..30).map(|_| one_frame()).collect()
}

check!(fn one_worker_repeats_its_order_whatever_the_timings(builder: Builder in &[1]) {
    assert_eq!(orders(builder, 0), orders(JobSystem::builder().workers(1), 1000));
});

check!(fn shuffling_gives_other_legal_orders(builder: Builder in ANY) {
    let all = orders(builder.shuffle(1), 0);
    assert!(all.iter().collect::<HashSet<_>>().len() > 25);
    let lone = |seed, jitter| orders(JobSystem::builder().workers(1).shuffle(seed), jitter);
    assert!(lone(1, 0) == lone(1, 1000) && lone(1, 0) != lone(2, 0));
});

check!(fn job_scratch_is_private_and_survives_waits(jobs in ANY) {
    let sum = jobs.enter(|cx| cx.reduce(0..200, || 0, |cx, i| cx.scratch(|arena| {
        let mut values = bumpalo::collections::Vec::from_iter_in(0..i, arena);
        cx.yield_now().unwrap();
        values.push(i);
        values.iter().sum::<usize>()
    }), |a, b| a + b));
    assert_eq!(sum.unwrap(), (0..200).map(|i| i * (i + 1) / 2).sum::<usize>());
});

check!(fn frame_scratch_expires_rather_than_dangles(jobs in ANY) {
    let slice = jobs.enter(|cx| cx.frame_slice(0..500_000u32)).unwrap().unwrap();
    let read = move |cx: &engine_jobs::Cx| slice.get(cx).map(|items| items.iter().copied().eq(0..500_000));
    assert_eq!(JobSystem::builder().workers(1).build().unwrap().enter(read).unwrap(), None);
    let job = jobs.background("late").spawn(move |cx| (read(cx), cx.frame_slice([1]).is_err()));
    assert_eq!(jobs.enter(|cx| job.wait(cx)).unwrap().unwrap(), (None, true));
    let seen = [(); 4].map(|()| jobs.enter(|cx| (cx.frame_slice([7u32; 99]), read(cx)).1).unwrap());
    assert_eq!(seen, [Some(true), Some(true), None, None]);
    assert!(jobs.enter(|cx| FrameSlice::<u8>::default().get(cx).is_none()).unwrap());
});

#[test]
fn only_a_spinning_system_never_sleeps() {
    with_builders(SEVERAL, |builder| {
        let workers = builder.build().unwrap().workers();
        for idle in [Idle::Adaptive, Idle::Spin, Idle::Sleep] {
            let mut jobs = JobSystem::builder().workers(workers).idle(idle).build().unwrap();
            for _ in 0..10 {
                jobs.expect_frame_at(Instant::now() + ms(2));
                thread::sleep(ms(2));
                let here = Count::default();
                let meet =
                    |_: &engine_jobs::Cx, _| (here.bump(), block_until(|| here.get() >= 2)).1;
                jobs.enter(|cx| cx.for_each(0..2, meet)).unwrap();
            }
            block_until(|| idle == Idle::Spin || jobs.stats().sleeps > 0);
            assert_eq!(jobs.stats().sleeps == 0, idle == Idle::Spin);
        }
    });
}

check!(fn block_on_suspends_only_the_job_and_its_waker_may_outlive_it(jobs in ANY) {
    let (slot, others) = (Mutex::new((None::<Waker>, false)), Count::default());
    let future = || std::future::poll_fn(|task| {
        let (waker, ready) = &mut *slot.lock().unwrap();
        *waker = Some(task.waker().clone());
        if *ready { Poll::Ready(7) } else { Poll::Pending }
    });
    let wake = || slot.lock().unwrap().0.clone().map(Waker::wake).is_some();
    let cancelled = jobs.cancellable().deadline(Instant::now() + ms(1)).enter(|cx| cx.block_on(future()));
    assert_eq!(cancelled.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    thread::scope(|s| {
        s.spawn(|| {
            block_until(|| others.get() == 1 && wake());
            slot.lock().unwrap().1 = true;
            wake();
        });
        let both = jobs.enter(|cx| cx.join(|cx| cx.block_on(future()), |_| others.bump()));
        assert_eq!(both.unwrap().0.unwrap(), 7);
    });
    assert!(wake());
});
