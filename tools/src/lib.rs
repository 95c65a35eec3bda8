//! Frames as data. Workloads are read, generated, replayed and simulated; recordings are explained,
//! drawn and exported.
//!
//! This is the library behind `frametool`. The benchmarks and the demo share it.

pub mod analysis;
pub mod explain;
pub mod export;
pub mod floor;
pub mod game_frames;
pub mod generate;
pub mod input;
pub mod replay;
pub mod report;
pub mod simulate;
pub mod spin;
pub mod startup;
pub mod stats;
pub mod units;
pub mod workload;
