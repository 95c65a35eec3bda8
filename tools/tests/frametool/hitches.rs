//! What made one frame differ from the others.

use std::time::{Duration, Instant};

use engine_jobs::recording::{Details, Kind, Pause, PauseKind, Recording};
use engine_jobs::{FrameGraph, JobSystem};

use crate::explained::Explained;
use crate::support::{record, run_frames, work, workers};

fn one_job(name: &'static str) -> impl FnMut(&mut JobSystem) {
    let mut graph = FrameGraph::new();
    graph.job(name).run(|_| work(1));
    let mut frame = graph.compile().unwrap();
    move |jobs| jobs.run(&mut frame, &mut ()).unwrap()
}

#[test]
fn a_stall_between_calls_is_the_slowest_frame() {
    let (mut simulate, mut render) = (one_job("simulate"), one_job("render"));
    for (stalled_call, awaited) in [(10, "next call"), (11, "next frame")] {
        let explained = Explained::of(&record(workers(2), |jobs| {
            for call in 0..20 {
                if call % 2 == 0 {
                    simulate(jobs)
                } else {
                    render(jobs)
                }
                work(if call == stalled_call { 600 } else { call % 2 * 10 });
            }
        }));
        explained.assert_says("an outside wait: between calls, the system waited 6");
        explained.assert_says(awaited);
        assert_eq!((&explained.json["frame"], &explained.json["jobs"]), (&10.into(), &2.into()));
    }
}

/// Nine frames of 2,000 jobs in a row on one worker, where `cost` gives each job's nanoseconds.
fn staged(cost: impl Fn(u32, u32) -> u64) -> Recording {
    let mut graph = FrameGraph::new();
    (0..2000).for_each(|number| _ = graph.job(format!("job {number}")).run(|_| ()));
    let (mut recording, mut now) = (record(workers(1), |jobs| run_frames(jobs, graph, 9)), 0);
    for (jobs, frame) in recording.jobs.chunks_mut(2000).zip(&mut recording.frames) {
        frame.start = now;
        for job in jobs {
            let Kind::Node(node) = job.kind else { panic!("there are only nodes") };
            (job.ready, job.start, job.end) =
                (frame.start, now, now + cost(frame.number as u32, node));
            now = job.end;
        }
        frame.end = now;
    }
    Recording { details: Some(Details::default()), steals: Vec::new(), ..recording }
}

/// In frame 6 the largest job is faster than usual, and a small one has grown by 6 ms.
fn with_a_slight_hitch() -> Recording {
    staged(|frame, job| match (frame, job) {
        (6, 5) => 39_000_000,
        (_, 5) => 40_000_000,
        (6, 1900) => 6_010_000,
        _ => 10_000,
    })
}

#[test]
fn the_verdict_names_the_job_that_grew() {
    let explained = Explained::of(&with_a_slight_hitch());
    explained.assert_blames("one oversized job", "job 1900");
    assert!(!explained.text.contains("blocked") && !explained.text.contains("lost its core"));
}

#[test]
fn a_job_that_lost_its_core_is_not_oversized() {
    let mut recording = with_a_slight_hitch();
    let job = recording.jobs.iter().position(|job| job.end - job.start == 6_010_000).unwrap();
    let (start, end, kind) =
        (recording.jobs[job].start, recording.jobs[job].end, PauseKind::Preempted);
    recording.details.as_mut().unwrap().pauses.push(Pause {
        job: job as u32,
        start,
        end,
        lost: 6_000_000,
        kind,
    });
    let explained = Explained::of(&recording);
    explained.assert_blames("scheduler delay", "job 1900");
    explained.assert_says("lost its core to another thread for 6.00 ms");
}

#[test]
fn a_frame_like_the_others_is_ordinary() {
    let explained = Explained::of(&staged(|frame, _| 10_000 + 100 * u64::from(frame)));
    explained.assert_says("an ordinary frame: most take about 20.80 ms");
}

#[test]
#[cfg(target_os = "linux")]
fn the_recorder_tells_blocking_from_losing_a_core() {
    let mut graph = FrameGraph::new();
    let spin = |ms| {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(ms) {}
    };
    let busy = graph.job("busy").run(move |_| spin(300));
    graph.job("asleep").after(busy).run(|_| work(300));
    let recording = std::thread::scope(|s| {
        let rivals = 4 * std::thread::available_parallelism().unwrap().get();
        (0..rivals).for_each(|_| _ = s.spawn(move || spin(1000)));
        record(workers(1), |jobs| run_frames(jobs, graph, 1))
    });
    let lost = |name: &str, kind| -> u64 {
        let is_named = |pause: &&Pause| {
            recording.labels[recording.jobs[pause.job as usize].name as usize] == name
        };
        let pauses = recording.details.as_ref().unwrap().pauses.iter().filter(is_named);
        pauses.filter(|pause| pause.kind == kind).map(|pause| pause.lost).sum()
    };
    let lost = [lost("busy", PauseKind::Preempted), lost("asleep", PauseKind::Blocked)];
    assert!(lost[0] > 100_000_000 && lost[1] > 250_000_000, "{:?}", recording.details);
}

#[test]
fn a_nested_job_and_its_spiking_items_are_named() {
    for count in [1, 2] {
        let (mut inner, mut outer, mut frames) = (FrameGraph::new(), FrameGraph::new(), 0..);
        inner.job("think").run(move |cx| {
            let spike = if frames.next() == Some(5) { 100..140 } else { 0..0 };
            cx.for_each(0..256, |_, item| {
                std::thread::sleep(Duration::from_micros(if spike.contains(&item) {
                    30_000
                } else {
                    20
                }))
            });
        });
        let mut inner = inner.compile_send().unwrap();
        outer.job("update").try_run(move |cx| Ok(cx.run(&mut inner, &mut ())?));
        let explained = Explained::frames(workers(count), outer, 7);
        assert_eq!(explained.json["job"], "think", "{}", explained.text);
        // On a loaded machine, a neighbour's short sleep can spike too.
        let says = |(first, last)| {
            explained.text.contains(&format!("loop of 256, items {first} to {last} took"))
        };
        assert!(
            (90..=100).flat_map(|first| (139..150).map(move |last| (first, last))).any(says),
            "{}",
            explained.text
        );
    }
}
