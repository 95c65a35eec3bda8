//! Runs the host on the library, as built with it and as built in another way.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

/// Builds these packages together, and returns the folder that they are in.
fn build(folder: &str, packages: &[&str]) -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join(folder);
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--quiet", "--target-dir"]).arg(&target);
    cargo.args(packages.iter().flat_map(|package| ["-p", package]));
    assert!(cargo.status().unwrap().success());
    target.join("debug")
}

fn run(host: &Path, game: &Path, workers: &str) -> Output {
    let mut command = Command::new(host.join("hot-reload-host"));
    command.arg(game.join(format!("{DLL_PREFIX}hot_reload_game{DLL_SUFFIX}"))).arg(workers);
    command.env("RUST_BACKTRACE", "0").stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, start) = (command.spawn().unwrap(), Instant::now());
    while child.try_wait().unwrap().is_none() && start.elapsed() < Duration::from_secs(120) {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn a_library_of_the_same_build_is_reloaded_and_one_of_another_is_refused() {
    let same = build("same", &["hot-reload-host", "hot-reload-game"]);
    for workers in ["1", "2", "3", "8"] {
        let output = run(&same, &same, workers);
        let expected =
            "job \"age\" panicked: a bug in the library\nage 500, score 8500, path 4950\n";
        assert!(output.status.success() && output.stdout == expected.as_bytes(), "{output:?}");
    }

    // By itself it gets other features of engine-jobs.
    let output = run(&same, &build("other", &["hot-reload-game"]), "2");
    let says_why =
        String::from_utf8_lossy(&output.stderr).contains("different builds of engine-jobs");
    assert!(output.status.code() == Some(1) && says_why, "{output:?}");
}
