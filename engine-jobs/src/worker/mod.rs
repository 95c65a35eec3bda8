//! Workers and fibers: running, stealing, waiting and sleeping. Nothing here knows of graphs.
//!
//! `README.md` beside this file numbers the invariants that the `unsafe` blocks cite.
#![allow(unsafe_code)]

mod fiber;
mod futures;
mod idle;
mod inspect;
mod sched;

pub(crate) use fiber::activation::{Activation, Inherited, Local, Named};
pub(crate) use fiber::cancel::{Cancel, CancelFlag};
pub(crate) use fiber::control_block::Fiber;
pub(crate) use fiber::latch::Latch;
pub(crate) use fiber::wait_queue::{Rule, WaitQueue};
pub(crate) use futures::gate::Gate;
pub(crate) use futures::queue_waker::QueueWaker;
pub(crate) use futures::task::{TaskHeader, TaskWaker};
pub use idle::pacing::Idle;
pub(crate) use idle::pins::Pins;
pub(crate) use inspect::snapshot::{FiberView, Snapshot, Snapshotter};
pub(crate) use sched::background::{BackgroundTask, Urgency};
pub(crate) use sched::batch_queues::{FrameRunner, Placement};
pub(crate) use sched::job::{Job, JoinGroup, RunJob};
pub(crate) use sched::pool::{Counts, Limits, Pool};
pub(crate) use sched::wait::{Awaited, Site};
pub(crate) use sched::worker::Worker;
