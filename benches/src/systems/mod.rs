//! The systems that race: one file each, written as its own documentation advises for speed.

#[cfg(feature = "all-peers")]
mod bevy_ecs;
#[cfg(feature = "all-peers")]
mod bevy_tasks;
mod chili;
mod countdown;
#[cfg(feature = "all-peers")]
mod cpp;
#[cfg(feature = "all-peers")]
mod may;
pub mod ours;
pub mod rayon;
mod serial;
#[cfg(feature = "all-peers")]
mod tasks;
#[cfg(feature = "all-peers")]
mod tokio;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::cases::{Case, Kind};
use crate::stopwatch::Stopwatch;

/// A system to beat.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[allow(missing_docs)]
pub enum Peer {
    Rayon,
    Chili,
    #[value(name = "bevy_tasks")]
    BevyTasks,
    #[value(name = "bevy_ecs")]
    BevyEcs,
    Tokio,
    May,
    Taskflow,
    Tbb,
    TbbFlow,
    BoostFiber,
}

impl Peer {
    /// Every peer, installed or not.
    pub fn all() -> &'static [Self] {
        Self::value_variants()
    }

    /// Its name in flags and reports.
    pub fn name(self) -> String {
        self.to_possible_value().expect("no peer is hidden").get_name().to_owned()
    }

    /// Whether it races on cases of this kind, whose targets then need it.
    pub fn races(self, kind: Kind) -> bool {
        use Peer::*;
        let peers: &[Self] = match kind {
            Kind::Layered | Kind::Efficiency => return self != Chili,
            Kind::Wide | Kind::Chain => return !matches!(self, Chili | BevyEcs),
            Kind::Redeclared | Kind::Reshaped => return !matches!(self, Chili | BevyEcs),
            Kind::SpawnTree => return !matches!(self, Chili | BevyEcs | TbbFlow),
            Kind::JoinTree => return !matches!(self, BevyEcs | TbbFlow),
            // These have parallel loops, which a workload file may hold.
            Kind::Real => &[Rayon, BevyTasks, BevyEcs, Taskflow, Tbb, TbbFlow],
            // One for each pool of threads that sleeps when idle.
            Kind::Paced => &[Rayon, BevyTasks, Tokio, May, Taskflow, Tbb],
            Kind::Suspend | Kind::PingPong => &[BevyTasks, Tokio, May, BoostFiber],
            Kind::SpawnFutures | Kind::WakeFutures => &[BevyTasks, Tokio],
            Kind::LoopEach | Kind::LoopChunk | Kind::Jump | Kind::Fresh => &[Rayon],
        };
        peers.contains(&self)
    }

    /// Sets it up for a case that it races on. Gives nothing if it is not built in or installed.
    fn entrants(self, case: &Case) -> Result<Vec<Entrant<'_>>> {
        Ok(match self {
            Self::Rayon => rayon::entrants(case)?,
            Self::Chili => Vec::from_iter(chili::entrant(case)),
            #[cfg(feature = "all-peers")]
            _ => Vec::from_iter(match self {
                Self::BevyTasks => bevy_tasks::entrant(case),
                Self::BevyEcs => bevy_ecs::entrant(case),
                Self::Tokio => tokio::entrant(case)?,
                Self::May => may::entrant(case),
                _ => cpp::entrant(self, case)?,
            }),
            #[cfg(not(feature = "all-peers"))]
            _ => Vec::new(),
        })
    }
}

/// What an entrant's time is used for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The plain loop that scales the floor.
    Serial,
    /// engine-jobs.
    Ours,
    /// A system to beat.
    Peer(Peer),
}

/// A system, set up for one case.
pub struct Entrant<'a> {
    /// Its name in reports.
    pub name: String,
    /// What its time is used for.
    pub role: Role,
    run: Box<dyn FnMut(Stopwatch) -> Result<Stopwatch> + 'a>,
}

impl<'a> Entrant<'a> {
    fn new(name: &str, role: Role, run: impl FnMut(Stopwatch) -> Result<Stopwatch> + 'a) -> Self {
        Self { name: name.to_owned(), role, run: Box::new(run) }
    }

    fn peer(peer: Peer, run: impl FnMut(Stopwatch) -> Result<Stopwatch> + 'a) -> Self {
        Self::new(&peer.name(), Role::Peer(peer), run)
    }

    /// Runs the frames that `watch` asks for, and checks that each job ran once in each.
    pub fn round(&mut self, case: &Case, watch: Stopwatch) -> Result<Stopwatch> {
        (self.run)(watch)
            .and_then(|watch| case.task.bodies().settle(watch.frames()).map(|()| watch))
            .with_context(|| format!("{} on {}", self.name, case.name))
    }
}

/// Sets up the serial loop, engine-jobs, and those of `peers` that can run `case`.
pub fn entrants<'a>(case: &'a Case, peers: &[Peer]) -> Result<Vec<Entrant<'a>>> {
    let mut entrants = vec![serial::entrant(case), ours::entrant(case)?];
    for peer in Peer::all().iter().filter(|peer| peers.contains(peer) && peer.races(case.kind)) {
        entrants.extend(peer.entrants(case)?);
    }
    Ok(entrants)
}

/// The names of the peers that race on `case`, but are not among `entrants`.
pub fn absent(case: &Case, entrants: &[Entrant]) -> Vec<String> {
    let entered = |peer| entrants.iter().any(|entrant| entrant.role == Role::Peer(peer));
    let absent = Peer::all().iter().filter(|&&peer| peer.races(case.kind) && !entered(peer));
    absent.map(|peer| peer.name()).collect()
}

/// The frame loop, for frames that cannot fail.
#[inline]
fn repeat(mut watch: Stopwatch, mut frame: impl FnMut()) -> Stopwatch {
    while watch.next_frame() {
        frame();
    }
    watch
}
