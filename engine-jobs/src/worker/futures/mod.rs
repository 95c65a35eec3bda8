//! Futures: the one way to park and wake them, and their side of a wait.

pub(super) mod task;
pub(super) mod wait_future;
