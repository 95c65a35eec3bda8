//! What a running job can do: fork, join, loop and cancel.

mod filter_map;
mod for_each_in;
pub mod foreign;
mod future;
mod grain;
mod group;
mod join;
mod loops;
#[cfg(feature = "rayon")]
mod par_iter;
mod per_worker;
mod pieces;
mod reduce;
mod scope;
mod scratch;
mod sort;
mod spawner;
pub(crate) mod split;
mod task;
mod token;

pub use group::Group;
pub use per_worker::PerWorker;
pub use scope::Scope;
pub use scratch::FrameSlice;
pub use task::Task;
pub use token::CancelToken;
