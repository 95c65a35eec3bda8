//! Frame graphs: declare, compile, plan, run.
//!
//! Only `run`, `per_job`, `search` and `gates` are run by several threads; the rest is plain logic.

pub(crate) mod access;
mod adjacency;
mod chains;
mod closures;
mod costs;
mod declare;
mod declared;
mod dot;
mod elements;
mod frame;
mod future_jobs;
mod gates;
mod hazards;
mod lens;
mod links;
mod mount;
mod nested;
pub(crate) mod path_checks;
mod pending;
mod per_job;
mod pipeline;
mod plan;
mod planner;
mod preview;
mod progress;
mod run;
mod schedule;
mod search;
mod shape;
mod sketch;
mod stages;
mod subgraph;
mod topology;
mod value;

pub use declare::{Admits, AnyWorker, FrameGraph, JobBuilder, MainThread};
pub use declared::{Decision, JobId};
pub use frame::{Frame, GraphCache};
pub use future_jobs::AsyncJob;
pub use lens::{Lens, Through};
pub use mount::Holds;
pub use pipeline::Pipeline;
pub use preview::PlannedBatch;
pub use shape::Priority;
pub use subgraph::SubgraphBuilder;
pub use value::{Inputs, Value};
