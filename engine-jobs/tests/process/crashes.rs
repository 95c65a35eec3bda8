use std::process::Output;
use std::{hint, thread};

use engine_jobs::{Builder, Cx, FiberCounter, JobSystem};

use crate::child::*;

pub fn recurse_for_ever(depth: u64) -> u64 {
    let frame = hint::black_box([depth; 64]);
    if frame[0] == u64::MAX { 0 } else { recurse_for_ever(depth + 1) + frame[1] }
}

pub fn fault() {
    // SAFETY: none; this is meant to crash.
    unsafe { hint::black_box(8 as *mut u8).write_volatile(1) };
}

#[test]
fn an_overflow_names_the_job_the_size_and_the_setting() {
    let output = in_child(|| {
        let mut jobs = JobSystem::builder().workers(2).stack_size(128 << 10).build().unwrap();
        let started = FiberCounter::new();
        let _ = run_job(&mut jobs, |cx| {
            let on_another_thread = |_: &Cx| recurse_for_ever(0);
            started.add(1);
            cx.join(|_| while !started.try_wait() {}, on_another_thread);
        });
    });
    expect(
        &output,
        Ending::Overflow,
        &["stack overflow", "pathfinding", "128 KiB", "`stack_size`"],
    );
}

#[test]
fn an_overflow_of_a_large_stack_names_its_own_setting() {
    let deep = |cx: &Cx| cx.with_large_stack(|_| recurse_for_ever(0));
    let output = in_child(|| _ = JobSystem::new().unwrap().enter(deep));
    expect(&output, Ending::Overflow, &["8192 KiB", "`large_stack_size`"]);
}

#[test]
fn an_overflow_of_the_calling_threads_stack_names_the_job() {
    let output = in_child(|| _ = JobSystem::new().unwrap().enter(|_| recurse_for_ever(0)));
    expect(&output, Ending::Overflow, &["job \"enter\"", "`large_stack_size`"]);
}

#[test]
fn an_unrelated_fault_in_a_job_stays_a_segfault() {
    for output in in_children(|builder| _ = run_job(&mut builder.build().unwrap(), |_| fault())) {
        assert!(!expect(&output, Ending::Fault, &[]).contains("overflow"));
    }
}

#[test]
fn an_overflow_on_a_plain_thread_is_reported_by_rust() {
    let overflow = |builder: Builder| {
        let _jobs = builder.build();
        let _ = thread::spawn(|| recurse_for_ever(0)).join();
    };
    // With no workers the build fails, before it has installed anything.
    let without_us = with_workers(0, overflow);
    let is_by_rust = |stderr: &[u8]| String::from_utf8_lossy(stderr).contains("has overflowed");
    // Wine ends such a thread before any handler has run.
    assert!(is_by_rust(&without_us.stderr) || cfg!(windows));
    for Output { status, stderr, .. } in in_children(overflow) {
        assert_eq!(
            (status, is_by_rust(&stderr)),
            (without_us.status, is_by_rust(&without_us.stderr))
        );
        assert!(!String::from_utf8_lossy(&stderr).contains("engine-jobs:"));
    }
}

#[cfg(unix)]
#[test]
fn other_faults_reach_the_handler_that_was_there() {
    extern "C" fn crash_reporter(_: i32) {
        eprintln!("the host's crash reporter");
        std::process::exit(0);
    }
    let output = in_child(|| {
        // SAFETY: the handler has the shape that `signal` expects.
        unsafe { libc::signal(libc::SIGSEGV, crash_reporter as *const () as usize) };
        let _ = run_job(&mut JobSystem::new().unwrap(), |_| fault());
    });
    expect(&output, Ending::Exit, &["the host's crash reporter"]);
}

#[cfg(unix)]
#[test]
fn a_handler_that_asked_to_be_called_once_is() {
    extern "C" fn crash_reporter(_: i32) {
        static CALLED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
        eprintln!("the host's crash reporter");
        if CALLED.swap(true, std::sync::atomic::Ordering::Relaxed) {
            std::process::exit(1);
        }
    }
    let output = in_child(|| {
        // SAFETY: all-zero is a valid `sigaction`, and the handler has the plain shape.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = crash_reporter as *const () as usize;
            action.sa_flags = libc::SA_RESETHAND;
            libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
        }
        let _ = run_job(&mut JobSystem::new().unwrap(), |_| fault());
    });
    expect(&output, Ending::Fault, &["the host's crash reporter"]);
}

#[test]
fn a_backtrace_shows_the_jobs_own_frames() {
    #[inline(never)]
    fn trace_a_ray(cx: &Cx) {
        cx.yield_now().unwrap();
        panic!("off the map");
    }
    let output = in_child(|| {
        let mut jobs = JobSystem::builder().stack_size(64 << 10).build().unwrap();
        assert!(run_job(&mut jobs, trace_a_ray).is_err());
    });
    expect(&output, Ending::Exit, &["off the map", "trace_a_ray"]);
}
