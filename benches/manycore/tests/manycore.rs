//! Builds and runs the simulated machine, which is too slow for the plain `cargo test`.

use std::process::Command;

const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");

/// Its report, and whether it passed.
fn manycore(args: &str) -> (String, bool) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_manycore"));
    let output = command.current_dir(FOLDER).args(args.split(' ')).output().unwrap();
    assert_ne!(output.status.code(), Some(2), "{}", String::from_utf8_lossy(&output.stderr));
    (String::from_utf8(output.stdout).unwrap(), output.status.success())
}

/// Our frame over the bound, for each row.
fn ratios(report: &str) -> Vec<f64> {
    let rows = report.lines().filter(|line| line.contains(" ns ") && !line.starts_with(' '));
    rows.map(|row| row.split_whitespace().nth(6).unwrap().parse().unwrap()).collect()
}

#[test]
#[ignore = "builds the library again, with hooks"]
fn a_run_repeats_exactly_and_names_its_stalls() {
    let job = |index: usize| {
        let after = Vec::from_iter(
            [17, 30, 41]
                .map(|back| index.checked_sub(back))
                .into_iter()
                .flatten()
                .map(|it| it.to_string()),
        );
        serde_json::json!({ "name": index.to_string(), "cost_us": 1, "after": after })
    };
    let workload =
        serde_json::json!({ "name": "mesh", "jobs": Vec::from_iter((0..1000).map(job)) });
    std::fs::write(format!("{FOLDER}/mesh.json"), workload.to_string()).unwrap();
    let args = "mesh.json waits:1000 --cores 3,16 --jitter 20 --stalls 3 --check";
    let (report, passed) = manycore(args);
    assert_eq!(manycore(args), (report.clone(), passed));
    assert_eq!(passed, !report.contains("MISSED"));
    assert!(report.contains("engine-jobs/src/graph/run.rs:"), "{report}");
    assert_eq!(ratios(&report).len(), 4);
    assert!(ratios(&report).iter().all(|&ratio| ratio > 1.0), "{report}");
}

#[test]
#[ignore = "builds the library again, with hooks"]
fn slower_transfers_make_longer_frames() {
    let (report, _) = manycore("loops:1000 --cores 8 --transfer 0,1000");
    let [free, slow] = ratios(&report)[..] else { panic!("{report}") };
    assert!(slow > 1.5 * free, "{report}");
}

#[test]
fn an_unknown_frame_gets_the_list() {
    let output = Command::new(env!("CARGO_BIN_EXE_manycore")).arg("layerd:5").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("layered, tree"));
}
