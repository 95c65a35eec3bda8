//! What a [`Recorder`](crate::Recorder) saves, and `frametool` reads. Needs the feature `recorder`.
//!
//! Times are nanoseconds from the start of the first frame. Numbers that refer to something are
//! indices into the [`Recording`]'s lists.

mod check;
mod file;

pub use file::{MAX_FILE_BYTES, is_recording};
use serde::{Deserialize, Serialize};

/// The last frames of a system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recording {
    /// How many workers it had.
    pub workers: u32,
    /// How many frames before these were asked for, but no longer whole in a full ring.
    pub frames_lost: u32,
    /// Oldest first. They do not overlap, and there is at least one.
    pub frames: Vec<Frame>,
    /// The graphs that the frames ran.
    pub graphs: Vec<Vec<Node>>,
    /// In the order that they started.
    pub jobs: Vec<Job>,
    /// In the order that they happened.
    pub steals: Vec<Steal>,
    /// Texts that jobs and waits share.
    pub labels: Vec<String>,
    /// What happened inside the jobs. A file of format version 1 has none.
    pub details: Option<Details>,
}

impl Recording {
    /// Every worker's number is below this. Those from `workers` on are background threads.
    pub fn threads(&self) -> u32 {
        2 * self.workers
    }
}

/// One call of the system: a `run`, a `step` of a pipeline, or an `enter`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    /// How many came before it since the system was built.
    pub number: u64,
    /// When it began.
    pub start: u64,
    /// When it ended.
    pub end: u64,
    /// The graph that it ran; none for `enter`.
    pub graph: Option<u32>,
}

/// A job as its graph declares it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// It need not be unique.
    pub name: String,
    /// The nodes that it waits for, each once, whether by an edge or by a conflict.
    pub after: Vec<u32>,
    /// The worker that it must run on; 0 is the main thread.
    pub tied_to: Option<u32>,
}

/// One run of a job. Between `start` and `end` it has a worker, except during its `waits`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The label that is its name. A child has its parent's, unless it is a job of a nested frame.
    pub name: u32,
    /// Where it comes from.
    pub kind: Kind,
    /// The frame that waits for it; none for background work.
    pub frame: Option<u32>,
    /// The worker that it started on.
    pub worker: u32,
    /// When it could have started. For a half of a `join` or loop, that is known only to be no
    /// later than this.
    pub ready: u64,
    /// What made it ready: for a node, the last of those that it waits for.
    pub readied_by: Cause,
    /// Background work is cut off at the ends of the recording.
    pub start: u64,
    /// As `start`.
    pub end: u64,
    /// In order.
    pub waits: Vec<Wait>,
}

/// Where a [`Job`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// This node of its frame's graph. A node that a failure skipped has no job.
    Node(u32),
    /// A child of this earlier job: a spawned closure, one poll of a spawned future, a job of a nested frame, or a half of a
    /// `join` or loop that the parent did not simply run itself.
    Child(u32),
    /// A background job, one poll of a background future, or a child whose parent is not recorded.
    Background,
    /// The closure given to `enter`.
    Enter,
}

/// What let a job start or go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// This job, which is the waiter itself after a yield.
    Job(u32),
    /// A thread that is not a worker.
    Outside,
    /// The end of a sleep, a timeout or a cancellation.
    Timer,
    /// The start of the frame, or something that is not recorded.
    Unknown,
}

/// A stretch in which a job was not running: it was suspended, was a pending future, or had a child
/// running on top of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// The label that says what for, such as "a FiberCounter at src/ai.rs:80:14".
    pub awaited: u32,
    /// When it stopped.
    pub suspended: u64,
    /// When it could go on.
    pub signalled: u64,
    /// What let it.
    pub signalled_by: Cause,
    /// When it did.
    pub resumed: u64,
    /// Where. Only a future goes on somewhere else than it stopped.
    pub worker: u32,
}

/// A worker taking work from another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Steal {
    /// When.
    pub at: u64,
    /// The worker that took it.
    pub thief: u32,
    /// The worker that had it.
    pub victim: u32,
}

/// What happened inside a [`Recording`]'s jobs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    /// In the order that they started.
    pub loops: Vec<Loop>,
    /// In the order that they ended. Windows reports none.
    pub pauses: Vec<Pause>,
}

/// One run of a parallel loop over a range or a slice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    /// The job that called it.
    pub job: u32,
    /// When it began.
    pub start: u64,
    /// When it ended.
    pub end: u64,
    /// How many items it had.
    pub items: u64,
    /// In the order that they ended.
    pub parts: Vec<Part>,
}

/// Items of a [`Loop`] that ran one after another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// The job that ran them: the loop's, or a descendant of that.
    pub job: u32,
    /// When it began.
    pub start: u64,
    /// When it ended.
    pub end: u64,
    /// The index of the first.
    pub first: u64,
    /// How many there were.
    pub items: u64,
}

/// A stretch in which a job had its worker, but for part of which that thread had no core.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// The job.
    pub job: u32,
    /// When the stretch began.
    pub start: u64,
    /// When it ended.
    pub end: u64,
    /// How much of it was without a core.
    pub lost: u64,
    /// Why.
    pub kind: PauseKind,
}

/// Why a thread had no core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PauseKind {
    /// It blocked: in a sleep, on a lock or for I/O.
    Blocked,
    /// The core went to another thread.
    Preempted,
    /// One of those. Only Linux and Android say which.
    Unknown,
}
