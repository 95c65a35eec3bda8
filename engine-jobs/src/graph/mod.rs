//! Frame graphs: declare, compile, plan, run.
//!
//! `shape`, `hazards`, `topology`, `plan`, `planner` and `costs` are pure logic with no threads.

pub(crate) mod access;
mod careful;
mod closures;
mod costs;
mod declare;
mod dot;
mod frame;
mod hazards;
mod plan;
mod planner;
mod run;
mod schedule;
mod shape;
mod topology;

pub use declare::{Admits, AnyWorker, FrameGraph, JobBuilder, JobId, MainThread};
pub use frame::{Frame, GraphCache};
