//! Workers: finding jobs and running them.

pub(super) mod background;
pub(super) mod batch_queues;
pub(super) mod batches;
pub(super) mod call;
pub(super) mod interrupt;
pub(super) mod job;
pub(super) mod out_of_stacks;
pub(super) mod pool;
pub(super) mod steal;
pub(super) mod wait;
pub(super) mod worker;
