//! The job system as a game sees it: building it, running frames, and asking what went wrong.

mod builder;
mod call;
mod guest;
mod job_system;
mod placement;
mod report;
mod start;
mod stats;
mod threads;
mod watchdog;

pub use builder::Builder;
pub use call::Cancellable;
pub use job_system::{Handle, JobSystem};
pub use report::{JobState, Report};
pub use stats::Stats;
pub use threads::ThreadSpec;
