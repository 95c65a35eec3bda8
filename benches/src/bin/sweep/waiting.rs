//! Many jobs that wait at once. The times include spawning them.

use std::time::{Duration, Instant};

use anyhow::Result;
use engine_jobs::{
    CancelToken, Cx, FiberAutoResetEvent, FiberCounter, FiberEvent, FiberMutex, FiberSemaphore,
    JobSystem,
};
use fastrand::Rng;

use crate::features::{Feature, counted, expect, in_job, time};

/// A timeout that is never reached.
const HOUR: Duration = Duration::from_secs(3600);
/// A timeout that is.
const MOMENT: Duration = Duration::from_micros(100);

pub const FEATURES: &[Feature] = &[
    Feature::new("contended/counter", |jobs, size| {
        let counter = FiberCounter::new();
        counter.add(1);
        crowd(jobs, size, |cx, _| counter.wait(cx).is_ok(), |_| counter.done())
    }),
    Feature::new("contended/event", event),
    // Needs a kernel that lets a process have this many guarded stacks: Linux 6.13 or later.
    Feature::new("contended/many-fibers", event).at([1000, 10_000, 100_000]),
    Feature::new("contended/auto-reset-event", |jobs, size| {
        let baton = FiberAutoResetEvent::new();
        crowd(jobs, size, |cx, _| baton.wait(cx).map(|()| baton.set()).is_ok(), |_| baton.set())
    }),
    Feature::new("contended/semaphore", |jobs, size| {
        let permits = FiberSemaphore::new(0);
        crowd(jobs, size, |cx, _| permits.acquire(cx).is_ok(), |_| permits.release(4))
    }),
    Feature::new("contended/mutex", |jobs, size| {
        let mutex = FiberMutex::new(0);
        in_job(jobs, |cx| {
            let held = mutex.lock(cx)?;
            let add = |cx: &Cx, _| _ = mutex.lock(cx).map(|mut count| *count += 1);
            with_waiters(cx, size, add, |_| drop(held))?;
            expect(*mutex.lock(cx)?, size)
        })
    }),
    Feature::new("contended/mutex-in-a-loop", |jobs, size| {
        let mutex = FiberMutex::new(0);
        in_job(jobs, |cx| {
            cx.for_each(0..size, |cx, _| _ = mutex.lock(cx).map(|mut count| *count += 1));
            expect(*mutex.lock(cx)?, size)
        })
    })
    .at([1000, 10_000, 100_000]),
    Feature::new("cancel/all-at-once", |jobs, size| {
        let (token, never) = (CancelToken::new(), FiberEvent::new());
        let wait = |cx: &Cx, _| cx.with_token(&token, |cx| never.wait(cx)).is_err();
        crowd(jobs, size, wait, |_| token.cancel())
    }),
    Feature::new("cancel/one-by-one", cancel_one_by_one),
    Feature::new("timed/not-reached", |jobs, size| {
        let event = FiberEvent::new();
        crowd(jobs, size, |cx, _| event.wait_timeout(cx, HOUR).is_ok(), |_| event.set())
    }),
    Feature::new("timed/reached", |jobs, size| {
        let never = FiberEvent::new();
        crowd(jobs, size, |cx, _| never.wait_timeout(cx, MOMENT).is_err(), |_| {})
    }),
    Feature::new("timed/staggered-sleeps", |jobs, size| {
        let nap = |index| MOMENT.mul_f64(Rng::with_seed(index as u64).f64());
        crowd(jobs, size, |cx, index| cx.sleep(nap(index)).is_ok(), |_| {})
    }),
    Feature::new("timed/deadlines", |jobs, size| {
        let never = FiberEvent::new();
        let wait =
            |cx: &Cx, _| cx.with_deadline(Instant::now() + MOMENT, |cx| never.wait(cx).is_err());
        crowd(jobs, size, wait, |_| {})
    }),
    Feature::new("inspect/dump", |jobs, size| {
        let (handle, event, mut dump) = (jobs.handle(), FiberEvent::new(), Ok(Duration::ZERO));
        let release = |_: &Cx| {
            dump = time(|| anyhow::Ok(handle.dump().to_string()));
            event.set();
        };
        crowd(jobs, size, |cx, _| event.wait(cx).is_ok(), release).and(dump)
    }),
];

/// Has `count` children call `wait` with their number, and calls `release` once all have started.
/// Each worker's last child may not have suspended by then.
fn with_waiters(
    cx: &Cx,
    count: usize,
    wait: impl Fn(&Cx, usize) + Sync,
    release: impl FnOnce(&Cx),
) -> Result<()> {
    let (starting, wait) = (&FiberCounter::new(), &wait);
    starting.add(count);
    cx.scope(|s| {
        for index in 0..count {
            s.spawn(move |cx| {
                starting.done();
                wait(cx, index);
            });
        }
        let started = starting.wait(cx);
        release(cx);
        Ok(started?)
    })
}

/// The time of [`with_waiters`], where `wait` says whether it ended as it should.
fn crowd(
    jobs: &mut JobSystem,
    size: usize,
    wait: impl Fn(&Cx, usize) -> bool + Sync,
    release: impl FnOnce(&Cx),
) -> Result<Duration> {
    counted(jobs, size, |cx, tally| {
        with_waiters(cx, size, |cx, index| _ = wait(cx, index).then(|| tally.add(cx)), release)
    })
}

fn event(jobs: &mut JobSystem, size: usize) -> Result<Duration> {
    let event = FiberEvent::new();
    crowd(jobs, size, |cx, _| event.wait(cx).is_ok(), |_| event.set())
}

/// In random order, and each only once the one before has left the queue.
fn cancel_one_by_one(jobs: &mut JobSystem, size: usize) -> Result<Duration> {
    let (parent, never, leaving) = (CancelToken::new(), FiberEvent::new(), FiberCounter::new());
    let tokens = Vec::from_iter((0..size).map(|_| parent.child()));
    let mut order = tokens.clone();
    Rng::with_seed(1).shuffle(&mut order);
    let wait = |cx: &Cx, index: usize| {
        let cancelled = cx.with_token(&tokens[index], |cx| never.wait(cx)).is_err();
        leaving.done();
        cancelled
    };
    let cancel = |cx: &Cx, token: &CancelToken| {
        leaving.add(1);
        token.cancel();
        leaving.wait(cx).expect("nothing cancels this job");
    };
    crowd(jobs, size, wait, |cx| order.iter().for_each(|token| cancel(cx, token)))
}
