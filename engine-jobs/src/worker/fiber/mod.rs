//! Fibers, and what they wait in.

pub(super) mod activation;
pub(super) mod cancel;
pub(super) mod control_block;
pub(super) mod latch;
pub(super) mod ready;
pub(super) mod wait_queue;
