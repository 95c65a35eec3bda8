//! The scheduler: where jobs wait to start, and how a worker finds and runs them.
//!
//! `worker` and `pool` hold the state. Each other file adds one group of methods to them; start
//! reading at `run_loop` and `sources`.

pub(super) mod batch_queues;
mod batches;
mod block;
mod call;
mod children;
mod execute;
pub(super) mod frames;
mod idle;
pub(super) mod job;
mod join;
pub(super) mod limits;
mod out_of_stacks;
pub(super) mod pool;
mod run_loop;
mod sources;
mod stacks;
mod steal;
mod suspend;
pub(super) mod worker;
