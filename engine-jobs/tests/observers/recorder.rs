use std::time::Duration;

use engine_jobs::recording::{Cause, Job, Kind, Recording};
use engine_jobs::{
    Builder, Event, FiberCounter, FiberEvent, FrameGraph, GraphCache, JobSystem, Observer, Recorder,
};

use crate::support::{ANY, Count, block_until, burn, check, ms};

fn recorded(builder: Builder, frames: usize, memory: usize) -> (JobSystem, Recorder) {
    let recorder = Recorder::builder().frames(frames).memory(memory).build();
    (builder.observer(recorder.clone()).build().unwrap(), recorder)
}

/// Through the file format, whose reader checks every index and time.
fn snapshot(recorder: &Recorder) -> Recording {
    let (recording, mut bytes) = (recorder.snapshot().unwrap(), Vec::new());
    recording.write(&mut bytes).unwrap();
    assert_eq!(Recording::read(&bytes[..]).unwrap(), recording);
    recording
}

fn named<'a>(recording: &'a Recording, name: &str) -> Vec<(u32, &'a Job)> {
    let jobs = (0..).zip(&recording.jobs);
    jobs.filter(|(_, job)| recording.labels[job.name as usize] == name).collect()
}

/// Counts the waits that have begun, so that a signal can be held back until they have.
#[derive(Default)]
struct Waits(Count);

impl Observer for Waits {
    fn on_event(&self, _: Option<usize>, event: &Event<'_>) {
        if let Event::Suspended { job: Some(_), awaited: "a FiberEvent", .. }
        | Event::Ended { is_pending: true, .. } = event
        {
            self.0.bump();
        }
    }
}

check!(fn it_keeps_the_last_frames_with_each_job_and_what_readied_it(builder: Builder in ANY) {
    let (mut jobs, recorder) = recorded(builder, 5, 8 << 20);
    let mut graph = FrameGraph::new();
    let first = graph.job("first").run(|_| {});
    let middle: Vec<_> = (0..300).map(|_| graph.job("middle").after(first).run(|_| {})).collect();
    graph.job("last").after_all(middle).main_thread().run(|cx| cx.scope(|s| s.spawn(|_| {})));
    let mut frame = graph.compile().unwrap();
    (0..20).for_each(|_| jobs.run(&mut frame, &mut ()).unwrap());

    let recording = snapshot(&recorder);
    assert!(recording.frames.iter().map(|frame| frame.number).eq(15..20));
    assert_eq!((recording.frames_lost, recording.graphs.len(), recording.jobs.len()), (0, 1, 5 * 303));
    assert_eq!(recording.graphs[0][301].tied_to, Some(0));
    for (_, job) in named(&recording, "middle") {
        let Cause::Job(by) = job.readied_by else { panic!("{job:?}") };
        let by = &recording.jobs[by as usize];
        assert_eq!((by.kind, by.frame, by.end), (Kind::Node(0), job.frame, job.ready));
    }
    for pair in named(&recording, "last").chunks(2) {
        let [(index, parent), (_, child)] = pair else { panic!("{pair:?}") };
        assert_eq!((parent.kind, parent.worker), (Kind::Node(301), 0));
        assert_eq!((child.kind, child.readied_by), (Kind::Child(*index), Cause::Job(*index)));
    }
});

check!(fn it_says_who_signalled_each_wait(builder: Builder in ANY) {
    let waits = std::sync::Arc::new(Waits::default());
    let (mut jobs, recorder) = recorded(builder.observer(waits.clone()), 1, 8 << 20);
    let (by_job, by_thread, fence) = (FiberEvent::new(), FiberEvent::new(), FiberCounter::new());
    let mut graph = FrameGraph::new();
    graph.job("for a job").try_run(|cx| Ok(by_job.wait(cx)?));
    graph.job("for a thread").try_run(|cx| Ok(by_thread.wait(cx)?));
    graph.job("for a timer").try_run(|cx| Ok(cx.sleep(ms(2))?));
    graph.job("gate").gate(&fence);
    let all_wait = || waits.0.get() >= 3;
    graph.job("signaller").try_run(|cx| {
        while !all_wait() {
            cx.yield_now()?;
        }
        by_job.set();
        Ok(())
    });
    fence.add(1);
    std::thread::scope(|s| {
        s.spawn(|| {
            block_until(all_wait);
            by_thread.set();
            fence.done();
        });
        jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    });

    let recording = snapshot(&recorder);
    let wait_of = |name| {
        let [(_, job)] = named(&recording, name)[..] else { panic!("{recording:?}") };
        let wait = job.waits.last().unwrap();
        (&*recording.labels[wait.awaited as usize], wait.signalled_by)
    };
    assert_eq!(wait_of("for a job").1, Cause::Job(named(&recording, "signaller")[0].0));
    assert_eq!(wait_of("for a thread").1, Cause::Outside);
    assert!(wait_of("for a thread").0.starts_with(&format!("a FiberEvent at {}", file!())));
    assert_eq!(wait_of("for a timer").1, Cause::Timer);
    assert_eq!(wait_of("gate"), ("its gate or future", Cause::Outside));
});

check!(fn a_mixed_run_beside_background_work_is_always_consistent(builder: Builder in ANY) {
    let (mut jobs, recorder) = recorded(builder, 4, 16 << 20);
    let loader = jobs.background("loader").spawn(|cx| {
        while cx.yield_now().is_ok() {
            cx.for_each(0..4, |_, _| burn(Duration::from_micros(20)));
        }
    });
    let (mut cache, mut rng) = (GraphCache::new(), fastrand::Rng::with_seed(1));
    for _ in 0..60 {
        let count = rng.usize(1..20);
        let outcome = jobs.run_declared(&mut cache, &mut (), |graph| {
            for job in 0..count {
                graph.job(format!("job {job}")).run(move |cx| {
                    let go = FiberEvent::new();
                    cx.scope(|s| {
                        s.spawn_future(go.wait_async());
                        s.spawn(|cx| cx.for_each(0..job, |cx, _| cx.yield_now().unwrap()));
                        s.spawn(|_| go.set());
                    });
                });
            }
        });
        outcome.unwrap();
        let recording = snapshot(&recorder);
        let last = Some(recording.frames.len() as u32 - 1);
        let nodes = recording.jobs.iter().filter(|job| matches!(job.kind, Kind::Node(_)));
        assert_eq!(nodes.filter(|job| job.frame == last).count(), count);
        assert!(named(&recording, "loader").iter().all(|(_, job)| job.frame.is_none()));
    }
    loader.cancel();
});

check!(fn a_full_ring_is_reported(builder: Builder in &[1]) {
    let (mut jobs, recorder) = recorded(builder, 10, 1024 * 32);
    assert!(recorder.snapshot().unwrap_err().to_string().contains("no frame has ended"));
    let mut run = |count| {
        let mut graph = FrameGraph::new();
        (0..count).for_each(|_| _ = graph.job("job").run(|_| {}));
        jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    };
    (0..10).for_each(|_| run(150));
    let recording = snapshot(&recorder);
    assert_eq!((recording.frames_lost, recording.frames.len(), recording.jobs.len()), (7, 3, 450));
    run(600);
    assert!(recorder.snapshot().unwrap_err().to_string().contains("`memory`"));
});

check!(fn a_slow_frame_saves_itself_and_only_the_newest_files_are_kept(builder: Builder in ANY) {
    let folder = tempfile::tempdir().unwrap();
    let slow = folder.path().join("slow");
    let recorder = Recorder::builder().frames(2).save_when_over(Duration::ZERO, &slow).build();
    let mut jobs = builder.observer(recorder).build().unwrap();
    let files = || {
        let paths = std::fs::read_dir(&slow).unwrap().map(|entry| entry.unwrap().path());
        paths.filter_map(|path| {
            let (_, number) = path.to_str()?.strip_suffix(".recording")?.rsplit_once("-frame-")?;
            Some((number.parse::<u64>().ok()?, path))
        })
    };
    let (mut frames, mut seen) = (0, std::collections::BTreeMap::new());
    while seen.len() < 20 {
        jobs.enter(|_| std::thread::sleep(ms(1))).unwrap();
        frames += 1;
        seen.extend(files());
    }
    drop(jobs);
    seen.extend(files());
    assert!(seen.keys().all(|&number| number >= 8));
    assert_eq!(Recording::load(&seen[&(frames - 1)]).unwrap().frames[1].number, frames - 1);
    assert_eq!(std::fs::read_dir(&slow).unwrap().count(), 16);
});

check!(fn no_frame_within_its_budget_is_saved(builder: Builder in &[2]) {
    let folder = tempfile::tempdir().unwrap();
    let recorder = Recorder::builder().save_when_over(ms(1 << 30), folder.path()).build();
    let mut jobs = builder.observer(recorder).build().unwrap();
    (0..20).for_each(|_| jobs.enter(|_| ()).unwrap());
    drop(jobs);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
});

check!(fn a_failed_save_says_where_and_leaves_the_old_file(builder: Builder in &[2]) {
    let (mut jobs, recorder) = recorded(builder, 1, 1 << 20);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("old");
    std::fs::write(&path, "old").unwrap();
    recorder.save(&path).wait().unwrap_err();
    assert_eq!(std::fs::read(&path).unwrap(), b"old");
    jobs.enter(|_| ()).unwrap();
    let error = recorder.save(path.join("under a file")).wait().unwrap_err();
    assert!(error.to_string().contains("under a file"), "{error}");
    assert_eq!(recorder.save(&path).wait().unwrap(), Recording::load(&path).unwrap());
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
});

#[test]
fn settings_that_make_no_sense_are_named() {
    let refusal =
        |recorder| JobSystem::builder().observer(recorder).build().unwrap_err().to_string();
    assert!(refusal(Recorder::builder().frames(0).build()).contains("`frames`"));
    assert!(refusal(Recorder::builder().memory(usize::MAX).build()).contains("`memory`"));
    let (_jobs, taken) = recorded(JobSystem::builder(), 1, 1 << 20);
    assert!(refusal(taken).contains("only one system"));
}

check!(fn a_nested_frame_is_part_of_the_games_frame(builder: Builder in ANY) {
    let (mut jobs, recorder) = recorded(builder, 5, 8 << 20);
    let (mut graph, mut room) = (FrameGraph::new(), FrameGraph::new());
    let first = room.job("first").run(|_| {});
    room.job("second").after(first).run(|_| {});
    let mut room = room.compile_send().unwrap();
    graph.job("outer").try_run(move |cx| Ok((0..3).try_for_each(|_| cx.run(&mut room, &mut ()))?));
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();

    let recording = snapshot(&recorder);
    let [outer, first, second] = ["outer", "first", "second"].map(|name| named(&recording, name));
    assert_eq!((recording.frames.len(), first.len(), second.len()), (1, 3, 3));
    for ((first, _), (_, second)) in first.into_iter().zip(second) {
        assert_eq!((second.frame, second.readied_by), (Some(0), Cause::Job(first)));
        assert_eq!(second.kind, Kind::Child(outer[0].0));
    }
});
