//! The systems that race: one file each, written as its own documentation advises for speed.

#[cfg(feature = "all-peers")]
mod bevy;
mod chili;
#[cfg(feature = "all-peers")]
mod may;
pub mod ours;
mod rayon;
mod serial;
#[cfg(feature = "all-peers")]
mod tokio;

use anyhow::Result;

use crate::cases::Case;
use crate::stopwatch::Stopwatch;

/// What an entrant's time is used for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The plain loop that scales the floor.
    Serial,
    /// engine-jobs.
    Ours,
    /// A system to beat.
    Peer,
}

/// A system, set up for one case.
pub struct Entrant<'a> {
    /// Its name in reports.
    pub name: String,
    /// What its time is used for.
    pub role: Role,
    /// Runs frames for as long as the stopwatch says, and hands the stopwatch back.
    pub run: Box<dyn FnMut(Stopwatch) -> Result<Stopwatch> + 'a>,
}

impl<'a> Entrant<'a> {
    fn new(name: &str, role: Role, run: impl FnMut(Stopwatch) -> Result<Stopwatch> + 'a) -> Self {
        Self { name: name.to_owned(), role, run: Box::new(run) }
    }
}

/// Sets up every system that can run `case`.
pub fn entrants(case: &Case) -> Result<Vec<Entrant<'_>>> {
    let mut entrants = vec![serial::entrant(case), ours::entrant(case)?];
    entrants.extend(rayon::entrants(case)?);
    entrants.extend(chili::entrant(case));
    #[cfg(feature = "all-peers")]
    entrants.extend(
        tokio::entrant(case)?.into_iter().chain(bevy::entrant(case)).chain(may::entrant(case)),
    );
    Ok(entrants)
}

/// The frame loop, for frames that cannot fail.
#[inline]
fn repeat(mut watch: Stopwatch, mut frame: impl FnMut()) -> Stopwatch {
    while watch.next_frame() {
        frame();
    }
    watch
}
