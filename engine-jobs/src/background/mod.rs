//! Jobs that outlive frames.
//!
//! They run on a second pool of workers, whose threads have a low priority, or on the calling thread
//! if they are for the main thread. Either way they reach a worker through its `Feed`.

mod backlog;
mod feeds;
mod job;
mod lockstep;
mod service;

pub(crate) use backlog::Urgency;
pub(crate) use feeds::{MainThreadFeed, ThreadFeed};
pub use job::{BackgroundBuilder, BackgroundJob};
pub use service::Pumped;
pub(crate) use service::{Background, StartPool};
