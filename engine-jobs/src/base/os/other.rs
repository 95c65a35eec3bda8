//! Any other Unix, with no more than POSIX.
#![allow(unsafe_code)]

use super::Cpu;

pub fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().iter().map(|cpu| cpu.id).collect()
}

pub fn describe_cpus(ids: &[usize]) -> Vec<Cpu> {
    ids.iter().copied().map(Cpu::unknown).collect()
}

/// A worker keeps the priority that it inherits.
pub fn set_frame_priority() {}

/// `nice` would lower the whole process.
pub fn lower_priority() {
    // SAFETY: all-zero is valid for the parameters, and neither call keeps a pointer.
    unsafe {
        let (thread, mut policy) = (libc::pthread_self(), 0);
        let mut parameters: libc::sched_param = std::mem::zeroed();
        if libc::pthread_getschedparam(thread, &mut policy, &mut parameters) == 0 {
            parameters.sched_priority = libc::sched_get_priority_min(policy);
            libc::pthread_setschedparam(thread, policy, &parameters);
        }
    }
}

pub fn sharpen_timers() {}
