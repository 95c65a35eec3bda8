//! `algorithms`: per-worker values, iterator loops, filtering and sorting, each beside rayon's.
//!
//! The two sides take turns, each inside its own pool, and must get the same result.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use crossbeam_utils::CachePadded;
use engine_jobs::{Cx, JobSystem, PerWorker};
use engine_jobs_benches::cli::{self, Filter};
use engine_jobs_benches::stopwatch::Stopwatch;
use engine_jobs_tools::startup::count_up_to;
use engine_jobs_tools::stats::percentile;
use rayon::prelude::*;

/// A smaller gap to rayon is within the noise.
const BEHIND: f64 = 1.05;
/// Long enough for the other side's threads to fall asleep.
const GAP: Duration = Duration::from_millis(2);
const LEAST_ROUNDS: usize = 5;
const ITEMS: [usize; 3] = [1000, 30_000, 1_000_000];

/// Our time and rayon's, in nanoseconds.
type Times = Result<[f64; 2]>;
type Case = (&'static str, [usize; 3], fn(&mut Race, usize) -> Times);

const CASES: &[Case] = &[
    ("per-worker/locks", ITEMS, per_worker_against_locks),
    ("per-worker/fold", ITEMS, per_worker_against_fold),
    ("iterator/items", [100, 10_000, 300_000], |race, len| iterator(race, len, 1)),
    ("iterator/batches", [16, 256, 4096], |race, len| iterator(race, len, 256)),
    ("iterator/heavy", [4, 16, 64], |race, len| iterator(race, len, 20_000)),
    ("filter/half", ITEMS, |race, len| filter(race, len, 2)),
    ("filter/sparse", ITEMS, |race, len| filter(race, len, 64)),
    ("sort/random", ITEMS, |race, len| sort(race, len, mix)),
    ("sort/few-distinct", ITEMS, |race, len| sort(race, len, |i| mix(i) % 8)),
    ("sort/sorted", ITEMS, |race, len| sort(race, len, |i| i)),
    ("sort/reversed", ITEMS, |race, len| sort(race, len, |i| !i)),
    ("sort/jittered", ITEMS, |race, len| sort(race, len, |i| i + mix(i) % 16)),
    ("sort/strays", ITEMS, |race, len| {
        sort(race, len, |i| if mix(i).is_multiple_of(100) { mix(!i) % len as u64 } else { i })
    }),
];

/// Times the ready-made loops against rayon's, at three sizes. Run nothing else meanwhile.
#[derive(Parser)]
#[command(name = "algorithms", version)]
struct Options {
    /// Parts of case names to run, such as `sort` or `iterator/heavy`
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,

    /// Threads that run jobs, the caller included
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = count_up_to(256))]
    workers: usize,

    /// Time for each size of each case
    #[arg(long, value_name = "X", default_value = "0.4", value_parser = cli::seconds)]
    seconds: Duration,
}

struct Race {
    jobs: JobSystem,
    pool: rayon::ThreadPool,
    time: Duration,
}

impl Race {
    /// Each side gets a copy of `start` to work on, and they must agree after one call.
    fn run<S: Clone + PartialEq + Send>(
        &mut self,
        start: S,
        mut ours: impl FnMut(&Cx, &mut S),
        mut theirs: impl FnMut(&mut S) + Send,
    ) -> Times {
        let (mut our_state, mut their_state) = (start.clone(), start);
        self.jobs.enter(|cx| ours(cx, &mut our_state))?;
        self.pool.install(|| theirs(&mut their_state));
        ensure!(our_state == their_state, "the results differ");
        let (since, mut our_times, mut their_times) = (Instant::now(), Vec::new(), Vec::new());
        while our_times.len() < LEAST_ROUNDS || since.elapsed() < self.time {
            thread::sleep(GAP);
            our_times.push(self.jobs.enter(|cx| round(|| ours(cx, black_box(&mut our_state))))??);
            thread::sleep(GAP);
            their_times.push(self.pool.install(|| round(|| theirs(black_box(&mut their_state))))?);
        }
        let median = |times: &mut Vec<f64>| percentile(times, 50).context("no round ran");
        Ok([median(&mut our_times)?, median(&mut their_times)?])
    }
}

fn round(mut frame: impl FnMut()) -> Result<f64> {
    let mut watch = Stopwatch::timed();
    while watch.next_frame() {
        frame();
    }
    watch.frame_ns().context("the round did not end")
}

fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let value = (value ^ value >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    value ^ value >> 29
}

/// One item in four has a command to record.
fn command(index: usize) -> Option<u64> {
    Some(mix(index as u64)).filter(|hash| hash.is_multiple_of(4))
}

fn apply(commands: &mut Vec<u64>) -> u64 {
    commands.drain(..).fold(0, |all, command| all ^ command)
}

fn record_commands(len: usize) -> impl FnMut(&Cx, &mut u64) {
    let mut buffers = PerWorker::<Vec<u64>>::default();
    move |cx, applied| {
        cx.for_each(0..len, |cx, index| {
            if let Some(command) = command(index) {
                buffers.with(cx, |buffer| buffer.push(command));
            }
        });
        *applied = buffers.iter_mut().map(apply).fold(0, |a, b| a ^ b);
    }
}

/// rayon has no such type. This is the safe way to keep a buffer for each of its threads.
fn per_worker_against_locks(race: &mut Race, len: usize) -> Times {
    let buffers = vec![(); race.pool.current_num_threads()].into_iter();
    let buffers: Vec<_> = buffers.map(|()| CachePadded::new(Mutex::new(Vec::new()))).collect();
    let lock = |thread: usize| buffers[thread].lock().expect("nothing panics");
    race.run(0, record_commands(len), |applied| {
        (0..len).into_par_iter().filter_map(command).for_each(|command| {
            lock(rayon::current_thread_index().expect("it is in the pool")).push(command);
        });
        *applied = (0..buffers.len()).fold(0, |all, thread| all ^ apply(&mut lock(thread)));
    })
}

/// The other way with rayon: a new buffer for each piece of the loop.
fn per_worker_against_fold(race: &mut Race, len: usize) -> Times {
    race.run(0, record_commands(len), |applied| {
        let buffers = (0..len).into_par_iter().filter_map(command).collect_vec_list();
        *applied = buffers.into_iter().fold(0, |all, mut buffer| all ^ apply(&mut buffer));
    })
}

fn iterator(race: &mut Race, len: usize, batch: usize) -> Times {
    #[inline(never)]
    fn update(batch: &mut [u64]) {
        batch.iter_mut().for_each(|value| *value = mix(*value));
    }
    race.run(
        (0..(len * batch) as u64).collect::<Vec<_>>(),
        |cx, values| cx.for_each_in(values.chunks_mut(batch), |_, batch| update(batch)),
        |values| values.chunks_mut(batch).par_bridge().for_each(update),
    )
}

fn filter(race: &mut Race, len: usize, one_in: u64) -> Times {
    let depths: Vec<_> = (0..len as u64).map(mix).collect();
    let limit = u64::MAX / one_in;
    let keep = |index: usize| (depths[index] < limit).then(|| (index, depths[index]));
    race.run(
        Vec::new(),
        |cx, kept| cx.filter_map_into(0..len, kept, |_, index| keep(index)),
        |kept| {
            kept.clear();
            kept.par_extend((0..len).into_par_iter().filter_map(keep));
        },
    )
}

/// Both times include copying the unsorted keys back.
fn sort(race: &mut Race, len: usize, key: impl Fn(u64) -> u64) -> Times {
    let keys: Vec<_> = (0..len as u64).map(key).collect();
    race.run(
        keys.clone(),
        |cx, items| {
            items.copy_from_slice(&keys);
            cx.sort_unstable_by(items, u64::cmp);
        },
        |items| {
            items.copy_from_slice(&keys);
            items.par_sort_unstable_by(u64::cmp);
        },
    )
}

fn run(options: &Options) -> Result<()> {
    let filter = Filter::new(&options.filters, CASES.iter().map(|case| case.0))?;
    let mut race = Race {
        // First, so that its threads cannot inherit anything from ours.
        pool: rayon::ThreadPoolBuilder::new().num_threads(options.workers).build()?,
        jobs: JobSystem::builder().workers(options.workers).build()?,
        time: options.seconds,
    };
    println!("{:18} {:>8} {:>11} {:>11} {:>6}", "case", "items", "ours, µs", "rayon, µs", "ratio");
    for (name, sizes, measure) in CASES.iter().filter(|case| filter.admits(case.0)) {
        for &len in sizes {
            let [ours, theirs] = measure(&mut race, len).context(*name)?.map(|ns| ns / 1000.0);
            let (ratio, mark) =
                (ours / theirs, if ours > BEHIND * theirs { " BEHIND" } else { "" });
            println!("{name:18} {len:8} {ours:11.2} {theirs:11.2} {ratio:6.2}{mark}");
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    cli::exit_code(run(&Options::parse()).map(|()| true))
}
