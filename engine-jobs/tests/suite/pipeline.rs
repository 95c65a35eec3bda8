use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use engine_jobs::{Cx, ErrorKind, FiberEvent, FrameGraph, FrameSlice, JobSystem, access};
use fastrand::Rng;

use crate::support::*;

#[derive(Clone, Debug, Default, PartialEq)]
struct World {
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
}

fn mix(values: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(values)
}

/// Mostly flows from `a` to `f`, as a frame does from input to screen, with some ways back.
fn random_graph(rng: &mut Rng, nested: bool) -> FrameGraph<'static, World> {
    let mut graph = FrameGraph::<World>::new();
    macro_rules! stage {
        ($from:ident, $to:ident) => {
            for _ in 0..rng.usize(..3) {
                let (cost, mut runs) = (Duration::from_micros(rng.u64(..30)), 0u64);
                let condition = (rng.u8(..4) == 0).then(|| {
                    graph.job("if").access(access!(World: &$from)).decide(|_, n| n % 3 != 0)
                });
                let job = graph.job("mix").access(access!(World: &$from, &mut $to));
                condition.into_iter().fold(job, |job, d| job.run_if(d)).run(move |_, (from, to)| {
                    burn(cost);
                    runs += 1;
                    *to = mix((*from, *to, runs));
                });
            }
        };
    }
    graph.job("tick").access(access!(World: &mut a)).run(|_, a| *a += 1);
    stage!(a, b);
    stage!(b, c);
    if !nested && rng.u8(..4) == 0 {
        let steps = graph.job("steps").access(access!(World: &a)).decide(|_, a| (a % 4) as usize);
        graph.subgraph("inner", random_graph(rng, true)).repeat(steps, 2).add();
    }
    stage!(c, d);
    if rng.u8(..6) == 0 {
        stage!(d, b);
    }
    stage!(d, e);
    stage!(e, f);
    graph
}

check!(fn a_pipeline_gives_what_frames_run_one_by_one_give(jobs in ANY) {
    let mut serial = JobSystem::builder().workers(1).build().unwrap();
    let mut overlapped = 0;
    for seed in 0..40 {
        let compile = || random_graph(&mut Rng::with_seed(seed), false).compile().unwrap();
        let (mut frame, mut expected, depth) = (compile(), World::default(), seed as usize % 4 + 1);
        let mut pipeline = compile().pipeline(World::default(), depth).unwrap();
        for frames in [1, 20, 2, 9] {
            for _ in 0..frames {
                serial.run(&mut frame, &mut expected).unwrap();
                jobs.step(&mut pipeline).unwrap();
                assert!(pipeline.frames_in_flight() < depth);
                overlapped += pipeline.frames_in_flight();
            }
            assert_eq!(*jobs.drain(&mut pipeline).unwrap(), expected, "seed {seed}");
        }
        assert_eq!(pipeline.into_state(), expected);
    }
    assert_eq!(overlapped > 0, jobs.workers() > 1);
});

#[derive(Default)]
struct Game {
    time: usize,
    snapshot: FrameSlice<usize>,
    shown: Vec<usize>,
}

/// A serial simulation and a serial, main-thread rendering, which call the two hooks.
fn two_halves<'env>(
    simulating: impl Fn(usize) + Send + 'env,
    rendering: impl Fn(usize) + 'env,
) -> engine_jobs::Pipeline<'env, Game> {
    let mut graph = FrameGraph::<Game>::new();
    graph.job("simulate").access(access!(Game: &mut time)).run(move |_, time| {
        *time += 1;
        burn(ms(2));
        simulating(*time);
    });
    graph.job("extract").access(access!(Game: &time, &mut snapshot)).try_run(|cx, (time, copy)| {
        *copy = cx.frame_slice([*time])?;
        Ok(())
    });
    let render = graph.job("render").main_thread().access(access!(Game: &snapshot, &mut shown));
    render.run(move |cx, (snapshot, shown)| {
        let time = snapshot.get(cx).unwrap()[0];
        burn(ms(2));
        rendering(time);
        shown.push(time);
    });
    graph.compile().unwrap().pipeline(Game::default(), 2).unwrap()
}

check!(fn the_next_simulation_runs_beside_the_last_rendering(jobs in SEVERAL) {
    let (simulated, meet_at) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let mut pipeline = two_halves(
        |time| simulated.store(time, SeqCst),
        |time| block_until(|| time != meet_at.load(SeqCst) || simulated.load(SeqCst) > time),
    );
    while pipeline.frames_in_flight() == 0 {
        jobs.step(&mut pipeline).unwrap();
    }
    meet_at.store(simulated.load(SeqCst), SeqCst);
    for _ in 0..5 {
        jobs.step(&mut pipeline).unwrap();
        // Other calls in between must not use up the life of the frame's scratch.
        (0..9).for_each(|_| jobs.enter(|_| ()).unwrap());
    }
    let game = jobs.drain(&mut pipeline).unwrap();
    assert!(game.shown.iter().copied().eq(1..=game.time));
});

check!(fn a_failure_abandons_the_frames_in_flight_and_the_next_works(jobs in ANY) {
    let mut pipeline = two_halves(|time| assert_ne!(time, 10), |_| {});
    let errors: Vec<_> = (0..14).filter_map(|_| jobs.step(&mut pipeline).err()).collect();
    assert!(matches!(&errors[..], [error] if error.job() == Some("simulate")));
    assert!(jobs.drain(&mut pipeline).unwrap().shown.iter().copied().eq((1..10).chain(11..15)));
});

check!(fn shutting_down_with_a_frame_in_flight_drops_each_capture_once(builder: Builder in ANY) {
    let (mut jobs, drops) = (builder.build().unwrap(), Count::default());
    let (first, second) = (drops.on_drop(), drops.on_drop());
    let mut pipeline = two_halves(move |_| _ = std::hint::black_box(&first), move |_| _ = std::hint::black_box(&second));
    (0..10).for_each(|_| jobs.step(&mut pipeline).unwrap());
    drop(jobs);
    assert_eq!(drops.get(), 0);
    drop(pipeline);
    assert_eq!(drops.get(), 2);
});

check!(fn shutting_down_ends_frames_main_thread_jobs_and_suspended_fibers_at_once(builder: Builder in ANY) {
    let (mut jobs, capture) = (builder.build().unwrap(), Arc::new((FiberEvent::new(), Count::default())));
    let wait = || {
        let capture = capture.clone();
        move |cx: &Cx| (capture.1.bump(), capture.0.wait(cx)).1
    };
    let held = capture.clone();
    let mut pipeline = two_halves(move |_| _ = std::hint::black_box(&held), |_| {});
    (0..20).for_each(|_| _ = jobs.background("suspended").spawn(wait()));
    let theirs = capture.clone();
    let pending = async move { (theirs.1.bump(), theirs.0.wait_async().await).1 };
    let _ = jobs.background("pending on the main thread").main_thread().spawn_future(pending);
    while capture.1.get() < 21 || jobs.workers() > 1 && pipeline.frames_in_flight() == 0 {
        jobs.step(&mut pipeline).unwrap();
    }
    let unstarted = jobs.background("unstarted").main_thread().spawn(wait());
    drop(jobs);
    assert_eq!(unstarted.try_take().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    drop(pipeline);
    assert_eq!((Arc::strong_count(&capture), capture.1.get()), (1, 21));
});

#[test]
fn a_depth_out_of_range_is_refused() {
    for depth in [0, 5] {
        let refused = FrameGraph::new().compile().unwrap().pipeline((), depth);
        assert_eq!(refused.err().unwrap().kind(), ErrorKind::InvalidSetting);
    }
}
