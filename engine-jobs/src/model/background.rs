//! Background jobs: their queueing, waking, cancelling and shutdown.

use std::sync::Arc;
use std::time::Duration;

use super::support::*;
use crate::base::atomic::{AtomicU8, Relaxed, spin_until};
use crate::{Cx, FiberEvent, FiberMutex, JobSystem, Priority, Pumped, ThisThread};

/// Waits without making the job urgent, which would wake the workers again.
fn spawn_and_hold(jobs: &JobSystem, job: impl FnOnce(&Cx) + Send + 'static) {
    let ended = Arc::new(Meeting::default());
    let arrival = ended.clone();
    jobs.background("job").spawn(move |cx| {
        job(cx);
        arrival.arrive();
    });
    ended.hold_for(1);
}

check!(submit, NO_TIMERS, shuttle(1500), loom(128, [2, 2]));
fn submit() {
    with_background(builder(1), |jobs| {
        let input = Tracked::new(1);
        spawn_and_hold(jobs, move |_| assert_eq!(input.get(), 1));
    });
}

check!(children, NO_TIMERS, shuttle(1000));
fn children() {
    with_background(builder(2), |jobs| {
        spawn_and_hold(jobs, |cx| {
            let started = Meeting::default();
            cx.join(|_| started.hold_for(1), |_| started.arrive());
        });
    });
}

check!(for_the_caller, NO_TIMERS, shuttle(1500), loom(128, [1, 2]));
fn for_the_caller() {
    with_system(builder(1), |jobs| {
        let (handle, ran) = (jobs.handle(), Arc::new(FiberEvent::new()));
        let signal = ran.clone();
        let submit = || _ = handle.background("job").main_thread().spawn(move |_| signal.set());
        beside(submit, || jobs.enter(|cx| ran.wait(cx))).unwrap().unwrap();
    });
}

// Only the waker makes the relaxed stores visible.
check!(woken_future, NO_TIMERS, shuttle(1500), loom(128, [1, 2]));
fn woken_future() {
    with_background(builder(1), |jobs| {
        let shared = Arc::new((WakerSlot::default(), AtomicU8::new(0), Meeting::default()));
        let ((waker, stage, ended), theirs) = (&*shared, shared.clone());
        jobs.background("future").spawn_future(until(move |waker| {
            theirs.0.put(waker);
            (theirs.1.load(Relaxed) == 2).then(|| theirs.2.arrive()).is_some()
        }));
        for next in 1..=2 {
            let waker = waker.get();
            stage.store(next, Relaxed);
            waker.wake_by_ref();
        }
        ended.hold_for(1);
    });
}

check!(cancelled_future, NO_TIMERS, shuttle(1500), loom(128, [1, 2]));
fn cancelled_future() {
    with_background(builder(1), |jobs| {
        let job = jobs.background("future").spawn_future(std::future::pending::<()>());
        job.cancel();
        assert!(job.wait(&ThisThread).is_err());
    });
}

// A job that is waited for must start, though another holds the one place under the cap.
check!(promotion, NO_TIMERS, shuttle(1500));
fn promotion() {
    with_background(builder(1).max_background(1), |jobs| {
        let outer = jobs.background("outer").priority(Priority::Low).spawn(|cx| {
            cx.handle().background("inner").priority(Priority::Low).spawn(|_| 7).wait(cx)
        });
        assert_eq!(outer.wait(&ThisThread).unwrap().unwrap(), 7);
    });
}

/// A future is queued again just as a thread waits for it, and must then go before a job of higher
/// priority that holds the one thread until the future has ended.
fn promoted_future(wakes_itself: bool) {
    with_background(builder(1), |jobs| {
        let shared = Arc::new((WakerSlot::default(), <[Meeting; 3]>::default()));
        let ((waker, [go, promoted, ended]), theirs, mut polls) = (&*shared, shared.clone(), 0);
        let future = jobs.background("future").spawn_future(until(move |waker| {
            let (slot, [go, _, ended]) = &*theirs;
            polls += 1;
            slot.put(waker);
            go.hold_for(1);
            (wakes_itself && polls == 1).then(|| waker.wake_by_ref());
            (polls == 2).then(|| ended.arrive()).is_some()
        }));
        let waker = waker.get();
        for meeting in 1..=2 {
            let (job, theirs) = (jobs.background("holds").priority(Priority::High), shared.clone());
            job.spawn(move |_| theirs.1[meeting].hold_for(1));
        }
        go.arrive();
        let promote = || _ = future.wait_timeout(&ThisThread, Duration::ZERO);
        if wakes_itself {
            promote();
        } else {
            settle();
            beside(|| waker.wake_by_ref(), promote);
        }
        promoted.arrive();
        ended.hold_for(1);
    });
}

check!(promotion_against_a_wake, NO_TIMERS, shuttle(2000));
fn promotion_against_a_wake() {
    promoted_future(false);
}

check!(promotion_against_a_yield, NO_TIMERS, shuttle(3000));
fn promotion_against_a_yield() {
    promoted_future(true);
}

check!(submit_against_shutdown, SHORT_TIMERS, shuttle(1500));
fn submit_against_shutdown() {
    let jobs = builder(1).build().unwrap();
    let handle = jobs.handle();
    let submit = || {
        let job = handle.background("waits").spawn(|cx| FiberEvent::new().wait(cx));
        let future = handle.background("future").spawn_future(std::future::pending::<()>());
        assert!(job.wait(&ThisThread).flatten().is_err() && future.wait(&ThisThread).is_err());
    };
    beside(submit, || drop(jobs));
}

// The lock is reserved for the background job, and the frame's job takes it first.
check!(shared_mutex, NO_TIMERS, shuttle(2500), loom(192, [1, 2]));
fn shared_mutex() {
    with_background(builder(1), |jobs| {
        let count = Arc::new(FiberMutex::new(Tracked::new(0)));
        let (held, theirs) = (count.lock(&ThisThread).unwrap(), count.clone());
        let job = jobs.background("loader").spawn(move |cx| theirs.lock(cx).unwrap().bump());
        drop(held);
        jobs.enter(|cx| count.lock(cx).unwrap().bump()).unwrap();
        job.wait(&ThisThread).unwrap();
        assert_eq!(count.lock(&ThisThread).unwrap().get(), 2);
    });
}

check!(pump_in_lockstep, NO_TIMERS, shuttle(1500), loom(128, [1, 2]));
fn pump_in_lockstep() {
    with_system(builder(1), |jobs| {
        let turns = Arc::new(Tracked::new(0));
        let theirs = turns.clone();
        let job = move |cx: &Cx| (0..2).for_each(|_| (theirs.bump(), _ = cx.yield_now()).1);
        unexplored(|| jobs.background("steps").spawn(job));
        for expected in 1..=2 {
            assert_eq!(
                (jobs.pump(Duration::ZERO).unwrap(), turns.get()),
                (Pumped::MoreToDo, expected)
            );
        }
    });
}

// `Blocked` is given only once the threads have done all that they can.
check!(pump_beside_threads, NO_TIMERS, shuttle(1500));
fn pump_beside_threads() {
    with_background(builder(2), |jobs| {
        let turns = Arc::new(AtomicU8::new(0));
        let theirs = turns.clone();
        jobs.background("waits").spawn(move |cx| {
            cx.yield_now().unwrap();
            theirs.store(1, Relaxed);
            FiberEvent::new().wait(cx)
        });
        spin_until(|| jobs.pump(Duration::ZERO).unwrap() == Pumped::Blocked);
        assert_eq!(turns.load(Relaxed), 1);
    });
}
