//! Putting workers to sleep and waking them. Nothing here knows what work is.

mod crowding;
pub(super) mod mailbox;
pub(super) mod pacing;
pub(super) mod pins;
pub(super) mod sleepers;
