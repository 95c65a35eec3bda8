//! Which CPU each worker is pinned to.

use crate::base::os;

/// One CPU from the inherited mask for each worker, the caller's first, or none at all if there
/// are too few.
pub(super) fn choose_cpus(workers: usize) -> Vec<usize> {
    let allowed = core_affinity::get_core_ids().unwrap_or_default();
    let mut cpus: Vec<_> = allowed.iter().map(|cpu| cpu.id).collect();
    // Counting on from the caller's CPU leaves that one free, and keeps two games apart.
    if let Some(caller) = cpus.iter().position(|&cpu| Some(cpu) == os::current_cpu()) {
        cpus.rotate_left(caller);
    }
    cpus.get(..workers).unwrap_or_default().to_vec()
}
