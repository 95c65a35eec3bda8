//! A system whose thread or process ends under it.

use std::cell::RefCell;
use std::time::Duration;

use engine_jobs::{Builder, FiberEvent, JobSystem};

use crate::child::*;

thread_local!(static JOBS: RefCell<Option<JobSystem>> = const { RefCell::new(None) });

fn start_on_the_caller(builder: Builder, job: fn(&engine_jobs::Cx)) {
    JOBS.with_borrow_mut(|jobs| {
        let jobs = jobs.insert(builder.build().unwrap());
        jobs.background("last").main_thread().spawn(job);
        jobs.pump(Duration::from_millis(50)).unwrap();
    });
}

#[test]
fn a_job_can_exit_although_its_system_is_in_a_thread_local() {
    let outputs = in_children(|builder| {
        start_on_the_caller(builder, |_| {
            eprintln!("exiting");
            std::process::exit(0);
        });
    });
    outputs.iter().for_each(|output| drop(expect(output, Ending::Exit, &["exiting"])));
}

// Windows destroys thread-locals in another order.
#[cfg(unix)]
#[test]
fn no_job_is_left_on_a_thread_that_ends() {
    thread_local!(static DATA: Vec<u64> = vec![7; 2]);
    let outputs = in_children(|builder| {
        let game = || {
            start_on_the_caller(builder, |cx| {
                DATA.with(|data| {
                    cx.sleep(Duration::from_millis(200)).unwrap();
                    eprintln!("resumed with {data:?}");
                });
            });
            eprintln!("pumped");
        };
        std::thread::scope(|s| s.spawn(game).join().unwrap());
    });
    for output in outputs {
        expect(&output, Ending::Exit, &["resumed with [7, 7]\npumped"]);
    }
}

#[test]
fn a_panic_in_another_crates_deferred_work_aborts_cleanly() {
    let output = with_workers(2, |builder| {
        let mut jobs = builder.build().unwrap();
        let guard = crossbeam_epoch::pin();
        guard.defer(|| panic!("deferred"));
        guard.flush();
        drop(guard);
        // Steals collect that crate's garbage now and then.
        loop {
            let stolen = FiberEvent::new();
            let _ = jobs.enter(|cx| {
                cx.scope(|s| {
                    s.spawn(|_| stolen.set());
                    stolen.wait(&engine_jobs::ThisThread)
                })
            });
        }
    });
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && stderr.contains("has reached the scheduler"), "{stderr}");
}
