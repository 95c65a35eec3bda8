//! CPU work of a chosen length.
//!
//! It counts steps instead of watching the clock, so a job that loses its core takes longer, as
//! real work does.

use std::hint::black_box;
use std::time::Instant;

/// Mixes `x` for `rounds` steps. Each needs the one before, so they cannot overlap or vectorise.
#[inline]
pub fn spin(mut x: u64, rounds: u64) -> u64 {
    for _ in 0..rounds {
        x = (x ^ (x >> 29)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    }
    x
}

/// How fast this machine runs [`spin`].
#[derive(Clone, Copy, Debug)]
pub struct Calibration {
    rounds_per_us: f64,
}

impl Calibration {
    /// Takes the fastest of many short trials, since a disturbance can only slow one down.
    pub fn measure() -> Self {
        const TRIALS: usize = 200;
        const ROUNDS: u64 = 50_000;
        let trial = |_| {
            let start = Instant::now();
            black_box(spin(black_box(1), black_box(ROUNDS)));
            ROUNDS as f64 / (start.elapsed().as_secs_f64() * 1e6)
        };
        Self { rounds_per_us: (0..TRIALS).map(trial).fold(0.0, f64::max) }
    }

    /// The steps that take `cost_us` microseconds.
    pub fn rounds(&self, cost_us: f64) -> u64 {
        (cost_us * self.rounds_per_us).round() as u64
    }
}
