//! Opens a file of either kind, and tells them apart by content.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use engine_jobs::recording::{self, Recording, is_recording};

use crate::game_frames;
use crate::workload::{self, Workload};

const HEAD_BYTES: u64 = 32;

/// A file that `frametool` reads.
pub enum Input {
    /// What a `Recorder` saved, as game frames.
    Recording(Recording),
    /// One frame, as JSON.
    Workload(Workload),
}

#[derive(Clone, Copy)]
enum Format {
    Recording,
    Json,
    Other,
}

impl Format {
    fn of(head: &[u8]) -> Self {
        match encoding_rs::UTF_8.decode(head).0.trim_start().chars().next() {
            _ if is_recording(head) => Self::Recording,
            Some('{') | None => Self::Json,
            Some(_) => Self::Other,
        }
    }
}

/// Reads the file once, so that a pipe will do. Every error names the file.
fn open<T>(path: &Path, read: impl FnOnce(Format, &mut dyn Read) -> Result<T>) -> Result<T> {
    let open = || {
        let (mut file, mut head) = (File::open(path)?, Vec::new());
        (&mut file).take(HEAD_BYTES).read_to_end(&mut head)?;
        ensure!(!head.is_empty(), "the file is empty");
        let format = Format::of(&head);
        let limit = match format {
            Format::Recording => recording::MAX_FILE_BYTES as u64,
            _ => workload::MAX_FILE_BYTES,
        };
        ensure!(file.metadata()?.len() <= limit, "larger than the limit of {} MiB", limit >> 20);
        read(format, &mut head.chain(file))
    };
    open().with_context(|| path.display().to_string())
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

impl Input {
    /// Reads a recording or a workload.
    pub fn load(path: &Path) -> Result<Self> {
        open(path, |format, file| match format {
            Format::Recording => Ok(Self::Recording(game_frames::of(Recording::read(file)?))),
            Format::Json => Ok(Self::Workload(Workload::read(file, &stem(path))?)),
            Format::Other => {
                bail!("this is neither a recording nor a workload, which starts with `{{`")
            }
        })
    }
}

/// Reads a recording as game frames, and says how to get one from a workload.
pub fn load_recording(path: &Path) -> Result<Recording> {
    open(path, |format, file| match format {
        Format::Json => bail!(
            "this is JSON, not a recording; to record a workload, run `frametool replay {} \
             --record FILE`",
            path.display()
        ),
        _ => Ok(game_frames::of(Recording::read(file)?)),
    })
}

impl Workload {
    /// Reads a workload file. An error names the file, and the line or the job.
    pub fn load(path: &Path) -> Result<Self> {
        open(path, |format, file| match format {
            Format::Recording => bail!(
                "this is a recording, not a workload; to make one of it, run `frametool export {} \
                 -o FILE.json`",
                path.display()
            ),
            _ => Self::read(file, &stem(path)),
        })
    }
}
