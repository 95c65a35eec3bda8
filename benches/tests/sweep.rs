//! Checks that `sweep` runs a case of each kind. Nothing here depends on the times.

use std::process::Command;

#[test]
fn a_filtered_sweep_has_a_row_for_each_case() {
    let cases = ["fresh/small/2us", "access/nested/frame", "crowded/chain/30"];
    let mut sweep = Command::new(env!("CARGO_BIN_EXE_sweep"));
    let output = sweep.args(cases).args(["--seconds", "0"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report = String::from_utf8(output.stdout).unwrap();
    let names = report.lines().filter_map(|line| line.split(' ').next());
    assert_eq!(Vec::from_iter(names.filter(|name| name.contains('/'))), cases);
}
