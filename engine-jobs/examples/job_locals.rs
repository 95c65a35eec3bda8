//! Code that knows nothing of jobs reads job-local data, and waits, from a callback.

use std::io::{self, Read};
use std::time::Duration;

use engine_jobs::{BoxError, Cx, FrameGraph, JobSystem, access};

/// A thread-local would not do: both jobs below may take turns on one thread.
struct Language(&'static str);

/// `Read::read` has no room for a `Cx`, so it looks up that of the running job.
struct Archive {
    at_end: bool,
}

impl Read for Archive {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if std::mem::replace(&mut self.at_end, true) {
            return Ok(0);
        }
        Cx::with_current(|cx| {
            cx.sleep(Duration::from_millis(1)).map_err(io::Error::other)?; // The disk seeks.
            let text = match cx.local(|language: &Language| language.0) {
                Some("fr") => "Jouer",
                _ => "Play",
            };
            text.as_bytes().read(buffer)
        })
        .unwrap_or_else(|| Err(io::Error::other("the archive is read from jobs only")))
    }
}

fn load_label(cx: &Cx, language: Language, label: &mut String) -> Result<(), BoxError> {
    *label = cx.with_local(&language, |_| io::read_to_string(Archive { at_end: false }))?;
    Ok(())
}

#[derive(Debug, Default)]
struct Labels {
    english: String,
    french: String,
}

fn main() -> Result<(), BoxError> {
    let mut graph = FrameGraph::<Labels>::new();
    graph
        .job("english")
        .access(access!(Labels: &mut english))
        .try_run(|cx, label| load_label(cx, Language("en"), label));
    graph
        .job("french")
        .access(access!(Labels: &mut french))
        .try_run(|cx, label| load_label(cx, Language("fr"), label));

    let mut labels = Labels::default();
    JobSystem::new()?.run(&mut graph.compile()?, &mut labels)?;
    println!("{labels:?}");
    assert_eq!((&*labels.english, &*labels.french), ("Play", "Jouer"));
    Ok(())
}
