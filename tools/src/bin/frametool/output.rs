//! Where results go.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;
use serde::Serialize;

/// Gives `write` the file at `path`, which is replaced whole or not at all, or else standard output.
pub fn write_to(
    path: Option<&Path>,
    write: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> io::Result<()>,
) -> Result<()> {
    let finish = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        write(&mut out).and_then(|()| out.flush())
    };
    let Some(path) = path else { return Ok(finish(&mut io::stdout().lock())?) };
    let written = match fs::metadata(path) {
        // A pipe or a device cannot be replaced.
        Ok(found) if !found.is_file() => File::create(path).and_then(|mut file| finish(&mut file)),
        _ => AtomicWriteFile::open(fs::canonicalize(path).unwrap_or(path.into()))
            .and_then(|mut file| finish(&mut file).and_then(|()| file.commit())),
    };
    written.with_context(|| path.display().to_string())
}

/// Names come from files, and a terminal would obey the escape codes in them.
pub fn for_a_terminal(text: &str) -> String {
    text.replace(|it: char| it.is_control() && it != '\n', " ")
}

/// Prints `result` as text, or as one line of JSON.
pub fn print(result: &(impl Display + Serialize), as_json: bool) -> Result<()> {
    let text = if as_json { serde_json::to_string(result)? } else { result.to_string() };
    write_to(None, |out| writeln!(out, "{}", for_a_terminal(text.trim_end())))
}

/// A recording of a rare hitch may be the only one.
pub fn ensure_apart(input: &Path, output: &Path) -> Result<()> {
    // Opening a pipe to compare it would block, or use it up.
    let is_same = input.is_file() && output.is_file() && same_file::is_same_file(input, output)?;
    ensure!(!is_same, "{}: that would overwrite the input", output.display());
    Ok(())
}
