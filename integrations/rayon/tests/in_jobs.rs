//! rayon, and crates that use it, inside jobs. Nothing in this process may start the global pool.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{panic, thread};

use engine_jobs::{Cx, FrameGraph, JobSystem, ThisThread, access};
use rapier3d::prelude::*;
use rayon::prelude::*;

/// Fails instead of hanging.
fn within_a_minute(test: impl FnOnce() + Send + 'static) {
    let (done, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || (test(), drop(done)));
    assert_ne!(ended.recv_timeout(Duration::from_secs(60)), Err(mpsc::RecvTimeoutError::Timeout));
    thread.join().unwrap();
}

const NAMES: [&str; 7] = ["1", "2", "3", "4", "5", "6", "7"];

fn with_systems(test: fn(&mut JobSystem)) {
    for workers in [1, 2, 3, 8] {
        within_a_minute(move || {
            let builder = JobSystem::builder().workers(workers).stack_size(2 << 20);
            test(
                &mut NAMES[..workers - 1]
                    .iter()
                    .fold(builder, |it, name| it.named_worker(name))
                    .build()
                    .unwrap(),
            );
        });
    }
}

/// In a frame's job, and in a background job.
fn in_jobs(test: fn(&Cx)) {
    for workers in [1, 2, 3, 8] {
        within_a_minute(move || {
            let mut jobs = JobSystem::builder().workers(workers).build().unwrap();
            jobs.enter(test).unwrap();
            jobs.background("test").spawn(test).wait(&ThisThread).unwrap();
        });
    }
}

#[test]
fn iterators_and_sorts_run_on_the_jobs_own_system() {
    in_jobs(|cx| {
        let (workers, threads) = (cx.workers(), rayon::current_num_threads());
        let here = |value: u64| {
            assert_eq!(Cx::with_current(Cx::workers), Some(workers));
            assert!(rayon::current_thread_index().unwrap() < threads);
            value
        };
        assert_eq!((0..10_000).into_par_iter().map(here).sum::<u64>(), 49_995_000);
        assert_eq!((0..10_000).par_bridge().map(here).sum::<u64>(), 49_995_000);
        assert_eq!((0..100u32).into_par_iter().skip(90).map(|it| here(it.into())).count(), 10);
        assert_eq!("a b ".repeat(500).par_split_whitespace().map(|_| here(1)).sum::<u64>(), 1000);
        let mut values: Vec<_> = (0..50_000).map(|it| it * 7919 % 50_000).collect();
        values.par_sort_by_key(|&value| here(value));
        assert!(values.into_iter().eq(0..50_000));
    });
}

#[test]
fn work_reaches_every_worker() {
    with_systems(|jobs| {
        let (workers, seen) = (jobs.workers(), Mutex::new(HashSet::new()));
        let meet = |_| {
            seen.lock().unwrap().insert(thread::current().id());
            while seen.lock().unwrap().len() < workers {
                thread::yield_now();
            }
        };
        jobs.enter(|_| (0..workers).into_par_iter().for_each(meet)).unwrap();
        assert_eq!(seen.into_inner().unwrap().len(), workers);
    });
}

#[test]
fn scopes_wait_for_what_their_tasks_spawn() {
    fn tree<'a>(scope: &rayon::Scope<'a>, depth: u32, leaves: &'a AtomicUsize) {
        match depth {
            0 => _ = leaves.fetch_add(1, Relaxed),
            _ => (0..2).for_each(|_| scope.spawn(move |scope| tree(scope, depth - 1, leaves))),
        }
    }
    in_jobs(|_| {
        let leaves = AtomicUsize::new(0);
        rayon::scope(|scope| tree(scope, 12, &leaves));
        rayon::in_place_scope_fifo(|scope| {
            scope.spawn_broadcast(|_, _| _ = leaves.fetch_add(1, Relaxed))
        });
        assert_eq!(leaves.into_inner(), 4096 + rayon::current_num_threads());
    });
}

#[test]
fn a_broadcast_has_each_index_once() {
    in_jobs(|_| {
        let (threads, (sender, indices)) = (rayon::current_num_threads(), mpsc::channel());
        assert!(rayon::broadcast(|it| it.index()).into_iter().eq(0..threads));
        rayon::spawn_broadcast(move |it| sender.send(it.index()).unwrap());
        assert_eq!(
            HashSet::from_iter(indices.iter().take(threads)),
            (0..threads).collect::<HashSet<_>>()
        );
    });
}

#[test]
fn every_worker_can_block_on_what_it_has_spawned() {
    in_jobs(|cx| {
        cx.for_each(0..32, |_, index| {
            let (sender, result) = mpsc::channel();
            rayon::spawn(move || sender.send((0..index).into_par_iter().count()).unwrap());
            assert_eq!(result.recv(), Ok(index));
        });
    });
}

#[test]
fn yielding_runs_what_this_thread_has_spawned() {
    in_jobs(|_| {
        let has_run = AtomicBool::new(false);
        rayon::scope(|scope| {
            scope.spawn(|_| has_run.store(true, Relaxed));
            while !has_run.load(Relaxed) {
                rayon::yield_now().unwrap();
            }
        });
        assert_eq!(rayon::yield_now(), Some(rayon::Yield::Idle));
    });
}

#[test]
fn a_panic_keeps_its_payload() {
    in_jobs(|_| {
        let joined = panic::catch_unwind(|| rayon::join(|| (), || panic::panic_any(7)).0);
        let spawned =
            panic::catch_unwind(|| rayon::scope(|scope| scope.spawn(|_| panic::panic_any(7))));
        assert!([joined, spawned].into_iter().all(|it| it.unwrap_err().downcast_ref() == Some(&7)));
    });
}

#[test]
fn image_fills_pixels_in_parallel() {
    in_jobs(|_| {
        let pixel = |x, y| image::Rgb([x as u8, y as u8, Cx::with_current(|_| 1).unwrap_or(0)]);
        assert_eq!(
            image::RgbImage::from_par_fn(300, 200, pixel),
            image::RgbImage::from_fn(300, 200, pixel)
        );
    });
}

fn pile() -> PhysicsWorld {
    let mut physics = PhysicsWorld::new();
    physics.insert(RigidBodyBuilder::fixed(), ColliderBuilder::cuboid(50.0, 0.5, 50.0));
    for index in 0..200 {
        let place =
            Vector::new((index % 8) as f32, 1.0 + (index / 64) as f32, (index / 8 % 8) as f32);
        physics.insert(
            RigidBodyBuilder::dynamic().translation(place * 1.01),
            ColliderBuilder::ball(0.5),
        );
    }
    physics
}

#[test]
fn rapier_gives_one_result_on_each_worker_in_turn() {
    static FIRST: std::sync::OnceLock<Vec<Vector>> = std::sync::OnceLock::new();
    with_systems(|jobs| {
        let (mut physics, used) = (pile(), Mutex::new(HashSet::new()));
        for step in 0..16 {
            let mut graph = FrameGraph::new();
            let job = graph.job("step").access(access!(PhysicsWorld: &mut self));
            let step_on = |cx: &Cx, physics: &mut PhysicsWorld| {
                used.lock().unwrap().insert(cx.worker());
                physics.step();
            };
            match step % jobs.workers() {
                0 => job.main_thread().run(step_on),
                worker => job.on_worker(NAMES[worker - 1]).run(step_on),
            };
            jobs.run(&mut graph.compile().unwrap(), &mut physics).unwrap();
        }
        assert_eq!(used.into_inner().unwrap().len(), jobs.workers());
        let places: Vec<_> = physics.bodies.iter().map(|(_, body)| body.translation()).collect();
        assert_eq!(&places, FIRST.get_or_init(|| places.clone()));
    });
    assert!(
        FIRST.get().unwrap().iter().ne(&pile()
            .bodies
            .iter()
            .map(|(_, body)| body.translation())
            .collect::<Vec<_>>())
    );
}
