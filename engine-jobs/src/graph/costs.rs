//! What each job is expected to cost, learned from a few timings in each frame.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use crate::base::atomic::{AtomicU32, Relaxed};
use crate::base::threading::now;

/// Until they have been timed, jobs are taken to share this many nanoseconds of work. Those of a
/// small graph then get a batch each, and those of a huge one a plan that is quickly made.
const UNKNOWN_FRAME: u64 = 16_000_000;
const LONGEST_UNKNOWN: u64 = 20_000;
const LEAST: u32 = 2;
/// Every job is timed in this many first frames, and the lowest timing kept: caches start cold.
const WARM_UP_FRAMES: u32 = 4;
/// Timing gets one part in this many of the frame.
const TIMING_SHARE: u64 = 256;
const NANOS_PER_TIMING: u64 = 40;
const FEWEST_TIMINGS: usize = 32;
/// A job that suspended is kept out of batches until this many timings in a row saw it not.
const TIMINGS_TO_FORGET_A_WAIT: u8 = 8;
/// About what a frame loses when a batch has to be rescued.
pub(super) const RESCUE: u64 = 50_000;
/// A timing is a spike if it is this long, and this many times the usual.
const LEAST_SPIKE: u32 = 200_000;
const SPIKE_FACTOR: u32 = 4;
/// Plans allow for a job's spikes while they come within this many timings of each other. One alone
/// may only be a thread that lost its core.
const TIMINGS_BETWEEN_SPIKES: u8 = 100;
/// Spikes are kept in units of so many nanoseconds, to save memory.
const SPIKE_UNIT: u32 = 1 << 15;

const NO_SAMPLE: u32 = 0;
const SUSPENDED: u32 = 1 << 31;

/// One job's timing, on its way from whichever worker ran it.
#[derive(Default)]
pub(super) struct Sample(AtomicU32);

impl Sample {
    pub fn record(&self, took: Duration, suspended: bool) {
        let nanos = Cost::of(took.saturating_sub(*CLOCK)).nanos;
        self.0.store(nanos | if suspended { SUSPENDED } else { 0 }, Relaxed);
    }
}

/// What a timing of nothing reads.
static CLOCK: LazyLock<Duration> = LazyLock::new(|| {
    let mut timings = [(); 101].map(|()| {
        let start = now();
        now() - start
    });
    *timings.select_nth_unstable(50).1
});

#[derive(Clone, Copy, Default)]
struct Estimate {
    nanos: u32,
    last_sample: u32,
    waits: u8,
    last_spike: u16,
    /// Goes up with each spike, and down with every other timing.
    spikiness: u8,
}

/// What a plan assumes about a job.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Cost {
    /// What it usually takes.
    pub nanos: u32,
    pub waits: bool,
    /// What it sometimes takes, or zero.
    spike: u16,
}

impl Cost {
    pub fn of(time: Duration) -> Self {
        Self {
            nanos: time.as_nanos().clamp(LEAST.into(), (!SUSPENDED).into()) as u32,
            ..Self::default()
        }
    }

    /// What a plan allows for it. Workers that steal make up for too much at little cost, but a job that
    /// was given too little has started too late, or on a thread that was needed.
    #[inline]
    pub fn allowance(self) -> u64 {
        self.nanos.max(u32::from(self.spike) * SPIKE_UNIT).into()
    }
}

impl Estimate {
    fn cost(self) -> Cost {
        let spike = if self.spikiness > TIMINGS_BETWEEN_SPIKES { self.last_spike } else { 0 };
        Cost { nanos: self.nanos, waits: self.waits > 0, spike }
    }

    fn after_timing(self, nanos: u32, has_waited: bool, frame: u32) -> Self {
        let (least, most) = (self.nanos.min(self.last_sample), self.nanos.max(self.last_sample));
        let is_spike = frame >= WARM_UP_FRAMES
            && !has_waited
            && nanos >= LEAST_SPIKE.max(self.nanos.saturating_mul(SPIKE_FACTOR));
        Self {
            nanos: match frame {
                0 => nanos,
                1..WARM_UP_FRAMES => nanos.min(self.nanos),
                // The median of three, so that one interrupted run changes nothing.
                _ => nanos.clamp(least, most),
            },
            last_sample: nanos,
            waits: if has_waited { TIMINGS_TO_FORGET_A_WAIT } else { self.waits.saturating_sub(1) },
            last_spike: if is_spike { (nanos / SPIKE_UNIT) as u16 } else { self.last_spike },
            spikiness: match is_spike {
                true => self.spikiness.saturating_add(TIMINGS_BETWEEN_SPIKES),
                false => self.spikiness.saturating_sub(1),
            },
        }
    }

    /// How far the plan is off for this job, leaving out the clock's noise.
    fn error(self, planned: Cost) -> u64 {
        let off = self.nanos.abs_diff(planned.nanos).saturating_sub(8 + planned.nanos / 16);
        let Cost { waits, spike, .. } = self.cost();
        let spike_off = spike.abs_diff(planned.spike).saturating_sub(planned.spike / 2);
        u64::from(off)
            + u64::from(spike_off) * u64::from(SPIKE_UNIT)
            + if planned.waits == waits { 0 } else { RESCUE }
    }
}

#[derive(Default)]
pub(super) struct Costs {
    pub samples: Vec<Sample>,
    /// What the newest plan, finished or not, is based on.
    pub planned: Vec<Cost>,
    estimates: Vec<Estimate>,
    /// The sums over all jobs of the estimate, and of its error against `planned`.
    total: u64,
    error: u64,
    frames: u32,
    /// Nanoseconds that may be spent on timing.
    credit: u64,
    next_position: usize,
}

impl Costs {
    /// Jobs keep the costs of those that had their numbers before, which is the best guess there
    /// is for a graph that changes a little from frame to frame.
    pub fn resize(&mut self, jobs: usize) {
        LazyLock::force(&CLOCK);
        if jobs == self.estimates.len() {
            return;
        }
        let unknown = || (UNKNOWN_FRAME / jobs as u64).clamp(LEAST.into(), LONGEST_UNKNOWN);
        let nanos = self.total.checked_div(self.estimates.len() as u64).unwrap_or_else(unknown);
        let average =
            Estimate { nanos: nanos as u32, last_sample: nanos as u32, ..Default::default() };
        if jobs > 2 * self.estimates.len() {
            self.frames = 0;
        }
        self.estimates.resize(jobs, average);
        self.samples.resize_with(jobs, Sample::default);
        self.total = self.estimates.iter().map(|estimate| u64::from(estimate.nanos)).sum();
        self.next_position %= jobs.max(1);
        self.adopt();
    }

    pub fn is_warming_up(&self) -> bool {
        self.frames <= WARM_UP_FRAMES
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn error(&self) -> u64 {
        self.error
    }

    /// Takes the estimates as the basis of a new plan.
    pub fn adopt(&mut self) {
        self.planned.clear();
        self.planned.extend(self.estimates.iter().map(|estimate| estimate.cost()));
        self.error = 0;
    }

    /// The places in the plan's order to time in this frame.
    pub fn window(&mut self, workers: usize) -> Range<usize> {
        let jobs = self.estimates.len();
        if self.frames < WARM_UP_FRAMES {
            return 0..jobs;
        }
        let earned = (self.total / (TIMING_SHARE * workers as u64)).max(2);
        self.credit = (self.credit + earned).min(jobs as u64 * NANOS_PER_TIMING);
        let affordable = (self.credit / NANOS_PER_TIMING) as usize;
        if affordable < FEWEST_TIMINGS.min(jobs) {
            return 0..0;
        }
        let window = self.next_position..(self.next_position + affordable).min(jobs);
        self.credit -= window.len() as u64 * NANOS_PER_TIMING;
        self.next_position = if window.end == jobs { 0 } else { window.end };
        window
    }

    /// A frame that had to be rescued pays for finding out why, starting at `position`.
    pub fn note_rescue(&mut self, position: usize) {
        self.credit += RESCUE;
        self.next_position = position;
    }

    /// Takes in the timings of `jobs` at the end of a frame.
    pub fn learn(&mut self, jobs: &[u32]) {
        for &job in jobs {
            let sample = std::mem::take(self.samples[job as usize].0.get_mut());
            if sample == NO_SAMPLE {
                continue;
            }
            let old = self.estimates[job as usize];
            let new = old.after_timing(sample & !SUSPENDED, sample & SUSPENDED != 0, self.frames);
            let planned = self.planned[job as usize];
            self.total = self.total + u64::from(new.nanos) - u64::from(old.nanos);
            self.error = self.error + new.error(planned) - old.error(planned);
            self.estimates[job as usize] = new;
        }
        self.frames = self.frames.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_is_allowed_for_only_while_it_recurs() {
        let allowances = |is_long: fn(u32) -> bool| {
            let mut estimate = Estimate::default();
            Vec::from_iter((0..400).map(|frame| {
                let nanos = if is_long(frame) { 200 * SPIKE_UNIT } else { 1000 };
                estimate = estimate.after_timing(nanos, false, frame);
                assert_eq!(estimate.cost().nanos, 1000);
                estimate.cost().allowance()
            }))
        };
        assert_eq!(allowances(|frame| frame % 150 == 10), [1000; 400]);
        let for_a_while = allowances(|frame| frame % 6 == 5 && frame < 100);
        assert_eq!(for_a_while[11..200], [u64::from(200 * SPIKE_UNIT); 189]);
        assert_eq!(for_a_while[300..], [1000; 100]);
    }
}
