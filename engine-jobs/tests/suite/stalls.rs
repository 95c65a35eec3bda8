use std::sync::{Arc, Mutex, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use engine_jobs::{
    Builder, Cx, ErrorKind, FiberCounter, FiberEvent, FiberMutex, FrameGraph, JobSystem, Report,
};

use crate::support::*;

type Reports = Arc<Mutex<Vec<Report>>>;

fn reporting(builder: Builder) -> (JobSystem, Reports) {
    reporting_after(builder, ms(40))
}

fn reporting_after(builder: Builder, patience: Duration) -> (JobSystem, Reports) {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let sink = reports.clone();
    let keep = move |report: &Report| sink.lock().unwrap().push(report.clone());
    (builder.stall_after(patience).on_stall(keep).build().unwrap(), reports)
}

check!(fn two_mutexes_taken_in_opposite_orders_fail_with_both_names(jobs in ANY) {
    let (a, b, both_hold) = (FiberMutex::new(()), FiberMutex::new(()), FiberCounter::new());
    let mut graph = FrameGraph::new();
    for (name, first, second) in [("physics", &a, &b), ("audio", &b, &a)] {
        let both_hold = &both_hold;
        both_hold.add(1);
        graph.job(name).try_run(move |cx| {
            let _first = first.lock(cx)?;
            both_hold.done();
            both_hold.wait(cx)?;
            Ok(second.lock(cx).map(drop)?)
        });
    }
    let error = jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Deadlock);
    let text = error.to_string();
    assert!(["physics", "audio", "FiberMutex", file!()].iter().all(|s| text.contains(s)), "{text}");
});

check!(fn a_cycle_through_a_join_or_a_counter_is_found(builder: Builder in ANY) {
    let (mut jobs, _) = reporting(builder);
    for through_counter in [false, true] {
        let (mutex, child, started) = (FiberMutex::new(()), FiberCounter::new(), FiberEvent::new());
        let errors = Mutex::new(Vec::new());
        let note = |result: engine_jobs::Result<()>| errors.lock().unwrap().extend(result.err());
        jobs.enter(|cx| {
            let mut guard = mutex.lock(cx).ok();
            cx.scope(|s| {
                s.spawn_counted(&child, |cx| (started.set(), note(mutex.lock(cx).map(drop))).0);
                started.wait(cx).unwrap();
                if through_counter {
                    note(child.wait(cx));
                    guard = None;
                }
            });
        }).unwrap();
        let kinds: Vec<_> = errors.lock().unwrap().iter().map(|error| error.kind()).collect();
        assert_eq!(kinds, [ErrorKind::Deadlock]);
    }
});

check!(fn a_job_that_waits_on_its_own_count_is_a_deadlock(builder: Builder in ANY) {
    let ((mut jobs, _), counter, mut waited) = (reporting(builder), FiberCounter::new(), Ok(()));
    jobs.enter(|cx| cx.scope(|s| s.spawn_counted(&counter, |cx| waited = counter.wait(cx)))).unwrap();
    assert_eq!(waited.unwrap_err().kind(), ErrorKind::Deadlock);
});

check!(fn a_slow_outside_signal_is_reported_once_but_never_fails(builder: Builder in ANY) {
    let (mut jobs, reports) = reporting(builder);
    let (fence, mutex) = (FiberCounter::new(), FiberMutex::new(()));
    let (ticket, handle) = (fence.ticket(), jobs.handle());
    let line = line!() + 3;
    let wait = |cx: &Cx| {
        let _held = mutex.lock(cx)?;
        Ok(fence.wait(cx)?)
    };
    let mut graph = FrameGraph::new();
    graph.job("upload").try_run(wait);
    graph.job("upload").try_run(wait);
    let dump = thread::scope(|s| {
        let outside = s.spawn(|| {
            block_until(|| !reports.lock().unwrap().is_empty());
            block_until(|| handle.dump().jobs.iter().filter(|j| j.waits_for.is_some()).count() == 2);
            thread::sleep(ms(200));
            (handle.dump(), reports.lock().unwrap().len(), drop(ticket))
        });
        jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
        outside.join().unwrap()
    });
    let text = dump.0.to_string();
    assert!(text.contains(&format!("waits for a FiberCounter at {}:{line}:", file!())), "{text}");
    assert!(text.contains("job \"upload\"") && text.contains("a FiberMutex"), "{text}");
    // A second report is due if the first was made just as the last job came to rest.
    let both_wait = |report: &&Report| report.jobs.iter().filter(|j| j.waits_for.is_some()).count() == 2;
    assert!(reports.lock().unwrap()[..dump.1].iter().filter(both_wait).count() <= 2);
    assert!(handle.dump().jobs.is_empty());
});

check!(fn a_thread_lock_held_across_a_wait_is_reported_with_both_names(builder: Builder in ANY) {
    let (mut jobs, reports) = reporting(builder);
    let (lock, go) = (Mutex::new(()), FiberEvent::new());
    let names_both = |report: &Report| {
        let has = |name, waits| report.jobs.iter().any(|j| &*j.name == name && j.waits_for == waits);
        has("holder", Some("a FiberEvent")) && has("wanter", None)
    };
    let mut graph = FrameGraph::new();
    graph.job("holder").main_thread().try_run(|cx| {
        let _held = lock.lock().unwrap();
        Ok(go.wait(cx)?)
    });
    graph.job("wanter").main_thread().run(|_| {
        assert!(matches!(lock.try_lock(), Err(TryLockError::WouldBlock)));
        // Stands in for `lock`, which would never return.
        block_until(|| reports.lock().unwrap().iter().any(names_both));
        go.set();
    });
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    assert!(reports.lock().unwrap().iter().any(|report| report.to_string().contains("FiberMutex")));
});

check!(fn an_idle_system_and_a_long_sleep_are_not_stalls(builder: Builder in ANY) {
    let (mut jobs, reports) = reporting(builder);
    jobs.enter(|cx| cx.sleep(ms(150))).unwrap().unwrap();
    thread::sleep(ms(100));
    assert!(reports.lock().unwrap().is_empty());
});

check!(fn a_stall_that_has_changed_is_reported_again(builder: Builder in ANY) {
    let (mut jobs, reports) = reporting(builder);
    let is_reported = |name| reports.lock().unwrap().iter().any(|r| r.jobs.iter().any(|j| j.name == name));
    let go = FiberEvent::new();
    let mut graph = FrameGraph::new();
    graph.job("waits throughout").try_run(|cx| Ok(go.wait(cx)?));
    let first = graph.job("first").try_run(|cx| {
        while !is_reported("waits throughout") {
            cx.sleep(ms(1))?;
        }
        Ok(())
    });
    graph.job("second").after(first).run(|_| (block_until(|| is_reported("second")), go.set()).0);
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    assert!(reports.lock().unwrap().len() >= 2);
});

check!(fn long_work_that_advances_is_not_a_stall(builder: Builder in ANY) {
    // Long enough that no time slice looks like a stall.
    let (mut jobs, reports) = reporting_after(builder, ms(400));
    let end = Instant::now() + ms(900);
    let step = |cx: &Cx| cx.for_each(0..50, |_, _| burn(ms(1) / 10));
    jobs.enter(|cx| while Instant::now() < end { step(cx) }).unwrap();
    let level = jobs.background("level").spawn(move |cx| {
        while Instant::now() < end + ms(900) && cx.yield_now().is_ok() {
            burn(ms(1) / 10);
        }
    });
    jobs.enter(|cx| level.wait(cx)).unwrap().unwrap();
    assert_eq!(reports.lock().unwrap().first().map(Report::to_string), None);
});

check!(fn background_work_does_not_hide_a_frame_that_has_hung(builder: Builder in ANY) {
    let (mut jobs, reports) = reporting(builder);
    jobs.background("music").spawn(|cx| while cx.sleep(ms(2)).is_ok() { cx.for_each(0..9, |_, _| {}) });
    let (go, mut graph) = (FiberEvent::new(), FrameGraph::new());
    graph.job("hung").try_run(|cx| Ok(go.wait(cx)?));
    thread::scope(|s| {
        s.spawn(|| (block_until(|| !reports.lock().unwrap().is_empty()), go.set()));
        jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    });
    assert!(reports.lock().unwrap()[0].jobs.iter().any(|job| job.name == "hung"));
});

check!(fn waits_that_are_retried_for_want_of_fibers_end(builder: Builder in ANY) {
    let (mut jobs, all, errors) = (builder.max_fibers(8).build().unwrap(), FiberCounter::new(), Count::default());
    all.add(64);
    let arrive = |cx: &Cx| {
        all.done();
        while let Err(error) = all.wait(cx) {
            assert_eq!((error.kind(), errors.bump()).0, ErrorKind::OverBudget);
        }
    };
    jobs.enter(|cx| cx.scope(|s| (0..64).for_each(|_| s.spawn(arrive)))).unwrap();
    assert!(errors.get() > 0);
});

#[cfg(not(target_vendor = "apple"))]
#[inline(never)]
fn deep_in_the_game(cx: &Cx, levels: u32, fence: &FiberCounter) {
    match levels {
        0 => fence.wait(cx).unwrap(),
        _ => deep_in_the_game(cx, levels - 1, fence),
    }
    std::hint::black_box(());
}

#[cfg(not(target_vendor = "apple"))]
check!(fn a_dump_has_the_calls_of_each_suspended_job(builder: Builder in ANY) {
    let (mut jobs, fence) = (builder.build().unwrap(), FiberCounter::new());
    let (ticket, handle, mut graph) = (fence.ticket(), jobs.handle(), FrameGraph::new());
    graph.job("3").run(|cx| deep_in_the_game(cx, 2, &fence));
    graph.job("5").main_thread().run(|cx| deep_in_the_game(cx, 4, &fence));
    graph.job("7").run(|cx| cx.with_large_stack(|cx| deep_in_the_game(cx, 6, &fence)).unwrap());
    let dump = thread::scope(|s| {
        let outside = s.spawn(|| {
            block_until(|| handle.dump().jobs.iter().filter(|job| !job.has_thread).count() == 3);
            (handle.dump(), drop(ticket)).0
        });
        jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
        outside.join().unwrap()
    });
    for job in &dump.jobs {
        let calls = job.backtrace.to_string();
        assert_eq!(calls.matches("deep_in_the_game").count().to_string(), *job.name, "{calls}");
    }
    assert_eq!(dump.to_string().matches("deep_in_the_game").count(), 15);
});
