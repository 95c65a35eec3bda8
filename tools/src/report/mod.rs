//! A recording as one HTML page.
//!
//! The page holds a small index, and a block of JSON for each frame and for the edges of each graph, which it
//! parses only when they are shown. Names reach it as JSON strings, and its script sets them as text.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

use engine_jobs::recording::Cause;
use serde::Serialize;

use crate::analysis::{Analysis, State, Step, Turn};
use crate::explain::{Explanation, Row, Verdict};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPTS: [&str; 5] = [
    include_str!("data.js"),
    include_str!("frames.js"),
    include_str!("timeline.js"),
    include_str!("table.js"),
    include_str!("page.js"),
];

/// Advice takes several simulations, so only so many of the slowest frames get it, and fewer if they
/// have more jobs than this in all. The slowest always does.
const ADVISED_FRAMES: usize = 10;
const ADVISED_JOBS: usize = 20_000;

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
    graph: Option<u32>,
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
    advised.truncate(
        (ADVISED_JOBS / analysis.graph(advised[0]).len().max(1)).clamp(1, ADVISED_FRAMES),
    );

    out.write_all(PAGE.replace("/* page.css */", STYLE).as_bytes())?;
    let mut frames = Vec::new();
    for frame in 0..recording.frames.len() {
        let detail = detail(analysis, frame, advised.contains(&frame));
        write_block(&mut out, &format!("frame-{frame}"), &detail)?;
        frames.push(Summary {
            number: analysis.frame(frame).number.to_string(),
            length: analysis.length(frame),
            median: analysis.median(frame),
            graph: analysis.frame(frame).graph,
            verdict: detail.explanation.verdict,
        });
    }
    let labels = (0..recording.labels.len() as u32).map(|label| analysis.label(label)).collect();
    let label_of: HashMap<_, _> = recording.labels.iter().zip(0u32..).collect();
    for (index, nodes) in recording.graphs.iter().enumerate() {
        let labels: Vec<_> = nodes.iter().map(|node| label_of.get(&node.name)).collect();
        let edges = nodes.iter().zip(&labels).flat_map(|(node, to)| {
            node.after.iter().flat_map(|&from| [labels[from as usize], *to])
        });
        write_block(&mut out, &format!("edges-{index}"), &Vec::from_iter(edges))?;
    }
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
    let rows = explanation.rows();
    explanation.critical_path.clear();
    let lanes = analysis.timeline.threads().map(|worker| (worker, lane(analysis, frame, worker)));
    let step = |step: &Step| {
        let state = match step.state {
            State::Running => 0,
            State::Queued { .. } => 1,
            State::Waiting { .. } => 2,
            State::Returning => 3,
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
/// length, its name, when it was ready, and its sort. After a wait, that wait's label and length,
/// and its signaller: a label, or one of the negative numbers that `data.js` names.
fn lane(analysis: &Analysis<'_>, frame: usize, worker: u32) -> Vec<i64> {
    let span = analysis.frame(frame).start..analysis.frame(frame).end;
    let within = |time: u64| (time.clamp(span.start, span.end) - span.start) as i64;
    let (mut numbers, mut last_end, mut last_name, mut last_ready) = (Vec::new(), 0, 0, 0);
    for slice in analysis.timeline.slices(worker, &span) {
        let job = analysis.job(slice.job);
        let turn = Turn::of(job, slice.waits as usize);
        let (start, end, ready) = (within(slice.start), within(slice.end), within(turn.ready));
        let (name, is_child) = (i64::from(job.name), analysis.owner(slice.job) != slice.job);
        let flags = [turn.wait.is_some(), is_child, job.frame.is_none()];
        let sort = (0..).zip(flags).map(|(bit, flag)| i64::from(flag) << bit).sum();
        numbers.extend([start - last_end, end - start, name - last_name, ready - last_ready, sort]);
        if let Some(wait) = turn.wait {
            let by = match wait.signalled_by {
                Cause::Job(by) => analysis.job(by).name.into(),
                Cause::Outside => -1,
                Cause::Timer => -2,
                Cause::Unknown => -3,
            };
            // A job that runs its child on its own stack has not waited for it.
            let is_hosting = matches!(wait.signalled_by, Cause::Job(by) if analysis.job(by).start == wait.suspended);
            let waited = if is_hosting { 0 } else { ready - within(wait.suspended) };
            numbers.extend([wait.awaited.into(), waited, by]);
        }
        (last_end, last_name, last_ready) = (end, name, ready);
    }
    numbers
}
