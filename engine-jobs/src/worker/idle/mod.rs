//! What a worker does with no job.

pub(super) mod crowding;
pub(super) mod pacing;
pub(super) mod pins;
pub(super) mod sleepers;
pub(super) mod spin;
