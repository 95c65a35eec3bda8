//! 200 jobs of 5 µs at 60 Hz: what waiting for the next frame costs, in latency and in CPU time.

use std::time::Duration;

use anyhow::{Context, Result};
use engine_jobs::{Idle, JobSystem};
use engine_jobs_benches::cases::{self, Case, Kind};
use engine_jobs_benches::method::{self, Rules};
use engine_jobs_benches::probe;
use engine_jobs_benches::stopwatch::{Pace, Stopwatch};
use engine_jobs_benches::systems::{self, Entrant, Role, ours};
use engine_jobs_benches::targets::{TIE, Verdict};
use engine_jobs_tools::spin::Calibration;
use engine_jobs_tools::stats::FrameStats;
use serde::Serialize;

pub const NAME: &str = "paced";

const FRAMES: u64 = 40;
/// Untimed frames at the start of a round. engine-jobs learns the rhythm in them, and a peer only
/// has to get going.
const OUR_WARM_UP: u64 = 10;
const PEER_WARM_UP: u64 = 2;
/// Turns for each second that a case is given. The default makes 1,000 frames.
const TURNS_A_SECOND: f64 = 16.0;

/// One system's frames.
#[derive(Serialize)]
pub struct Side {
    system: String,
    frames: usize,
    frame_us: FrameStats,
    /// The process's CPU time over the serial time of the jobs.
    cpu_percent: f64,
}

#[derive(Default)]
struct Tally {
    times: Vec<Duration>,
    cpu: Duration,
}

impl Tally {
    fn add_round(&mut self, case: &Case, entrant: &mut Entrant) -> Result<()> {
        let (warm_up, pace) = match entrant.role {
            Role::Serial => (PEER_WARM_UP, Pace::BackToBack),
            Role::Ours => (OUR_WARM_UP, Pace::Hz60),
            Role::Peer(_) => (PEER_WARM_UP, Pace::Hz60),
        };
        let watch = entrant.round(case, Stopwatch::recording(warm_up..warm_up + FRAMES, pace))?;
        let record = watch.into_record().context("the stopwatch was recording")?;
        self.times.extend(record.times);
        self.cpu += record.cpu;
        Ok(())
    }

    fn stats(&self) -> Result<FrameStats> {
        FrameStats::of(&self.times).context("a system timed no frames")
    }

    fn side(&self, system: &str, serial_us: f64) -> Result<Side> {
        let frames = self.times.len();
        let cpu_percent = 100.0 * self.cpu.as_secs_f64() * 1e6 / (frames as f64 * serial_us);
        Ok(Side { system: system.to_owned(), frames, frame_us: self.stats()?, cpu_percent })
    }
}

/// Gives engine-jobs always spinning, then as it comes, then the peers; and the absent peers.
pub fn measure(workers: usize, rules: Rules) -> Result<(Vec<Side>, Vec<String>)> {
    let (workload, speed) = (cases::flat(200, 5.0)?, Calibration::measure());
    let case = &cases::from_workload(NAME, Kind::Paced, workers, &workload, speed)?;
    let mut entrants = systems::entrants(case, rules.peers)?;
    let mut tallies: Vec<_> = entrants.iter().map(|_| Tally::default()).collect();
    let always_spinning =
        Case { settings: || JobSystem::builder().idle(Idle::Spin), ..case.clone() };
    let mut spinning = Tally::default();
    for _ in 0..=(rules.time.as_secs_f64() * TURNS_A_SECOND) as usize {
        probe::rest()?;
        // It lives for one round, as it would spin through the others'.
        let mut spinner = ours::entrant(&always_spinning)?;
        spinning.add_round(case, &mut spinner)?;
        drop(spinner);
        for (entrant, tally) in entrants.iter_mut().zip(&mut tallies) {
            probe::rest()?;
            tally.add_round(case, entrant)?;
        }
    }
    entrants.iter_mut().try_for_each(|entrant| method::check_order(case, entrant))?;
    let serial_us = tallies[0].stats()?.p50;
    let mut sides = vec![spinning.side("engine-jobs, spinning", serial_us)?];
    for (entrant, tally) in entrants.iter().zip(&tallies).skip(1) {
        sides.push(tally.side(&entrant.name, serial_us)?);
    }
    Ok((sides, systems::absent(case, &entrants)))
}

pub fn judge(sides: &[Side]) -> Vec<Verdict> {
    let [spinning, ours, peers @ ..] = sides else { return Vec::new() };
    let FrameStats { p50, p99, .. } = ours.frame_us;
    let at_most =
        |target: &str, ours, limit, unit| Verdict::at_most(NAME, target, ours, limit, unit);
    let best = peers.iter().min_by(|a, b| a.frame_us.p99.total_cmp(&b.frame_us.p99));
    let mut verdicts = vec![
        at_most("median within 3% of always spinning", p50, 1.03 * spinning.frame_us.p50, "µs"),
        at_most("CPU time at most 125% of the useful time", ours.cpu_percent, 125.0, "%"),
    ];
    verdicts.extend(best.map(|peer| {
        at_most(&format!("p99 no worse than {}'s", peer.system), p99, TIE * peer.frame_us.p99, "µs")
    }));
    verdicts
}

pub fn table(sides: &[Side]) -> String {
    let row = |Side { system, frames, frame_us, cpu_percent }: &Side| {
        format!("\n  {system:22} {frame_us}, CPU {cpu_percent:.0}%, {frames} frames")
    };
    format!("\n{NAME}{}", sides.iter().map(row).collect::<String>())
}
