use std::fs;

use engine_jobs::{ErrorKind, FiberCounter, JobSystem};

use crate::child::*;

/// Suspends `count` jobs at once, and calls `meanwhile` in the last to start.
fn suspend_many(
    jobs: &mut JobSystem,
    count: usize,
    meanwhile: impl Fn() + Sync,
) -> engine_jobs::Result<()> {
    let (arrivals, go) = (FiberCounter::new(), FiberCounter::new());
    arrivals.add(count);
    let ticket = go.ticket();
    jobs.enter(|cx| {
        cx.group(|g| {
            for _ in 0..count {
                g.spawn(|cx| {
                    arrivals.done();
                    Ok(go.wait(cx)?)
                });
            }
            if arrivals.wait(cx).is_ok() {
                meanwhile();
                drop(ticket);
            } else {
                std::mem::forget(ticket);
            }
        })
    })?
}

fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn dropping_a_system_leaves_no_thread_or_mapping() {
    let output = in_child(|| {
        let threads_before = status("Threads");
        let mut lone = JobSystem::builder().workers(1).build().unwrap();
        run_job(&mut lone, |cx| cx.for_each(0..100, |_, _| {})).unwrap();
        assert_eq!(status("Threads"), threads_before);
        let cycle = || {
            let mut jobs = JobSystem::builder().workers(3).build().unwrap();
            suspend_many(&mut jobs, 5000, || {}).unwrap();
            let handle = jobs.handle();
            drop(jobs);
            // A thread that has been joined can still be listed for a moment.
            while status("Threads") > threads_before {}
            (status("VmSize"), handle).0
        };
        let sizes = [(); 8].map(|()| cycle());
        // One cycle maps over 1.5 GiB. The allocator may keep 64 MiB arenas for new threads.
        assert!(sizes[7] < sizes[0] + (300 << 10), "{sizes:?}");
    });
    expect(&output, Ending::Exit, &[]);
}

#[test]
fn a_hundred_thousand_fibers_fit_or_the_error_is_clear() {
    let output = in_child(|| {
        let mut jobs = JobSystem::builder().workers(2).on_stall(|_| {}).build().unwrap();
        let before = status("VmRSS");
        let measure = || {
            let kib_each = (status("VmRSS") - before) as f64 / 100_000.0;
            assert!(kib_each <= 8.0, "{kib_each} KiB each");
        };
        match suspend_many(&mut jobs, 100_000, measure) {
            Ok(()) => assert!(jobs.stats().peak_fibers >= 100_000),
            // Kernels before 6.13 spend two of a process's mappings on each guarded stack.
            Err(error) => assert!(error.to_string().contains("there is memory for"), "{error}"),
        }
    });
    expect(&output, Ending::Exit, &[]);
}

#[test]
fn running_out_of_address_space_is_a_clear_error() {
    let outputs = in_children(|builder| {
        let mut jobs = builder.stack_size(16 << 20).build().unwrap();
        let bytes = (status("VmSize") as u64 + (1 << 20)) << 10;
        // SAFETY: the call keeps no pointer.
        unsafe {
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes })
        };
        let before = status("VmSize");
        let refused = JobSystem::builder().max_fibers(100_000).fixed_budget().build().unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::System);
        assert!(status("VmSize") < before + (32 << 10));
        eprintln!("{}", suspend_many(&mut jobs, 1000, || {}).unwrap_err());
        suspend_many(&mut jobs, 10, || {}).unwrap();
    });
    for output in outputs {
        expect(&output, Ending::Exit, &["max_fibers", "there is memory for"]);
    }
}

#[test]
fn a_million_pending_futures_cost_under_200_bytes_each_beyond_their_own() {
    let output = in_child(|| {
        let mut jobs = JobSystem::builder().workers(2).on_stall(|_| {}).build().unwrap();
        let (arrivals, go) = (FiberCounter::new(), engine_jobs::FiberEvent::new());
        let future = || async {
            arrivals.done();
            go.wait_async().await;
        };
        arrivals.add(1_000_000);
        let before = status("VmRSS");
        let grown = jobs.enter(|cx| {
            cx.scope(|s| {
                (0..1_000_000).for_each(|_| s.spawn_future(future()));
                arrivals.wait(cx).unwrap();
                (status("VmRSS") - before, go.set()).0
            })
        });
        let beyond = grown.unwrap() * 1024 / 1_000_000 - size_of_val(&future());
        eprintln!("{beyond} bytes each");
        assert!(beyond < 200 && jobs.stats().peak_fibers < 100);
    });
    eprintln!("{}", expect(&output, Ending::Exit, &[]));
}

#[cfg(feature = "rayon")]
#[test]
fn rayons_pool_is_never_started() {
    use rayon::prelude::*;
    let output = in_child(|| {
        let mut jobs = JobSystem::new().unwrap();
        let threads = status("Threads");
        let squares =
            jobs.enter(|cx| cx.par_collect((0..9999usize).into_par_iter().map(|n| n * n)));
        assert_eq!((squares.unwrap()[100], status("Threads")), (10_000, threads));
    });
    expect(&output, Ending::Exit, &[]);
}

#[test]
fn memory_that_a_peak_took_is_given_back() {
    let output = with_workers(2, |builder| {
        let (mut jobs, go) = (builder.build().unwrap(), engine_jobs::FiberEvent::new());
        let before = status("VmRSS");
        suspend_many(&mut jobs, 20_000, || {}).unwrap();
        let futures = |cx: &engine_jobs::Cx| {
            cx.scope(|s| ((0..500_000).for_each(|_| s.spawn_future(go.wait_async())), go.set()));
        };
        jobs.enter(futures).unwrap();
        let peak = status("VmRSS") - before;
        assert!(peak > 120 << 10, "{peak}");
        while status("VmRSS") > before + peak / 8 {
            run_job(&mut jobs, |cx| cx.for_each(0..1000, |_, _| {})).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(16));
        }
    });
    expect(&output, Ending::Exit, &[]);
}
