//! With timers that take an hour, work that is hidden behind a long job is still found.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod shim;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use engine_jobs::{FiberEvent, FrameGraph, JobSystem, ThisThread};

/// Holds the thread until another has come.
fn meet(arrived: &AtomicUsize) {
    // Long enough for the others to have given up spinning. This sleep is not rounded.
    thread::sleep(Duration::from_millis(2));
    arrived.fetch_add(1, Relaxed);
    while arrived.load(Relaxed) < 2 {
        thread::yield_now();
    }
}

#[test]
fn no_frame_needs_a_short_sleep() {
    thread::spawn(|| {
        thread::sleep(Duration::from_secs(120));
        eprintln!("hung");
        std::process::exit(1);
    });
    shim::set_tick(Duration::from_millis(50));
    let start = std::time::Instant::now();
    FiberEvent::new().wait_timeout(&ThisThread, Duration::from_millis(5)).unwrap_err();
    assert!(start.elapsed() >= Duration::from_millis(50), "the shim has no effect");

    shim::set_tick(Duration::from_secs(3600));
    for workers in [2, 3, 8] {
        let mut jobs = JobSystem::builder().workers(workers).build().unwrap();
        let (spikes, arrived, mut graph) =
            (AtomicBool::new(false), AtomicUsize::new(0), FrameGraph::new());
        for _ in 0..8 {
            graph.job("small").run(|_| _ = spikes.load(Relaxed).then(|| meet(&arrived)));
        }
        let mut frame = graph.compile().unwrap();
        for number in 0..100 {
            spikes.store(number % 20 == 19, Relaxed);
            jobs.run(&mut frame, &mut ()).unwrap();
            assert_eq!(arrived.swap(0, Relaxed), if number % 20 == 19 { 8 } else { 0 });
        }
    }

    // The only other worker is in a join, which nobody wakes for its descendants.
    let (mut jobs, [first, second]) =
        (JobSystem::builder().workers(2).build().unwrap(), [0, 0].map(AtomicUsize::new));
    let stolen = |cx: &engine_jobs::Cx| {
        meet(&first);
        thread::sleep(Duration::from_millis(1));
        cx.join(|_| meet(&second), |_| meet(&second))
    };
    jobs.enter(|cx| cx.join(|_| meet(&first), stolen)).unwrap();
}
