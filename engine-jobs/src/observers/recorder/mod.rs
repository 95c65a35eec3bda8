//! The flight recorder: an observer that keeps the last frames, to be saved after the fact.

mod decode;
mod details;
mod frames;
pub mod recording;
mod ring;
mod saving;
mod tape;
mod usage;

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use recording::Recording;
pub use saving::Saving;
use saving::{AutoSave, Saves};
use tape::Tape;

use crate::base::error::BoxError;
use crate::base::event::{Event, Observer};

/// Keeps a system's last frames in memory, and saves them for `frametool` on demand or when one is
/// slow. Clones share the frames. Needs the feature `recorder`.
///
/// ```
/// # use engine_jobs::{FrameGraph, JobSystem, Recorder};
/// # use std::time::Duration;
/// # let folder = tempfile::tempdir()?;
/// # let folder = folder.path();
/// let recorder = Recorder::builder().save_when_over(Duration::from_millis(20), folder).build();
/// let mut jobs = JobSystem::builder().observer(recorder.clone()).build()?;
///
/// let mut graph = FrameGraph::new();
/// graph.job("physics").run(|_| {});
/// jobs.run(&mut graph.compile()?, &mut ())?;
///
/// let saving = recorder.save(folder.join("now.recording")); // say, on a key press
/// assert_eq!(saving.wait()?.frames.len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Recorder {
    tape: Arc<Tape>,
    saves: Arc<Saves>,
    auto_save: Option<Arc<Mutex<AutoSave>>>,
}

/// Settings for a [`Recorder`].
#[derive(Debug)]
#[must_use]
pub struct RecorderBuilder {
    frames: usize,
    memory: usize,
    budget: Option<(Duration, PathBuf)>,
}

impl RecorderBuilder {
    /// How many frames are kept, from 1 to 65,536. Default: 120.
    pub fn frames(self, count: usize) -> Self {
        Self { frames: count, ..self }
    }

    /// The most bytes for the workers' rings, which they share equally; up to 512 MiB. A job or a part of a loop
    /// takes 64, and a wait 96. Background threads get an eighth as much again. Default: 32 MiB.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Saves `T-frame-N.recording` in `folder` when frame N takes longer than `budget`; T is when the
    /// recorder was built, in Unix time. It leaves out the first frames, in which the scheduler is
    /// learning, and keeps the newest 16 of its files.
    ///
    /// While one file is being written, only the newest slow frame waits for the next. Standard error
    /// says if others end up in no file. Dropping the last clone waits for the files.
    pub fn save_when_over(self, budget: Duration, folder: impl Into<PathBuf>) -> Self {
        Self { budget: Some((budget, folder.into())), ..self }
    }

    /// The recorder, to give to [`Builder::observer`](crate::Builder::observer). That system's
    /// `build` reserves the memory, and fails if a setting is out of range.
    pub fn build(self) -> Recorder {
        let auto_save = self.budget.map(|(budget, folder)| AutoSave::new(budget, folder));
        let auto_save = auto_save.map(|auto_save| Arc::new(Mutex::new(auto_save)));
        Recorder {
            tape: Arc::new(Tape::new(self.frames, self.memory)),
            saves: Arc::default(),
            auto_save,
        }
    }
}

impl Recorder {
    /// Settings to change before building a recorder.
    pub fn builder() -> RecorderBuilder {
        RecorderBuilder { frames: 120, memory: 32 << 20, budget: None }
    }

    /// The frames that have ended. It fails if none has, or if none is still whole.
    pub fn snapshot(&self) -> io::Result<Recording> {
        self.tape.copy(self.tape.marks(), || {}).decode()
    }

    /// Writes a [`Self::snapshot`] to `path` from a thread of low priority, while the game goes on.
    /// The file is replaced whole or not at all. Dropping the last clone waits for it.
    pub fn save(&self, path: impl Into<PathBuf>) -> Saving {
        Saving::start(&self.tape, path.into(), &self.saves)
    }
}

impl Observer for Recorder {
    fn attach(&self, threads: usize) -> Result<(), BoxError> {
        self.auto_save.iter().try_for_each(|auto_save| auto_save.lock().make_folder())?;
        self.tape.attach(threads)
    }

    #[inline]
    fn on_event(&self, worker: Option<usize>, event: &Event<'_>) {
        self.tape.record(worker, event);
        if let (Event::CallEnded, Some(auto_save)) = (event, &self.auto_save) {
            auto_save.lock().after_frame(&self.tape);
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}
