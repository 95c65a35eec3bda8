//! Races the two systems on a frame, and judges the result.

use anyhow::Result;
use engine_jobs_benches::targets::{TIE, Verdict};
use engine_jobs_manycore::frames::{Frame, bound_ns};
use engine_jobs_manycore::{Outcome, Trial};
use rayon::prelude::*;

use crate::simulator::Simulator;

/// The paced frame's CPU time has a target on this many cores.
const PLAYERS_CORES: usize = 16;

pub const HEADER: &str = "Simulated. The bound is the work divided among the cores, or the longest path if that is longer.

frame                     transfer  cores   bound µs    ours µs  /bound   CPU   rayon µs  /bound   CPU";

/// Both systems on one machine.
pub struct Cell {
    pub cores: usize,
    pub bound_ns: f64,
    pub ours: Outcome,
    pub rayon: Outcome,
}

/// One frame on machines that differ only in their cores, fewest first.
pub struct Race {
    pub frame: Frame,
    pub transfer_ns: u64,
    pub work_ns: f64,
    pub cells: Vec<Cell>,
}

impl Race {
    pub fn run(
        simulator: &Simulator,
        frame: &Frame,
        (transfer_ns, jitter): (u64, u64),
        cores: &[usize],
    ) -> Result<Self> {
        let workload = frame.workload()?;
        let cell = |&cores: &usize| {
            let run = |is_rayon| {
                simulator.run(&Trial { frame: frame.clone(), is_rayon, cores, transfer_ns, jitter })
            };
            let (ours, rayon) = rayon::join(|| run(false), || run(true));
            Ok(Cell { cores, bound_ns: bound_ns(&workload, cores), ours: ours?, rayon: rayon? })
        };
        let cells = cores.par_iter().with_max_len(1).map(cell).collect::<Result<_>>()?;
        Ok(Self { frame: frame.clone(), transfer_ns, work_ns: 1000.0 * workload.work_us(), cells })
    }

    pub fn verdicts(&self, cell: &Cell) -> Vec<Verdict> {
        let name = format!("{} on {} cores at {} ns", self.frame, cell.cores, self.transfer_ns);
        let at_most = |target, limit_ns: f64| {
            Verdict::at_most(&name, target, cell.ours.frame_ns / 1000.0, limit_ns / 1000.0, "µs")
        };
        let (bound, rayon) = (cell.bound_ns, cell.rayon.frame_ns);
        let mut verdicts = vec![
            at_most(
                "half of rayon's time above the bound, or within 5% of it",
                ((bound + rayon) / 2.0).max(1.05 * bound),
            ),
            at_most("not behind rayon", TIE * rayon),
        ];
        let on_fewer = self.cells.iter().filter(|other| other.cores < cell.cores);
        let fastest = on_fewer.map(|other| other.ours.frame_ns).reduce(f64::min);
        verdicts.extend(fastest.map(|ns| at_most("no slower than on fewer cores", 1.05 * ns)));
        if self.frame.is_paced() && cell.cores == PLAYERS_CORES {
            let target = "CPU time at most 150% of the useful time";
            verdicts.push(Verdict::at_most(
                &name,
                target,
                self.cpu_percent(&cell.ours),
                150.0,
                "%",
            ));
        }
        verdicts
    }

    fn cpu_percent(&self, outcome: &Outcome) -> f64 {
        100.0 * outcome.cpu_ns / self.work_ns
    }

    pub fn row(&self, cell: &Cell) -> String {
        let [ours, rayon] = [&cell.ours, &cell.rayon].map(|outcome| {
            let (micros, ratio) = (outcome.frame_ns / 1000.0, outcome.frame_ns / cell.bound_ns);
            format!("{micros:10.1} {ratio:7.2} {:4.0}%", self.cpu_percent(outcome))
        });
        let mark =
            if self.verdicts(cell).iter().all(|verdict| verdict.met) { "" } else { "  MISSED" };
        let (name, bound) = (self.frame.to_string(), cell.bound_ns / 1000.0);
        format!(
            "{name:25} {:5} ns {:6} {bound:10.1} {ours} {rayon}{mark}",
            self.transfer_ns, cell.cores
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_target_can_be_missed_alone() -> Result<()> {
        let outcome = |frame_ns| Outcome { frame_ns, ..Outcome::default() };
        let cell = |cores, ours, rayon| Cell {
            cores,
            bound_ns: 100.0,
            ours: outcome(ours),
            rayon: outcome(rayon),
        };
        let cells = vec![
            cell(4, 120.0, 130.0),
            cell(8, 104.0, 101.0),
            cell(16, 110.0, 200.0),
            cell(32, 105.0, 200.0),
        ];
        let race = Race { frame: "tree".parse()?, transfer_ns: 50, work_ns: 400.0, cells };
        let missed = |cell| race.verdicts(cell).iter().position(|verdict| !verdict.met);
        assert_eq!(
            Vec::from_iter(race.cells.iter().map(missed)),
            [Some(0), Some(1), Some(2), None]
        );
        Ok(())
    }
}
