//! Workers and fibers: running, stealing, waiting and sleeping. Nothing here knows of graphs, or of
//! what a pool of workers is used for.
//!
//! `README.md` beside this file numbers the invariants that the `unsafe` blocks cite.

mod fiber;
mod futures;
mod idle;
mod inspect;
mod sched;

pub(crate) use fiber::activation::{Activation, Inherited, Local, Named};
pub(crate) use fiber::cancel::{Cancel, CancelFlag};
pub(crate) use fiber::control_block::{Fiber, ReadyList, Woken};
pub(crate) use fiber::latch::Latch;
pub(crate) use fiber::wait::{Awaited, Site};
pub(crate) use fiber::wait_queue::{Rule, WaitQueue};
pub(crate) use futures::task::{Finish, Schedule, Task, TaskSet, Wake};
pub(crate) use futures::wait_future::WaitFuture;
pub use idle::pacing::Idle;
pub(crate) use idle::pins::Pins;
pub(crate) use inspect::snapshot::{FiberView, Snapshot, Snapshotter};
pub(crate) use sched::batch_queues::Placement;
pub(crate) use sched::frames::{FrameRunner, Search, Urgent};
pub(crate) use sched::job::{Job, JobRef, JoinGroup, Park, RunJob};
pub(crate) use sched::limits::Limits;
pub(crate) use sched::pool::{Counts, Pool, WorkerSeed};
pub(crate) use sched::worker::{Feed, RootJob, Turn, Worker};
