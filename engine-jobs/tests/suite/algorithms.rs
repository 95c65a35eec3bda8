//! Per-worker values, loops over iterators, filtering and sorting.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::Mutex;
use std::thread;

use engine_jobs::{Cx, FiberEvent, FrameGraph, JobSystem, PerWorker, ThisThread};

use crate::support::*;

/// Panics without a message on the terminal.
fn fail() -> ! {
    resume_unwind(Box::new("on purpose"))
}

fn fails(f: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(f)).is_err_and(|it| it.downcast_ref() == Some(&"on purpose"))
}

fn drain_sorted(lists: &mut PerWorker<Vec<usize>>) -> Vec<usize> {
    let mut all: Vec<_> = lists.iter_mut().flat_map(|list| list.drain(..)).collect();
    all.sort_unstable();
    all
}

/// Fails if anything else changes the list while it is lent.
fn record_across(cx: &Cx, lists: &PerWorker<Vec<usize>>, index: usize, between: impl FnOnce()) {
    lists.with(cx, |list| {
        let len = list.len();
        between();
        assert_eq!(list.len(), len);
        list.push(index);
    });
}

check!(fn a_workers_value_is_lent_once_across_nested_loops_and_waits(jobs in ANY) {
    let mut lists = PerWorker::default();
    for _ in 0..20 {
        let outer = |cx: &Cx, row: usize| record_across(cx, &lists, row * 10, || {
            cx.for_each(1..10, |cx, column| record_across(cx, &lists, row * 10 + column, || {
                (column % 3 == 0).then(|| cx.yield_now().unwrap());
            }));
        });
        jobs.enter(|cx| cx.for_each(0..30, outer)).unwrap();
        assert_eq!(drain_sorted(&mut lists), Vec::from_iter(0..300));
    }
});

check!(fn per_worker_values_survive_a_panic_and_are_reused(jobs in ANY) {
    let (made, dropped, workers) = (Count::default(), Count::default(), jobs.workers());
    let mut values = PerWorker::new(|| (made.bump(), dropped.on_drop(), 0));
    assert_eq!(values.iter_mut().count(), 0);
    for _ in 0..3 {
        let nested = |cx: &Cx| values.with(cx, |outer| values.with(cx, |inner| {
            (outer.2, inner.2) = (outer.2 + 1, inner.2 + 10);
            fail()
        }));
        assert!(jobs.enter(|cx| fails(|| nested(cx))).unwrap());
    }
    assert_eq!(values.iter_mut().map(|value| value.2).sum::<u32>(), 33);
    assert_eq!((made.get(), dropped.get()), (workers + 1, 0));
    drop(values);
    assert_eq!(dropped.get(), workers + 1);
});

check!(fn two_systems_and_background_threads_share_per_worker_values(jobs in ANY) {
    fn record(cx: &Cx, lists: &PerWorker<Vec<usize>>, part: usize) {
        let range = part * 2000..(part + 1) * 2000;
        cx.for_each(range, |cx, index| record_across(cx, lists, index, || burn(ms(1) / 1000)));
    }
    let mut lists = std::sync::Arc::new(PerWorker::default());
    // The slots are first made for a frame, which has fewer numbers than the others need.
    jobs.enter(|cx| record(cx, &lists, 0)).unwrap();
    let shared = lists.clone();
    let background = jobs.background("record").spawn(move |cx| (record(cx, &shared, 1), drop(shared)).1);
    thread::scope(|s| {
        let other = || JobSystem::builder().workers(4).build()?.enter(|cx| record(cx, &lists, 2));
        s.spawn(move || other().unwrap());
        jobs.enter(|cx| record(cx, &lists, 3)).unwrap();
    });
    background.wait(&ThisThread).unwrap();
    assert_eq!(drain_sorted(std::sync::Arc::get_mut(&mut lists).unwrap()), Vec::from_iter(0..8000));
});

fn visit_each<const PADDING: usize>(cx: &Cx, len: usize) {
    let (mut visits, ends) = (vec![0; len], Rc::new(Cell::new(0)));
    let mut items = visits.iter_mut().map(|visits| (visits, [7u8; PADDING]));
    // It is not `Send`, and counts how often it is asked past its end.
    let items = std::iter::from_fn(|| items.next().or_else(|| (ends.update(|n| n + 1), None).1));
    cx.for_each_in(items, |_, (visits, padding)| *visits += usize::from(padding == [7; PADDING]));
    assert_eq!((visits, ends.get()), (vec![1; len], 1));
}

check!(fn an_iterators_items_run_once_each_at_any_size(builder: Builder in ANY) {
    let workers = builder.build().unwrap().workers();
    for builder in [JobSystem::builder(), JobSystem::builder().max_jobs(2)] {
        let mut jobs = builder.workers(workers).build().unwrap();
        for len in (0..70).chain([1000, 20_000]) {
            let sizes = [visit_each::<0>, visit_each::<30>, visit_each::<3000>];
            jobs.enter(|cx| sizes.iter().for_each(|visit| visit(cx, len))).unwrap();
        }
    }
});

check!(fn an_iterator_is_not_pulled_far_ahead(jobs in ANY) {
    let (done, most_ahead, workers) = (Count::default(), Cell::new(0), jobs.workers());
    let items = (0..50_000).inspect(|pulled| most_ahead.update(|it| it.max(pulled - done.get())));
    let slow = |_: &Cx, _| _ = (burn(ms(1) / 1000), done.bump());
    jobs.enter(|cx| cx.for_each_in(items, slow)).unwrap();
    assert_eq!(done.get(), 50_000);
    assert!(most_ahead.get() < 200 * workers, "{} items ahead", most_ahead.get());
});

check!(fn a_few_heavy_items_get_a_worker_each(jobs in SEVERAL) {
    let (started, workers) = (Count::default(), jobs.workers());
    let meet = |_: &Cx, _| (started.bump(), block_until(|| started.get() == workers)).1;
    jobs.enter(|cx| cx.for_each_in(0..workers, meet)).unwrap();
    assert_eq!(started.get(), workers);
});

check!(fn a_panic_ends_an_endless_iterator_and_drops_each_item_once(jobs in ANY) {
    let (made, dropped) = (Count::default(), Count::default());
    for bad in [0, 3, 40, 5000] {
        let items = || std::iter::repeat_with(|| (made.bump(), dropped.on_drop()));
        let in_body = |cx: &Cx| cx.for_each_in(items(), |_, item| if item.0 == bad { fail() });
        let in_iterator = |cx: &Cx| {
            cx.for_each_in(items().inspect(|item| if item.0 == bad { fail() }), |_, _| {});
        };
        for run in [&in_body as &dyn Fn(&Cx), &in_iterator] {
            assert!(jobs.enter(|cx| fails(|| run(cx))).unwrap());
            assert_eq!(made.take(), dropped.take());
        }
    }
});

check!(fn items_may_nest_loops_and_wait(jobs in ANY) {
    let (go, sum) = (FiberEvent::new(), Mutex::new(0));
    let row = |cx: &Cx, len: usize| {
        go.wait(cx).unwrap();
        let mut odd = Vec::new();
        cx.filter_map_into(0..len, &mut odd, |cx, index| {
            (index % 16 == 0).then(|| cx.yield_now().unwrap());
            (index % 2 == 1).then(|| cx.reduce(0..index, || 0, |_, _| 1, |a, b| a + b))
        });
        assert_eq!(odd, Vec::from_iter((1..len).step_by(2)));
        cx.for_each_in(odd, |_, value| *sum.lock().unwrap() += value);
    };
    let release = |cx: &Cx| (cx.sleep(ms(2)).unwrap(), go.set()).1;
    jobs.enter(|cx| cx.join(|cx| cx.for_each_in(0..150, row), release)).unwrap();
    assert_eq!(sum.into_inner().unwrap(), (0..150).map(|len| len / 2 * (len / 2)).sum::<usize>());
});

check!(fn a_threads_lock_may_be_held_across_each_of_them(jobs in ANY) {
    let (shared, items, mut graph) = (Mutex::new(Vec::new()), Count::default(), FrameGraph::new());
    for _ in 0..8 {
        graph.job("holder").run(|cx| {
            cx.yield_now().unwrap();
            let mut held = shared.lock().unwrap();
            cx.filter_map_into(0..5000, &mut held, |_, i| (i % 5 > 0).then_some(i * 7919 % 5000));
            cx.sort_unstable_by(&mut held, usize::cmp);
            assert!(held.is_sorted());
            cx.for_each_in(held.chunks(40), |_, _| _ = (burn(ms(1) / 500), items.bump()));
        });
    }
    let mut frame = graph.compile().unwrap();
    (0..20).for_each(|_| jobs.run(&mut frame, &mut ()).unwrap());
    assert_eq!(items.get(), 20 * 8 * 100);
});

check!(fn filtering_keeps_the_order_and_the_storage(jobs in ANY) {
    let (mut random, mut out) = (fastrand::Rng::with_seed(1), Vec::with_capacity(20_000));
    let (storage, mut units) = (out.as_ptr(), Vec::new());
    for round in 0..200 {
        let (start, len) = (random.usize(..1000), random.usize(..[4, 200, 20_000][round % 3]));
        let percent = [0, 2, 50, 100][round % 4];
        let kept: Vec<_> = (0..len).map(|_| random.u8(..100) < percent).collect();
        let map = |index: usize| kept[index - start].then(|| index.to_string());
        jobs.enter(|cx| {
            cx.filter_map_into(start..start + len, &mut out, |_, index| map(index));
            cx.filter_map_into(0..len, &mut units, |_, index| kept[index].then_some(()));
        }).unwrap();
        assert_eq!(out, Vec::from_iter((start..start + len).filter_map(map)), "round {round}");
        assert_eq!((out.as_ptr(), units.len()), (storage, out.len()));
    }
});

check!(fn a_panic_in_a_filter_drops_each_value_once(jobs in ANY) {
    let (mut random, made) = (fastrand::Rng::with_seed(2), Count::default());
    let drops: Vec<_> = (0..3001).map(|_| Count::default()).collect();
    for _ in 0..100 {
        let bad = [random.usize(..3000), random.usize(..6000)];
        let mut out = vec![drops[made.bump()].on_drop()];
        let map = |_: &Cx, index| match bad.contains(&index) {
            true => fail(),
            false => (index % 3 > 0).then(|| drops[made.bump()].on_drop()),
        };
        assert!(jobs.enter(|cx| fails(|| cx.filter_map_into(0..3000, &mut out, map))).unwrap());
        assert!(out.is_empty());
        let made = made.take();
        assert!(drops.iter().enumerate().all(|(nth, it)| it.take() == usize::from(nth < made)));
    }
});

/// Keys in each of several patterns, paired with their places.
fn patterns(len: usize) -> impl Iterator<Item = Vec<(usize, usize)>> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..10).map(move |pattern| {
        let key = |i: usize| match pattern {
            0 => random.usize(..),
            1 => i,
            2 => len - i,
            3 => 0,
            4 => random.usize(..4),
            5 => (len - i) / 3,
            6 => i.min(len - i),
            7 => i % 64,
            8 => (i + 1) % len,
            _ => random.usize(..len) * usize::from(random.u8(..) < 8),
        };
        (0..len).map(key).zip(0..).collect()
    })
}

check!(fn a_sort_is_quick_and_the_same_on_any_number_of_workers(jobs in SEVERAL) {
    let mut alone = JobSystem::builder().workers(1).build().unwrap();
    for len in [0, 1, 2, 1024, 1025, 5000, 32_770, 140_001] {
        for (pattern, input) in patterns(len).enumerate() {
            let (mut items, mut same, calls) = (input.clone(), input.clone(), Count::default());
            jobs.enter(|cx| cx.sort_unstable_by(&mut items, |a, b| a.0.cmp(&b.0))).unwrap();
            let counted = |a: &(usize, _), b: &(usize, _)| (calls.bump(), a.0.cmp(&b.0)).1;
            alone.enter(|cx| cx.sort_unstable_by(&mut same, counted)).unwrap();
            let case = format!("pattern {pattern}, {len} items");
            assert!(items == same && items.is_sorted_by_key(|item| item.0), "{case}");
            assert!(calls.get() <= 2 * len * (len + 1).ilog2() as usize, "{case}");
            items.sort_by_key(|item| item.1);
            assert!(items == input, "{case}");
        }
    }
});

check!(fn a_sort_that_goes_wrong_keeps_every_item(jobs in ANY) {
    let input = patterns(40_000).next().unwrap();
    let is_whole = |mut items: Vec<(usize, usize)>| {
        items.sort_by_key(|item| item.1);
        items == input
    };
    for bad in [0, 20, 9000, 100_000] {
        let (mut items, calls) = (input.clone(), Count::default());
        let compare = |a: &(usize, usize), b: &_| if calls.bump() == bad { fail() } else { a.cmp(b) };
        assert!(jobs.enter(|cx| fails(|| cx.sort_unstable_by(&mut items, compare))).unwrap());
        assert!(is_whole(items));
    }
    // This is no order at all, so the sort is free to panic.
    let mut items = input.clone();
    let _ = jobs.enter(|cx| cx.sort_unstable_by(&mut items, |a, b| ((a.0 ^ b.0) % 3).cmp(&1)));
    assert!(is_whole(items));
});
