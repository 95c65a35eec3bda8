//! Frame-time statistics.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// A summary of frame times, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct FrameStats {
    /// The median frame.
    pub p50: f64,
    /// The time that 99% of frames stay within.
    pub p99: f64,
    /// The worst frame.
    pub max: f64,
}

impl FrameStats {
    /// Summarises `frames`, or gives `None` if there are none.
    pub fn of(frames: &[Duration]) -> Option<Self> {
        let mut times: Vec<_> = frames.iter().map(|time| time.as_nanos() as f64 / 1e3).collect();
        let mut at = |percent| percentile(&mut times, percent);
        Some(Self { p50: at(50)?, p99: at(99)?, max: at(100)? })
    }
}

impl fmt::Display for FrameStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p50 {:.1} µs, p99 {:.1} µs, worst {:.1} µs", self.p50, self.p99, self.max)
    }
}

/// The nearest-rank percentile, which is always one of the values. Reorders `values`.
pub fn percentile(values: &mut [f64], percent: usize) -> Option<f64> {
    let index = (values.len() * percent).div_ceil(100).saturating_sub(1);
    (index < values.len()).then(|| *values.select_nth_unstable_by(index, f64::total_cmp).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let frames: Vec<_> = (1..=200).rev().map(Duration::from_micros).collect();
        let stats = |p50, p99, max| Some(FrameStats { p50, p99, max });
        assert_eq!(FrameStats::of(&frames), stats(100.0, 198.0, 200.0));
        assert_eq!(FrameStats::of(&frames[..1]), stats(200.0, 200.0, 200.0));
        assert_eq!(FrameStats::of(&[]), None);
    }
}
