//! Runs one trial on the simulated machine. `manycore` builds it, and gives it the trial as JSON.

use anyhow::{Context, Result};
use engine_jobs_benches::stopwatch::{Pace, Stopwatch};
use engine_jobs_benches::systems::{ours, rayon};
use engine_jobs_benches::work::Work;
use engine_jobs_machine as machine;
use engine_jobs_manycore::frames::Body;
use engine_jobs_manycore::{Outcome, Trial};
use engine_jobs_tools::stats::FrameStats;

/// engine-jobs learns the costs and the frame rate in these. rayon's threads only have to start.
const OUR_WARM_UP: u64 = 12;
const RAYONS_WARM_UP: u64 = 2;
const TIMED: u64 = 9;

/// A round is a nanosecond on the machine's clock.
struct Simulated {
    jitter: u64,
}

impl Body for Simulated {
    fn rounds(&self, cost_us: f64) -> u64 {
        (cost_us * 1000.0).round() as u64
    }

    fn finish(&self, work: Work) -> Work {
        let percents = 100 - self.jitter..=100 + self.jitter;
        work.varied(move |slot, frame, nanos| {
            let mut rng = fastrand::Rng::with_seed(frame << 32 | slot as u64);
            machine::work(nanos * rng.u64(percents.clone()) / 100);
            0
        })
    }
}

fn main() -> Result<()> {
    let Trial { frame, is_rayon, cores, transfer_ns, jitter } =
        serde_json::from_reader(std::io::stdin())?;
    machine::configure(cores, transfer_ns);
    let case = frame.case(is_rayon, cores, &Simulated { jitter })?;
    let (mut system, warm_up) = match is_rayon {
        true => (rayon::entrants(&case)?.remove(0), RAYONS_WARM_UP),
        false => (ours::entrant(&case)?, OUR_WARM_UP),
    };
    let pace = if frame.is_paced() { Pace::Hz60 } else { Pace::BackToBack };
    let watch = Stopwatch::recording(warm_up..warm_up + TIMED, pace)
        .when_timing_starts(|| drop(machine::take_delays()));
    let record = system.round(&case, watch)?.into_record().context("it was recording")?;
    let (delays, each) = (machine::take_delays(), |total| total as f64 / TIMED as f64);
    let outcome = Outcome {
        frame_ns: 1000.0 * FrameStats::of(&record.times).context("no frame was timed")?.p50,
        cpu_ns: each(record.cpu.as_nanos() as u64),
        stalls: delays.stalls.into_iter().map(|(at, nanos)| (at, each(nanos))).collect(),
        wakes: each(delays.wakes),
        barriers: each(delays.barriers),
    };
    println!("{}", serde_json::to_string(&outcome)?);
    // The machine's threads cannot be joined.
    std::process::exit(0)
}
