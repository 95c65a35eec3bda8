//! Futures: their wakers, and their side of a wait.

pub(super) mod gate;
pub(super) mod queue_waker;
pub(super) mod task;
pub(super) mod wait_future;
pub(super) mod wake_group;
