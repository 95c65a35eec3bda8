//! Looking at the workers from outside: observers, and snapshots of the fibers.

mod observe;
pub(super) mod snapshot;
