//! A forked child, which has a system's memory and none of its threads.

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use engine_jobs::{ErrorKind, JobSystem, ThisThread};

use crate::child::*;

/// Runs `child` in a fork with a system that has started every kind of thread.
fn with_a_fork(child: fn(JobSystem)) {
    let outputs = in_children(|builder| {
        let mut jobs = builder.build().unwrap();
        jobs.background("load").spawn(|cx| cx.blocking(|| ())).wait(&ThisThread).unwrap();
        let mut status = -1;
        // SAFETY: the fork never returns from here, and `status` outlives the call that fills it in.
        unsafe {
            let fork = libc::fork();
            if fork == 0 {
                libc::alarm(60);
                libc::_exit(panic::catch_unwind(AssertUnwindSafe(|| child(jobs))).is_err().into());
            }
            assert_eq!(libc::waitpid(fork, &mut status, 0), fork);
        }
        assert_eq!(status, 0);
        assert_eq!(jobs.enter(|cx| cx.join(|_| 1, |_| 2)).unwrap(), (1, 2));
    });
    outputs.iter().for_each(|output| drop(expect(output, Ending::Exit, &[])));
}

#[test]
fn dropping_the_system_in_a_fork_returns() {
    with_a_fork(drop);
}

#[test]
fn calls_in_a_fork_fail() {
    with_a_fork(|mut jobs| {
        let errors = [
            jobs.enter(|_| ()).unwrap_err(),
            run_job(&mut jobs, |_| ()).unwrap_err(),
            jobs.pump(Duration::ZERO).unwrap_err(),
            jobs.background("load").spawn(|_| ()).wait(&ThisThread).unwrap_err(),
        ];
        for error in errors {
            assert!(error.kind() == ErrorKind::InvalidCall && error.to_string().contains("fork"));
        }
        assert!(jobs.handle().enter(|_| ()).is_err());
    });
}
