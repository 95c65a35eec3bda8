//! What engine-jobs must achieve. Every target is a ratio within one run.

use serde::Serialize;

use crate::cases::Kind;
use crate::method::{Cell, State, Timing};

/// One target, applied to one cell.
#[derive(Debug, Serialize)]
pub struct Verdict {
    /// The cell's name.
    pub cell: String,
    /// The target in words.
    pub target: String,
    /// The figure that engine-jobs achieved, in nanoseconds.
    pub ours_ns: f64,
    /// The largest figure that meets the target.
    pub limit_ns: f64,
    /// Never true for times taken in a mixed state.
    pub met: bool,
}

impl Verdict {
    /// The verdict on a figure that does not depend on the machine's state.
    pub fn at_most(cell: &str, target: &str, ours_ns: f64, limit_ns: f64) -> Self {
        Self::new(cell, State::Near, target.to_owned(), ours_ns, limit_ns)
    }

    fn new(cell: &str, state: State, target: String, ours_ns: f64, limit_ns: f64) -> Self {
        let met = state != State::Mixed && ours_ns <= limit_ns;
        Self { cell: cell.to_owned(), target, ours_ns, limit_ns, met }
    }
}

/// Every verdict on a run.
pub fn judge_all(cells: &[Cell]) -> Vec<Verdict> {
    cells.iter().flat_map(judge).chain(smallest_efficient_job(cells)).collect()
}

/// The verdicts on one cell. A target whose peer did not run gives none.
pub fn judge(cell: &Cell) -> Vec<Verdict> {
    let best = cell.peers.first();
    let named = |name: &str| cell.peers.iter().find(|peer| peer.system == name);
    let faster = |times: f64, peer: Option<&Timing>| {
        peer.map(|peer| (format!("{times}x as fast as {}", peer.system), peer.frame_ns / times))
    };
    let half_overhead = || {
        best.map(|peer| {
            let target = format!("half of {}'s overhead, or within 3% of the floor", peer.system);
            (target, cell.floor_ns + (peer.overhead_ns / 2.0).max(cell.floor_ns * 0.03))
        })
    };
    let empty_jobs = cell.rounds == Some(0);
    let limits = match cell.kind {
        Kind::Wide | Kind::Layered if empty_jobs => vec![half_overhead(), faster(10.0, best)],
        Kind::Suspend if empty_jobs => {
            vec![half_overhead(), faster(4.0, named("may")), faster(2.0, named("tokio"))]
        }
        Kind::Wide | Kind::Layered | Kind::Redeclared | Kind::Chain => vec![half_overhead()],
        Kind::SpawnTree | Kind::Suspend | Kind::Real => vec![half_overhead()],
        Kind::SpawnFutures | Kind::WakeFutures => vec![half_overhead()],
        Kind::JoinTree => vec![faster(1.0, best)],
        Kind::PingPong if cell.workers == 1 => vec![faster(5.0, best)],
        Kind::PingPong => vec![cell.round_trip_ns.map(|trip| {
            ("two cache-line round trips a wake".to_owned(), 2.0 * trip * cell.jobs as f64)
        })],
        Kind::LoopEach | Kind::LoopChunk => vec![best.map(|peer| {
            let better = peer.frame_ns.min(cell.serial_ns);
            let target = "within 5% or 50 ns of a serial loop and of rayon at its best grain";
            (target.to_owned(), better + (better * 0.05).max(50.0))
        })],
    };
    let verdict =
        |(target, limit)| Verdict::new(&cell.name, cell.state, target, cell.ours.frame_ns, limit);
    limits.into_iter().flatten().map(verdict).collect()
}

/// Compares the job sizes at which the layered graph becomes 90% efficient.
///
/// It needs cells from one state with sizes on both sides of that point, for us and for the peer.
fn smallest_efficient_job(cells: &[Cell]) -> Option<Verdict> {
    [State::Near, State::Far].into_iter().find_map(|state| {
        let mut sweep: Vec<_> =
            cells.iter().filter(|cell| cell.kind == Kind::Layered && cell.state == state).collect();
        sweep.sort_by_key(|cell| cell.rounds);
        let ours = efficient_size(&sweep, |cell| Some(&cell.ours))?;
        let peer = efficient_size(&sweep, |cell| cell.peers.first())?;
        let target = "90% efficient with jobs a third the size of the best peer's (interpolated)";
        Some(Verdict::new("layered", state, target.to_owned(), ours, peer / 3.0))
    })
}

/// The job size at which the floor is 90% of the frame, taking frames as linear in job size.
fn efficient_size(sweep: &[&Cell], system: impl Fn(&Cell) -> Option<&Timing>) -> Option<f64> {
    let point = |cell: &Cell| {
        let margin = cell.floor_ns - 0.9 * system(cell)?.frame_ns;
        Some((cell.serial_ns / cell.jobs as f64, margin))
    };
    sweep.windows(2).find_map(|pair| {
        let ((small, below), (large, above)) = (point(pair[0])?, point(pair[1])?);
        (below < 0.0 && above >= 0.0).then(|| small + (large - small) * below / (below - above))
    })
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
            serial_ns: 2.0 * floor_ns,
            floor_ns,
            ours: timing(&("engine-jobs", ours)),
            peers: peers.iter().map(timing).collect(),
        }
    }

    fn limits(kind: Kind, rounds: u64, peers: &[(&str, f64)]) -> Vec<f64> {
        judge(&cell(kind, rounds, 100.0, 0.0, peers)).iter().map(|v| v.limit_ns).collect()
    }

    #[test]
    fn each_family_has_its_limits() {
        assert_eq!(limits(Kind::Wide, 0, &[("rayon", 900.0)]), [500.0, 90.0]);
        assert_eq!(limits(Kind::Wide, 30, &[("rayon", 900.0)]), [500.0]);
        assert_eq!(limits(Kind::Chain, 2000, &[("rayon", 101.0)]), [103.0]);
        assert_eq!(limits(Kind::JoinTree, 0, &[("chili", 150.0), ("rayon", 200.0)]), [150.0]);
        let waiters = [("tokio", 500.0), ("may", 800.0)];
        assert_eq!(limits(Kind::Suspend, 0, &waiters), [300.0, 200.0, 250.0]);
        assert!(limits(Kind::Suspend, 0, &[]).is_empty());
        assert_eq!(limits(Kind::WakeFutures, 0, &waiters[..1]), [300.0]);
        assert_eq!(limits(Kind::PingPong, 0, &[]), [2000.0]);
        assert_eq!(limits(Kind::LoopEach, 0, &[("rayon", 900.0)]), [250.0]);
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
            cell(Kind::Layered, rounds, floor, floor + 10.0, &[("rayon", floor + 100.0)])
        };
        let verdict = smallest_efficient_job(&[at(0, 1.0), at(30, 500.0), at(200, 5e3)]).unwrap();
        assert!((verdict.ours_ns - 18.0).abs() < 1e-6 && (verdict.limit_ns - 60.0).abs() < 1e-6);
        assert!(smallest_efficient_job(&[at(0, 1.0)]).is_none());
    }
}
