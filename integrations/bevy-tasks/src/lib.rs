//! The interface of Bevy's `bevy_tasks`, for use as a `[patch]`.
//!
//! A scope of the [`ComputeTaskPool`] that is opened inside a job of [`engine_jobs`] runs on that job's
//! workers. Everything else runs on the pools' own threads, as Bevy expects.

mod batches;
mod global;
mod on_workers;
mod pool;
mod scope;
mod slice;
mod thread_executor;

use std::pin::Pin;

pub use async_task::Task;
pub use batches::ParallelIterator;
pub use bevy_platform::future::block_on;
use derive_more as _;
pub use futures_lite;
pub use futures_lite::future::poll_once;
pub use global::{
    AsyncComputeTaskPool, ComputeTaskPool, IoTaskPool, tick_global_task_pools_on_main_thread,
};
pub use pool::{TaskPool, TaskPoolBuilder};
pub use scope::Scope;
pub use slice::{ParallelSlice, ParallelSliceMut};
pub use thread_executor::{ThreadExecutor, ThreadExecutorTicker};

/// Macros that keep or drop code according to how this crate is built.
pub mod cfg {
    pub use bevy_platform::cfg::{
        alloc, disabled as conditional_send, enabled as async_executor, enabled as multi_threaded,
        std, web,
    };
}

/// Polling a future without waiting for it.
pub mod futures {
    use std::task::{Context, Poll, Waker};

    /// The future's output, if one poll gives it.
    pub fn now_or_never<F: Future>(future: F) -> Option<F::Output> {
        match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => Some(output),
            Poll::Pending => None,
        }
    }

    /// The same, and the caller keeps the future.
    pub fn check_ready<F: Future + Unpin>(future: &mut F) -> Option<F::Output> {
        now_or_never(future)
    }
}

/// The usual imports.
pub mod prelude {
    pub use crate::{
        AsyncComputeTaskPool, ComputeTaskPool, IoTaskPool, ParallelIterator, ParallelSlice,
        ParallelSliceMut, block_on,
    };
}

/// `Send`, on every platform that has threads.
pub trait ConditionalSend: Send {}
impl<T: Send> ConditionalSend for T {}

/// A future that is [`ConditionalSend`].
pub trait ConditionalSendFuture: Future + ConditionalSend {}
impl<T: Future + ConditionalSend> ConditionalSendFuture for T {}

/// Such a future, with its type erased.
pub type BoxedFuture<'a, T> = Pin<Box<dyn ConditionalSendFuture<Output = T> + 'a>>;

/// How many CPUs the process may use.
pub fn available_parallelism() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
