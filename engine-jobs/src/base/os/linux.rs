//! Linux and Android.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::LazyLock;

use super::{Cpu, SoftPin, sysfs};

pub const CAN_PIN: bool = true;
/// Android moves an app between cores for heat and battery, and asks games not to fight that.
pub const SOFT_PIN: SoftPin =
    if cfg!(target_os = "android") { SoftPin::Never } else { SoftPin::WhileAsleep };
pub const THREADS_INHERIT_MASKS: bool = true;

const MEMBARRIER_PRIVATE_EXPEDITED: libc::c_int = 1 << 3;
const MEMBARRIER_REGISTER_PRIVATE_EXPEDITED: libc::c_int = 1 << 4;

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Before Android 10, which is API level 29, an app's seccomp filter kills it for the call.
#[cfg(target_os = "android")]
fn may_try_membarrier() -> bool {
    let mut value = [0u8; libc::PROP_VALUE_MAX as usize];
    // SAFETY: the name ends in a zero, and the buffer holds the longest value that the call writes.
    let length = unsafe {
        libc::__system_property_get(c"ro.build.version.sdk".as_ptr(), value.as_mut_ptr().cast())
    };
    let text = value.get(..length as usize).and_then(|text| str::from_utf8(text).ok());
    text.and_then(|text| text.parse::<u32>().ok()).is_some_and(|level| level >= 29)
}

#[cfg(target_os = "linux")]
fn may_try_membarrier() -> bool {
    true
}

pub fn can_fence_all_threads() -> bool {
    static REGISTERED: LazyLock<bool> =
        LazyLock::new(|| may_try_membarrier() && membarrier(MEMBARRIER_REGISTER_PRIVATE_EXPEDITED));
    *REGISTERED
}

pub fn fence_all_threads() {
    if !membarrier(MEMBARRIER_PRIVATE_EXPEDITED) {
        // Going on would let two threads run one job.
        eprintln!("engine-jobs: membarrier stopped working; a sandbox must allow it");
        std::process::abort();
    }
}

pub fn current_cpu() -> Option<usize> {
    // SAFETY: the call takes no pointer.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

pub fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().iter().map(|cpu| cpu.id).collect()
}

pub fn describe_cpus(ids: &[usize]) -> Vec<Cpu> {
    sysfs::describe(Path::new("/sys/devices/system/cpu"), ids)
}

pub type ThreadId = libc::pid_t;

pub fn current_thread() -> Option<ThreadId> {
    // SAFETY: the call takes no pointer.
    Some(unsafe { libc::syscall(libc::SYS_gettid) } as ThreadId)
}

/// The kernel takes no such hint.
pub fn prefer_cpu(_thread: ThreadId, _cpu: usize) -> bool {
    false
}

/// The CPUs that a thread may run on.
#[derive(Clone, PartialEq)]
pub struct CpuMask([u64; 32]);

impl CpuMask {
    pub fn only(cpu: usize) -> Self {
        Self(std::array::from_fn(|word| u64::from(word == cpu / 64) << (cpu % 64)))
    }

    pub fn of(thread: ThreadId) -> Option<Self> {
        let mut words = [0; _];
        // SAFETY: the kernel is told the size.
        let failure = unsafe {
            libc::sched_getaffinity(thread, size_of::<Self>(), words.as_mut_ptr().cast())
        };
        (failure == 0).then_some(Self(words))
    }

    pub fn allows(&self, cpu: usize) -> bool {
        self.0.get(cpu / 64).is_some_and(|word| word >> (cpu % 64) & 1 == 1)
    }

    pub fn apply_to(&self, thread: ThreadId) -> bool {
        // SAFETY: the kernel is told the size.
        unsafe { libc::sched_setaffinity(thread, size_of::<Self>(), self.0.as_ptr().cast()) == 0 }
    }
}

/// A worker keeps the priority that it inherits.
pub fn set_frame_priority() {}

/// Has the kernel give this thread a twentieth of a core that another thread wants, and not stop
/// that thread when this one wakes.
pub fn lower_priority() {
    // SAFETY: all-zero is valid for the parameters, which the kernel only reads.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
        libc::nice(13);
    }
}

/// By default the kernel may end this thread's timed sleeps 50 µs late.
pub fn sharpen_timers() {
    // SAFETY: the call takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1000 as libc::c_ulong) };
}
