//! Jobs that outlive frames.
//!
//! They run on a second pool of workers, whose threads have a low priority, or on the calling thread
//! if they are for the main thread. Either way they reach a worker through its `Feed`.

mod backlog;
#[cfg(feature = "io")]
mod blocking;
#[cfg(feature = "io")]
mod blocking_pool;
mod feeds;
mod job;
mod lockstep;
mod service;

pub(crate) use backlog::Urgency;
#[cfg(feature = "io")]
pub(crate) use blocking_pool::BlockingPool;
pub(crate) use feeds::{MainThreadFeed, ThreadFeed};
pub use job::{BackgroundBuilder, BackgroundJob};
pub use service::Pumped;
pub(crate) use service::{Background, StartPool};
