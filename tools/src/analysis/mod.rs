//! What a recording says about its frames. Nothing here does I/O.
//!
//! A *task* is a graph's job, or the closure of an `enter`, with all its descendants. A job's *owner* is the
//! nearest one with a name of its own, which differs from its task's root in a nested frame. A *turn* is one
//! stretch in which a job has a worker. A file may pass the reader's checks and still be nonsense,
//! so nothing here assumes that turns do not overlap or that causes come before their effects.

mod kinds;
mod loops;
mod model;
mod path;
mod profile;
mod tasks;
mod timeline;

use std::cell::OnceCell;
use std::collections::HashMap;

use anyhow::{Context, Result};
use engine_jobs::recording::{Cause, Frame, Job, Kind, Loop, Node, Pause, Recording};
pub(crate) use kinds::families;
pub(crate) use path::{State, Step};
pub(crate) use profile::{Profile, Spent, Totals};
pub(crate) use timeline::{Timeline, Turn};

/// The name of a job that stands for the time between two calls of one game frame.
pub const BETWEEN_CALLS: &str = "(between calls)";

/// Longer names are cut, so that no output is far larger than the file.
const LONGEST_LABEL: usize = 512;

/// A recording, indexed. Frames go by their index in it.
pub struct Analysis<'r> {
    pub(crate) recording: &'r Recording,
    pub(crate) timeline: Timeline,
    /// For each frame.
    jobs_in: Vec<Vec<u32>>,
    medians: Vec<(usize, bool)>,
    median_profiles: Vec<OnceCell<Box<Profile>>>,
    /// For each job, the one at the root of its task.
    roots: Vec<u32>,
    owners: Vec<u32>,
    /// By the root of their task.
    loops: HashMap<u32, Vec<&'r Loop>>,
    /// By their job.
    pauses: HashMap<u32, Vec<&'r Pause>>,
    most_items: OnceCell<tasks::MostItems>,
}

impl<'r> Analysis<'r> {
    /// Indexes a recording that has come from a `Recorder` or through `Recording::read`.
    pub fn new(recording: &'r Recording) -> Self {
        let mut jobs_in = vec![Vec::new(); recording.frames.len()];
        let (mut roots, mut owners) = (Vec::new(), Vec::new());
        for (index, job) in (0..).zip(&recording.jobs) {
            roots.push(match job.kind {
                Kind::Child(parent) => roots[parent as usize],
                _ => index,
            });
            owners.push(match job.kind {
                Kind::Child(parent) if recording.jobs[parent as usize].name == job.name => {
                    owners[parent as usize]
                }
                _ => index,
            });
            job.frame.inspect(|&frame| jobs_in[frame as usize].push(index));
        }
        let (mut loops, mut pauses) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        if let Some(details) = &recording.details {
            details
                .loops
                .iter()
                .for_each(|it| loops.entry(roots[it.job as usize]).or_default().push(it));
            details.pauses.iter().for_each(|it| pauses.entry(it.job).or_default().push(it));
        }
        Self {
            recording,
            timeline: Timeline::new(recording),
            jobs_in,
            medians: kinds::medians(recording),
            median_profiles: vec![OnceCell::new(); recording.frames.len()],
            roots,
            owners,
            loops,
            pauses,
            most_items: OnceCell::new(),
        }
    }

    /// The frame that took longest.
    pub fn slowest(&self) -> usize {
        let frames = 0..self.recording.frames.len();
        frames.max_by_key(|&frame| self.length(frame)).expect("a recording has a frame")
    }

    /// The median frame of the kind that usually takes up most of the time.
    pub fn typical(&self) -> usize {
        let mut weights = vec![0u64; self.medians.len()];
        for &(median, _) in &self.medians {
            weights[median] = weights[median].saturating_add(self.length(median) + 1);
        }
        // One long `enter` that loads a level is not what the game usually does.
        let rank = |frame: usize| {
            let repeats = weights[frame] > self.length(frame) + 1;
            (repeats, weights[frame])
        };
        (0..weights.len()).max_by_key(|&frame| rank(frame)).expect("a recording has a frame")
    }

    /// The frame with the call that the system counted as `number`.
    pub fn numbered(&self, number: u64) -> Result<usize> {
        let frames = &self.recording.frames;
        let (first, last) = (frames[0].number, frames[frames.len() - 1].number);
        frames.iter().rposition(|frame| frame.number <= number && number <= last).with_context(
            || format!("there is no frame {number}: the recording has frames {first} to {last}"),
        )
    }

    /// The frame's number and times.
    pub fn frame(&self, frame: usize) -> &'r Frame {
        &self.recording.frames[frame]
    }

    pub(crate) fn length(&self, frame: usize) -> u64 {
        self.frame(frame).end - self.frame(frame).start
    }

    /// The median among the frames of the same kind.
    pub(crate) fn median(&self, frame: usize) -> usize {
        self.medians[frame].0
    }

    /// Whether that kind has enough frames to say what is usual.
    pub(crate) fn has_peers(&self, frame: usize) -> bool {
        self.medians[frame].1
    }

    pub(crate) fn median_profile(&self, frame: usize) -> &Profile {
        let median = self.median(frame);
        self.median_profiles[median].get_or_init(|| Box::new(self.profile(median)))
    }

    pub(crate) fn graph(&self, frame: usize) -> &'r [Node] {
        self.frame(frame).graph.map_or(&[], |graph| &self.recording.graphs[graph as usize])
    }

    pub(crate) fn job(&self, job: u32) -> &'r Job {
        &self.recording.jobs[job as usize]
    }

    pub(crate) fn root(&self, job: u32) -> u32 {
        self.roots[job as usize]
    }

    pub(crate) fn owner(&self, job: u32) -> u32 {
        self.owners[job as usize]
    }

    pub(crate) fn pauses(&self, job: u32) -> &[&'r Pause] {
        self.pauses.get(&job).map_or(&[], Vec::as_slice)
    }

    /// The job's index in its graph, and how the graph declares it.
    pub(crate) fn node(&self, job: u32) -> Option<(u32, &'r Node)> {
        let Job { kind: Kind::Node(node), frame: Some(frame), .. } = *self.job(job) else {
            return None;
        };
        Some((node, &self.graph(frame as usize)[node as usize]))
    }

    /// The job behind `cause`, if it belongs to the same frame as `job`.
    pub(crate) fn in_frame_of(&self, job: u32, cause: Cause) -> Option<u32> {
        let Cause::Job(by) = cause else { return None };
        (self.job(by).frame == self.job(job).frame).then_some(by)
    }

    pub(crate) fn label(&self, label: u32) -> &'r str {
        let text = &self.recording.labels[label as usize];
        &text[..text.floor_char_boundary(LONGEST_LABEL)]
    }

    pub(crate) fn name(&self, job: u32) -> &'r str {
        self.label(self.job(job).name)
    }
}
