//! A recording as a file: `MAGIC`, then the version, the body's length and its CRC-32, each in four
//! bytes with the lowest first, and then the body in the postcard format.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use super::Recording;

const MAGIC: &[u8] = b"engine-jobs recording\n";
/// Any change to the types in `Recording` needs a new one, and a migration from the old.
const VERSION: u32 = 2;
const HEADER_BYTES: usize = MAGIC.len() + 12;

/// The largest recording that is read or written: some ten million runs of jobs.
pub const MAX_FILE_BYTES: usize = 256 << 20;

/// Whether a file that starts with `bytes` is meant to be a recording. 32 are enough to tell.
pub fn is_recording(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().zip(MAGIC).all(|(theirs, ours)| theirs == ours)
}

fn invalid(text: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, text.into())
}

fn check_size(body_bytes: usize) -> io::Result<()> {
    let text = || format!("the recording is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
    (body_bytes <= MAX_FILE_BYTES - HEADER_BYTES).then_some(()).ok_or_else(|| invalid(text()))
}

fn read_up_to(reader: &mut impl Read, bytes: usize) -> io::Result<Vec<u8>> {
    let mut read = Vec::new();
    reader.take(bytes as u64).read_to_end(&mut read)?;
    Ok(read)
}

impl Recording {
    /// Reads the file at `path`; see [`Self::read`].
    pub fn load(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::read(File::open(path)?)
    }

    /// Reads a recording, and checks that every index and time in it makes sense. The error says if
    /// it is something else, from a newer version, too large, cut short or damaged.
    pub fn read(mut reader: impl Read) -> io::Result<Self> {
        let header = read_up_to(&mut reader, HEADER_BYTES)?;
        if !is_recording(&header) {
            let what = if header.is_empty() { "empty" } else { "not an engine-jobs recording" };
            return Err(invalid(format!("the file is {what}")));
        }
        let (words, _) = header.get(MAGIC.len()..).unwrap_or_default().as_chunks();
        let word = |index: usize| {
            let cut = || invalid("the recording is truncated: it ends in its header");
            words.get(index).copied().map(u32::from_le_bytes).ok_or_else(cut)
        };
        let version = word(0)?;
        if !(1..=VERSION).contains(&version) {
            let hint = if version > VERSION { "is newer than" } else { "is unknown to" };
            return Err(invalid(format!(
                "the recording has format version {version}, which {hint} this program: it reads \
                 versions 1 to {VERSION}"
            )));
        }
        let (length, checksum) = (word(1)? as usize, word(2)?);
        check_size(length)?;
        let mut body = read_up_to(&mut reader, length + 1)?;
        if body.len() < length {
            let (has, of) = (HEADER_BYTES + body.len(), HEADER_BYTES + length);
            return Err(invalid(format!("the recording is truncated: it has {has} of {of} bytes")));
        }
        let damaged = |why: String| invalid(format!("the recording is damaged: {why}"));
        if body.len() > length || crc32fast::hash(&body) != checksum {
            return Err(damaged("its length or checksum is wrong".into()));
        }
        // Version 1 ends before `details`, and a zero is how `None` is written.
        body.extend((version == 1).then_some(0));
        let recording: Self = postcard::from_bytes(&body).map_err(|e| damaged(e.to_string()))?;
        recording.check().map_err(damaged)?;
        Ok(recording)
    }

    /// Writes it in the form that [`Self::read`] takes.
    pub fn write(&self, mut writer: impl Write) -> io::Result<()> {
        let body = postcard::to_vec(self).map_err(io::Error::other)?;
        check_size(body.len())?;
        let words = [VERSION, body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes);
        [MAGIC, words.as_flattened(), &body].into_iter().try_for_each(|part| writer.write_all(part))
    }

    /// Writes the file at `path`, which is replaced whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let mut file = atomic_write_file::AtomicWriteFile::open(path)?;
        self.write(&mut file)?;
        file.commit()
    }
}
