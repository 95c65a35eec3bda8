//! What engine-jobs must achieve. Every target is a ratio within one run.

use serde::Serialize;

use crate::cases::Kind;
use crate::method::{Cell, State, Timing};
use crate::systems::Peer;

/// The share of the frame that the floor must be, for a job size to count as efficient.
pub const EFFICIENT: f64 = 0.9;
/// Up to this factor of a peer's time is a tie, and not behind it.
pub const TIE: f64 = 1.02;

/// One target, applied to one cell.
#[derive(Debug, Serialize)]
pub struct Verdict {
    /// The cell's name.
    pub cell: String,
    /// The target in words.
    pub target: String,
    /// The figure that engine-jobs achieved.
    pub ours: f64,
    /// The largest figure that meets the target.
    pub limit: f64,
    /// The unit of both.
    pub unit: &'static str,
    /// Never true for times taken in a mixed state.
    pub met: bool,
}

impl Verdict {
    /// The verdict on a figure that does not depend on the machine's state.
    pub fn at_most(cell: &str, target: &str, ours: f64, limit: f64, unit: &'static str) -> Self {
        let (cell, target) = (cell.to_owned(), target.to_owned());
        Self { cell, target, ours, limit, unit, met: ours <= limit }
    }

    fn in_state(self, state: State) -> Self {
        Self { met: self.met && state != State::Mixed, ..self }
    }
}

/// Every verdict on a run's cells.
pub fn judge_all(cells: &[Cell]) -> Vec<Verdict> {
    cells.iter().flat_map(judge).chain(smallest_efficient_job(cells)).collect()
}

/// How far the cells are from their nearest limit: above 1 if they miss it.
pub fn worst_ratio(cells: &[Cell]) -> f64 {
    let ratio = |verdict: &Verdict| match verdict.ours / verdict.limit {
        ..=1.0 if !verdict.met => f64::INFINITY,
        ratio => ratio,
    };
    judge_all(cells).iter().map(ratio).fold(0.0, f64::max)
}

/// The targets of the form "so many times as fast as the best of these peers".
fn speed_ups(kind: Kind, rounds: Option<u64>) -> &'static [(f64, &'static [Peer])] {
    match (kind, rounds) {
        (Kind::Wide, Some(0)) => &[(27.0, &[Peer::Taskflow])],
        (Kind::SpawnTree, Some(0)) => &[(2.3, &[Peer::Taskflow])],
        (Kind::Reshaped, Some(0)) => &[(2.0, &[Peer::Taskflow])],
        (Kind::Suspend, Some(0)) => &[(4.0, &[Peer::May, Peer::BoostFiber]), (2.0, &[Peer::Tokio])],
        (Kind::JoinTree, _) => &[(1.0, &[Peer::Chili, Peer::Rayon])],
        (Kind::Jump, _) => &[(1.0 / 1.1, &[Peer::Rayon])],
        _ => &[],
    }
}

/// Whether a target depends on `peer` even if it is not the best.
pub fn is_named(peer: Peer, kind: Kind, rounds: Option<u64>) -> bool {
    peer == Peer::Rayon && kind.is_steady_graph()
        || speed_ups(kind, rounds).iter().any(|(_, peers)| peers.contains(&peer))
}

/// The verdicts on one cell. A target whose peer did not run gives none.
pub fn judge(cell: &Cell) -> Vec<Verdict> {
    let best = cell.peers.first();
    let faster = |times: f64, peer: Option<&Timing>| {
        peer.map(|Timing { system, frame_ns, .. }| {
            let target = match times {
                ..1.0 => format!("within {:.0}% of {system}", 100.0 / times - 100.0),
                1.0 => format!("not behind {system}"),
                _ => format!("{times}x as fast as {system}"),
            };
            (target, if times == 1.0 { frame_ns * TIE } else { frame_ns / times })
        })
    };
    let half_overhead = || {
        best.map(|peer| {
            let target = format!("half of {}'s overhead, or within 3% of the floor", peer.system);
            (target, cell.floor_ns + (peer.overhead_ns / 2.0).max(cell.floor_ns * 0.03))
        })
    };
    let mut limits = match cell.kind {
        Kind::Wide | Kind::Layered if cell.rounds == Some(0) => {
            vec![half_overhead(), faster(10.0, best)]
        }
        Kind::Wide | Kind::Layered | Kind::Redeclared | Kind::Chain => vec![half_overhead()],
        Kind::SpawnTree | Kind::Suspend | Kind::Real => vec![half_overhead()],
        Kind::SpawnFutures | Kind::WakeFutures => vec![half_overhead()],
        Kind::Reshaped => vec![faster(1.0, best)],
        Kind::PingPong if cell.workers == 1 => vec![faster(5.0, best)],
        Kind::PingPong => vec![cell.round_trip_ns.map(|trip| {
            ("two cache-line round trips a wake".to_owned(), 2.0 * trip * cell.jobs as f64)
        })],
        Kind::LoopEach | Kind::LoopChunk => vec![best.map(|peer| {
            let better = peer.frame_ns.min(cell.serial_ns);
            let target = "within 5% or 100 ns of a serial loop and of rayon at its best grain";
            (target.to_owned(), better + (better * 0.05).max(100.0))
        })],
        Kind::Fresh => vec![half_overhead()],
        Kind::JoinTree | Kind::Jump | Kind::Efficiency | Kind::Paced => Vec::new(),
    };
    if cell.kind.is_steady_graph() {
        limits.push(faster(1.0, cell.peer(Peer::Rayon)));
    }
    limits.extend(speed_ups(cell.kind, cell.rounds).iter().map(|&(times, among)| {
        let timings = among.iter().filter_map(|&peer| cell.peer(peer));
        faster(times, timings.min_by(|a, b| a.frame_ns.total_cmp(&b.frame_ns)))
    }));
    let verdict = |(target, limit): (String, f64)| {
        Verdict::at_most(&cell.name, &target, cell.ours.frame_ns, limit, "ns").in_state(cell.state)
    };
    limits.into_iter().flatten().map(verdict).collect()
}

/// Compares the job sizes at which the layered graph becomes efficient.
fn smallest_efficient_job(cells: &[Cell]) -> Option<Verdict> {
    let sweep: Vec<_> = cells.iter().filter(|cell| cell.kind == Kind::Efficiency).collect();
    let [_, .., largest] = sweep[..] else { return None };
    largest.peers.first()?;
    let ours = efficient_size(&sweep, |cell| Some(&cell.ours)).unwrap_or(f64::INFINITY);
    // A peer that never gets there is credited with the largest size, which tightens the limit.
    let peer = efficient_size(&sweep, |cell| cell.peers.first()).unwrap_or(largest.job_ns());
    let target = "90% efficient with jobs a third the size of the best peer's (interpolated)";
    Some(Verdict::at_most("efficiency", target, ours, peer / 3.0, "ns").in_state(largest.state))
}

/// The job size at which a system is first efficient, taking frames as linear between the cells.
fn efficient_size(sweep: &[&Cell], system: impl Fn(&Cell) -> Option<&Timing>) -> Option<f64> {
    let point =
        |cell: &&Cell| Some((cell.job_ns(), cell.floor_ns - EFFICIENT * system(cell)?.frame_ns));
    let points: Vec<_> = sweep.iter().filter_map(point).collect();
    let first = points.iter().position(|&(_, margin)| margin >= 0.0)?;
    let (large, above) = points[first];
    let between = |&(small, below): &(f64, f64)| small + (large - small) * below / (below - above);
    Some(points[..first].last().map_or(large, between))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cell(kind: Kind, rounds: u64, floor_ns: f64, ours: f64, peers: &[(&str, f64)]) -> Cell {
        let timing = |&(system, frame_ns): &(&str, f64)| Timing {
            system: system.to_owned(),
            frame_ns,
            overhead_ns: frame_ns - floor_ns,
            samples: 5,
        };
        Cell {
            name: "test".to_owned(),
            kind,
            rounds: Some(rounds),
            workers: 2,
            jobs: 10,
            state: State::Near,
            round_trip_ns: Some(100.0),
            busy_share: 0.0,
            serial_ns: 2.0 * floor_ns,
            floor_ns,
            ours: timing(&("engine-jobs", ours)),
            peers: peers.iter().map(timing).collect(),
            absent: Vec::new(),
        }
    }

    fn limits(kind: Kind, rounds: u64, peers: &[(&str, f64)]) -> Vec<f64> {
        judge(&cell(kind, rounds, 100.0, 0.0, peers)).iter().map(|v| v.limit).collect()
    }

    #[test]
    fn each_family_has_its_limits() {
        assert_eq!(limits(Kind::Wide, 0, &[("rayon", 900.0)]), [500.0, 90.0, 918.0]);
        assert_eq!(limits(Kind::Wide, 30, &[("rayon", 900.0)]), [500.0, 918.0]);
        assert_eq!(limits(Kind::Chain, 2000, &[("rayon", 100.0)]), [103.0, 102.0]);
        assert_eq!(limits(Kind::JoinTree, 0, &[("chili", 150.0), ("rayon", 200.0)]), [153.0]);
        let rivals = [("rayon", 900.0), ("taskflow", 2700.0)];
        assert_eq!(limits(Kind::Wide, 0, &rivals), [500.0, 90.0, 918.0, 100.0]);
        assert_eq!(limits(Kind::Reshaped, 0, &rivals), [918.0, 1350.0]);
        assert_eq!(limits(Kind::Reshaped, 30, &rivals), [918.0]);
        assert_eq!(limits(Kind::JoinTree, 0, &[("tbb", 150.0), ("rayon", 200.0)]), [204.0]);
        let waiters = [("tokio", 500.0), ("boost-fiber", 800.0), ("may", 900.0)];
        assert_eq!(limits(Kind::Suspend, 0, &waiters), [300.0, 200.0, 250.0]);
        assert!(limits(Kind::Suspend, 0, &[]).is_empty());
        assert_eq!(limits(Kind::WakeFutures, 0, &waiters[..1]), [300.0]);
        assert_eq!(limits(Kind::PingPong, 0, &[]), [2000.0]);
        assert_eq!(limits(Kind::LoopEach, 0, &[("rayon", 900.0)]), [300.0]);
    }

    #[test]
    fn a_target_is_met_only_within_its_limit_and_in_one_state() {
        let at = |ours| cell(Kind::Chain, 0, 100.0, ours, &[("rayon", 200.0)]);
        assert!(judge(&at(150.0))[0].met);
        assert!(!judge(&at(151.0))[0].met);
        assert!(!judge(&Cell { state: State::Mixed, ..at(150.0) })[0].met);
    }

    #[test]
    fn the_efficient_job_size_is_interpolated() {
        // A fixed overhead is 10% of the frame when the floor is nine times as large.
        let at = |rounds, floor: f64| {
            cell(Kind::Efficiency, rounds, floor, floor + 10.0, &[("rayon", floor + 100.0)])
        };
        let verdict = smallest_efficient_job(&[at(0, 1.0), at(30, 500.0), at(200, 5e3)]).unwrap();
        assert!((verdict.ours - 18.0).abs() < 1e-6 && (verdict.limit - 60.0).abs() < 1e-6);
        assert!(smallest_efficient_job(&[at(0, 1.0)]).is_none());
        assert!(!smallest_efficient_job(&[at(0, 1.0), at(30, 2.0)]).unwrap().met);
    }
}
