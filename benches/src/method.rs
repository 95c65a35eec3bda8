//! How a case is measured.
//!
//! The systems take turns in short rounds. Between rounds their threads get time to fall asleep
//! and the cross-core round trip is probed. Only rounds from one state of the machine are
//! compared, by their medians. The serial loop takes its turn too, and scales the floor.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use engine_jobs_tools::stats::percentile;
use serde::Serialize;

use crate::cases::{Bodies, Case, Kind};
use crate::probe;
use crate::stopwatch::Stopwatch;
use crate::systems::{self, Entrant, Role};

/// Untimed frames in which pools grow and engine-jobs learns what jobs cost.
const LEARNING_FRAMES: u64 = 16;
const ORDER_FRAMES: u64 = 4;
/// Longer than any of the systems spins before it sleeps.
const REST: Duration = Duration::from_millis(3);
/// Cores that share a cache answer in about 100 ns, and others in about 400 ns.
const FAR_NS: f64 = 220.0;
/// The rounds that each system needs in one state.
const MIN_SAMPLES: usize = 5;
/// Past its time, a case gives up on finding one state after this many turns.
const MAX_TURNS: usize = 8 * MIN_SAMPLES;

/// How far apart the cores were.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// A short round trip, or a single core.
    Near,
    /// A long round trip.
    Far,
    /// The state kept changing, so the times cannot be compared.
    Mixed,
}

/// One system's result.
#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    /// The system's name.
    pub system: String,
    /// The median of its rounds.
    pub frame_ns: f64,
    /// Frame time minus the floor.
    pub overhead_ns: f64,
    /// The rounds behind the median.
    pub samples: usize,
}

/// The result of one case.
#[derive(Clone, Debug, Serialize)]
pub struct Cell {
    /// The case's name.
    pub name: String,
    /// The case's family.
    pub kind: Kind,
    /// The size of its jobs, where they all have one.
    pub rounds: Option<u64>,
    /// Threads for each system.
    pub workers: usize,
    /// Bodies in a frame.
    pub jobs: usize,
    /// The state in which the times were taken.
    pub state: State,
    /// The median cross-core round trip in that state.
    pub round_trip_ns: Option<f64>,
    /// The frame as a plain loop on one thread.
    pub serial_ns: f64,
    /// The frame with free scheduling.
    pub floor_ns: f64,
    /// engine-jobs.
    pub ours: Timing,
    /// The peers that can run the case, fastest first.
    pub peers: Vec<Timing>,
}

struct Sample {
    frame_ns: f64,
    round_trip_ns: Option<f64>,
    state: State,
}

/// Races every system that can run `case`, for about `time`.
pub fn race(case: &Case, time: Duration) -> Result<Cell> {
    let mut entrants = systems::entrants(case)?;
    for entrant in entrants.iter_mut().filter(|entrant| entrant.role != Role::Serial) {
        round(case, entrant, Stopwatch::untimed(LEARNING_FRAMES))?;
    }
    let samples = take_turns(case, &mut entrants, time)?;
    // Last, since the check makes jobs slower and would teach the scheduler false costs.
    for entrant in &mut entrants {
        check_order(case, entrant)?;
    }
    summarise(case, &entrants, &samples).context("a system has no timed round")
}

/// Runs untimed frames in which every job checks that its dependencies have run.
pub fn check_order(case: &Case, entrant: &mut Entrant) -> Result<()> {
    if let Bodies::Jobs(work) = case.task.bodies() {
        work.check_order(entrant.role != Role::Serial);
    }
    let outcome = round(case, entrant, Stopwatch::untimed(ORDER_FRAMES));
    if let Bodies::Jobs(work) = case.task.bodies() {
        work.check_order(false);
    }
    outcome.map(drop)
}

/// Runs the frames that `watch` asks for, and checks that each job ran once in each.
fn round(case: &Case, entrant: &mut Entrant, watch: Stopwatch) -> Result<Stopwatch> {
    (entrant.run)(watch)
        .and_then(|watch| case.task.bodies().settle(watch.frames()).map(|()| watch))
        .with_context(|| format!("{} on {}", entrant.name, case.name))
}

fn take_turns(case: &Case, entrants: &mut [Entrant], time: Duration) -> Result<Vec<Vec<Sample>>> {
    let rest_and_probe = || {
        thread::sleep(REST);
        probe::round_trip_ns()
    };
    let mut samples: Vec<Vec<Sample>> = entrants.iter().map(|_| Vec::new()).collect();
    let start = Instant::now();
    let mut before = rest_and_probe();
    for turn in 1.. {
        for (entrant, samples) in entrants.iter_mut().zip(&mut samples) {
            let watch = round(case, entrant, Stopwatch::timed())?;
            let frame_ns = watch.frame_ns().context("a round ended early")?;
            let after = rest_and_probe();
            samples.push(Sample { frame_ns, round_trip_ns: after, state: state(before, after) });
            before = after;
        }
        if start.elapsed() >= time && (turn >= MAX_TURNS || common_state(&samples) != State::Mixed)
        {
            break;
        }
    }
    Ok(samples)
}

/// The state of a round, from the probes on either side of it.
fn state(before: Option<f64>, after: Option<f64>) -> State {
    match [before, after].map(|trip| trip.is_some_and(|ns| ns > FAR_NS)) {
        [false, false] => State::Near,
        [true, true] => State::Far,
        _ => State::Mixed,
    }
}

/// The state in which the systems are best sampled, if they all have enough rounds in it.
fn common_state(samples: &[Vec<Sample>]) -> State {
    let fewest = |state: State| {
        let count = |own: &Vec<Sample>| own.iter().filter(|sample| sample.state == state).count();
        samples.iter().map(count).min().unwrap_or(0)
    };
    let best = std::cmp::max_by_key(State::Far, State::Near, |&state| fewest(state));
    if fewest(best) >= MIN_SAMPLES { best } else { State::Mixed }
}

fn summarise(case: &Case, entrants: &[Entrant], samples: &[Vec<Sample>]) -> Option<Cell> {
    let state = common_state(samples);
    let counts = |sample: &&Sample| state == State::Mixed || sample.state == state;
    let timings = |role: Role, floor_ns: f64| {
        let timing = |(entrant, own): (&Entrant, &Vec<Sample>)| {
            let mut times: Vec<_> = own.iter().filter(counts).map(|s| s.frame_ns).collect();
            let frame_ns = percentile(&mut times, 50)?;
            let (system, overhead_ns) = (entrant.name.clone(), frame_ns - floor_ns);
            Some(Timing { system, frame_ns, overhead_ns, samples: times.len() })
        };
        let in_role = entrants.iter().zip(samples).filter(|(entrant, _)| entrant.role == role);
        in_role.map(timing).collect::<Option<Vec<_>>>()
    };
    let serial_ns = timings(Role::Serial, 0.0)?.pop()?.frame_ns;
    let floor_ns = serial_ns * case.floor_share;
    let mut peers = timings(Role::Peer, floor_ns)?;
    peers.sort_by(|a, b| a.frame_ns.total_cmp(&b.frame_ns));
    let trips = samples.iter().flatten().filter(counts).filter_map(|sample| sample.round_trip_ns);
    Some(Cell {
        name: case.name.clone(),
        kind: case.kind,
        rounds: case.rounds,
        workers: case.workers,
        jobs: case.task.bodies().count(),
        state,
        round_trip_ns: percentile(&mut trips.collect::<Vec<_>>(), 50),
        serial_ns,
        floor_ns,
        ours: timings(Role::Ours, floor_ns)?.pop()?,
        peers,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(near: usize, far: usize) -> Vec<Sample> {
        let sample = |state| Sample { frame_ns: 1.0, round_trip_ns: None, state };
        [vec![State::Near; near], vec![State::Far; far]].concat().into_iter().map(sample).collect()
    }

    #[test]
    fn a_round_during_which_the_state_changed_belongs_to_neither() {
        assert_eq!(state(Some(100.0), Some(120.0)), State::Near);
        assert_eq!(state(Some(400.0), Some(450.0)), State::Far);
        assert_eq!(state(Some(100.0), Some(400.0)), State::Mixed);
    }

    #[test]
    fn systems_are_compared_only_in_a_state_that_all_have_seen() {
        assert_eq!(common_state(&[rounds(20, 6), rounds(1, 6)]), State::Far);
        assert_eq!(common_state(&[rounds(9, 6), rounds(8, 7)]), State::Near);
        assert_eq!(common_state(&[rounds(20, 0), rounds(0, 20)]), State::Mixed);
    }
}
