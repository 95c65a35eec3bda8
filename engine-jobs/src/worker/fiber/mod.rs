//! Fibers, and the things that they wait in. Nothing here knows where jobs come from.

pub(super) mod activation;
pub(super) mod cancel;
pub(super) mod control_block;
pub(super) mod latch;
pub(super) mod switch;
pub(super) mod timers;
pub(super) mod wait;
pub(super) mod wait_node;
pub(super) mod wait_queue;
pub(super) mod wake_group;
