//! Which CPU each spawned worker is pinned to.

use core_affinity::CoreId;

use crate::base::os;

/// One CPU from the inherited mask for each of `spawned` workers, or none at all if they would
/// leave the caller without one.
pub(super) fn choose_cpus(spawned: usize) -> Vec<CoreId> {
    let mut cpus = core_affinity::get_core_ids().unwrap_or_default();
    // Counting on from the caller's CPU leaves that one free, and keeps two games apart.
    if let Some(caller) = cpus.iter().position(|cpu| Some(cpu.id) == os::current_cpu()) {
        cpus.rotate_left(caller);
    }
    cpus.get(1..=spawned).unwrap_or_default().to_vec()
}
