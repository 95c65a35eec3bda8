use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Mutex;
use std::thread;

use engine_jobs::{Cx, ErrorKind, FiberCounter, FiberEvent, JobSystem};

use crate::support::*;

fn join_tree(cx: &Cx, depth: u32) -> u64 {
    if depth == 0 {
        return 1;
    }
    let (left, right) = cx.join(|cx| join_tree(cx, depth - 1), |cx| join_tree(cx, depth - 1));
    left + right
}

fn spawn_tree(cx: &Cx, depth: u32, leaves: &Count) {
    if depth == 0 {
        leaves.bump();
        return;
    }
    let children = FiberCounter::new();
    cx.scope(|s| {
        s.spawn_counted(&children, |cx| spawn_tree(cx, depth - 1, leaves));
        s.spawn(|cx| spawn_tree(cx, depth - 1, leaves));
        children.wait(cx).unwrap();
    });
}

check!(fn trees_reach_every_leaf(jobs in ANY) {
    for _ in 0..20 {
        let leaves = Count::default();
        assert_eq!(jobs.enter(|cx| join_tree(cx, 11)).unwrap(), 2048);
        jobs.enter(|cx| spawn_tree(cx, 10, &leaves)).unwrap();
        assert_eq!(leaves.get(), 1024);
    }
});

check!(fn enter_runs_on_the_calling_thread_with_the_stack_that_is_asked_for(builder: Builder in ANY) {
    let mut jobs = builder.large_stack_size(8 << 20).build().unwrap();
    let caller = Rc::new(thread::current().id());
    let seen = jobs.enter(|cx| {
        use_stack(4 << 20);
        cx.yield_now().unwrap();
        (*caller == thread::current().id(), cx.worker())
    });
    assert_eq!(seen.unwrap(), (true, 0));
});

check!(fn nesting_goes_deeper_than_any_one_stack(jobs in ANY) {
    fn descend(cx: &Cx, depth: u32) -> u32 {
        if depth.is_multiple_of(500) {
            use_stack(200 << 10);
        }
        match depth {
            0 => 0,
            _ if depth.is_multiple_of(2) => cx.join(|cx| descend(cx, depth - 1), |_| ()).0 + 1,
            _ => cx.scope(|s| s.spawn_task(|cx| descend(cx, depth - 1))?.join()).unwrap() + 1,
        }
    }
    assert_eq!(jobs.enter(|cx| descend(cx, 30_000)).unwrap(), 30_000);
});

check!(fn closures_of_any_size_and_alignment_can_be_spawned(jobs in ANY) {
    #[derive(Clone, Copy)]
    #[repr(align(512))]
    struct Aligned(u8);
    let ran = Count::default();
    jobs.enter(|cx| cx.scope(|s| for i in 0..200u8 {
        let (big, aligned, ran) = ([i; 5000], Aligned(i), &ran);
        s.spawn(move |_| {
            let aligned = aligned;
            assert!(big.iter().all(|&byte| byte == aligned.0));
            ran.bump();
        });
    })).unwrap();
    assert_eq!(ran.get(), 200);
});

check!(fn one_job_spawning_many_leaves_uses_every_worker(jobs in SEVERAL) {
    let (workers, used) = (jobs.workers(), Mutex::new(HashSet::new()));
    jobs.enter(|cx| cx.scope(|s| for _ in 0..10_000 {
        s.spawn(|cx| {
            used.lock().unwrap().insert(cx.worker());
            block_until(|| used.lock().unwrap().len() == workers);
        });
    })).unwrap();
    assert_eq!(used.into_inner().unwrap().len(), workers);
});

check!(fn a_wait_never_runs_a_job_that_needs_the_waiter_to_go_on(jobs in ANY) {
    for _ in 0..200 {
        let (first, go) = (FiberCounter::new(), FiberEvent::new());
        jobs.enter(|cx| cx.scope(|s| {
            s.spawn_counted(&first, |_| {});
            s.spawn(|cx| go.wait(cx).unwrap());
            first.wait(cx).unwrap();
            go.set();
        })).unwrap();
        assert_eq!(first.count(), 0);
    }
});

check!(fn a_job_stays_on_its_thread_across_waits(jobs in ANY) {
    thread_local!(static MARK: u8 = const { 0 });
    let address = || MARK.with(|mark| std::ptr::from_ref(mark).addr());
    jobs.enter(|cx| cx.for_each(0..200, |cx, _| {
        let home = Rc::new((thread::current().id(), address()));
        for _ in 0..20 {
            let event = FiberEvent::new();
            cx.join(|cx| event.wait(cx).unwrap(), |_| event.set());
            cx.yield_now().unwrap();
            assert_eq!(*home, (thread::current().id(), address()));
        }
    })).unwrap();
});

check!(fn loops_visit_each_item_once(jobs in ANY) {
    for len in [0, 1, 2, 3, 31, 32, 33, 100, 1000, 100_003].repeat(3) {
        let mut items = vec![0; len];
        let visits: Vec<_> = (0..len + 5).map(|_| Count::default()).collect();
        jobs.enter(|cx| {
            cx.for_each(5..len + 5, |_, i| _ = visits[i].bump());
            cx.for_each_mut(&mut items, |_, i, item| *item += i);
            cx.for_each_chunk_mut(&mut items, |_, first, chunk| {
                chunk.iter_mut().zip(first..).for_each(|(item, i)| *item += i + 1);
            });
        }).unwrap();
        assert!(visits.iter().enumerate().all(|(i, count)| count.get() == usize::from(i >= 5)));
        assert!(items.iter().enumerate().all(|(i, &item)| item == 2 * i + 1));
    }
});

check!(fn loops_nest_and_take_any_range(jobs in ANY) {
    let (mut rows, visits) = (vec![vec![0; 70]; 70], Count::default());
    jobs.enter(|cx| {
        cx.for_each_mut(&mut rows, |cx, y, row| cx.for_each_mut(row, |_, x, cell| *cell = x * y));
        cx.for_each(usize::MAX - 100..usize::MAX, |_, _| _ = visits.bump());
    }).unwrap();
    assert_eq!(rows.concat().iter().sum::<usize>(), (69 * 70 / 2) * (69 * 70 / 2));
    assert_eq!(visits.get(), 100);
});

check!(fn items_of_a_loop_that_was_quick_can_wait_for_each_other(jobs in ANY) {
    let (arrivals, ran) = (FiberCounter::new(), Count::default());
    for waits in [false, false, false, true, false, true] {
        arrivals.add(if waits { 500 } else { 0 });
        jobs.enter(|cx| cx.for_each(0..500, |cx, _| {
            if waits {
                arrivals.done();
                arrivals.wait(cx).unwrap();
            }
            ran.bump();
        })).unwrap();
        assert_eq!(ran.take(), 500);
    }
});

#[test]
fn a_float_sum_is_the_same_on_any_number_of_workers() {
    static SUMS: Mutex<Vec<Vec<u32>>> = Mutex::new(Vec::new());
    with_builders(ANY, |builder| {
        let mut jobs = builder.build().unwrap();
        let mut rng = fastrand::Rng::with_seed(7);
        let values: Vec<f32> = (0..200_000).map(|_| (rng.f32() - 0.5) * 1e6).collect();
        for _ in 0..5 {
            let sum =
                |len| jobs.enter(|cx| cx.reduce(0..len, || 0.0, |_, i| values[i], |a, b| a + b));
            let sums = [0, 1, 77, 5000, 200_000].map(sum).map(|sum| sum.unwrap().to_bits());
            SUMS.lock().unwrap().push(sums.into());
        }
    });
    let sums = SUMS.lock().unwrap();
    assert!(sums.len() == 20 && sums.iter().all(|run| *run == sums[0]));
}

check!(fn a_reduction_keeps_index_order(jobs in ANY) {
    let append = |mut a: Vec<usize>, b| { a.extend::<Vec<_>>(b); a };
    let all = jobs.enter(|cx| cx.reduce(3..9000, Vec::new, |_, i| vec![i], append)).unwrap();
    assert!(all.into_iter().eq(3..9000));
});

check!(fn task_results_are_returned_or_dropped_once(jobs in ANY) {
    let drops = Count::default();
    jobs.enter(|cx| cx.scope(|s| {
        let [joined, dropped, forgotten] =
            [1, 2, 3].map(|n| (n, &drops)).map(|(n, d)| s.spawn_task(move |_| (n, d.on_drop())).unwrap());
        let _ = (dropped, std::mem::ManuallyDrop::new(forgotten));
        assert_eq!(joined.join().unwrap().0, 1);
        let awaited = s.spawn_task(|_| 4).unwrap().join_async();
        assert_eq!(cx.block_on(awaited).unwrap().unwrap(), 4);
    })).unwrap();
    assert_eq!(drops.get(), 3);
});

check!(fn job_locals_survive_waits_and_do_not_leak(jobs in ANY) {
    fn callback() -> Option<usize> {
        Cx::with_current(|cx| {
            cx.yield_now().unwrap();
            cx.local(|&value: &usize| value)
        })?
    }
    jobs.enter(|cx| cx.for_each(0..100, |cx, i| {
        assert_eq!(callback(), None);
        let seen = cx.with_local(&i, |cx| cx.join(|_| callback(), |_| callback()));
        assert_eq!(seen, (Some(i), Some(i)));
    })).unwrap();
});

check!(fn a_call_from_inside_a_job_is_refused(jobs in ANY) {
    let nested = jobs.enter(|_| JobSystem::builder().workers(1).build()?.enter(|_| ())).unwrap();
    assert_eq!(nested.unwrap_err().kind(), ErrorKind::InvalidCall);
});
