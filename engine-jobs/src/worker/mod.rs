//! Workers and fibers: running, stealing, waiting and sleeping. Nothing here knows of graphs.
//!
//! `README.md` beside this file numbers the invariants that the `unsafe` blocks cite.
#![allow(unsafe_code)]

mod activation;
mod beds;
mod board;
mod cancel;
mod census;
mod drive;
mod fiber;
mod idle;
mod interrupt;
mod job;
mod latch;
mod pins;
mod pool;
mod starve;
mod wait;
mod wait_queue;

pub(crate) use activation::{Activation, Context, Local, Named};
pub(crate) use board::{Client, Lane, Search};
pub(crate) use cancel::{Cancel, CancelFlag};
pub(crate) use census::{Census, Sighting, Surveyor};
pub(crate) use drive::Worker;
pub(crate) use fiber::Fiber;
pub(crate) use job::{Family, Job};
pub(crate) use latch::Latch;
pub(crate) use pool::{Counts, Limits, Pool};
pub(crate) use wait::Awaited;
pub(crate) use wait_queue::{Rule, WaitQueue};
