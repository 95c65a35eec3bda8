//! A recording as one HTML page.
//!
//! The page holds a small index, and a block of JSON for each frame, which it parses only when that
//! frame is shown. Names reach it as JSON strings, and its script sets them as text.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde::Serialize;

use crate::analysis::{Analysis, State, Step, Turn};
use crate::explain::{Explanation, Row, Verdict, fold};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 5] = [
    include_str!("data.js"),
    include_str!("frames.js"),
    include_str!("timeline.js"),
    include_str!("table.js"),
    include_str!("page.js"),
];

/// Advice takes several simulations, so only so many of the slowest frames get it.
const ADVISED_FRAMES: usize = 10;

#[derive(Serialize)]
struct Index<'a> {
    title: &'a str,
    workers: u32,
    labels: Vec<&'a str>,
    frames: Vec<Summary>,
    slowest: usize,
}

#[derive(Serialize)]
struct Summary {
    number: String,
    length: u64,
    median: usize,
    verdict: Verdict,
}

/// Times in `lanes` and `steps` are nanoseconds. `data.js` unpacks them.
#[derive(Serialize)]
struct Detail<'r> {
    explanation: Explanation<'r>,
    is_advised: bool,
    rows: Vec<Row>,
    /// Each worker that ran anything, and its turns.
    lanes: Vec<(u32, Vec<i64>)>,
    steps: Vec<[u64; 4]>,
}

/// Writes the page.
pub fn write_report(analysis: &Analysis<'_>, title: &str, mut out: impl Write) -> io::Result<()> {
    let recording = analysis.recording;
    let mut advised: Vec<_> = (0..recording.frames.len()).collect();
    advised.sort_by_key(|&frame| Reverse(analysis.length(frame)));
    advised.truncate(ADVISED_FRAMES);

    out.write_all(PAGE.replace("/* page.css */", STYLE).as_bytes())?;
    let mut frames = Vec::new();
    for frame in 0..recording.frames.len() {
        let detail = detail(analysis, frame, advised.contains(&frame));
        write_block(&mut out, &format!("frame-{frame}"), &detail)?;
        frames.push(Summary {
            number: analysis.frame(frame).number.to_string(),
            length: analysis.length(frame),
            median: analysis.median(frame),
            verdict: detail.explanation.verdict,
        });
    }
    let labels = (0..recording.labels.len() as u32).map(|label| analysis.label(label)).collect();
    let (workers, slowest) = (recording.workers, analysis.slowest());
    write_block(&mut out, "index", &Index { title, workers, labels, frames, slowest })?;
    writeln!(out, "<script>\n\"use strict\";\n{}</script>", SCRIPTS.join("\n"))?;
    out.flush()
}

/// Only a `<` can end a script element, or change how its end is found.
fn write_block(out: &mut impl Write, id: &str, data: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string(data)?.replace('<', "\\u003c");
    writeln!(out, r#"<script type="application/json" id="{id}">{json}</script>"#)
}

fn detail<'r>(analysis: &Analysis<'r>, frame: usize, is_advised: bool) -> Detail<'r> {
    let profile = analysis.profile(frame);
    let mut explanation = Explanation::from_profile(analysis, frame, &profile);
    if is_advised {
        explanation = explanation.advised(analysis, frame);
    }
    let rows = fold(&std::mem::take(&mut explanation.critical_path));
    let lanes = analysis.timeline.threads().map(|worker| (worker, lane(analysis, frame, worker)));
    let step = |step: &Step| {
        let state = match step.state {
            State::Running => 0,
            State::Queued { .. } => 1,
            State::Waiting { .. } => 2,
        };
        [step.length(), state, step.worker.into(), analysis.job(step.job).name.into()]
    };
    Detail {
        explanation,
        is_advised,
        rows,
        lanes: lanes.filter(|(_, turns)| !turns.is_empty()).collect(),
        steps: profile.path.iter().map(step).collect(),
    }
}

/// Five numbers for each turn, most of them differences, which are short: the gap before it, its
/// length, its name, when it was ready, and its sort. After a wait, that wait's label and length.
fn lane(analysis: &Analysis<'_>, frame: usize, worker: u32) -> Vec<i64> {
    let span = analysis.frame(frame).start..analysis.frame(frame).end;
    let within = |time: u64| (time.clamp(span.start, span.end) - span.start) as i64;
    let (mut numbers, mut last_end, mut last_name, mut last_ready) = (Vec::new(), 0, 0, 0);
    for slice in analysis.timeline.slices(worker, &span) {
        let job = analysis.job(slice.job);
        let turn = Turn::of(job, slice.waits as usize);
        let (start, end, ready) = (within(slice.start), within(slice.end), within(turn.ready));
        let (name, is_child) = (i64::from(job.name), analysis.root(slice.job) != slice.job);
        let flags = [turn.wait.is_some(), is_child, job.frame.is_none()];
        let sort = (0..).zip(flags).map(|(bit, flag)| i64::from(flag) << bit).sum();
        numbers.extend([start - last_end, end - start, name - last_name, ready - last_ready, sort]);
        if let Some(wait) = turn.wait {
            numbers.extend([wait.awaited.into(), ready - within(wait.suspended)]);
        }
        (last_end, last_name, last_ready) = (end, name, ready);
    }
    numbers
}
