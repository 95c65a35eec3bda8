//! macOS and iOS, where a thread's QoS class chooses its cores.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr;

use libc::qos_class_t::{self, QOS_CLASS_USER_INTERACTIVE, QOS_CLASS_UTILITY};

use super::{Cpu, perf_levels};

fn sysctl(name: &str) -> Option<usize> {
    let name = CString::new(name).ok()?;
    let (mut value, mut size): (libc::c_int, _) = (0, size_of::<libc::c_int>());
    // SAFETY: the name ends in a zero, and the kernel is told the value's size.
    let failure = unsafe {
        libc::sysctlbyname(name.as_ptr(), (&raw mut value).cast(), &mut size, ptr::null_mut(), 0)
    };
    usize::try_from(value).ok().filter(|_| failure == 0)
}

/// There are no masks, so this is every CPU.
pub fn allowed_cpus() -> Vec<usize> {
    perf_levels::describe(sysctl).into_iter().flatten().map(|cpu| cpu.id).collect()
}

pub fn describe_cpus(ids: &[usize]) -> Vec<Cpu> {
    let all = perf_levels::describe(sysctl).unwrap_or_default();
    ids.iter().map(|&id| all.get(id).copied().unwrap_or(Cpu::unknown(id))).collect()
}

/// A thread that its host has given a scheduling policy refuses, and keeps that.
fn set_class(class: qos_class_t) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::pthread_set_qos_class_self_np(class, 0) };
}

/// The main thread's class, since that thread waits for what workers do.
pub fn set_frame_priority() {
    set_class(QOS_CLASS_USER_INTERACTIVE);
}

/// The class below this one would also throttle the thread's reads from disk severely.
pub fn lower_priority() {
    set_class(QOS_CLASS_UTILITY);
}

/// The leeway of a timer follows from the QoS class.
pub fn sharpen_timers() {}
