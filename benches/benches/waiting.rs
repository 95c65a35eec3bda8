//! Criterion benchmarks of waits, tasks, cancellation and budgets, with jobs that do nothing else.

use std::hint::black_box;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput};
use engine_jobs::{
    CancelToken, Cx, FiberAutoResetEvent, FiberCounter, FiberEvent, FiberMutex, FiberSemaphore,
    JobSystem,
};

type Group<'a> = BenchmarkGroup<'a, WallTime>;

/// A timeout that is never reached.
const HOUR: Duration = Duration::from_secs(3600);
/// How many jobs take part where there are many.
const CROWD: usize = 1000;

/// Times `routine` inside one job, which leaves out the cost of `enter`.
fn in_job<R>(group: &mut Group, jobs: &mut JobSystem, name: &str, routine: impl Fn(&Cx) -> R) {
    group.bench_function(name, |b| jobs.enter(|cx| b.iter(|| routine(cx))).unwrap());
}

fn group_of<'a>(c: &'a mut Criterion, name: &str, elements: usize) -> Group<'a> {
    let mut group = c.benchmark_group(name);
    group.throughput(Throughput::Elements(elements as u64));
    group
}

/// Has `count` children call `wait`, and calls `release` once all have started. Each worker's last
/// child may not have suspended by then.
fn with_waiters(cx: &Cx, count: usize, wait: impl Fn(&Cx) + Sync, release: impl FnOnce()) {
    let starting = FiberCounter::new();
    starting.add(count);
    cx.scope(|s| {
        for _ in 0..count {
            s.spawn(|cx| {
                starting.done();
                wait(cx);
            });
        }
        starting.wait(cx).unwrap();
        release();
    });
}

/// Waits that pass at once, in each of their forms.
fn uncontended(c: &mut Criterion, jobs: &mut JobSystem) {
    let g = &mut c.benchmark_group("uncontended");

    let counter = FiberCounter::new();
    in_job(g, jobs, "counter/ticket", |_| drop(counter.ticket()));
    in_job(g, jobs, "counter/wait", |cx| counter.wait(cx).unwrap());
    in_job(g, jobs, "counter/try", |_| counter.try_wait());
    in_job(g, jobs, "counter/timeout", |cx| counter.wait_timeout(cx, HOUR).unwrap());

    let event = FiberEvent::new();
    event.set();
    in_job(g, jobs, "event/reset_and_set", |_| {
        event.reset();
        event.set();
    });
    in_job(g, jobs, "event/wait", |cx| event.wait(cx).unwrap());
    in_job(g, jobs, "event/try", |_| event.try_wait());
    in_job(g, jobs, "event/timeout", |cx| event.wait_timeout(cx, HOUR).unwrap());

    let auto = FiberAutoResetEvent::new();
    let signalled = || {
        auto.set();
        &auto
    };
    in_job(g, jobs, "auto_reset_event/wait", |cx| signalled().wait(cx).unwrap());
    in_job(g, jobs, "auto_reset_event/try", |_| signalled().try_wait());
    in_job(g, jobs, "auto_reset_event/timeout", |cx| signalled().wait_timeout(cx, HOUR).unwrap());

    let permits = FiberSemaphore::new(1);
    in_job(g, jobs, "semaphore/acquire", |cx| drop(permits.acquire(cx).unwrap()));
    in_job(g, jobs, "semaphore/try", |_| drop(permits.try_acquire().unwrap()));
    in_job(g, jobs, "semaphore/timeout", |cx| drop(permits.acquire_timeout(cx, HOUR).unwrap()));

    let mutex = FiberMutex::new(0u64);
    in_job(g, jobs, "mutex/lock", |cx| *mutex.lock(cx).unwrap() += 1);
    in_job(g, jobs, "mutex/try", |cx| *mutex.try_lock(cx).unwrap() += 1);
    in_job(g, jobs, "mutex/timeout", |cx| *mutex.lock_timeout(cx, HOUR).unwrap() += 1);
}

/// Waits that suspend. The time includes spawning the waiters.
fn contended(c: &mut Criterion, jobs: &mut JobSystem) {
    let g = &mut group_of(c, "contended", CROWD);

    in_job(g, jobs, "counter", |cx| {
        let counter = FiberCounter::new();
        counter.add(1);
        with_waiters(cx, CROWD, |cx| counter.wait(cx).unwrap(), || counter.done());
    });
    in_job(g, jobs, "event", |cx| {
        let event = FiberEvent::new();
        with_waiters(cx, CROWD, |cx| event.wait(cx).unwrap(), || event.set());
    });
    in_job(g, jobs, "event_with_timeout", |cx| {
        let event = FiberEvent::new();
        with_waiters(cx, CROWD, |cx| event.wait_timeout(cx, HOUR).unwrap(), || event.set());
    });
    in_job(g, jobs, "auto_reset_event", |cx| {
        let baton = FiberAutoResetEvent::new();
        let pass_on = |cx: &Cx| {
            baton.wait(cx).unwrap();
            baton.set();
        };
        with_waiters(cx, CROWD, pass_on, || baton.set());
    });
    in_job(g, jobs, "semaphore", |cx| {
        let permits = FiberSemaphore::new(0);
        with_waiters(cx, CROWD, |cx| drop(permits.acquire(cx).unwrap()), || permits.release(4));
    });
    in_job(g, jobs, "mutex", |cx| {
        let mutex = FiberMutex::new(0u64);
        let held = mutex.lock(cx).unwrap();
        with_waiters(cx, CROWD, |cx| *mutex.lock(cx).unwrap() += 1, || drop(held));
    });
    in_job(g, jobs, "cancel", |cx| {
        let (token, never) = (CancelToken::new(), FiberEvent::new());
        let wait = |cx: &Cx| assert!(cx.with_token(&token, |cx| never.wait(cx)).is_err());
        with_waiters(cx, CROWD, wait, || token.cancel());
    });
}

/// Anything above the 100 µs asked for is lateness.
fn timers(c: &mut Criterion, jobs: &mut JobSystem) {
    let g = &mut c.benchmark_group("timer");
    let (never, delay) = (FiberEvent::new(), Duration::from_micros(100));
    in_job(g, jobs, "sleep_100us", |cx| cx.sleep(delay).unwrap());
    in_job(g, jobs, "time_out_100us", |cx| never.wait_timeout(cx, delay).unwrap_err());
}

fn inside_a_job(c: &mut Criterion, jobs: &mut JobSystem) {
    struct Outer(u32);
    struct Inner;

    let g = &mut c.benchmark_group("job");
    in_job(g, jobs, "yield", |cx| cx.yield_now().unwrap());
    in_job(g, jobs, "spawn_task_and_join", |cx| {
        cx.scope(|s| s.spawn_task(|_| black_box(1)).unwrap().join().unwrap())
    });
    in_job(g, jobs, "large_stack", |cx| cx.with_large_stack(|_| black_box(1)).unwrap());
    in_job(g, jobs, "current_cx", |_| Cx::with_current(Cx::worker));
    in_job(g, jobs, "with_local", |cx| cx.with_local(&Outer(1), |_| black_box(1)));
    g.bench_function("local_behind_another", |b| {
        let mut look_up = |cx: &Cx| b.iter(|| black_box(cx).local(|outer: &Outer| outer.0));
        jobs.enter(|cx| cx.with_local(&Outer(1), |cx| cx.with_local(&Inner, &mut look_up)))
            .unwrap();
    });
}

fn groups(c: &mut Criterion, jobs: &mut JobSystem) {
    let g = &mut group_of(c, "group", CROWD);
    in_job(g, jobs, "all_succeed", |cx| {
        cx.group(|group| (0..CROWD).for_each(|_| group.spawn(|_| Ok(())))).unwrap();
    });
    in_job(g, jobs, "stop_at_first_error", |cx| {
        cx.group(|group| (0..CROWD).for_each(|_| group.spawn(|_| Err("no".into())))).unwrap_err()
    });
    in_job(g, jobs, "collect_every_error", |cx| {
        cx.group_all(|group| (0..CROWD).for_each(|_| group.spawn(|_| Err("no".into()))))
            .unwrap_err()
    });
}

fn through_64_slots(c: &mut Criterion) {
    const JOBS: usize = 10_000;
    let jobs = &mut JobSystem::builder().max_jobs(64).fixed_budget().build().unwrap();
    in_job(&mut group_of(c, "budget", JOBS), jobs, "spawn_through_64_slots", |cx| {
        cx.scope(|s| (0..JOBS).for_each(|_| s.spawn(|_| ())));
    });
}

/// Needs a kernel that lets a process have this many guarded stacks: Linux 6.13 or later.
fn many_fibers(c: &mut Criterion) {
    const FIBERS: usize = 100_000;
    // Mapping the stacks can take long enough to count as a stall.
    let jobs = &mut JobSystem::builder().stall_after(HOUR).build().unwrap();
    let g = &mut group_of(c, "suspend", FIBERS);
    g.sample_size(10).sampling_mode(SamplingMode::Flat);
    in_job(g, jobs, "100000_fibers", |cx| {
        let go = FiberEvent::new();
        with_waiters(cx, FIBERS, |cx| go.wait(cx).unwrap(), || go.set());
    });
}

fn system(c: &mut Criterion) {
    let g = &mut c.benchmark_group("system");
    g.bench_function("build_and_drop", |b| b.iter(|| JobSystem::new().unwrap()));
    g.bench_function("build_and_drop_fixed", |b| {
        b.iter(|| JobSystem::builder().fixed_budget().build().unwrap());
    });

    // The cost of `stats` depends on the number of stacks, which a fixed budget keeps the same.
    let fixed = JobSystem::builder().fixed_budget().build().unwrap();
    g.bench_function("stats", |b| b.iter(|| fixed.stats()));
    drop(fixed);

    let mut jobs = JobSystem::builder().stall_after(HOUR).build().unwrap();
    let handle = jobs.handle();
    g.bench_function("dump_1000_waiters", |b| {
        let go = FiberEvent::new();
        let measure = || {
            b.iter(|| handle.dump());
            go.set();
        };
        jobs.enter(|cx| with_waiters(cx, CROWD, |cx| go.wait(cx).unwrap(), measure)).unwrap();
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut jobs = JobSystem::new().unwrap();
    uncontended(&mut criterion, &mut jobs);
    contended(&mut criterion, &mut jobs);
    timers(&mut criterion, &mut jobs);
    inside_a_job(&mut criterion, &mut jobs);
    groups(&mut criterion, &mut jobs);
    drop(jobs);
    through_64_slots(&mut criterion);
    many_fibers(&mut criterion);
    system(&mut criterion);
    criterion.final_summary();
}
