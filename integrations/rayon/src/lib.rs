//! The interface of `rayon-core`, on the workers of [`engine_jobs`]. With this in a game's root manifest,
//! every crate that calls rayon inside a job runs that work on the job's workers:
//!
//! ```toml
//! [patch.crates-io]
//! rayon-core = { git = "<the URL of engine-jobs>" }
//! ```
//!
//! Outside a job, rayon has a global pool as usual, which starts when it is first needed.

mod broadcast;
mod builder;
mod join;
mod pool;
mod scope;
mod spawn;
mod task;
mod thread_pool;

pub use broadcast::{BroadcastContext, broadcast, spawn_broadcast};
pub use builder::{ThreadBuilder, ThreadPoolBuildError, ThreadPoolBuilder};
pub use join::{FnContext, join, join_context};
pub use pool::{current_num_threads, current_thread_index, max_num_threads};
pub use scope::{Scope, ScopeFifo, in_place_scope, in_place_scope_fifo, scope, scope_fifo};
pub use spawn::{spawn, spawn as spawn_fifo};
pub use task::{Yield, current_thread_has_pending_tasks, yield_now, yield_now as yield_local};
pub use thread_pool::ThreadPool;
