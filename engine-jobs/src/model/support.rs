use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

pub(super) use crate::base::model::thread::{Meeting, beside};
pub(super) use crate::base::model::{Model, Tracked, pass_time, settle, unexplored};
use crate::base::model::{now, thread};
use crate::worker::Pool;
use crate::{Builder, JobSystem, ThisThread};

/// Every wake-up must come from another thread.
pub(super) const NO_TIMERS: Duration = Duration::ZERO;
/// The watcher gets up, and short timeouts expire.
pub(super) const SHORT_TIMERS: Duration = Duration::from_millis(2);
pub(super) const ALL_TIMERS: Duration = Duration::from_secs(60);

/// Declares the tests of a scenario: the longest timer that goes off; shuttle's runs; and loom's
/// words, and its bounds on preemptions in a quick run and in a deep one.
macro_rules! check {
    (
        $name:ident, $timers:expr, shuttle($runs:expr)
        $(, $loom:ident($words:expr, $bounds:expr))*
    ) => {
        mod $name {
            use super::*;

            const MODEL: Model = Model { longest_timer: $timers, words: 0, scenario: super::$name };

            #[test]
            fn shuttle() {
                MODEL.on_shuttle($runs);
            }

            $(#[test]
            fn $loom() {
                let fences_all = stringify!($loom) != "loom_self_fencing";
                Model { words: $words, ..MODEL }.on_loom($bounds, fences_all);
            })*
        }
    };
}
pub(super) use check;

/// Small settings and no watchdog, which would make up for a lost wake-up.
pub(super) fn builder(workers: usize) -> Builder {
    with_watchdog(workers).spawn_with(|spec| {
        spec.worker().is_some().then(|| thread::spawn(|| spec.run()));
        Ok(())
    })
}

pub(super) fn with_watchdog(workers: usize) -> Builder {
    let small = JobSystem::builder().max_fibers(32).max_jobs(32).max_large_stacks(8);
    let small = small.stack_size(64 << 10).large_stack_size(64 << 10).scratch_size(0);
    small.workers(workers).spawn_with(|spec| {
        thread::spawn(|| spec.run());
        Ok(())
    })
}

pub(super) fn with_system(builder: Builder, scenario: impl FnOnce(&mut JobSystem)) {
    let mut jobs = unexplored(|| builder.build().unwrap());
    stir(&jobs);
    scenario(&mut jobs);
    unexplored(|| drop(jobs));
}

/// With the background threads started, and running free.
pub(super) fn with_background(builder: Builder, scenario: impl FnOnce(&mut JobSystem)) {
    with_system(builder, |jobs| {
        unexplored(|| jobs.background("first").spawn(|_| ()).wait(&ThisThread).unwrap());
        scenario(jobs);
    });
}

/// Leaves the workers just woken, so that what follows races with their going back to sleep.
pub(super) fn stir(jobs: &JobSystem) {
    unexplored(|| {
        settle();
        jobs.expect_frame_at(now() - Duration::from_secs(1));
    });
}

pub(super) fn pool_of(jobs: &mut JobSystem) -> Arc<Pool> {
    unexplored(|| jobs.enter(|cx| cx.0.pool().clone()).unwrap())
}

/// A future that is ready once `poll` says so.
pub(super) async fn until(mut poll: impl FnMut(&Waker) -> bool) {
    std::future::poll_fn(|task| if poll(task.waker()) { Poll::Ready(()) } else { Poll::Pending })
        .await;
}

/// Passes a waker to another thread, with no ordering that could stand in for the waker's own.
#[derive(Default)]
pub(super) struct WakerSlot(std::sync::OnceLock<Waker>, Meeting);

impl WakerSlot {
    pub fn put(&self, waker: &Waker) {
        self.0.get_or_init(|| waker.clone());
        self.1.arrive();
    }

    pub fn get(&self) -> &Waker {
        self.1.hold_for(1);
        self.0.get().unwrap()
    }
}
