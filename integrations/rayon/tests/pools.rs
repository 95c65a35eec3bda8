//! rayon outside any job, and pools that a program builds.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;
use std::{panic, thread};

use engine_jobs::JobSystem;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

/// Fails instead of hanging.
fn within_a_minute(test: impl FnOnce() + Send + 'static) {
    let (done, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || (test(), drop(done)));
    assert_ne!(ended.recv_timeout(Duration::from_secs(60)), Err(mpsc::RecvTimeoutError::Timeout));
    thread.join().unwrap();
}

fn with_builders(test: fn(ThreadPoolBuilder, usize)) {
    for threads in [1, 2, 5] {
        within_a_minute(move || test(ThreadPoolBuilder::new().num_threads(threads), threads));
    }
}

#[test]
fn only_work_outside_a_job_needs_the_global_pool() {
    within_a_minute(|| {
        let sum = || (0..1000).into_par_iter().sum::<u32>();
        assert_eq!(JobSystem::new().unwrap().enter(|_| sum()).unwrap(), 499_500);
        ThreadPoolBuilder::new().num_threads(3).build_global().unwrap();
        assert!(ThreadPoolBuilder::new().build_global().is_err());
        assert_eq!(
            (sum(), rayon::current_num_threads(), rayon::current_thread_index()),
            (499_500, 3, None)
        );
        let (here, mut there) = (thread::current().id(), None);
        rayon::in_place_scope(|scope| {
            assert_eq!(thread::current().id(), here);
            scope.spawn(|scope| scope.spawn(|_| there = rayon::current_thread_index()));
        });
        assert!(there.unwrap() < 3);
    });
}

#[test]
fn a_pool_has_its_own_threads_even_for_a_job() {
    with_builders(|builder, threads| {
        let pool = builder.thread_name(|index| format!("own {index}")).build().unwrap();
        let names = || pool.broadcast(|_| thread::current().name().map(String::from).unwrap());
        let expected: Vec<_> = (0..threads).map(|index| format!("own {index}")).collect();
        assert_eq!(names(), expected);
        assert_eq!(JobSystem::new().unwrap().enter(|_| names()).unwrap(), expected);
        assert_eq!(pool.install(|| pool.install(rayon::current_num_threads)), threads);
        let panicked =
            panic::catch_unwind(panic::AssertUnwindSafe(|| pool.install(|| panic::panic_any(7))));
        assert_eq!(panicked.unwrap_err().downcast_ref(), Some(&7));
    });
}

#[test]
fn a_dropped_pool_finishes_its_tasks_and_ends_its_threads() {
    with_builders(|builder, threads| {
        let ((ran, runs), (exited, exits)) = (mpsc::channel(), mpsc::channel());
        let panicked = ran.clone();
        let builder = builder.panic_handler(move |_| panicked.send(100).unwrap());
        let pool = builder.exit_handler(move |index| exited.send(index).unwrap()).build().unwrap();
        pool.spawn(|| panic::resume_unwind(Box::new(())));
        for ran in std::iter::repeat_n(ran, 20) {
            pool.spawn(move || rayon::spawn(move || ran.send(1).unwrap()));
        }
        drop(pool);
        assert_eq!(runs.iter().take(21).sum::<u32>(), 120);
        assert_eq!(exits.iter().take(threads).collect::<HashSet<_>>(), (0..threads).collect());
    });
}

#[test]
fn scoped_threads_run_inside_their_wrapper() {
    with_builders(|builder, threads| {
        let ended = AtomicUsize::new(0);
        let wrapper = |thread: rayon::ThreadBuilder| {
            thread.run();
            ended.fetch_add(1, Relaxed);
        };
        assert_eq!(builder.build_scoped(wrapper, |pool| pool.join(|| 1, || 2)).unwrap(), (1, 2));
        assert_eq!(ended.into_inner(), threads);
    });
}

#[test]
fn a_thread_that_does_not_start_is_an_error() {
    with_builders(|builder, _| {
        let error = builder
            .spawn_handler(|_| Err(std::io::Error::other("no threads today")))
            .build()
            .unwrap_err();
        assert_eq!(error.to_string(), "no threads today");
    });
}
