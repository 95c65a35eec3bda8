//! Tasks, their wakers, wake groups and gates.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::support::*;
use crate::base::atomic::{AtomicU8, Relaxed};
use crate::{CancelToken, Cx, FiberCounter, FiberEvent, FiberSemaphore, FrameGraph};

check!(dropped_future, NO_TIMERS, shuttle(2000), loom(12, [3, 4]));
fn dropped_future() {
    let (permits, message) = (FiberSemaphore::new(0), Tracked::new(0));
    let signal = || {
        message.set(1);
        permits.release(1);
    };
    beside(signal, || {
        let (mut acquire, mut task) =
            (pin!(permits.acquire_async()), Context::from_waker(Waker::noop()));
        if let Some(_permit) = (0..2).map(|_| acquire.as_mut().poll(&mut task)).find(Poll::is_ready)
        {
            assert_eq!(message.get(), 1);
        }
    });
    assert_eq!(permits.available(), 1);
}

/// Another thread wakes a child twice. Only the waker makes its relaxed stores visible.
fn woken_child(workers: usize) {
    with_system(builder(workers), |jobs| {
        let (waker, stage, polls) = (WakerSlot::default(), AtomicU8::new(0), Tracked::new(0));
        let wake = || {
            for next in 1..=2 {
                let waker = waker.get();
                stage.store(next, Relaxed);
                waker.wake_by_ref();
            }
        };
        let child = until(|ours| {
            polls.bump();
            waker.put(ours);
            stage.load(Relaxed) == 2
        });
        beside(wake, || jobs.enter(|cx| cx.scope(|s| s.spawn_future(child)))).unwrap();
        assert!(polls.get() <= 3);
    });
}

check!(task, NO_TIMERS, shuttle(2000), loom(128, [2, 2]));
fn task() {
    woken_child(1);
}

check!(task_between_workers, NO_TIMERS, shuttle(1500));
fn task_between_workers() {
    woken_child(2);
}

// The waker's thread takes the task over, with nothing else to order it after the poll.
check!(task_hands_over, NO_TIMERS, shuttle(1500));
fn task_hands_over() {
    with_system(builder(2), |jobs| {
        let (waker, polls) = (WakerSlot::default(), Tracked::new(0));
        let child = until(|ours| {
            waker.put(ours);
            polls.bump();
            polls.get() == 2
        });
        let parent = |cx: &Cx| {
            cx.scope(|s| {
                s.spawn_future(child);
                waker.get().wake_by_ref();
            });
        };
        jobs.enter(parent).unwrap();
    });
}

/// Children wait for an event in wake groups, of which a worker has one in a model.
fn grouped(children: usize, is_cancelled: bool) {
    with_system(builder(2), |jobs| {
        let (event, token, message) = (FiberEvent::new(), CancelToken::new(), Tracked::new(0));
        let (polled, seen) = (Meeting::default(), [(); 3].map(|()| Tracked::new(0)));
        let signal = || {
            polled.hold_for(1);
            is_cancelled.then(|| token.cancel());
            message.set(1);
            event.set();
        };
        let parent = |cx: &Cx| {
            cx.scope(|s| {
                for seen in &seen[..children] {
                    s.spawn_future(async {
                        polled.arrive();
                        event.wait_async().await;
                        seen.set(message.get());
                    });
                }
                is_cancelled.then(|| polled.hold_for(1));
            });
        };
        let result = beside(signal, || jobs.cancellable().token(&token).enter(parent));
        assert_eq!(seen[..children].iter().all(|seen| seen.get() == 1), result.is_ok());
        assert!(result.is_ok() || is_cancelled);
    });
}

check!(wake_group, NO_TIMERS, shuttle(1000), loom(128, [1, 1]));
fn wake_group() {
    with_system(builder(2), |jobs| {
        let (event, polled, message) = (FiberEvent::new(), Meeting::default(), Tracked::new(0));
        let child = || async {
            polled.arrive();
            event.wait_async().await;
            assert_eq!(message.get(), 1);
        };
        let parent = |cx: &Cx| {
            cx.scope(|s| {
                (0..2).for_each(|_| s.spawn_future(child()));
                polled.hold_for(1);
                message.set(1);
                event.set();
            });
        };
        jobs.enter(parent).unwrap();
    });
}

check!(several_groups, NO_TIMERS, shuttle(1000));
fn several_groups() {
    grouped(3, false);
}

check!(group_against_cancel, NO_TIMERS, shuttle(1500));
fn group_against_cancel() {
    grouped(2, true);
}

// The last of a task's wakers frees it, whether that is dropped or woken.
check!(waker_outlives_its_future, NO_TIMERS, shuttle(2000), loom(96, [2, 3]));
fn waker_outlives_its_future() {
    with_system(builder(1), |jobs| {
        let (wakers, taken) = (std::sync::Mutex::new(Vec::new()), Meeting::default());
        let future = until(|ours| {
            wakers.lock().unwrap().extend([ours.clone(), ours.clone()]);
            taken.arrive();
            true
        });
        let end = || {
            taken.hold_for(1);
            let mut wakers = std::mem::take(&mut *wakers.lock().unwrap());
            wakers.drain(..Model::rng().usize(..=2)).for_each(Waker::wake);
        };
        beside(end, || jobs.enter(|cx| cx.block_on(future))).unwrap().unwrap();
    });
}

// Nothing ever wakes the child, so the scope must drop it.
check!(abandoned_child, NO_TIMERS, shuttle(1500));
fn abandoned_child() {
    with_system(builder(2), |jobs| {
        let token = CancelToken::new();
        let parent = |cx: &Cx| cx.scope(|s| s.spawn_future(std::future::pending()));
        beside(|| token.cancel(), || jobs.cancellable().token(&token).enter(parent)).unwrap_err();
    });
}

check!(gate_against_cancel, NO_TIMERS, shuttle(1000), loom(128, [1, 2]));
fn gate_against_cancel() {
    with_system(builder(1), |jobs| {
        let (upload, token) = (FiberCounter::new(), CancelToken::new());
        let (ticket, data, mut graph) = (upload.ticket(), Tracked::new(0), FrameGraph::new());
        let gate = graph.job("upload").gate(&upload);
        graph.job("draw").after(gate).run(|_| data.bump());
        let finish = || {
            data.bump();
            drop(ticket);
            token.cancel();
        };
        let mut frame = graph.compile().unwrap();
        let result = beside(finish, || jobs.cancellable().token(&token).run(&mut frame, &mut ()));
        assert_eq!(data.get(), 1 + usize::from(result.is_ok()));
    });
}
