//! Frame workloads as data: read them, generate them, find their floor and replay them.
//!
//! This is the library behind `frametool`. The benchmarks and the demo share it.

pub mod floor;
pub mod generate;
pub mod replay;
pub mod spin;
pub mod startup;
pub mod stats;
pub mod workload;
