//! Why a frame was slow. Times are in microseconds.

mod advice;
mod chain;
mod text;
mod verdict;

pub use advice::Advice;
pub use chain::Link;
pub(crate) use chain::Row;
use serde::Serialize;
pub use verdict::Verdict;

use crate::analysis::{Analysis, BETWEEN_CALLS, Profile, State, Step};
use crate::units::{counted, micros};

const MOST_DIFFERENCES: usize = 5;
/// A difference of less than one part in this many of the frame is noise.
const LEAST_DIFFERENCE: u64 = 50;
/// The planner is still timing the jobs in so many first frames.
const LEARNING_FRAMES: u64 = 4;

/// All that `frametool explain` says about a frame.
#[derive(Debug, Serialize)]
pub struct Explanation<'r> {
    /// The main cause.
    pub verdict: Verdict,
    /// The job most at fault, if any stands out.
    pub job: Option<&'r str>,
    /// The evidence, in one line.
    pub reason: String,
    /// The frame's number.
    pub frame: u64,
    /// Its length.
    pub frame_us: f64,
    /// The system's workers.
    pub workers: u32,
    /// Its jobs, not counting their children.
    pub jobs: usize,
    /// Their running time, children included.
    pub work_us: f64,
    /// The chain of jobs that ended it. Their times and `return_us` add up to the frame's.
    pub critical_path: Vec<Link<'r>>,
    /// From the end of the last job until the calling thread returned.
    pub return_us: f64,
    /// How it differs from its kind; none if it is the median itself.
    pub median: Option<Comparison<'r>>,
    /// What would shorten it, the largest gain first.
    pub advice: Vec<Advice>,
    /// Frames before the recording's first that a full ring lost.
    pub frames_lost: u32,
    /// What to bear in mind.
    pub notes: Vec<String>,
}

/// The median frame of the same kind.
#[derive(Debug, Serialize)]
pub struct Comparison<'r> {
    /// Its number.
    pub frame: u64,
    /// Its length.
    pub frame_us: f64,
    /// Its jobs.
    pub jobs: usize,
    /// Their running time.
    pub work_us: f64,
    /// Whether the explained frame is so much longer that the verdict is about the excess.
    pub is_hitch: bool,
    /// What grew, the most first.
    pub differences: Vec<Difference<'r>>,
}

/// Something on which the jobs of one name spent longer than in the median frame.
#[derive(Debug, Serialize)]
pub struct Difference<'r> {
    /// The name.
    pub name: &'r str,
    /// "running"; or, on the critical path with workers to spare, "queued" or "waiting".
    pub state: &'static str,
    /// In this frame.
    pub us: f64,
    /// In the median frame.
    pub median_us: f64,
}

impl<'r> Explanation<'r> {
    /// Explains the frame of this index.
    pub fn of(analysis: &Analysis<'r>, frame: usize) -> Self {
        Self::from_profile(analysis, frame, &analysis.profile(frame)).advised(analysis, frame)
    }

    /// Without the advice, which takes most of the time.
    pub(crate) fn from_profile(analysis: &Analysis<'r>, frame: usize, profile: &Profile) -> Self {
        let finding = verdict::find(analysis, frame, profile);
        Self {
            verdict: finding.verdict,
            job: finding.job,
            notes: notes(analysis, frame, profile),
            reason: finding.reason,
            frame: analysis.frame(frame).number,
            frame_us: micros(analysis.length(frame)),
            workers: analysis.recording.workers,
            jobs: profile.tasks,
            work_us: micros(profile.work),
            critical_path: chain::links(analysis, &profile.path),
            return_us: micros(
                profile
                    .path
                    .last()
                    .filter(|step| step.state == State::Returning)
                    .map_or(0, Step::length),
            ),
            median: compare(analysis, frame, profile),
            advice: Vec::new(),
            frames_lost: analysis.recording.frames_lost,
        }
    }

    /// The critical path as it is shown, with its total.
    pub(crate) fn rows(&self) -> Vec<Row> {
        let mut rows = chain::fold(&self.critical_path);
        let row =
            |label: &str, times_us| Row { label: label.into(), times_us, remark: String::new() };
        rows.push(row("(after the last job)", [0.0, self.return_us, 0.0]));
        rows.push(row(
            "(total)",
            [0, 1, 2].map(|state| rows.iter().map(|row| row.times_us[state]).sum()),
        ));
        rows
    }

    pub(crate) fn advised(self, analysis: &Analysis<'r>, frame: usize) -> Self {
        // A frame that ran no job has no model, and needs no advice.
        Self { advice: advice::find(analysis, frame, &self).unwrap_or_default(), ..self }
    }
}

fn compare<'r>(analysis: &Analysis<'r>, frame: usize, profile: &Profile) -> Option<Comparison<'r>> {
    let median = Some(analysis.median(frame)).filter(|&median| median != frame)?;
    let (usual, least) =
        (analysis.median_profile(frame), analysis.length(frame) / LEAST_DIFFERENCE);
    let mut differences = Vec::new();
    for (&label, now) in &profile.names {
        let (name, then) = (analysis.label(label), usual.of_name(label));
        let pairs = [
            ("running", now.work, then.work),
            ("queued", now.delay, then.delay),
            ("waiting", now.outside, then.outside),
        ];
        for (state, now, then) in pairs {
            if now.saturating_sub(then) > least {
                differences.push(Difference {
                    name,
                    state,
                    us: micros(now),
                    median_us: micros(then),
                });
            }
        }
    }
    differences.sort_by(|a, b| (b.us - b.median_us).total_cmp(&(a.us - a.median_us)));
    differences.truncate(MOST_DIFFERENCES);
    Some(Comparison {
        frame: analysis.frame(median).number,
        frame_us: micros(analysis.length(median)),
        jobs: usual.tasks,
        work_us: micros(usual.work),
        is_hitch: verdict::is_hitch(analysis, frame, profile),
        differences,
    })
}

/// What limits every use of the recording.
pub fn caveats(analysis: &Analysis<'_>) -> Vec<String> {
    let mut notes = Vec::new();
    if analysis.recording.frames_lost > 0 {
        let lost = counted(analysis.recording.frames_lost as usize, "earlier frame");
        notes.push(format!("A full ring lost {lost}. Raise the recorder's `memory` to keep all."));
    }
    if analysis.recording.details.is_none() {
        notes.push(
            "This recording has format version 1. It shows a loop only where a part was stolen, so predictions \
             for more workers can be far too slow, and it cannot tell a job that blocked or lost its core from one that worked."
                .into(),
        );
    }
    notes
}

fn notes(analysis: &Analysis<'_>, frame: usize, profile: &Profile) -> Vec<String> {
    let mut notes = caveats(analysis);
    let declared = analysis.graph(frame).iter().filter(|node| node.name != BETWEEN_CALLS).count();
    if profile.tasks < declared {
        let skipped = declared - profile.tasks;
        notes.push(format!(
            "{skipped} of the graph's {declared} jobs did not run: the frame failed or was cancelled."
        ));
    }
    if analysis.frame(frame).number < LEARNING_FRAMES {
        notes.push("This is one of the first frames, with cold caches and no settled plan.".into());
    }
    notes
}
