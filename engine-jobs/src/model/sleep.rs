//! Sleep and wake. A job holds its thread until another has run, so a lost wake-up is a hang.

use std::ptr::NonNull;
use std::time::Duration;

use super::support::*;
use crate::worker::{Job, JobRef, JoinGroup, Park, Worker};
use crate::{Cx, FiberEvent, FrameGraph, JobSystem};

check!(mailbox, NO_TIMERS, shuttle(1000), loom(96, [2, 3]), loom_self_fencing(96, [1, 2]));
fn mailbox() {
    with_system(builder(1), |jobs| {
        let (event, message) = (FiberEvent::new(), Tracked::new(0));
        let signal = || {
            message.set(1);
            event.set();
        };
        let seen = beside(signal, || jobs.enter(|cx| event.wait(cx).map(|()| message.get())));
        assert_eq!(seen.unwrap().unwrap(), 1);
    });
}

check!(offer, NO_TIMERS, shuttle(1500), loom(128, [1, 2]));
fn offer() {
    with_system(builder(2), |jobs| {
        let (started, count) = (Meeting::default(), Tracked::new(0));
        let join = jobs.enter(|cx| {
            count.bump();
            let stolen = |_: &_| {
                started.arrive();
                count.bump();
            };
            cx.join(|_| started.hold_for(1), stolen);
            count.get()
        });
        assert_eq!(join.unwrap(), 2);
    });
}

/// A frame in which `count` jobs must all run at once, and a tied one follows.
fn jobs_side_by_side(count: usize) {
    // Shuffled, so that no job is hidden in a batch.
    with_system(builder(count).shuffle(Model::rng().u64(..)), |jobs| {
        let (started, done) = (Meeting::default(), [(); 3].map(|()| Tracked::new(0)));
        let (started, done, mut graph) = (&started, &done[..count], FrameGraph::new());
        let meet = |done: &Tracked<usize>| {
            started.arrive();
            started.hold_for(count);
            done.bump();
        };
        let all: Vec<_> =
            done.iter().map(|done| graph.job("meet").run(move |_| meet(done))).collect();
        graph.job("tied").after_all(all).main_thread().run(|_| done.iter().for_each(Tracked::bump));
        jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
        assert!(done.iter().all(|done| done.get() == 2));
    });
}

check!(batches, NO_TIMERS, shuttle(1500), loom(128, [1, 2]));
fn batches() {
    jobs_side_by_side(2);
}

check!(batches_for_three, NO_TIMERS, shuttle(1000));
fn batches_for_three() {
    jobs_side_by_side(3);
}

// The second thief is asleep, and is not woken for a child while the first is searching.
check!(searcher_passes_work_on, NO_TIMERS, shuttle(3000));
fn searcher_passes_work_on() {
    with_system(builder(3), |jobs| {
        let meet = |started: &Meeting, count| (started.arrive(), started.hold_for(count));
        let scenario = |cx: &Cx| {
            let [pair, all] = <[Meeting; 2]>::default();
            unexplored(settle);
            cx.join(|_| meet(&pair, 2), |_| meet(&pair, 2));
            let both = |cx: &Cx| cx.join(|_| meet(&all, 3), |_| meet(&all, 3));
            cx.join(both, |_| meet(&all, 3));
        };
        jobs.enter(scenario).unwrap();
    });
}

/// Two children for each thief are offered, and their parent holds its thread over the rest.
fn hidden_children(workers: usize) {
    with_system(builder(workers), |jobs| {
        let (ended, runs) = (Meeting::default(), [(); 5].map(|()| Tracked::new(0)));
        let runs = &runs[..2 * workers - 1];
        let spawn = jobs.enter(|cx| {
            cx.scope(|s| {
                for run in runs {
                    s.spawn(|_| {
                        run.bump();
                        ended.arrive();
                    });
                }
                ended.hold_for(runs.len());
            });
        });
        assert!(spawn.is_ok() && runs.iter().all(|run| run.get() == 1));
    });
}

check!(watcher, SHORT_TIMERS, shuttle(1500), loom(128, [1, 2]), loom_self_fencing(128, [1, 1]));
fn watcher() {
    hidden_children(2);
}

check!(watcher_among_three, SHORT_TIMERS, shuttle(1000));
fn watcher_among_three() {
    hidden_children(3);
}

/// Hides work once, which appoints a watcher. It then finds nothing, and gives up during `scenario`.
fn with_a_departing_watcher(scenario: impl FnOnce(&mut JobSystem)) {
    with_system(builder(2), |jobs| {
        unexplored(|| jobs.enter(|cx| with_quiet_child(cx, &mut |_| (), || ())).unwrap());
        scenario(jobs);
    });
}

// Nothing is offered here, so only the `unwatched` alarm can get the other worker up.
check!(quiet_child, SHORT_TIMERS, shuttle(1500), loom(128, [1, 2]), loom_self_fencing(128, [1, 2]));
fn quiet_child() {
    with_a_departing_watcher(|jobs| {
        let (ended, runs) = (Meeting::default(), Tracked::new(0));
        let mut child = |_: &_| {
            runs.bump();
            ended.arrive();
        };
        jobs.enter(|cx| with_quiet_child(cx, &mut child, || ended.hold_for(1))).unwrap();
        assert_eq!(runs.get(), 1);
    });
}

/// Calls `parent` with `child` queued as the half of a short loop is.
fn with_quiet_child(cx: &Cx, child: &mut (dyn FnMut(&Cx) + Send), parent: impl FnOnce()) {
    #[repr(C)]
    struct Child<'a>(Job, &'a mut (dyn FnMut(&Cx) + Send));

    unsafe fn run(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
        // SAFETY: it is the one made below, and a job runs once.
        unsafe { job.cast::<Child<'_>>().as_mut().1(Cx::of(worker)) };
        None
    }

    let group = JoinGroup::new(cx.fiber());
    let mut child = Child(Job::half(run, &group), child);
    // SAFETY: W3: it is joined below.
    unsafe { cx.0.push_quietly(JobRef::new(NonNull::from(&mut child).cast())) };
    parent();
    cx.0.join(&group, 1, None);
}

// A pump is a call too, though it starts no frame.
check!(quiet_child_of_a_pumped_job, SHORT_TIMERS, shuttle(3000), loom(128, [1, 2]));
fn quiet_child_of_a_pumped_job() {
    with_a_departing_watcher(|jobs| {
        jobs.background("parent").main_thread().spawn(|cx| {
            let ended = Meeting::default();
            with_quiet_child(cx, &mut |_| ended.arrive(), || ended.hold_for(1));
        });
        jobs.pump(Duration::ZERO).unwrap();
    });
}

// The parent's worker uses the fiber's ready link after the spawn, and the thief then needs it.
check!(last_child_wakes_its_parent, NO_TIMERS, shuttle(1000), loom(128, [1, 2]));
fn last_child_wakes_its_parent() {
    with_system(builder(2), |jobs| {
        let started = Meeting::default();
        let parent = |cx: &Cx| {
            started.hold_for(1);
            cx.yield_now().unwrap();
        };
        jobs.enter(|cx| cx.join(parent, |_| started.arrive())).unwrap();
    });
}

// The worker may find only the later of two interrupts, and must still see the reason for both.
check!(shutdown_beside_an_interrupt, NO_TIMERS, shuttle(1000));
fn shutdown_beside_an_interrupt() {
    let mut jobs = builder(2).build().unwrap();
    let pool = pool_of(&mut jobs);
    beside(|| _ = pool.sleepers.mailbox(1).interrupt(), || drop(jobs));
}

check!(shutdown, NO_TIMERS, shuttle(1000), loom(96, [2, 3]));
fn shutdown() {
    let jobs = unexplored(|| builder(2).build().unwrap());
    stir(&jobs);
    drop(jobs);
}
