//! A signal against a new waiter, a free, a cancellation and a timeout.

use std::mem::MaybeUninit;
use std::time::Duration;

use super::support::*;
use crate::worker::{FiberView, Snapshot, Snapshotter};
use crate::{
    CancelToken, Cx, ErrorKind, FiberCounter, FiberEvent, FiberMutex, FiberSemaphore, Permit,
    Result, ThisThread,
};

const TIMEOUT: Duration = Duration::from_micros(500);

/// Another thread takes the last count off a counter, which is dropped as soon as `wait` returns.
fn last_count(wait: impl FnOnce(&FiberCounter)) {
    let (mut place, result) = (MaybeUninit::new(FiberCounter::new()), Tracked::new(0));
    let address = place.as_mut_ptr().expose_provenance();
    let counter = || std::ptr::with_exposed_provenance_mut::<FiberCounter>(address);
    // SAFETY: it is dropped only once its count has been paid, and the memory stays.
    unsafe {
        (*counter()).add(1);
        let finish = || {
            result.set(1);
            (*counter()).done();
        };
        beside(finish, || {
            wait(&*counter());
            counter().drop_in_place();
            assert_eq!(result.get(), 1);
        });
    }
}

check!(counter_and_thread, NO_TIMERS, shuttle(2000), loom(12, [4, 6]));
fn counter_and_thread() {
    last_count(|counter| counter.wait(&ThisThread).unwrap());
}

check!(counter_and_job, NO_TIMERS, shuttle(1000), loom(96, [2, 3]));
fn counter_and_job() {
    with_system(builder(1), |jobs| {
        last_count(|counter| jobs.enter(|cx| counter.wait(cx)).unwrap().unwrap());
    });
}

/// One permit is released while `acquire` is being ended by `interrupt`: it is taken or it is left.
fn permit_against(
    interrupt: impl FnOnce() + Send,
    failure: ErrorKind,
    acquire: impl FnOnce(&FiberSemaphore) -> Result<()>,
) {
    let (permits, message) = (FiberSemaphore::new(0), Tracked::new(0));
    let signal = || {
        interrupt();
        message.set(1);
        permits.release(1);
    };
    let taken = beside(signal, || acquire(&permits).map(|()| assert_eq!(message.get(), 1)));
    assert_eq!(permits.available(), usize::from(taken.is_err()));
    assert!(taken.err().is_none_or(|error| error.kind() == failure));
}

check!(timeout_of_a_thread, SHORT_TIMERS, shuttle(2000), loom(12, [3, 5]));
fn timeout_of_a_thread() {
    permit_against(expire_a_timeout, ErrorKind::TimedOut, |permits| {
        permits.acquire_timeout(&ThisThread, TIMEOUT).map(Permit::forget)
    });
}

/// Lets the waiter block, and its time run out.
fn expire_a_timeout() {
    settle();
    pass_time(2 * TIMEOUT);
}

check!(timeout_of_a_job, SHORT_TIMERS, shuttle(1000), loom(96, [2, 3]));
fn timeout_of_a_job() {
    with_system(builder(1), |jobs| {
        permit_against(expire_a_timeout, ErrorKind::TimedOut, |permits| {
            jobs.enter(|cx| permits.acquire_timeout(cx, TIMEOUT).map(Permit::forget))?
        });
    });
}

check!(signal_against_cancel, NO_TIMERS, shuttle(1000), loom(96, [2, 3]));
fn signal_against_cancel() {
    with_system(builder(1), |jobs| {
        let token = CancelToken::new();
        let acquire = |permits: &FiberSemaphore| {
            jobs.cancellable().token(&token).enter(|cx| permits.acquire(cx).map(Permit::forget))?
        };
        permit_against(|| token.cancel(), ErrorKind::Cancelled, acquire);
    });
}

// Whoever sees a cancellation also sees what came before it.
check!(cancel_alone, NO_TIMERS, shuttle(2000), loom(96, [2, 3]));
fn cancel_alone() {
    with_system(builder(1), |jobs| {
        let (token, never, reason) = (CancelToken::new(), FiberEvent::new(), Tracked::new(0));
        let cancel = || {
            reason.set(1);
            token.cancel();
        };
        beside(cancel, || {
            assert!(!token.is_cancelled() || reason.get() == 1);
            let waited = jobs.cancellable().token(&token.child()).enter(|cx| never.wait(cx));
            assert_eq!(
                (waited.unwrap().unwrap_err().kind(), reason.get()),
                (ErrorKind::Cancelled, 1)
            );
        });
    });
}

check!(cancel_of_two_workers, NO_TIMERS, shuttle(2000));
fn cancel_of_two_workers() {
    with_system(builder(2), |jobs| {
        let (token, never, started) = (CancelToken::new(), FiberEvent::new(), Meeting::default());
        let wait = |cx: &Cx| {
            started.arrive();
            started.hold_for(3);
            assert!(never.wait(cx).is_err());
        };
        let cancel = || {
            started.hold_for(2);
            started.arrive();
            token.cancel();
        };
        beside(cancel, || jobs.cancellable().token(&token).enter(|cx| cx.join(wait, wait)))
            .unwrap();
    });
}

// The first waiter queues alone and the others as a wake group, which one leaves as the signal comes.
check!(wake_group, NO_TIMERS, shuttle(2500), loom(128, [1, 2]));
fn wake_group() {
    with_system(builder(1), |jobs| {
        let (token, event, message) = (CancelToken::new(), FiberEvent::new(), Tracked::new(0));
        let signal = || {
            token.cancel();
            message.set(1);
            event.set();
        };
        let wait = |cx: &Cx| event.wait(cx).map(|()| message.get());
        let all = |cx: &Cx| cx.join(wait, |cx| cx.join(|cx| cx.with_token(&token, wait), wait).1);
        let (first, last) = beside(signal, || jobs.enter(all)).unwrap();
        assert_eq!((first.unwrap(), last.unwrap()), (1, 1));
    });
}

// Each of two flags can end the wait, and the job stops listening as the other is set.
check!(two_tokens, NO_TIMERS, shuttle(2000), loom(96, [1, 2]));
fn two_tokens() {
    with_system(builder(1), |jobs| {
        let (outer, inner, never) = (CancelToken::new(), CancelToken::new(), FiberEvent::new());
        let wait = |cx: &Cx| cx.with_token(&inner, |cx| never.wait(cx));
        let cancel = || {
            inner.cancel();
            outer.cancel();
        };
        assert!(beside(cancel, || jobs.cancellable().token(&outer).enter(wait)).unwrap().is_err());
    });
}

check!(mutex, NO_TIMERS, shuttle(1000), loom(96, [1, 2]));
fn mutex() {
    with_system(builder(1), |jobs| {
        let count = FiberMutex::new(Tracked::new(0));
        let in_job = |cx: &Cx| (0..2).for_each(|_| count.lock(cx).unwrap().bump());
        beside(|| count.lock(&ThisThread).unwrap().bump(), || jobs.enter(in_job)).unwrap();
        assert_eq!(count.into_inner().get(), 3);
    });
}

check!(snapshot, NO_TIMERS, shuttle(3000), loom(96, [1, 2]));
fn snapshot() {
    with_system(builder(1), |jobs| {
        let (event, pool) = (FiberEvent::new(), pool_of(jobs));
        let look = || {
            let waiting =
                |all: Snapshot<'_>| all.jobs().filter(FiberView::waits_for_a_signal).count();
            Snapshotter::new(1).with([&*pool].into_iter(), waiting);
            event.set();
        };
        beside(look, || jobs.enter(|cx| event.wait(cx))).unwrap().unwrap();
    });
}

check!(watchdog, ALL_TIMERS, shuttle(300));
fn watchdog() {
    with_system(with_watchdog(2), |jobs| {
        let (locks, holding) = ([FiberMutex::new(()), FiberMutex::new(())], FiberCounter::new());
        holding.add(2);
        let take_both = |cx: &Cx, first: usize| {
            let _first = locks[first].lock(cx)?;
            holding.done();
            holding.wait(cx)?;
            locks[1 - first].lock(cx).map(drop)
        };
        let (a, b) =
            jobs.enter(|cx| cx.join(|cx| take_both(cx, 0), |cx| take_both(cx, 1))).unwrap();
        assert_eq!(a.and(b).unwrap_err().kind(), ErrorKind::Deadlock);
    });
}
