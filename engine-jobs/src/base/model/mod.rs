//! Stand-ins for all that lies behind `atomic` and `threading`, which run on loom or on shuttle.
//!
//! Either checker runs a model's threads as coroutines on one real thread, and switches between
//! them only inside these stand-ins. `docs/verification.md` says what each assumes.
#![allow(unsafe_code)]
#![cfg_attr(not(test), allow(dead_code, unused_imports))]

pub(crate) mod atomic;
pub(crate) mod deque;
mod execution;
mod explore;
mod locks;
mod loom_memory;
mod mutation;
pub(crate) mod thread;
mod tracked;
mod weak_memory;

pub(crate) use execution::{now, pass_time, settle, spin_loop};
pub(crate) use explore::{Model, unexplored};
pub(crate) use locks::{Mutex, MutexGuard, Once, Parker, StaticMutex};
pub(crate) use thread::model_thread_local as thread_local;
pub(crate) use tracked::Tracked;

/// The same on every machine, and enough that no system counts as oversubscribed.
pub(crate) fn cores() -> usize {
    execution::MOST_THREADS
}
