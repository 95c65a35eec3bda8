//! The Trace Event format, which Perfetto and `chrome://tracing` open.

use std::io::{self, Write};
use std::ops::Range;

use engine_jobs::recording::{Cause, Wait};
use serde::Serialize;
use serde_json::{Value, json};

use crate::analysis::{Analysis, Turn};
use crate::units::micros;

#[derive(Default, Serialize)]
struct Event<'a> {
    ph: char,
    cat: &'a str,
    name: &'a str,
    pid: u32,
    tid: u32,
    ts: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    /// Binds a flow's end to the slice around it, not the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    bp: Option<char>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Value>,
}

impl<'a> Event<'a> {
    fn at(ph: char, cat: &'a str, name: &'a str, tid: u32, time: u64) -> Self {
        Self { ph, cat, name, pid: 1, tid, ts: micros(time), ..Self::default() }
    }

    fn slice(cat: &'a str, name: &'a str, tid: u32, span: Range<u64>) -> Self {
        let dur = Some(micros(span.end - span.start));
        Self { dur, ..Self::at('X', cat, name, tid, span.start) }
    }
}

struct Trace<'a, W> {
    analysis: &'a Analysis<'a>,
    out: W,
    events: u64,
}

/// The tracks that come before the workers'. Viewers take thread 0 for the kernel's idle task.
const FRAMES: u32 = 1;
const PATH: u32 = 2;
const OUTSIDE: u32 = 3;

fn track(worker: u32) -> u32 {
    OUTSIDE + 1 + worker
}

/// Writes the frame of index `only`, or all: a track for each worker, the frames, their critical
/// paths, and an arrow from each signal to the job that it let go on.
pub fn write_chrome_trace(
    analysis: &Analysis<'_>,
    only: Option<usize>,
    out: impl Write,
) -> io::Result<()> {
    let recording = analysis.recording;
    let frames = only.map_or(0..recording.frames.len(), |frame| frame..frame + 1);
    let span = analysis.frame(frames.start).start..analysis.frame(frames.end - 1).end;
    let mut trace = Trace { analysis, out, events: 0 };
    write!(trace.out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    trace.name_tracks()?;
    frames.into_iter().try_for_each(|frame| trace.frame(frame))?;
    for worker in analysis.timeline.threads() {
        for slice in analysis.timeline.slices(worker, &span) {
            let turn = Turn::of(analysis.job(slice.job), slice.waits as usize);
            trace.turn(slice.job, &Turn { start: slice.start, end: slice.end, ..turn })?;
        }
    }
    for steal in recording.steals.iter().filter(|steal| span.contains(&steal.at)) {
        let args = Some(json!({"from_worker": steal.victim}));
        let event = Event::at('i', "steal", "steal", track(steal.thief), steal.at);
        trace.write(Event { args, ..event })?;
    }
    writeln!(trace.out, "\n]}}")?;
    trace.out.flush()
}

impl<W: Write> Trace<'_, W> {
    fn write(&mut self, event: Event<'_>) -> io::Result<()> {
        self.out.write_all(if self.events == 0 { b"\n" } else { b",\n" })?;
        self.events += 1;
        Ok(serde_json::to_writer(&mut self.out, &event)?)
    }

    fn name_tracks(&mut self) -> io::Result<()> {
        let fixed = [(FRAMES, "frames"), (PATH, "critical path"), (OUTSIDE, "other threads")];
        let analysis = self.analysis;
        let kind = |w| if w < analysis.recording.workers { "worker" } else { "background thread" };
        let workers = analysis.timeline.threads().map(|w| (track(w), format!("{} {w}", kind(w))));
        for (tid, name) in fixed.map(|(tid, name)| (tid, name.into())).into_iter().chain(workers) {
            let args = Some(json!({"name": name}));
            self.write(Event { args, ..Event::at('M', "", "thread_name", tid, 0) })?;
        }
        Ok(())
    }

    fn frame(&mut self, index: usize) -> io::Result<()> {
        let (analysis, frame) = (self.analysis, self.analysis.frame(index));
        let name = format!("frame {}", frame.number);
        self.write(Event::slice("frame", &name, FRAMES, frame.start..frame.end))?;
        for step in analysis.critical_path(index) {
            let name = format!("{}: {}", step.state.word(), analysis.name(step.job));
            self.write(Event::slice("path", &name, PATH, step.span))?;
        }
        Ok(())
    }

    fn turn(&mut self, job: u32, turn: &Turn<'_>) -> io::Result<()> {
        let analysis = self.analysis;
        let category = if analysis.job(job).frame.is_some() { "job" } else { "background" };
        let mut args = json!({"queued_us": micros(turn.start - turn.ready)});
        if let Some(wait) = turn.wait {
            args["waited_for"] = analysis.label(wait.awaited).into();
            args["waited_us"] = micros(turn.waited()).into();
        }
        let span = turn.start..turn.end;
        let event = Event::slice(category, analysis.name(job), track(turn.worker), span);
        self.write(Event { args: Some(args), ..event })?;
        turn.wait.map_or(Ok(()), |wait| self.signal(job, wait, turn))
    }

    fn signal(&mut self, job: u32, wait: &Wait, turn: &Turn<'_>) -> io::Result<()> {
        let name = self.analysis.label(wait.awaited);
        let (from, at) = match wait.signalled_by {
            Cause::Job(by) if by != job => {
                let by = self.analysis.job(by);
                let waits = by.waits.partition_point(|its| its.resumed < wait.signalled);
                let Turn { worker, start, end, .. } = Turn::of(by, waits);
                // An arrow has to start inside a slice, and a child signals just after its end.
                (track(worker), wait.signalled.min(end.saturating_sub(1)).max(start))
            }
            Cause::Outside => {
                let moment = wait.signalled..wait.signalled + 1;
                self.write(Event::slice("signal", "signal", OUTSIDE, moment))?;
                (OUTSIDE, wait.signalled)
            }
            _ => return Ok(()),
        };
        let id = Some(self.events);
        self.write(Event { id, ..Event::at('s', "signal", name, from, at) })?;
        let end = Event::at('f', "signal", name, track(turn.worker), turn.start);
        self.write(Event { id, bp: Some('e'), ..end })
    }
}
