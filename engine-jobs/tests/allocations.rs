//! A warmed-up frame allocates nothing, on any thread. The count is of the whole process, so this
//! file has only one test.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use engine_jobs::{
    CancelToken, Cx, FiberCounter, FiberEvent, FiberMutex, FiberSemaphore, FrameGraph, GraphCache,
    JobSystem, PerWorker, Priority, access,
};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

static FENCE: FiberCounter = FiberCounter::new();

thread_local! {
    /// The harness's thread, the first to allocate, does so again if the test takes a minute.
    static IS_HARNESS: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !IS_HARNESS.get() && ALLOCATIONS.fetch_add(1, Relaxed) == 0 {
            IS_HARNESS.set(true);
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_in(f: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.load(Relaxed);
    f();
    ALLOCATIONS.load(Relaxed) - before
}

struct World {
    frame: usize,
    particles: Vec<f32>,
    energy: f32,
    module: Option<Box<u64>>,
    elements: Vec<u64>,
}

fn burn(micros: u64) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(micros) {}
}

fn every_kind_of_wait(cx: &Cx) -> engine_jobs::Result<()> {
    let (all, go, never) = (FiberCounter::new(), FiberEvent::new(), FiberEvent::new());
    let (mutex, permits) = (FiberMutex::new(0), FiberSemaphore::new(2));
    cx.scope(|s| {
        for _ in 0..100 {
            s.spawn_counted(&all, |cx| {
                go.wait(cx).unwrap();
                let _permit = permits.acquire(cx).unwrap();
                *mutex.lock(cx).unwrap() += 1;
            });
        }
        (0..50).for_each(|_| s.spawn_future(go.wait_async()));
        let big = [7u8; 600];
        let task = s.spawn_task(move |_| big[599])?;
        cx.sleep(Duration::from_micros(20))?;
        go.set();
        all.wait(cx)?;
        task.join()
    })?;
    assert!(never.wait_timeout(cx, Duration::from_micros(5)).is_err());
    let cancelled = cx.group(|g| {
        g.spawn(|cx| {
            assert!(never.wait(cx).is_err());
            Ok(())
        });
        cx.yield_now().map(|()| g.cancel())
    });
    drop(cancelled);
    cx.yield_now()
}

/// Its costs jump and shift after the warm-up, which forces rescues and replanning.
fn declare(graph: &mut FrameGraph<'_, World>, extra_jobs: usize) {
    graph.job("move").access(access!(World: &mut particles)).run(|cx, particles| {
        cx.for_each_mut(particles, |_, i, p| *p += i as f32);
        cx.for_each_chunk_mut(particles, |_, _, chunk| chunk.reverse());
    });
    let sum = graph.job("sum").access(access!(World: &particles, &mut energy)).run(|cx, (p, e)| {
        *e = cx.reduce(0..p.len(), || 0.0, |_, i| p[i], |a, b| a + b);
    });
    let list = graph.job("list").produce(|_, list: &mut Vec<u8>| list.resize(100, 0));
    graph.job("read list").access(list).run(|_, list| assert_eq!(list.len(), 100));
    graph.job("waits").try_run(|cx| Ok(every_kind_of_wait(cx)?));
    let steps = graph.job("steps").access(access!(World: &frame)).decide(|_, frame| frame % 3);
    let steps = graph.job("if steps").run_if(steps).decide(|_| true);
    graph.job("scratch").run_if(steps).priority(Priority::High).try_run(|cx| {
        cx.scratch(|arena| arena.alloc_slice_fill_copy(5000, 0u8).reverse());
        cx.block_on(std::future::ready(()))?;
        Ok(cx.frame_slice(0..1000).map(drop)?)
    });
    let submit = graph.job("submit").run(|_| FENCE.add(1));
    graph.job("fence").after(submit).gate(&FENCE);
    graph.job("driver").after(submit).try_run(|cx| Ok(cx.yield_now().map(|()| FENCE.done())?));
    graph.job("leaves").run(|cx| cx.scope(|s| (0..3000).for_each(|_| s.spawn(|_| {}))));
    let mut last = sum;
    for index in 0..300 + extra_jobs {
        let job = graph.job("tiny").after_all((index % 3 == 0).then_some(last));
        last = job.access(access!(World: &frame)).try_run(move |cx, &frame| {
            match (frame / 50, index) {
                (1, 0..20) | (3, 100..) => burn(3),
                (2, 7) => burn(200),
                (4, 9) => cx.sleep(Duration::from_micros(30))?,
                _ => {}
            }
            Ok(())
        });
    }
    graph.job("present").main_thread().access(access!(World: &mut frame)).run(|_, n| *n += 1);
}

/// Declaring these allocates, so they are for compiled graphs.
fn compose(graph: &mut FrameGraph<'_, World>) {
    let frame = graph.share(access!(World: &frame));
    let module = move || {
        let mut graph = FrameGraph::new();
        let [a, b] = [1, 20].map(|micros| {
            graph.job("part").access(frame).produce(move |_, &frame, part| {
                burn(if frame / 50 == 2 { micros } else { 0 });
                *part = frame as u64;
            })
        });
        graph
            .job("sum")
            .access((a, b, access!(u64: &mut self)))
            .run(|_, (a, b, sum)| *sum += a + b);
        graph
    };
    graph.mount("module", access!(World: &mut module), module()).add();
    graph.job("elements").access(access!(World: &mut elements)).run_each(module);
}

fn new_world() -> World {
    World {
        frame: 0,
        particles: vec![0.0; 20_000],
        energy: 0.0,
        module: Some(Box::new(0)),
        elements: vec![0; 5],
    }
}

fn steady_allocations(mut frame: impl FnMut(&mut World)) -> usize {
    let mut world = new_world();
    (0..8).for_each(|_| frame(&mut world));
    let count = allocations_in(|| (0..292).for_each(|_| frame(&mut world)));
    assert_eq!(world.frame, 300);
    count
}

/// More values are kept in each frame than in any before it.
fn allocations_of_the_algorithms(jobs: &mut JobSystem) -> usize {
    const LEN: usize = 50_000;
    let mut commands = PerWorker::new(|| Vec::with_capacity(LEN));
    let mut kept = Vec::new();
    let mut frame = |cx: &Cx, frame: usize| {
        let key = |index| Some(index * 7919 % LEN).filter(|&key| key < 400 * frame);
        cx.filter_map_into(0..LEN, &mut kept, |_, index| key(index));
        cx.sort_unstable_by(&mut kept, usize::cmp);
        cx.for_each_in(&kept, |cx, &key| commands.with(cx, |list| list.push(key)));
        commands.with(cx, |_| commands.with(cx, |spare| spare.push(0)));
        let recorded: usize = commands.iter_mut().map(|list| list.drain(..).count()).sum();
        assert_eq!(recorded, 400 * frame + 1);
    };
    let mut run = |number| jobs.enter(|cx| frame(cx, number)).unwrap();
    (0..8).for_each(&mut run);
    allocations_in(|| (8..120).for_each(run))
}

#[test]
fn a_warmed_up_frame_allocates_nothing() {
    // With one test thread, the harness runs the test itself.
    IS_HARNESS.set(false);
    // A thread allocates as it starts, which must be over before anything is counted.
    static WATCHING: Barrier = Barrier::new(2);
    std::thread::spawn(|| {
        WATCHING.wait();
        std::thread::sleep(Duration::from_secs(900));
        eprintln!("hung");
        std::process::exit(1);
    });
    WATCHING.wait();
    assert!(allocations_in(|| drop(std::hint::black_box(Box::new(0)))) > 0);
    for workers in [1, 2, 3, 8] {
        // A stall report allocates, and a busy machine can cause one.
        let builder =
            || JobSystem::builder().workers(workers).stall_after(Duration::from_secs(900));
        let mut jobs = builder().build().unwrap();
        let mut graph = FrameGraph::new();
        declare(&mut graph, 0);
        compose(&mut graph);
        let (mut frame, token) = (graph.compile().unwrap(), CancelToken::new());
        let compiled = steady_allocations(|world| match world.frame % 10 {
            9 => jobs.cancellable().token(&token).run(&mut frame, world).unwrap(),
            _ => jobs.run(&mut frame, world).unwrap(),
        });
        assert_eq!(compiled, 0, "a compiled graph on {workers} workers");

        let mut pipeline = frame.pipeline(new_world(), 3).unwrap();
        let loader = jobs
            .background("loader")
            .spawn(|cx| while cx.sleep(Duration::from_micros(200)).is_ok() {});
        let mut step = |_| jobs.step(&mut pipeline).unwrap();
        (0..8).for_each(&mut step);
        let pipelined = allocations_in(|| (0..300).for_each(step));
        assert_eq!(pipelined, 0, "a pipeline on {workers} workers");
        loader.cancel();

        let mut cache = GraphCache::new();
        let redeclared = steady_allocations(|world| {
            let extra_jobs = world.frame / 3 % 2 * 10;
            jobs.run_declared(&mut cache, world, |graph| declare(graph, extra_jobs)).unwrap();
        });
        assert_eq!(redeclared, 0, "a redeclared graph on {workers} workers");

        let algorithms = allocations_of_the_algorithms(&mut jobs);
        assert_eq!(algorithms, 0, "the algorithms on {workers} workers");

        let (handle, mut nested) = (jobs.handle(), FrameGraph::new());
        nested.job("waits").try_run(|cx| Ok(every_kind_of_wait(cx)?));
        let mut nested = nested.compile_send().unwrap();
        let mut visit = |_| handle.enter(|cx| cx.run(&mut nested, &mut ())).unwrap().unwrap();
        (0..100).for_each(&mut visit);
        // With one worker, a guest starts a background job.
        assert!(
            workers == 1 || allocations_in(|| (0..50).for_each(visit)) == 0,
            "a guest on {workers} workers"
        );

        let mut jobs = builder().max_jobs(256).fixed_budget().build().unwrap();
        let first_call = allocations_in(|| jobs.enter(every_kind_of_wait).unwrap().unwrap());
        assert_eq!(first_call, 0, "a fixed budget on {workers} workers");
    }
}
