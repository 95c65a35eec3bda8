//! Joins that keep their thread, and what makes them give it up.

use super::support::*;
use crate::jobs::split::{Blocks, Split};
use crate::{CancelToken, Cx, FiberEvent, FrameGraph, PerWorker};

// The parent must take a grandchild back from the thief, which is held until that has run.
check!(helps_its_thief, SHORT_TIMERS, shuttle(2000), loom(128, [1, 1]));
fn helps_its_thief() {
    with_system(builder(2), |jobs| {
        let ([stolen, helped], count) = (<[Meeting; 2]>::default(), Tracked::new(0));
        let child = |cx: &Cx| {
            stolen.arrive();
            count.bump();
            cx.join(|_| helped.hold_for(1), |_| (count.bump(), helped.arrive()));
        };
        jobs.enter(|cx| cx.join(|_| stolen.hold_for(1), child)).unwrap();
        assert_eq!(count.get(), 2);
    });
}

// With no timer, only the child's wait can get the parent to let the other job onto its thread.
check!(suspends_with_its_child, NO_TIMERS, shuttle(2500), loom(192, [1, 2]));
fn suspends_with_its_child() {
    with_system(builder(2).shuffle(0), |jobs| {
        let (stolen, go, mut graph) = (Meeting::default(), FiberEvent::new(), FrameGraph::new());
        let child = |cx: &Cx| (stolen.arrive(), go.wait(cx).unwrap());
        graph.job("parent").main_thread().run(|cx| _ = cx.join(|_| stolen.hold_for(1), child));
        graph.job("other").main_thread().run(|_| go.set());
        jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    });
}

check!(child_spawns_a_sibling, SHORT_TIMERS, shuttle(2000), loom(128, [1, 1]));
fn child_spawns_a_sibling() {
    with_system(builder(2), |jobs| {
        let count = Tracked::new(0);
        let parent = |cx: &Cx| {
            cx.scope(|s| s.spawn(|_| (count.bump(), s.spawn(|_| count.bump())).1));
            count.get()
        };
        assert_eq!(jobs.enter(parent).unwrap(), 2);
    });
}

// The scope's first future comes just as the parent suspends, which must then be open to the token.
check!(child_spawns_a_future, NO_TIMERS, shuttle(4000));
fn child_spawns_a_future() {
    with_system(builder(2), |jobs| {
        let (token, stolen) = (CancelToken::new(), Meeting::default());
        let parent = |cx: &Cx| {
            cx.scope(|s| {
                s.spawn(|cx| {
                    stolen.arrive();
                    cx.yield_now().unwrap();
                    s.spawn_future(async {
                        (token.cancel(), std::future::pending::<()>().await).1
                    });
                });
                stolen.hold_for(1);
            });
        };
        jobs.cancellable().token(&token).enter(parent).unwrap_err();
    });
}

check!(sealed_wait, NO_TIMERS, shuttle(1500), loom(96, [1, 2]));
fn sealed_wait() {
    with_system(builder(1), |jobs| {
        let (event, message) = (FiberEvent::new(), Tracked::new(0));
        let wait = |_: &Cx| Cx::with_current(|cx| event.wait(cx).map(|()| message.get()));
        let seen = beside(|| (message.set(1), event.set()).1, || jobs.enter(wait));
        assert_eq!(seen.unwrap().unwrap().unwrap(), 1);
    });
}

// The right half starts where the left ended if it finds that out in time, and in its own place if not.
check!(filtered_halves, SHORT_TIMERS, shuttle(300));
fn filtered_halves() {
    with_system(builder(2), |jobs| {
        let (mut odd, mut calls) = (Vec::new(), PerWorker::new(|| 0));
        let keep = |cx: &Cx, index: usize| {
            calls.with(cx, |calls| *calls += 1);
            (index % 2 == 1).then_some(index)
        };
        jobs.enter(|cx| cx.filter_map_into(0..6, &mut odd, keep)).unwrap();
        assert_eq!((odd, calls.iter_mut().map(|calls| *calls).sum()), (vec![1, 3, 5], 6));
    });
}

// Wherever the caller has got to when the rest is taken, each item is run by one of the two.
check!(running_piece_is_split, SHORT_TIMERS, shuttle(1000), loom(128, [1, 1]));
fn running_piece_is_split() {
    with_system(builder(2), |jobs| {
        let (stolen, runs) = (Meeting::default(), [(); 3].map(|()| Tracked::new(0)));
        let split = Split::new(&(0..runs.len()));
        let first = |_: &Cx| {
            stolen.hold_for(1);
            Blocks::up_to(&split, 0..runs.len(), 1).flatten().for_each(|item| runs[item].bump());
        };
        let second = |_: &Cx| {
            stolen.arrive();
            split.take_rest(|| true).for_each(|item| runs[item].bump());
        };
        jobs.enter(|cx| cx.join(first, second)).unwrap();
        assert!(runs.iter().all(|runs| runs.get() == 1));
    });
}
