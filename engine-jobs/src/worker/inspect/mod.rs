//! Looking at the workers from outside.

pub(super) mod observe;
pub(super) mod snapshot;
