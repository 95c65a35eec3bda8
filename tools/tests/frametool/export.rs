//! `export`, and what can be said of `report` without a browser.

use std::collections::HashMap;

use engine_jobs::FrameGraph;
use engine_jobs::recording::Recording;
use engine_jobs_tools::workload::Workload;
use serde_json::Value;

use crate::support::{Scratch, fixture, record, run_frames, work, workers};

const AWKWARD: &str = "</script><!--<script> \"a\\N\" &amp; é";

#[test]
fn every_arrow_of_a_trace_joins_two_slices() {
    let scratch =
        Scratch::with_recording(&Recording { details: Some(Default::default()), ..fixture() });
    scratch.stdout("export run.recording -o run.trace.json");
    let trace: Value = serde_json::from_str(&scratch.read("run.trace.json")).unwrap();
    let of_phase =
        |phase| trace["traceEvents"].as_array().unwrap().iter().filter(move |e| e["ph"] == phase);
    let time = |event: &Value, field| (event[field].as_f64().unwrap() * 1e3).round();
    let slice_under = |end: &Value| {
        let holds = |slice: &&Value| {
            (0.0..time(slice, "dur")).contains(&(time(end, "ts") - time(slice, "ts")))
        };
        let slice = of_phase("X").filter(|slice| slice["tid"] == end["tid"]).find(holds);
        slice.unwrap()["name"].as_str().unwrap()
    };
    let starts: HashMap<_, _> = of_phase("s").map(|start| (&start["id"], start)).collect();
    let arrows = of_phase("f").map(|end| (slice_under(starts[&end["id"]]), slice_under(end)));
    let arrows: Vec<_> = arrows.collect();
    assert_eq!(arrows.len(), starts.len());
    assert!(
        arrows.contains(&("bake", "light")) && arrows.contains(&("signal", "gpu")),
        "{arrows:?}"
    );
    assert_eq!(of_phase("X").filter(|slice| slice["cat"] == "frame").count(), 7);

    let one = scratch.stdout("export run.recording --format chrome --frame 3");
    assert!(one.contains(r#""frame 3""#) && !one.contains(r#""frame 4""#));
}

#[test]
fn an_exported_workload_keeps_edges_ties_and_loops_and_replays() {
    let mut graph = FrameGraph::new();
    let first = graph.job("twin").main_thread().run(|_| ());
    let second = graph.job("twin").after(first).run(|_| work(20));
    let third = graph.job("twin #2").after(second).run(|_| ());
    graph.job("loop").after(third).run(|cx| cx.for_each(0..64, |_, _| work(10)));
    let scratch = Scratch::with_recording(&record(workers(2), |jobs| run_frames(jobs, graph, 2)));
    scratch.stdout("export run.recording -o frame.json");

    let workload = Workload::load(&scratch.path("frame.json")).unwrap();
    let [first, second, third, looped] = workload.jobs() else { panic!("{workload:?}") };
    assert_eq!([&first.name, &second.name, &third.name], ["twin", "twin #2", "twin #2 #2"]);
    assert!(first.main_thread && !second.main_thread && second.cost_us >= 20e3);
    assert_eq!((&looped.after[..], second.items), (&[2][..], 1));
    assert!(looped.items >= 2 && looped.work_us() >= 639e3, "{looped:?}");
    assert_eq!(scratch.json("replay frame.json --scale 0.0001 --frames 1 --json")["jobs"], 4);
}

#[test]
fn names_stay_text() {
    let mut graph = FrameGraph::new();
    let first = graph.job(AWKWARD).run(|_| ());
    graph.job("next").after(first).run(|_| ());
    let scratch = Scratch::with_recording(&record(workers(2), |jobs| run_frames(jobs, graph, 1)));

    scratch.stdout("export run.recording -o frame.dot");
    let dot = scratch.read("frame.dot");
    assert!(
        dot.contains(r#"<script> \"a\\N\" &amp;amp; é\n"#) && dot.contains("j0 -> j1"),
        "{dot}"
    );

    scratch.stdout("report run.recording");
    let page = scratch.read("report.html");
    let index = page.split(r#"id="index">"#).nth(1).unwrap().split('<').next().unwrap();
    assert_eq!(serde_json::from_str::<Value>(index).unwrap()["labels"][0], AWKWARD);
    assert!(!page.contains("<!--") && !page.contains("http://") && !page.contains("https://"));
}
