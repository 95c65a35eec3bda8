//! Scopes on the workers, and on a pool's own threads.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Barrier, mpsc};
use std::time::Duration;
use std::{panic, thread};

use bevy_tasks::prelude::*;
use bevy_tasks::{TaskPool, TaskPoolBuilder};
use engine_jobs::{Cx, JobSystem};

/// Fails instead of hanging.
fn within_a_minute(test: impl FnOnce() + Send + 'static) {
    let (done, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || (test(), drop(done)));
    assert_ne!(ended.recv_timeout(Duration::from_secs(60)), Err(mpsc::RecvTimeoutError::Timeout));
    thread.join().unwrap();
}

fn pool() -> &'static TaskPool {
    ComputeTaskPool::get_or_init(|| TaskPoolBuilder::new().num_threads(2).build())
}

/// Outside any job, and then inside one. It is told the number of workers, if there are any.
fn everywhere(test: fn(Option<usize>)) {
    within_a_minute(move || test(None));
    for workers in [1, 2, 3, 8] {
        within_a_minute(move || {
            JobSystem::builder()
                .workers(workers)
                .build()
                .unwrap()
                .enter(|_| test(Some(workers)))
                .unwrap()
        });
    }
}

#[test]
fn a_scope_uses_every_worker_and_no_other_thread() {
    everywhere(|workers| {
        assert_eq!(pool().thread_num(), workers.unwrap_or(2));
        let all_here = &Barrier::new(workers.unwrap_or(1));
        let task = |index| async move {
            all_here.wait();
            (index, Cx::with_current(Cx::workers))
        };
        let tasks = 0..workers.unwrap_or(1);
        let outputs =
            pool().scope(|scope| tasks.clone().for_each(|index| scope.spawn(task(index))));
        assert!(outputs.into_iter().eq(tasks.map(|index| (index, workers))));
    });
}

#[test]
fn tasks_wait_for_each_other_and_for_other_threads() {
    everywhere(|_| {
        let ((to_first, first), (to_second, second)) =
            (async_channel::bounded(1), async_channel::bounded(1));
        let source = thread::spawn(move || {
            (0..200).for_each(|value| to_first.send_blocking(value).unwrap())
        });
        let (here, total) = (thread::current().id(), &AtomicUsize::new(0));
        let outputs = pool().scope(|scope| {
            scope.spawn(async move {
                while let Ok(value) = second.recv().await {
                    scope.spawn(async move { _ = total.fetch_add(value, Relaxed) });
                }
            });
            scope.spawn_on_scope(async move {
                while let Ok(value) = first.recv().await {
                    assert_eq!(thread::current().id(), here);
                    to_second.send(value).await.unwrap();
                }
            });
        });
        source.join().unwrap();
        assert_eq!((outputs.len(), total.load(Relaxed)), (202, 19_900));
    });
}

#[test]
fn a_panic_drops_every_other_task_before_it_goes_on() {
    everywhere(|_| {
        for is_in_body in [false, true] {
            let held = std::sync::Arc::new(());
            let scope = || {
                pool().scope(|scope| {
                    let held = held.clone();
                    scope.spawn(async { panic::resume_unwind(Box::new(7)) });
                    scope.spawn(async move { (std::future::pending::<()>().await, held).0 });
                    is_in_body.then(|| panic::resume_unwind(Box::new(7)));
                })
            };
            assert_eq!(panic::catch_unwind(scope).unwrap_err().downcast_ref(), Some(&7));
            assert_eq!(std::sync::Arc::strong_count(&held), 1);
        }
    });
}

#[test]
fn slices_and_batches_keep_their_order() {
    struct Chunks<'a>(std::slice::Chunks<'a, u32>);
    impl<'a> ParallelIterator<std::slice::Iter<'a, u32>> for Chunks<'a> {
        fn next_batch(&mut self) -> Option<std::slice::Iter<'a, u32>> {
            self.0.next().map(<[u32]>::iter)
        }
    }
    everywhere(|_| {
        let mut values: Vec<u32> = (0..100).collect();
        let nested =
            |_, chunk: &mut [u32]| chunk.par_chunk_map(pool(), 3, |_, it| it.to_vec()).concat();
        assert_eq!(values.par_splat_map_mut(pool(), None, nested).concat(), values);
        let batches = || Chunks(values.chunks(7)).copied();
        assert_eq!(
            batches().filter(|it| it % 40 == 0).map(|it| it + 1).collect::<Vec<_>>(pool()),
            [1, 41, 81]
        );
        assert_eq!(batches().position(pool(), |it| it > 50), Some(51));
        assert_eq!(batches().max_by_key(pool(), |it| it % 10), Some(99));
        assert_eq!(batches().sum::<u32, u32>(pool()), 4950);
    });
}

#[test]
fn detached_tasks_stay_off_the_workers() {
    everywhere(|_| {
        assert_eq!(block_on(pool().spawn(async { Cx::with_current(|_| ()) })), None);
        let local = pool().spawn_local(async { std::rc::Rc::new(7) });
        bevy_tasks::tick_global_task_pools_on_main_thread();
        assert_eq!(bevy_tasks::futures::now_or_never(local).as_deref(), Some(&7));
    });
}
