//! Code that takes a thread to be one chain of calls, held across joins, scopes and loops.

use std::cell::{Cell, RefCell};
use std::sync::{Mutex, OnceLock};
use std::thread;

use engine_jobs::{Cx, FiberCounter, FiberEvent, FrameGraph, JobSystem, Scope};
use send_wrapper::SendWrapper;

use crate::support::*;

/// One of each way to fork, with children of uneven length so that parents have to wait.
fn fork(cx: &Cx, way: usize, child: &(impl Fn(&Cx) + Sync)) {
    let item = |cx: &Cx, index: usize| (burn(ms(1) / 200 * (index as u32 % 3)), child(cx)).1;
    match way % 5 {
        0 => cx.for_each(0..12, item),
        1 => _ = cx.join(|cx| item(cx, 0), |cx| cx.join(|cx| item(cx, 1), |cx| item(cx, 2))),
        2 => cx.scope(|s| (0..9).for_each(|index| s.spawn(move |cx| item(cx, index)))),
        3 => cx.group(|g| (0..9).for_each(|i| g.spawn(move |cx| (item(cx, i), Ok(())).1))).unwrap(),
        _ => cx.scope(|s| (s.spawn_future(async { burn(ms(1) / 100) }), s.spawn(child)).1),
    }
}

/// Runs frames of ten jobs, beside two that keep suspending and resuming.
fn run_frames(jobs: &mut JobSystem, job: impl Fn(&Cx, usize) + Sync) {
    let (job, mut graph) = (&job, FrameGraph::new());
    for index in 0..2 {
        graph
            .job("waits")
            .run(move |cx| (0..5).for_each(|_| (cx.yield_now().unwrap(), job(cx, index)).1));
    }
    (0..10).for_each(|index| _ = graph.job("system").run(move |cx| job(cx, index)));
    let mut frame = graph.compile().unwrap();
    (0..60).for_each(|_| jobs.run(&mut frame, &mut ()).unwrap());
}

check!(fn a_threads_lock_may_be_held_across_any_fork(builder: Builder in ANY) {
    let workers = builder.build().unwrap().workers();
    // With two slots, `spawn` is always at its limit.
    for builder in [JobSystem::builder(), JobSystem::builder().max_jobs(2)] {
        let (lock, children) = (Mutex::new(0), Count::default());
        run_frames(&mut builder.workers(workers).build().unwrap(), |cx, way| {
            let mut held = lock.lock().unwrap();
            fork(cx, way, &|cx| fork(cx, way + 1, &|_| _ = children.bump()));
            *held += 1;
        });
        assert!(lock.into_inner().unwrap() == 60 * 20 && children.get() > 60 * 20);
    }
});

check!(fn a_lazy_cell_may_be_built_by_a_loop(jobs in ANY) {
    for _ in 0..200 {
        let (table, mut graph) = (OnceLock::new(), FrameGraph::new());
        let build = |cx: &Cx| cx.reduce(0..200, || 0, |_, i| (burn(ms(1) / 2000), i).1, |a, b| a + b);
        let read = |cx: &Cx| assert_eq!(*table.get_or_init(|| build(cx)), 19_900);
        (0..12).for_each(|_| _ = graph.job("reader").run(read));
        jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    }
});

check!(fn a_join_runs_only_its_own_descendants(jobs in ANY) {
    // The number of the job whose fork this thread is in. Each has its own.
    thread_local!(static INSIDE: Cell<Option<usize>> = const { Cell::new(None) });
    thread_local!(static BUFFER: RefCell<()> = const { RefCell::new(()) });
    let numbers = Count::default();
    run_frames(jobs, |cx, way| BUFFER.with_borrow_mut(|()| {
        let me = numbers.bump();
        assert_eq!(INSIDE.replace(Some(me)), None);
        let check = |_: &Cx| assert!(INSIDE.get().is_none_or(|job| job == me));
        fork(cx, way, &|cx| {
            let outer = INSIDE.replace(Some(me));
            assert!(outer.is_none_or(|job| job == me));
            fork(cx, way + 2, &check);
            INSIDE.set(outer);
        });
        assert_eq!(INSIDE.take(), Some(me));
    }));
});

check!(fn a_scoped_thread_local_may_be_held_across_any_fork(jobs in ANY) {
    scoped_tls::scoped_thread_local!(static KEY: Vec<usize>);
    run_frames(jobs, |cx, way| KEY.set(&vec![way; 64], || {
        fork(cx, way, &|_| {});
        KEY.with(|values| assert_eq!(values[..], [way; 64]));
    }));
});

check!(fn a_recursion_that_outgrows_its_stack_still_keeps_its_thread(builder: Builder in ANY) {
    fn descend(cx: &Cx, depth: usize) {
        let room = std::hint::black_box([0u8; 4096]);
        if depth > 0 {
            cx.join(|cx| descend(cx, depth - 1), |_| use_stack(40 << 10));
        }
        std::hint::black_box(&room);
    }
    let (mut jobs, lock) = (builder.stack_size(64 << 10).build().unwrap(), Mutex::new(()));
    run_frames(&mut jobs, |cx, _| (lock.lock().unwrap(), descend(cx, 20)).1);
});

check!(fn a_join_helps_the_thief_of_its_child(jobs in &[2]) {
    let (stolen, helped) = (Flag::default(), Count::default());
    // The parent has been asleep for long by the time that there is anything to take.
    let child = |cx: &Cx| cx.scope(|s| {
        stolen.put(true);
        thread::sleep(ms(20));
        (0..50).for_each(|_| s.spawn(|_| _ = helped.bump()));
        block_until(|| helped.get() == 50);
    });
    jobs.enter(|cx| cx.join(|_| block_until(|| stolen.get()), child)).unwrap();
});

check!(fn a_join_suspends_once_a_descendant_on_another_worker_waits(jobs in SEVERAL) {
    let (go, stolen, mut graph) = (FiberEvent::new(), Flag::default(), FrameGraph::new());
    graph.job("parent").main_thread().run(|cx| {
        let grandchild = |cx: &Cx| (stolen.put(true), thread::sleep(ms(5)), go.wait(cx).unwrap());
        cx.join(|_| block_until(|| stolen.get()), |cx| cx.join(|_| (), grandchild));
    });
    graph.job("needs the parent's thread").main_thread().run(|_| go.set());
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
});

check!(fn children_spawn_into_their_scope(builder: Builder in ANY) {
    fn visit<'scope>(s: &'scope Scope<'scope, '_>, seen: &'scope Count, depth: u32) {
        seen.bump();
        if depth > 0 {
            s.spawn(move |_| visit(s, seen, depth - 1));
            s.spawn_future(async move { visit(s, seen, depth - 1) });
        }
    }
    let workers = builder.build().unwrap().workers();
    for builder in [JobSystem::builder(), JobSystem::builder().max_jobs(8)] {
        let (mut jobs, seen) = (builder.workers(workers).build().unwrap(), Count::default());
        jobs.enter(|cx| cx.scope(|s| s.spawn(|_| visit(s, &seen, 9)))).unwrap();
        assert_eq!(seen.take(), 1023);
        jobs.enter(|cx| cx.scope(|s| thread::scope(|threads| _ = threads.spawn(|| visit(s, &seen, 5))))).unwrap();
        assert_eq!(seen.take(), 63);
        let member = |_: &Cx| (seen.bump(), Err("late".into())).1;
        assert!(jobs.enter(|cx| cx.group(|g| g.spawn(move |_| (g.spawn(member), Ok(())).1))).unwrap().is_err());
        let task = |cx: &Cx| cx.scope(|s| s.spawn(|_| assert_eq!(s.spawn_task(|_| 7).unwrap().join().unwrap(), 7)));
        jobs.enter(task).unwrap();
    }
});

check!(fn a_future_that_a_child_spawns_late_can_be_cancelled(jobs in ANY) {
    let late = jobs.enter(|cx| cx.group(|g| g.spawn(move |cx| {
        cx.sleep(ms(5))?;
        g.spawn_future(std::future::pending());
        cx.sleep(ms(5))?;
        Err("enough".into())
    })));
    assert!(late.unwrap().unwrap_err().to_string().contains("enough"));
});

check!(fn a_result_may_spawn_into_its_scope_as_it_is_dropped(jobs in ANY) {
    struct Parting<'scope, 'env>(&'scope Scope<'scope, 'env>, &'env Count);
    impl Drop for Parting<'_, '_> {
        fn drop(&mut self) {
            let ran = self.1;
            self.0.spawn(move |_| _ = ran.bump());
        }
    }
    let ran = Count::default();
    jobs.enter(|cx| {
        cx.scope(|s| _ = s.spawn_task(|_| Parting(s, &ran)).unwrap());
        assert_eq!(ran.get(), 1);
    }).unwrap();
});

check!(fn a_cx_or_a_scope_that_is_smuggled_to_another_job_of_its_thread_works(jobs in &[1]) {
    let (done, ran) = (FiberCounter::new(), Count::default());
    jobs.enter(|cx| {
        let smuggled = SendWrapper::new(cx);
        cx.scope(|s| {
            let (same, ticket, ran) = (SendWrapper::new(s), done.ticket(), &ran);
            s.spawn(move |_| (smuggled.yield_now().unwrap(), drop(ticket)).0);
            done.wait(cx).unwrap();
            s.spawn(move |_| same.spawn(move |_| _ = ran.bump()));
        });
        assert_eq!(ran.get(), 1);
    }).unwrap();
});

check!(fn a_background_job_does_not_outlive_the_hosts_scoped_thread_local(jobs in ANY) {
    scoped_tls::scoped_thread_local!(static KEY: Vec<u64>);
    let read = |cx: &Cx| KEY.is_set().then(|| KEY.with(|values| (cx.sleep(ms(5)).unwrap(), values[0]).1));
    let [far, near] = [jobs.background("far"), jobs.background("near").main_thread()].map(|job| job.spawn(read));
    KEY.set(&vec![7; 64], || jobs.pump(ms(0)).unwrap());
    assert_eq!(near.try_take().unwrap().unwrap(), Some(7));
    assert_eq!(jobs.enter(|cx| far.wait(cx)).unwrap().unwrap(), None);
});
