//! Saving beside a running game.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use thread_priority::ThreadPriority;

use super::frames::Mark;
use super::recording::Recording;
use super::tape::Tape;
use crate::base::error::BoxError;
use crate::sync::FiberCounter;

/// The scheduler is still learning what jobs cost, and memory is touched for the first time.
const FIRST_FRAMES: u64 = 8;
const FILES_KEPT: usize = 16;
/// Copying in one go would keep a worker from its core for milliseconds.
const PAUSE: Duration = Duration::from_micros(200);

/// A recording on its way to a file, from [`Recorder::save`](crate::Recorder::save). Dropping it
/// lets that go on, for as long as the process does.
#[derive(Debug)]
#[must_use = "only `wait` tells whether the file was written"]
pub struct Saving(io::Result<JoinHandle<io::Result<Recording>>>);

/// `then` is handed the outcome on the saving thread, where freeing it holds up no frame.
fn save_beside<R: Send + 'static>(
    tape: Arc<Tape>,
    marks: Vec<Mark>,
    path: PathBuf,
    then: impl FnOnce(io::Result<Recording>) -> R + Send + 'static,
) -> io::Result<JoinHandle<R>> {
    thread::Builder::new().name("jobs-recorder".into()).spawn(move || {
        // The copy races with the workers, so only the rest can be left to idle moments.
        let copied = tape.copy(marks, || thread::sleep(PAUSE));
        let _ = ThreadPriority::Min.set_for_current();
        let saved = copied.decode().and_then(|recording| recording.save(&path).map(|()| recording));
        then(saved.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot save {}: {error}", path.display()))
        }))
    })
}

/// Counts the files being written. Dropping it waits for them, so that none is cut off by the game's exit.
#[derive(Default)]
pub(super) struct Saves(Arc<FiberCounter>);

impl Drop for Saves {
    fn drop(&mut self) {
        self.0.block_thread();
    }
}

impl Saving {
    pub(super) fn start(tape: &Arc<Tape>, path: PathBuf, saves: &Saves) -> Self {
        let ticket = saves.0.owned_ticket();
        Self(save_beside(tape.clone(), tape.marks(), path, |saved| (saved, drop(ticket)).0))
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.as_ref().map_or(true, JoinHandle::is_finished)
    }

    /// Blocks until the file is in place, and returns what is in it.
    pub fn wait(self) -> io::Result<Recording> {
        self.0?.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload))
    }
}

pub(super) struct AutoSave {
    budget: Duration,
    folder: PathBuf,
    /// Starts the files' names, so that one run of a game does not replace another's.
    run: u64,
    /// The frames up to the newest slow one that is in no file yet, and the numbers of all such.
    unsaved: Option<(Arc<Tape>, Vec<Mark>)>,
    slow: Vec<u64>,
    saving: Option<JoinHandle<()>>,
    files: Arc<Mutex<VecDeque<PathBuf>>>,
}

impl AutoSave {
    pub fn new(budget: Duration, folder: PathBuf) -> Self {
        let run = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        Self {
            budget,
            folder,
            run,
            unsaved: None,
            slow: Vec::new(),
            saving: None,
            files: Arc::default(),
        }
    }

    pub fn make_folder(&self) -> Result<(), BoxError> {
        let made = std::fs::create_dir_all(&self.folder);
        Ok(made.map_err(|error| format!("cannot make {}: {error}", self.folder.display()))?)
    }

    pub fn after_frame(&mut self, tape: &Arc<Tape>) {
        let is_slow = |&(number, took): &(u64, _)| number >= FIRST_FRAMES && took > self.budget;
        if let Some((number, _)) = tape.last_frame().filter(is_slow) {
            self.slow.push(number);
            self.unsaved = Some((tape.clone(), tape.marks()));
        }
        if self.saving.as_ref().is_none_or(JoinHandle::is_finished) {
            self.save_unsaved();
        }
    }

    fn save_unsaved(&mut self) {
        let Some((tape, marks)) = self.unsaved.take() else { return };
        let slow = std::mem::take(&mut self.slow);
        let path =
            self.folder.join(format!("{}-frame-{}.recording", self.run, slow[slow.len() - 1]));
        let (files, file) = (self.files.clone(), path.clone());
        let report = |error| eprintln!("engine-jobs: a slow frame goes unrecorded: {error}");
        let saving = save_beside(tape, marks, path, move |saved| {
            let Ok(recording) = saved.map_err(report) else { return };
            let missed = slow.partition_point(|&number| number < recording.frames[0].number);
            if missed > 0 {
                eprintln!(
                    "engine-jobs: {missed} slow frame(s) came too early to be in {}",
                    file.display()
                );
            }
            let mut files = files.lock();
            files.push_back(file);
            if files.len() > FILES_KEPT {
                drop(files.pop_front().map(std::fs::remove_file));
            }
        });
        self.saving = saving.map_err(report).ok();
    }
}

impl Drop for AutoSave {
    // The last frame of a run may be the one that matters.
    fn drop(&mut self) {
        while self.saving.is_some() || self.unsaved.is_some() {
            drop(self.saving.take().map(JoinHandle::join));
            self.save_unsaved();
        }
    }
}
