//! What `manycore` and the program that it runs on the simulated machine share.

pub mod frames;

use serde::{Deserialize, Serialize};

use frames::Frame;

/// One system on one frame and one machine.
#[derive(Clone, Deserialize, Serialize)]
pub struct Trial {
    /// What to run.
    pub frame: Frame,
    /// Whether rayon runs it, and not engine-jobs.
    pub is_rayon: bool,
    /// The machine's cores, and so the system's threads.
    pub cores: usize,
    /// How long a cache line takes from one core to another.
    pub transfer_ns: u64,
    /// In each frame, a job's cost is off by up to this many percent, either way.
    pub jitter: u64,
}

/// What a trial gave.
#[derive(Default, Deserialize, Serialize)]
pub struct Outcome {
    /// The median frame.
    pub frame_ns: f64,
    /// The time that all threads were awake, for each frame.
    pub cpu_ns: f64,
    /// How long all cores waited for cache lines in each frame, by offset in the executable.
    pub stalls: Vec<(u64, f64)>,
    /// Threads woken in each frame.
    pub wakes: f64,
    /// Calls of `membarrier` in each frame.
    pub barriers: f64,
}
