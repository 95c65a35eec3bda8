//! Compares the simulated machine with the real one, on two cores.

use std::time::Duration;

use anyhow::Result;
use engine_jobs_benches::method::{self, Rules, State};
use engine_jobs_benches::systems::Peer;
use engine_jobs_benches::work::Work;
use engine_jobs_manycore::Trial;
use engine_jobs_manycore::frames::{Body, Frame};
use engine_jobs_tools::spin::Calibration;

use crate::simulator::Simulator;

/// In a round trip each core takes the line to write it, and the other fetches it to read it.
const TRANSFERS_IN_A_TRIP: f64 = 4.0;

struct Real(Calibration);

impl Body for Real {
    fn rounds(&self, cost_us: f64) -> u64 {
        self.0.rounds(cost_us)
    }

    fn finish(&self, work: Work) -> Work {
        work
    }
}

/// Times each frame in both states of the real machine, as far as it meets them, and simulates it with the
/// job size and the round trip that were measured.
pub fn calibrate(simulator: &Simulator, frames: &[Frame]) -> Result<()> {
    println!(
        "frame                     state  trip ns  system          real µs  simulated µs   error"
    );
    let real = Real(Calibration::measure());
    for (frame, wanted) in frames.iter().flat_map(|it| [(it, State::Near), (it, State::Far)]) {
        let cases = [frame.case(false, 2, &real)?, frame.case(true, 2, &real)?];
        let rules =
            Rules { time: Duration::from_millis(300), peers: &[Peer::Rayon], state: Some(wanted) };
        let cells = method::race(&cases, rules)?;
        let (Some(trip), true) = (cells[0].round_trip_ns, cells[0].state == wanted) else {
            println!(
                "{:25} {:5}  the machine was not in this state",
                frame.to_string(),
                format!("{wanted:?}")
            );
            continue;
        };
        let transfer_ns = (trip / TRANSFERS_IN_A_TRIP).round() as u64;
        let frame_as_run = Frame { mean_ns: Some(cells[0].job_ns()), ..frame.clone() };
        for (is_rayon, timing) in [(false, &cells[0].ours), (true, &cells[1].peers[0])] {
            let trial =
                Trial { frame: frame_as_run.clone(), is_rayon, cores: 2, transfer_ns, jitter: 0 };
            let (real, simulated) =
                (timing.frame_ns / 1000.0, simulator.run(&trial)?.frame_ns / 1000.0);
            let (name, state, error) =
                (frame.to_string(), format!("{wanted:?}"), 100.0 * (simulated / real - 1.0));
            println!(
                "{name:25} {state:5} {trip:8.0}  {:12} {real:10.1} {simulated:13.1} {error:+6.1}%",
                timing.system
            );
        }
    }
    Ok(())
}
