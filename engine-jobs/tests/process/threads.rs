//! The threads for blocking calls, and that no thread outlives the system.

use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use engine_jobs::{Cx, JobSystem, ThisThread, ThreadSpec};

use crate::child::*;

fn threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

/// The kernel lists a thread for a moment after it has been joined.
#[track_caller]
fn expect_threads(count: usize) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while threads() != count {
        assert!(Instant::now() < deadline, "{} threads, not {count}", threads());
        thread::sleep(Duration::from_millis(1));
    }
}

fn block_many(cx: &Cx, count: usize, call: impl Fn() + Sync) {
    cx.scope(|s| (0..count).for_each(|_| s.spawn(|cx| cx.blocking(&call))));
}

#[test]
fn no_thread_outlives_the_system() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    struct Last;
    impl Drop for Last {
        fn drop(&mut self) {
            ENDED.fetch_add(1, Relaxed);
        }
    }
    thread_local!(static LAST: Last = const { Last });
    let outputs = in_children(|builder| {
        let (before, all) = (threads(), Barrier::new(200));
        let mut jobs = builder.build().unwrap();
        jobs.enter(|cx| block_many(cx, 200, || LAST.with(|_| _ = all.wait()))).unwrap();
        jobs.background("load").spawn(|cx| cx.blocking(|| ())).wait(&ThisThread).unwrap();
        drop(jobs);
        assert_eq!(ENDED.load(Relaxed), 200);
        expect_threads(before);
    });
    outputs.iter().for_each(|output| drop(expect(output, Ending::Exit, &[])));
}

#[test]
fn blocking_threads_keep_to_their_limit_retire_and_come_back() {
    let output = with_workers(2, |builder| {
        let mut jobs = builder.max_fibers(1024).build().unwrap();
        let (before, all) = (threads(), Barrier::new(500));
        let call = || assert!((all.wait(), threads()).1 <= before + 500);
        jobs.enter(|cx| block_many(cx, 1000, call)).unwrap();
        expect_threads(before);
        let name = jobs.enter(|cx| cx.blocking(|| thread::current().name().map(String::from)));
        assert_eq!(name.unwrap().unwrap(), "jobs-blocking");
    });
    expect(&output, Ending::Exit, &[]);
}

#[test]
fn a_background_jobs_blocking_call_has_the_normal_priority() {
    // SAFETY: the calls take no pointer.
    let priority = || unsafe { (libc::nice(0), libc::sched_getscheduler(0)) };
    let jobs = JobSystem::builder().workers(2).build().unwrap();
    let job = jobs.background("load").spawn(move |cx| cx.blocking(priority));
    assert_eq!(job.wait(&ThisThread).unwrap(), priority());
}

#[test]
fn a_call_runs_on_the_hosts_thread_or_else_in_place() {
    let host = |spec: ThreadSpec| {
        thread::Builder::new().name("host".into()).spawn(|| spec.run()).map(drop)
    };
    let here = thread::current().name().unwrap().to_owned();
    type Hook = fn(ThreadSpec) -> io::Result<()>;
    let hooks: [(Hook, &str); 4] = [
        (host, "host"),
        (|_| Err(io::Error::other("no more")), &here),
        (|_| Ok(()), &here),
        (|_| panic!("no more"), &here),
    ];
    for (hook, expected) in hooks {
        let spawn = move |spec: ThreadSpec| match spec.name() {
            "jobs-blocking" => hook(spec),
            _ => host(spec),
        };
        let mut jobs = JobSystem::builder().workers(2).spawn_with(spawn).build().unwrap();
        for _ in 0..2 {
            let name = jobs.enter(|cx| cx.blocking(|| thread::current().name().map(String::from)));
            assert_eq!(name.unwrap().unwrap(), expected);
        }
    }
}
