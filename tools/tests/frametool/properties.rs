//! Seeded random files. A failure prints its seed.

use std::panic;

use engine_jobs::recording::{Cause, Details, Kind, Loop, Part, Pause, PauseKind, Recording, Wait};
use engine_jobs_tools::workload::{Job, MAX_COST_US, Workload};
use fastrand::Rng;

use crate::exercise;
use crate::support::{SAMPLE, fixture};

const NAMES: [&str; 7] = ["", "a", "a #2", "\"\\", "</script>", "\u{0}\n\u{1b}", "描画\u{FFFD}"];

fn for_seeds(count: u64, check: impl Fn(&mut Rng) + panic::RefUnwindSafe) {
    for seed in 0..count {
        assert!(panic::catch_unwind(|| check(&mut Rng::with_seed(seed))).is_ok(), "seed {seed}");
    }
}

fn pick<'a, T>(rng: &mut Rng, from: &'a mut [T]) -> &'a mut T {
    &mut from[rng.usize(..from.len())]
}

fn random_workload(rng: &mut Rng) -> Workload {
    let count = rng.usize(1..60);
    let job = |index: usize| Job {
        name: format!("{}{index}", NAMES[rng.usize(..NAMES.len())]),
        cost_us: [0.0, 1e-300, 0.1, 5.0, 300.0, MAX_COST_US][rng.usize(..6)] * rng.f64(),
        after: (index + 1..count).filter(|_| rng.usize(..count) < 3).collect(),
        items: [1, 1, 1, 2, 65, 1000][rng.usize(..6)],
        main_thread: rng.u8(..5) == 0,
    };
    Workload::new("random", (0..count).map(job).collect()).unwrap()
}

#[test]
fn any_workload_round_trips_and_is_simulated_within_its_bounds() {
    for_seeds(200, |rng| exercise::model(&random_workload(rng).into(), rng.usize(1..=64)));
}

#[test]
fn a_mangled_workload_is_refused_or_works() {
    for_seeds(3000, |rng| {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        for _ in 0..rng.usize(1..3) {
            *pick(rng, &mut bytes) = *pick(rng, &mut { *b"0129e-.,[]{}\"\\ \xFF" });
        }
        if let Ok(workload) = Workload::read(&bytes[..], "") {
            exercise::model(&workload.into(), 3);
        }
    });
}

fn map_times(recording: &mut Recording, map: impl Fn(u64) -> u64) {
    let frames = recording.frames.iter_mut().flat_map(|frame| [&mut frame.start, &mut frame.end]);
    let jobs = recording.jobs.iter_mut().flat_map(|job| {
        let waits =
            job.waits.iter_mut().flat_map(|w| [&mut w.suspended, &mut w.signalled, &mut w.resumed]);
        waits.chain([&mut job.ready, &mut job.start, &mut job.end])
    });
    let steals = recording.steals.iter_mut().map(|steal| &mut steal.at);
    frames.chain(jobs).chain(steals).for_each(|time| *time = map(*time));
}

fn mutate(recording: &mut Recording, rng: &mut Rng) {
    let index = rng.usize(..recording.jobs.len());
    let near = (index + rng.usize(..16)).saturating_sub(8) as u32;
    let cause = match rng.u8(..8) {
        0 => Cause::Outside,
        1 => Cause::Unknown,
        2 => Cause::Job(rng.u32(..recording.jobs.len() as u32)),
        _ => Cause::Job(near),
    };
    let (worker, other) = (rng.u32(..recording.workers), pick(rng, &mut recording.jobs).clone());
    let job = &mut recording.jobs[index];
    let frame = &recording.frames[job.frame.unwrap_or(0) as usize];
    match rng.u8(..18) {
        16 | 17 => {
            let (start, end, items) = (other.start, other.end, 1 << rng.u32(..64));
            let parts =
                vec![
                    Part { job: near, start, end, first: rng.u64(..9), items: rng.u64(1..=items) };
                    rng.usize(..4)
                ];
            let Details { loops, pauses } = recording.details.get_or_insert_default();
            loops.push(Loop { job: index as u32, start: rng.u64(..=start), end, items, parts });
            pauses.push(Pause {
                job: near,
                start,
                end,
                lost: end - start,
                kind: PauseKind::Preempted,
            });
        }
        0 | 1 => job.readied_by = cause,
        2 => job.waits.iter_mut().for_each(|wait| wait.signalled_by = cause),
        3 => job.worker = worker,
        4 => job.name = other.name,
        5 => job.kind = [other.kind, Kind::Child(near), Kind::Enter][rng.usize(..3)],
        6 => (job.ready, job.end) = (rng.u64(frame.start.min(job.start)..=job.start), frame.end),
        7 | 8 => {
            let mut times = [(); 3].map(|()| rng.u64(job.start..=job.end));
            times.sort_unstable();
            let ([suspended, signalled, resumed], awaited) = (times, other.name);
            job.waits =
                vec![Wait { awaited, suspended, signalled, signalled_by: cause, resumed, worker }];
        }
        9 => {
            *pick(rng, &mut recording.labels) =
                NAMES[rng.usize(..NAMES.len())].repeat(rng.usize(1..200))
        }
        10 => recording.workers += rng.u32(..40),
        11 => {
            let graph = pick(rng, &mut recording.graphs);
            let node = pick(rng, graph);
            (node.after, node.tied_to) = (vec![rng.u32(..8)], rng.bool().then_some(worker));
        }
        12 => recording.jobs.truncate(index + 1),
        13 => pick(rng, &mut recording.frames).number = rng.u64(..),
        // A coarse clock makes many things happen at once, and so lets causes form cycles.
        14 => {
            let tick = 1 << rng.u32(10..28);
            map_times(recording, |time| time / tick * tick);
        }
        _ => {
            let factor = 1 << rng.u32(..22);
            map_times(recording, |time| time.saturating_mul(factor));
        }
    }
}

fn through_a_file(recording: &Recording) -> Option<Recording> {
    let mut bytes = Vec::new();
    recording.write(&mut bytes).unwrap();
    Recording::read(&bytes[..]).ok().inspect(|read| assert_eq!(read, recording))
}

#[test]
fn any_recording_that_is_accepted_round_trips_and_is_analysed() {
    for_seeds(100, |rng| {
        let mut recording = fixture();
        for _ in 0..rng.usize(20..120) {
            let mut mutant = recording.clone();
            mutate(&mut mutant, rng);
            recording = through_a_file(&mutant).unwrap_or(recording);
        }
        assert_ne!(recording, fixture());
        exercise::recording(&recording);
    });
}

#[test]
fn causes_that_form_a_cycle_in_one_instant_end_the_path() {
    let mut recording = fixture();
    recording.frames.truncate(1);
    recording.steals.clear();
    let (mut job, end) = (recording.jobs[0].clone(), recording.frames[0].end);
    (job.ready, job.start, job.end, job.waits) = (end, end, end, Vec::new());
    let readied_by = |by| engine_jobs::recording::Job { readied_by: Cause::Job(by), ..job.clone() };
    recording.jobs = [1, 2, 0].map(readied_by).into();
    exercise::recording(&through_a_file(&recording).unwrap());
}
