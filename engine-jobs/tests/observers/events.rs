use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use engine_jobs::{Cx, Event, FiberEvent, FrameGraph, Observer, RunId, access};

use crate::support::{ANY, Count, block_until, check};

struct Listener<F>(F);

impl<F: Fn(Option<usize>, &Event<'_>) + Send + Sync + 'static> Observer for Listener<F> {
    fn on_event(&self, worker: Option<usize>, event: &Event<'_>) {
        self.0(worker, event);
    }
}

#[derive(Default)]
struct Tally {
    open: HashSet<RunId>,
    names: Vec<String>,
    suspended: u64,
    joins: u64,
    resumed: u64,
    switches: u64,
    steals: u64,
    flights: Vec<(bool, u64)>,
}

#[derive(Default)]
struct Tallying {
    tally: Mutex<Tally>,
    is_deaf: AtomicBool,
}

impl Observer for Tallying {
    fn is_listening(&self) -> bool {
        !self.is_deaf.load(SeqCst)
    }

    fn on_event(&self, _: Option<usize>, event: &Event<'_>) {
        let tally = &mut *self.tally.lock().unwrap();
        match *event {
            Event::Started { job, name, .. } => {
                assert!(tally.open.insert(job));
                tally.names.push(name.to_string());
            }
            Event::Ended { job, .. } => assert!(tally.open.remove(&job)),
            Event::Suspended { awaited, .. } => {
                tally.suspended += 1;
                tally.joins += u64::from(awaited == "its children");
            }
            Event::Switching => tally.switches += 1,
            Event::Resumed { .. } => tally.resumed += 1,
            Event::Stole(_) => tally.steals += 1,
            Event::FlightStarted(frame) => tally.flights.push((true, frame)),
            Event::FlightEnded(frame) => tally.flights.push((false, frame)),
            _ => {}
        }
    }
}

check!(fn every_job_wait_and_steal_is_told_batched_or_not(builder: Builder in ANY) {
    let observer = Arc::new(Tallying::default());
    let mut jobs = builder.observer(observer.clone()).build().unwrap();
    let mut graph = FrameGraph::new();
    (0..500).for_each(|_| _ = graph.job("tiny").run(|_| {}));
    graph.job("parent").run(|cx| {
        let go = FiberEvent::new();
        cx.scope(|s| {
            s.spawn(|_| go.set());
            (0..9).for_each(|_| s.spawn(|cx| go.wait(cx).unwrap()));
        });
    });
    graph.job("broken").try_run(|_| Err("on purpose".into()));
    let mut frame = graph.compile().unwrap();
    (0..30).for_each(|_| _ = jobs.run(&mut frame, &mut ()).unwrap_err());

    let (stats, tally) = (jobs.stats(), observer.tally.lock().unwrap());
    let runs_of = |name: &str| tally.names.iter().filter(|&told| told == name).count();
    assert_eq!([runs_of("tiny"), runs_of("parent"), runs_of("broken")], [30 * 500, 30 * 11, 30]);
    assert_eq!(tally.open, HashSet::new());
    assert_eq!(
        [tally.names.len() as u64, tally.switches, tally.steals, tally.resumed],
        [stats.observed_jobs, stats.switches, stats.steals, tally.suspended]
    );
    // Every wait ends with a switch, except for a join that has kept its thread.
    assert!((tally.suspended - tally.joins..=tally.suspended).contains(&stats.switches));
});

check!(fn jobs_are_not_told_while_nobody_listens(builder: Builder in ANY) {
    let observer = Arc::new(Tallying::default());
    let mut jobs = builder.observer(observer.clone()).build().unwrap();
    for is_deaf in [true, false, true] {
        observer.is_deaf.store(is_deaf, SeqCst);
        jobs.enter(|cx| cx.yield_now()).unwrap().unwrap();
    }
    let tally = observer.tally.lock().unwrap();
    assert_eq!((tally.names.len(), tally.suspended), (1, 3));
});

check!(fn each_frame_in_flight_starts_and_ends_once(builder: Builder in ANY) {
    let observer = Arc::new(Tallying::default());
    let mut jobs = builder.observer(observer.clone()).build().unwrap();
    let mut graph = FrameGraph::<(u8, u8)>::new();
    let busy = || crate::support::burn(crate::support::ms(1));
    graph.job("simulate").access(access!((u8, u8): &mut 0)).run(move |_, _| busy());
    graph.job("extract").access(access!((u8, u8): &0, &mut 1)).run(|_, _| {});
    graph.job("render").access(access!((u8, u8): &1)).run(move |_, _| busy());
    let mut pipeline = graph.compile().unwrap().pipeline((0, 0), 2).unwrap();
    (0..20).for_each(|_| jobs.step(&mut pipeline).unwrap());
    let in_flight = pipeline.frames_in_flight();
    assert_eq!(observer.tally.lock().unwrap().flights.len(), 40 - in_flight);
    jobs.drain(&mut pipeline).unwrap();

    let flights = &observer.tally.lock().unwrap().flights;
    let place = |event| flights.iter().position(|&told| told == event).unwrap();
    assert_eq!(flights.len(), 40);
    assert!((0..20).all(|frame| place((true, frame)) < place((false, frame))));
});

check!(fn an_observer_cannot_suspend_or_break_the_scheduler(builder: Builder in ANY) {
    let (had_a_job, poked) = (Arc::new(Count::default()), Arc::new(FiberEvent::new()));
    let (count, event) = (had_a_job.clone(), poked.clone());
    let meddler = Listener(move |_, told: &Event<'_>| {
        Cx::with_current(|_| count.bump());
        if let Event::Suspended { .. } = told {
            event.set();
        }
        std::panic::resume_unwind(Box::new(()));
    });
    let mut jobs = builder.observer(meddler).build().unwrap();
    jobs.enter(|cx| cx.for_each(0..50, |cx, _| poked.wait(cx).unwrap())).unwrap();
    assert_eq!(had_a_job.get(), 0);
});

check!(fn a_signal_from_outside_is_told_with_no_worker(builder: Builder in ANY) {
    let (waits, outside) = (Arc::new(Count::default()), Arc::new(Count::default()));
    let counts = (waits.clone(), outside.clone());
    let listener = Listener(move |worker: Option<usize>, event: &Event<'_>| match event {
        Event::Suspended { awaited: "a FiberEvent", location: Some(line), .. } => {
            assert_eq!(line.file(), file!());
            counts.0.bump();
        }
        Event::Ready { by: None, .. } if worker.is_none() => _ = counts.1.bump(),
        _ => {}
    });
    let (mut jobs, fence) = (builder.observer(listener).build().unwrap(), FiberEvent::new());
    std::thread::scope(|s| {
        s.spawn(|| {
            block_until(|| waits.get() == 1);
            fence.set();
        });
        jobs.enter(|cx| fence.wait(cx)).unwrap().unwrap();
    });
    assert_eq!(outside.get(), 1);
});
