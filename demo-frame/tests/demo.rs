//! Drives the real `demo-frame` binary.

use std::process::Command;

use serde_json::Value;

fn demo(args: &str) -> String {
    let output =
        Command::new(env!("CARGO_BIN_EXE_demo-frame")).args(args.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn state_hash(frames: usize, workers: usize) -> String {
    let json = demo(&format!("--headless --json --frames {frames} --workers {workers}"));
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(report["frames"], frames);
    let times = ["p50", "p99", "max"].map(|field| report["frame_us"][field].as_f64().unwrap());
    assert!(times[0] > 0.0 && times.is_sorted());
    report["state_hash"].as_str().unwrap().to_owned()
}

#[test]
fn the_state_does_not_depend_on_the_worker_count() {
    // Enough frames to go past the ones in which the scheduler learns costs.
    let alone = state_hash(24, 1);
    assert_eq!(state_hash(24, 2), alone);
    assert_eq!(state_hash(24, 8), alone);
}

#[test]
fn a_paced_run_ends_by_itself_in_the_same_state() {
    let hash = state_hash(3, 2);
    assert_ne!(hash, state_hash(2, 2));
    let text = demo("--frames 3");
    assert!(text.contains("p99") && text.contains(&hash), "{text}");
}
