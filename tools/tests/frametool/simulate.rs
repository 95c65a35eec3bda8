//! `simulate`. `tools/check-simulation` compares it with real runs.

use engine_jobs::FrameGraph;
use serde_json::Value;

use crate::support::{Scratch, fixture, record, run_frames, work, workers};

const CHAIN: &str = r#"{"jobs": [
  {"name": "a=b", "cost_us": 8000},
  {"name": "c", "cost_us": 4000, "after": ["a=b"]}
]}"#;

fn column(report: &Value, field: &str) -> Vec<f64> {
    report["predictions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row[field].as_f64().unwrap())
        .collect()
}

#[test]
fn it_predicts_each_change_and_says_that_it_predicts() {
    let scratch = Scratch::with(CHAIN);
    let cases = [
        ("--split a=b", 6000.0),
        ("--split a=b=2", 8000.0),
        ("--split a=b --split c", 3000.0),
        ("--drop-edge a=b c", 8000.0),
    ];
    for (flags, expected) in cases {
        let report = scratch.json(&format!("simulate frame.json --workers 4 --json {flags}"));
        assert_eq!(column(&report, "floor_us"), [expected], "{flags}");
        assert!(
            (expected..expected * 1.1).contains(&column(&report, "predicted_us")[0]),
            "{report}"
        );
        assert!(column(&report, "unchanged_us")[0] >= 12000.0);
    }
    assert!(scratch.stdout("simulate frame.json").contains("This is a prediction"));
}

#[test]
fn a_recorded_frame_keeps_its_outside_waits() {
    let scratch = Scratch::with_recording(&fixture());
    let report = scratch.json("simulate run.recording --frame 4 --json");
    assert_eq!(column(&report, "workers"), [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0]);
    let (predicted, recorded) = (column(&report, "predicted_us"), &report["recorded"]["frame_us"]);
    assert!((predicted[1] / recorded.as_f64().unwrap() - 1.0).abs() < 0.25, "{report}");
    assert!(predicted[6] > column(&report, "floor_us")[6] + 1000.0, "{report}");
}

#[test]
fn a_bad_flag_is_refused_by_name() {
    let scratch = Scratch::with(CHAIN);
    let cases = [
        ("--workers 0", "--workers"),
        ("--workers 2,65", "65"),
        ("--split d", r#"no job is named "d""#),
        ("--split c=0", "from 1 to"),
        ("--drop-edge c a=b", r#"no edge from "c" to "a=b""#),
        ("--frame 1", "needs a recording"),
    ];
    for (flags, expected) in cases {
        scratch.assert_refuses(&format!("simulate frame.json {flags}"), &[expected]);
    }
}

#[test]
fn a_loop_that_nobody_stole_from_still_spreads() {
    let mut graph = FrameGraph::new();
    graph.job("skin").run(|cx| {
        work(200);
        cx.for_each(0..16, |_, _| work(50));
    });
    let scratch = Scratch::with_recording(&record(workers(1), |jobs| run_frames(jobs, graph, 1)));
    let predicted =
        column(&scratch.json("simulate run.recording --workers 1,4,16 --json"), "predicted_us");
    for (predicted_us, share) in predicted.iter().zip([1.0, 0.4, 0.25]) {
        assert!((predicted_us / predicted[0] / share - 1.0).abs() < 0.25, "{predicted:?}");
    }
}
