//! Frames that a job runs, and work that another thread brings.

use super::support::*;
use crate::{Cx, ErrorKind, FrameGraph};

// The frame is freed as soon as it has ended, so a search that enters it late is caught.
check!(nested_frame, SHORT_TIMERS, shuttle(1500));
fn nested_frame() {
    with_system(builder(2), |jobs| {
        let runs = [(); 3].map(|()| Tracked::new(0));
        let nested = |cx: &Cx| {
            let mut graph = FrameGraph::new();
            let free = [&runs[0], &runs[1]].map(|run| graph.job("free").run(|_| run.bump()));
            graph.job("last").after_all(free).run(|_| runs[2].set(runs[0].get() + runs[1].get()));
            cx.run(&mut graph.compile()?, &mut ()).map(|()| runs[2].get())
        };
        assert_eq!(jobs.try_enter(nested).unwrap(), 2);
    });
}

check!(guest_wakes_a_worker, NO_TIMERS, shuttle(1500), loom(128, [1, 1]));
fn guest_wakes_a_worker() {
    with_system(builder(2), |jobs| {
        let message = Tracked::new(1);
        jobs.handle().enter(|_| message.bump()).unwrap();
        assert_eq!(message.get(), 2);
    });
}

check!(guest_against_shutdown, NO_TIMERS, shuttle(4000));
fn guest_against_shutdown() {
    let jobs = unexplored(|| builder(2).build().unwrap());
    let handle = jobs.handle();
    let visit =
        || assert!(handle.enter(|_| ()).err().is_none_or(|it| it.kind() == ErrorKind::Cancelled));
    beside(visit, || drop(jobs));
}
