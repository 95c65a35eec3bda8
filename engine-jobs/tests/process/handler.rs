//! What the fault handler leaves behind, and how it lives beside the host's.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr, thread};

use engine_jobs::JobSystem;

use crate::child::*;
use crate::crashes::{fault, recurse_for_ever};

type Action = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn handlers() -> [(usize, c_int); 2] {
    // SAFETY: all-zero is a valid `sigaction`, which the call only fills in.
    [libc::SIGSEGV, libc::SIGBUS].map(|signal| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        (action.sa_sigaction, action.sa_flags)
    })
}

fn signal_stack() -> Option<(usize, usize)> {
    // SAFETY: all-zero is a valid `stack_t`, which the call only fills in.
    let stack = unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        stack
    };
    (stack.ss_flags & libc::SS_DISABLE == 0).then_some((stack.ss_sp.addr(), stack.ss_size))
}

/// Returns the handler that it replaces.
fn install(handler: usize) -> usize {
    // SAFETY: all-zero is a valid `sigaction`, and callers pass an `Action` or the default.
    unsafe {
        let [mut action, mut earlier]: [libc::sigaction; 2] = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_SIGINFO | libc::SA_ONSTACK);
        libc::sigaction(libc::SIGSEGV, &action, &mut earlier);
        earlier.sa_sigaction
    }
}

extern "C" fn first(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    eprintln!("the first reporter");
    // SAFETY: the call takes no pointer.
    unsafe { libc::_exit(0) };
}

static UNDER_SECOND: AtomicUsize = AtomicUsize::new(0);

extern "C" fn second(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    eprintln!("the second reporter");
    // SAFETY: it is what `install` returned, which has this shape.
    unsafe { mem::transmute::<usize, Action>(UNDER_SECOND.load(Relaxed))(signal, info, context) };
}

/// Leaves `second` over ours over `first`, with no system alive.
fn bury_ours() {
    install(first as Action as usize);
    let jobs = JobSystem::new().unwrap();
    UNDER_SECOND.store(install(second as Action as usize), Relaxed);
    drop(jobs);
    assert_eq!(handlers()[0].0, second as Action as usize);
}

#[test]
fn the_last_system_puts_back_the_hosts_handlers_and_signal_stack() {
    let outputs = in_children(|builder| {
        let before = (handlers(), signal_stack());
        let (older, newer) = (builder.build().unwrap(), JobSystem::new().unwrap());
        older.background("load").spawn(|_| ()).wait(&engine_jobs::ThisThread).unwrap();
        let during = (handlers(), signal_stack());
        assert!(during.0 != before.0 && during.1.unwrap().1 >= 64 << 10);
        drop(older);
        assert_eq!((handlers(), signal_stack()), during);
        drop(newer);
        assert_eq!((handlers(), signal_stack()), before);
    });
    outputs.iter().for_each(|output| drop(expect(output, Ending::Exit, &[])));
}

#[test]
fn overflows_are_explained_however_other_systems_come_and_go() {
    let output = in_child(|| {
        drop(JobSystem::new().unwrap());
        // More than the handler's table has room for at first.
        let small = || JobSystem::builder().workers(1).max_fibers(8).max_jobs(8).build().unwrap();
        let mut systems: Vec<_> = (0..300).map(|_| small()).collect();
        systems.remove(0);
        thread::spawn(|| drop(JobSystem::new())).join().unwrap();
        let _ = run_job(systems.last_mut().unwrap(), |_| _ = recurse_for_ever(0));
    });
    expect(&output, Ending::Overflow, &["stack overflow", "pathfinding"]);
}

#[test]
fn a_handler_installed_over_ours_stays_and_each_is_called_once() {
    let output = in_child(|| {
        bury_ours();
        let _ = run_job(&mut JobSystem::new().unwrap(), |_| fault());
    });
    let stderr = expect(&output, Ending::Exit, &["the second reporter\nthe first reporter"]);
    assert_eq!(stderr.matches("reporter").count(), 2);
}

#[test]
fn ours_is_removed_later_if_the_host_uncovers_it() {
    let output = in_child(|| {
        bury_ours();
        install(UNDER_SECOND.load(Relaxed));
        drop(JobSystem::new().unwrap());
        assert_eq!(handlers()[0].0, first as Action as usize);
    });
    expect(&output, Ending::Exit, &[]);
}

#[test]
fn ours_is_installed_again_if_the_host_has_cleared_the_chain() {
    let output = in_child(|| {
        bury_ours();
        install(libc::SIG_DFL);
        let _ = run_job(&mut JobSystem::new().unwrap(), |_| _ = recurse_for_ever(0));
    });
    expect(&output, Ending::Overflow, &["stack overflow", "pathfinding"]);
}
