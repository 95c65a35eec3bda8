//! The three pools that a process shares.

use std::ops::Deref;
use std::sync::OnceLock;

use crate::pool::{LOCAL, TaskPool};

/// A task that keeps waking itself must not hold up the frame.
const MOST_LOCAL_POLLS: usize = 300;

macro_rules! global_pool {
    ($(#[$doc:meta])* $name:ident in $cell:ident) => {
        static $cell: OnceLock<$name> = OnceLock::new();

        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name(TaskPool);

        impl $name {
            /// The pool, which `make` makes if there is none yet.
            pub fn get_or_init(make: impl FnOnce() -> TaskPool) -> &'static Self {
                $cell.get_or_init(|| Self(make()))
            }

            /// The pool, if it has been made.
            pub fn try_get() -> Option<&'static Self> {
                $cell.get()
            }

            /// The pool. Panics if it has not been made.
            pub fn get() -> &'static Self {
                $cell.get().expect(concat!("there is no ", stringify!($name), "; add `TaskPoolPlugin`, or call `get_or_init`"))
            }
        }

        impl Deref for $name {
            type Target = TaskPool;

            fn deref(&self) -> &TaskPool {
                &self.0
            }
        }
    };
}

global_pool! {
    /// For work that this frame needs. Inside a job, its scopes run on that job's workers.
    ComputeTaskPool in COMPUTE
}
global_pool! {
    /// For work that may take several frames.
    AsyncComputeTaskPool in ASYNC_COMPUTE
}
global_pool! {
    /// For work that mostly waits.
    IoTaskPool in IO
}

/// Polls the tasks that this thread has started with [`TaskPool::spawn_local`].
pub fn tick_global_task_pools_on_main_thread() {
    LOCAL.with(|local| (0..MOST_LOCAL_POLLS).all(|_| local.try_tick()));
}
