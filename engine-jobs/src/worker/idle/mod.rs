//! Putting workers to sleep and waking them. Nothing here knows what work is.

pub(super) mod mailbox;
pub(super) mod pacing;
pub(super) mod pins;
pub(super) mod sleepers;
