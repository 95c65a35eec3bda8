//! Each test plants a cause in a real run. The causes are hundreds of milliseconds long, so that a
//! loaded machine's own delays do not outweigh them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use engine_jobs::recording::Recording;
use engine_jobs::{
    Cx, Event, FiberCounter, FiberEvent, FrameGraph, GraphCache, Observer, Recorder,
};

use crate::explained::Explained;
use crate::support::{Scratch, record, run_frames, work, workers};

fn add_jobs(graph: &mut FrameGraph<'_, ()>, name: &'static str, count: usize, ms: u64) {
    (0..count).for_each(|_| _ = graph.job(name).run(move |_| work(ms)));
}

/// A job's body that takes `usual` milliseconds, but `once` in the frame numbered 5.
fn hitch(usual: u64, once: u64) -> impl FnMut(&Cx) + Send {
    let mut frames = 0..;
    move |_| work(if frames.next() == Some(5) { once } else { usual })
}

#[test]
fn too_much_work() {
    for count in [1, 2] {
        let mut graph = FrameGraph::new();
        add_jobs(&mut graph, "particles", 24, 40);
        add_jobs(&mut graph, "audio", 2, 40);
        let explained = Explained::frames(workers(count), graph, 1);
        explained.assert_blames("too much work", "particles");
        assert!(explained.gain(&format!("run on {} workers", 2 * count)) > 150.0);
    }
}

#[test]
fn work_that_is_spread_thinly_blames_no_job() {
    let mut graph = FrameGraph::new();
    (0..2000).for_each(|number| _ = graph.job(format!("mote {number}")).run(|_| ()));
    let mut recording = record(workers(1), |jobs| run_frames(jobs, graph, 1));
    // Evened out, since one lost time slice would outweigh them all.
    for (place, job) in (0..).zip(&mut recording.jobs) {
        (job.ready, job.start, job.end) = (0, place * 100, place * 100 + 60);
    }
    (recording.frames[0].start, recording.frames[0].end) = (0, 200_000);
    let explained = Explained::of(&recording);
    explained.assert_says("too much work: 120.0 µs for 1 worker, spread over 2000 jobs");
    assert!(explained.json["job"].is_null());
}

#[test]
fn too_serial() {
    let (mut graph, mut last) = (FrameGraph::new(), None);
    let chain =
        [("read", 100), ("think", 100), ("move", 300), ("cull", 100), ("draw", 100), ("end", 100)];
    for (name, ms) in chain {
        last = Some(graph.job(name).after_all(last).run(move |_| work(ms)));
    }
    add_jobs(&mut graph, "aside", 1, 1);
    let explained = Explained::frames(workers(2), graph, 1);
    explained.assert_blames("too serial", "move");
    assert_eq!(explained.path(), chain.map(|(name, _)| name));
    assert!(explained.gain("drop the edge") > 200.0);
}

#[test]
fn one_oversized_job_in_every_frame() {
    for count in [1, 2] {
        let mut graph = FrameGraph::new();
        let first = graph.job("input").run(|_| work(1));
        let big = graph.job("navmesh").after(first).run(|_| work(600));
        graph.job("present").after(big).main_thread().run(|_| work(1));
        add_jobs(&mut graph, "small", 10, 2);
        let explained = Explained::frames(workers(count), graph, 2);
        explained.assert_blames("one oversized job", "navmesh");
        assert_eq!(
            explained.text.contains("its thread was blocked"),
            cfg!(unix),
            "{}",
            explained.text
        );
        assert!(explained.path().contains(&"navmesh"), "{}", explained.text);
        if count == 2 {
            assert!((200.0..450.0).contains(&explained.gain(r#"split "navmesh""#)));
        }
    }
}

#[test]
fn an_outside_wait_for_a_thread() {
    for is_gate in [false, true] {
        let (fence, (reached, is_reached)) = (FiberCounter::new(), channel());
        fence.add(1);
        let mut graph = FrameGraph::new();
        let submit = graph.job("submit").run(move |_| reached.send(()).unwrap());
        let gpu = match is_gate {
            true => graph.job("gpu").after(submit).gate(&fence),
            false => graph.job("gpu").after(submit).try_run(|cx| Ok(fence.wait(cx)?)),
        };
        graph.job("present").after(gpu).run(|_| work(5));
        let explained = thread::scope(|s| {
            let fence = &fence;
            s.spawn(move || {
                is_reached.recv().unwrap();
                work(600);
                fence.done();
            });
            Explained::frames(workers(2), graph, 1)
        });
        explained.assert_blames("an outside wait", "gpu");
        explained.assert_says("signalled by another thread");
        assert_eq!(explained.path(), ["submit", "gpu", "present"]);
        assert!(explained.sum("waiting_us") > 300e3 && explained.gain(r#""gpu" waits"#) > 300.0);
    }
}

#[test]
fn an_outside_wait_for_a_timer_or_for_background_work() {
    let mut graph = FrameGraph::new();
    graph.job("nap").try_run(|cx| Ok(cx.sleep(Duration::from_millis(500))?));
    Explained::frames(workers(1), graph, 1).assert_blames("an outside wait", "nap");

    let explained = Explained::of(&record(workers(2), |jobs| {
        let (go, loaded) = (Arc::new(FiberEvent::new()), Arc::new(FiberEvent::new()));
        let its = (go.clone(), loaded.clone());
        let _loader = jobs.background("loader").spawn(move |cx| {
            its.0.wait(cx).unwrap();
            work(600);
            its.1.set();
        });
        let mut graph = FrameGraph::new();
        graph.job("stream").main_thread().try_run(|cx| {
            go.set();
            Ok(loaded.wait(cx)?)
        });
        run_frames(jobs, graph, 1);
    }));
    explained.assert_blames("an outside wait", "stream");
    explained.assert_says(r#"the background job "loader""#);
}

/// In recordings of version 1, background jobs are on the frame's workers.
fn stored(file: &[u8]) -> Explained {
    Explained::of(&Recording::read(file).unwrap())
}

#[test]
fn scheduler_delay_from_background_work() {
    let explained = stored(include_bytes!("../fixtures/version-1-held-worker.recording"));
    explained.assert_blames("scheduler delay", "unzip");
    explained.assert_says(r#""draw" was ready for"#);
    assert!(explained.sum("queued_us") > 300e3);
}

/// Stops worker 1 as it takes up a job, as the system would by giving its core to another program.
struct Preempter(AtomicUsize);

impl Observer for Preempter {
    fn on_event(&self, worker: Option<usize>, event: &Event<'_>) {
        if matches!((worker, event), (Some(1), Event::FiberTaken(_))) {
            work(self.0.swap(0, Relaxed) as u64);
        }
    }
}

#[test]
fn scheduler_delay_from_a_lost_core() {
    let mut graph = FrameGraph::new();
    graph.job("draw").on_worker("render").run(|_| work(5));
    let builder = workers(2).named_worker("render").observer(Preempter(600.into()));
    let explained = Explained::frames(builder, graph, 1);
    explained.assert_blames("scheduler delay", "draw");
    explained.assert_says("lost its core");
}

#[test]
fn a_hitch_is_judged_by_what_it_has_over_the_median() {
    let mut graph = FrameGraph::new();
    add_jobs(&mut graph, "crowd", 12, 50);
    graph.job("script").run(hitch(1, 450));
    let scratch = Scratch::with_recording(&record(workers(1), |jobs| run_frames(jobs, graph, 6)));
    let slowest = scratch.json("explain run.recording --json");
    assert_eq!((&slowest["frame"], &slowest["job"]), (&5.into(), &"script".into()), "{slowest}");
    assert_eq!(slowest["verdict"], "one oversized job");
    assert_eq!(slowest["median"]["differences"][0]["name"], "script");
    let usual = scratch
        .json(&format!("explain run.recording --json --frame {}", slowest["median"]["frame"]));
    assert_eq!((&usual["verdict"], &usual["job"]), (&"an ordinary frame".into(), &"crowd".into()));
}

#[test]
fn a_long_parallel_loop_is_work_but_one_long_item_is_oversized() {
    let with_items = |ms: fn(usize) -> u64| {
        let mut graph = FrameGraph::new();
        graph.job("skin").run(move |cx| cx.for_each(0..64, |_, item| work(ms(item))));
        Explained::frames(workers(2), graph, 1)
    };
    let even = with_items(|_| 20);
    even.assert_blames("too much work", "skin");
    even.assert_says("already parallel");
    let uneven = with_items(|item| if item == 0 { 700 } else { 1 });
    uneven.assert_blames("one oversized job", "skin");
    uneven.assert_says("one piece of");
    uneven.assert_says("in its loop of 64, item 0 took");
}

#[test]
fn a_loop_that_loses_its_helper_is_delayed() {
    let explained = stored(include_bytes!("../fixtures/version-1-lost-helper.recording"));
    explained.assert_blames("scheduler delay", "unzip");
    explained.assert_says(r#""skin" is parallel"#);
}

#[test]
fn a_tied_job_behind_a_long_one_blames_that() {
    let (started, has_started) = channel();
    let mut graph = FrameGraph::new();
    graph.job("upload").main_thread().run(move |_| {
        started.send(()).unwrap();
        work(600);
    });
    let cull = graph.job("cull").on_worker("other").run(move |_| has_started.recv().unwrap());
    graph.job("present").after(cull).main_thread().run(|_| work(1));
    let explained = Explained::frames(workers(2).named_worker("other"), graph, 1);
    explained.assert_blames("one oversized job", "upload");
    assert_eq!(explained.path(), ["upload", "present"]);
}

#[test]
fn many_tied_jobs_are_too_serial() {
    let mut graph = FrameGraph::new();
    (0..20).for_each(|_| _ = graph.job("widget").main_thread().run(|_| work(30)));
    let explained = Explained::frames(workers(2), graph, 1);
    explained.assert_blames("too serial", "widget");
    explained.assert_says("tied to worker 0");
}

#[test]
fn the_path_follows_a_signal_to_the_job_that_sent_it() {
    let baked = FiberEvent::new();
    let mut graph = FrameGraph::new();
    graph.job("light").main_thread().try_run(|cx| {
        baked.wait(cx)?;
        work(100);
        Ok(())
    });
    graph.job("bake").on_worker("other").run(|cx| {
        cx.scope(|s| s.spawn(|_| work(600)));
        baked.set();
    });
    let explained = Explained::frames(workers(2).named_worker("other"), graph, 1);
    explained.assert_blames("one oversized job", "bake");
    assert_eq!((explained.path(), explained.sum("waiting_us")), (vec!["bake", "light"], 0.0));
}

#[test]
fn a_future_woken_by_a_sibling_is_no_outside_wait() {
    let (baked, mut graph) = (&FiberEvent::new(), FrameGraph::new());
    graph.job("bake").run(|cx| {
        cx.scope(|s| {
            s.spawn(|_| {
                work(300);
                baked.set();
            });
            s.spawn_future(baked.wait_async());
        });
    });
    let explained = Explained::frames(workers(2), graph, 1);
    let is_all_work = explained.sum("waiting_us") == 0.0 && explained.sum("running_us") >= 300e3;
    assert!(is_all_work, "{}", explained.text);
}

#[test]
fn frames_are_compared_with_their_own_kind() {
    let explained = Explained::of(&record(workers(2), |jobs| {
        let mut cache = GraphCache::new();
        for number in 0..3 {
            (0..3).for_each(|_| jobs.enter(|_| ()).unwrap());
            // No two of these graphs are the same.
            let outcome = jobs.run_declared(&mut cache, &mut (), |graph| {
                graph.job("physics").run(|_| work(100));
                graph.job("audio").run(|_| ());
                graph.job(format!("chunk {number}")).run(move |_| work(number / 2 * 700));
            });
            outcome.unwrap();
        }
    }));
    explained.assert_blames("one oversized job", "chunk 2");
    assert_eq!(explained.json["median"]["jobs"], 6, "three calls of `enter`, and three jobs");
}

#[test]
fn an_enter_and_a_pipeline_step_are_frames() {
    let recording = record(workers(2), |jobs| {
        jobs.enter(|cx| cx.scope(|s| (0..30).for_each(|_| s.spawn(|_| work(40))))).unwrap();
    });
    Explained::of(&recording).assert_blames("too much work", "enter");

    let explained = Explained::of(&record(workers(2), |jobs| {
        let mut graph = FrameGraph::new();
        let simulate = graph.job("simulate").run(|_| work(5));
        graph.job("render").after(simulate).run(hitch(5, 600));
        let mut pipeline = graph.compile().unwrap().pipeline((), 2).unwrap();
        (0..12).for_each(|_| jobs.step(&mut pipeline).unwrap());
        jobs.drain(&mut pipeline).unwrap();
    }));
    explained.assert_blames("one oversized job", "render");
}

#[test]
fn a_failed_frame_says_what_did_not_run() {
    let explained = Explained::of(&record(workers(2), |jobs| {
        let mut graph = FrameGraph::new();
        let load = graph.job("load").try_run(|_| {
            work(500);
            Err("no such level".into())
        });
        graph.job("draw").after(load).run(|_| ());
        jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap_err();
    }));
    explained.assert_blames("one oversized job", "load");
    explained.assert_says("1 of the graph's 2 jobs did not run");
}

#[test]
fn ten_thousand_jobs_get_a_short_text_and_lost_frames_a_note() {
    let (mut graph, mut last) = (FrameGraph::new(), None);
    for number in 0..10_000 {
        last = Some(graph.job(format!("link {number}")).after_all(last).run(|_| ()));
    }
    let recorder = Recorder::builder().memory(4 << 20).build();
    run_frames(&mut workers(2).observer(recorder.clone()).build().unwrap(), graph, 10);
    let explained = Explained::of(&recorder.snapshot().unwrap());
    assert_eq!(explained.path().len(), 10_000);
    assert!(explained.text.lines().count() < 50, "{}", explained.text);
    explained.assert_says(&format!("A full ring lost {} earlier", explained.json["frames_lost"]));
}
