//! Which files open, and what is said of those that do not.

use std::fs::{self, File};

use engine_jobs::recording::{MAX_FILE_BYTES, Recording};

use crate::support::{FIXTURE, SAMPLE, Scratch, fixture};

const READERS: [&str; 5] =
    ["explain", "report", "simulate", "export --format chrome", "export --format workload"];

#[test]
fn a_recording_of_version_1_opens() {
    let scratch = Scratch::with(FIXTURE);
    let explained = scratch.json("explain frame.json --frame 4 --json");
    assert_eq!(
        (&explained["verdict"], &explained["job"]),
        (&"an outside wait".into(), &"gpu".into())
    );
    assert_eq!((&explained["workers"], &explained["jobs"]), (&2.into(), &8.into()));
    assert!(explained["notes"][0].as_str().unwrap().contains("format version 1"));
}

#[test]
fn every_command_says_what_is_wrong_with_a_file() {
    let with_byte = |at: usize, byte| [&FIXTURE[..at], &[byte], &FIXTURE[at + 1..]].concat();
    let version = FIXTURE.iter().position(|&byte| byte == b'\n').unwrap() + 1;
    let cases: [(&[u8], &str); 6] = [
        (b"", "empty"),
        (&FIXTURE[..10], "truncated"),
        (&FIXTURE[..FIXTURE.len() - 1], "truncated"),
        (b"\x89PNG\r\n\x1a\n", "recording"),
        (&with_byte(version, 9), "version 9, which is newer"),
        (&with_byte(200, !FIXTURE[200]), "damaged"),
    ];
    for (bytes, expected) in cases {
        let scratch = Scratch::with(bytes);
        for command in READERS {
            scratch.assert_refuses(&format!("{command} frame.json"), &["frame.json: ", expected]);
        }
        assert!(!scratch.path("report.html").exists());
    }
    Scratch::with(&SAMPLE[..40]).assert_refuses("simulate frame.json", &["truncated"]);
}

#[test]
fn an_oversized_recording_is_refused() {
    let scratch = Scratch::with(FIXTURE);
    let file = File::options().write(true).open(scratch.path("frame.json")).unwrap();
    file.set_len(MAX_FILE_BYTES as u64 + 1).unwrap();
    for command in READERS {
        scratch.assert_refuses(&format!("{command} frame.json"), &["limit of 256 MiB"]);
    }
}

#[test]
fn the_wrong_kind_of_file_gets_the_command_that_converts_it() {
    let scratch = Scratch::with_recording(&fixture());
    for command in ["explain", "report", "export --format chrome"] {
        scratch.assert_refuses(&format!("{command} frame.json"), &["replay frame.json --record"]);
    }
    scratch.assert_refuses("replay run.recording", &["not a workload", "export run.recording"]);
}

#[test]
fn bad_flags_leave_the_recording_alone() {
    let scratch = Scratch::with_recording(&fixture());
    scratch.assert_refuses("explain run.recording --frame 99", &["no frame 99", "frames 0 to 6"]);
    scratch.assert_refuses("export run.recording -o run.txt", &["--format"]);
    scratch.assert_refuses("report run.recording -o ./run.recording", &["overwrite"]);
    scratch.assert_refuses("export run.recording --format dot -o run.recording", &["overwrite"]);
    scratch.assert_refuses("report run.recording -o absent/page.html", &["absent/page.html"]);
    assert_eq!(Recording::load(scratch.path("run.recording")).unwrap(), fixture());
}

#[test]
fn no_name_of_an_input_is_overwritten() {
    let scratch = Scratch::with_recording(&fixture());
    let before = fs::read(scratch.path("run.recording")).unwrap();
    fs::hard_link(scratch.path("run.recording"), scratch.path("link")).unwrap();
    scratch.assert_refuses("report run.recording -o link", &["overwrite"]);
    scratch.assert_refuses("replay frame.json --record frame.json", &["overwrite"]);
    assert_eq!(
        (fs::read(scratch.path("link")).unwrap(), scratch.read("frame.json")),
        (before, SAMPLE.into())
    );
}

#[test]
#[cfg(unix)]
fn a_failed_write_leaves_the_old_file() {
    let scratch = Scratch::with(SAMPLE);
    let script = r#"trap '' XFSZ; ulimit -f 1; "$0" generate wide -o frame.json"#;
    let mut shell = std::process::Command::new("sh");
    let output = shell
        .args(["-c", script, env!("CARGO_BIN_EXE_frametool")])
        .current_dir(scratch.path(""))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("error: frame.json: "));
    assert_eq!(scratch.read("frame.json"), SAMPLE);
}

#[test]
fn escape_codes_do_not_reach_the_terminal() {
    for file in [
        r#"{"name": "\u001b[2J", "jobs": [{"name": "\u001b[2J", "cost_us": 1}]}"#,
        r#"{"\u001b[2J": 1}"#,
    ] {
        for command in [
            "replay frame.json --frames 1",
            "simulate frame.json",
            "export frame.json --format dot",
        ] {
            let output = Scratch::with(file).run(command);
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(said.contains("[2J") && !said.contains('\u{1b}'), "{said:?}");
        }
    }
}
