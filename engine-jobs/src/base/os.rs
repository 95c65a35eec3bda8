//! The few services that the standard library does not wrap.
#![allow(unsafe_code)]

use std::time::Duration;

pub(crate) use platform::*;

/// What a thread has had so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub cpu_time: Duration,
    pub preemptions: u64,
}

#[cfg(target_os = "linux")]
mod platform {
    use std::sync::LazyLock;
    use std::time::Duration;

    const MEMBARRIER_PRIVATE_EXPEDITED: libc::c_int = 1 << 3;
    const MEMBARRIER_REGISTER_PRIVATE_EXPEDITED: libc::c_int = 1 << 4;

    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointer.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    pub fn can_fence_all_threads() -> bool {
        static REGISTERED: LazyLock<bool> =
            LazyLock::new(|| membarrier(MEMBARRIER_REGISTER_PRIVATE_EXPEDITED));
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

    pub fn current_thread() -> usize {
        // SAFETY: the call takes no pointer.
        unsafe { libc::syscall(libc::SYS_gettid) as usize }
    }

    /// Confines `thread`, an id from `current_thread`, to `cpus`.
    pub fn confine(thread: usize, cpus: &[usize]) -> bool {
        // SAFETY: all-zero is the empty set, and the kernel is told the set's size.
        unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            let known = cpus.iter().filter(|&&cpu| cpu < libc::CPU_SETSIZE as usize);
            known.for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
            libc::sched_setaffinity(thread as libc::pid_t, size_of_val(&set), &set) == 0
        }
    }

    pub fn thread_usage() -> super::Usage {
        // SAFETY: all-zero is valid for both, and the calls only fill them in.
        unsafe {
            let (mut usage, mut time): (libc::rusage, libc::timespec) = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time);
            let cpu_time = Duration::new(time.tv_sec as u64, time.tv_nsec as u32);
            super::Usage { cpu_time, preemptions: usage.ru_nivcsw as u64 }
        }
    }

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
}

#[cfg(not(target_os = "linux"))]
mod platform {
    pub fn can_fence_all_threads() -> bool {
        cfg!(windows)
    }

    pub fn fence_all_threads() {
        #[cfg(windows)]
        {
            #[link(name = "kernel32")]
            unsafe extern "system" {
                safe fn FlushProcessWriteBuffers();
            }
            FlushProcessWriteBuffers();
        }
    }

    pub fn current_cpu() -> Option<usize> {
        None
    }

    pub fn current_thread() -> usize {
        0
    }

    pub fn confine(_thread: usize, _cpus: &[usize]) -> bool {
        false
    }

    pub fn thread_usage() -> super::Usage {
        super::Usage::default()
    }

    pub fn lower_priority() {
        #[cfg(windows)]
        {
            const THREAD_PRIORITY_LOWEST: i32 = -2;
            #[link(name = "kernel32")]
            unsafe extern "system" {
                safe fn GetCurrentThread() -> isize;
                safe fn SetThreadPriority(thread: isize, priority: i32) -> i32;
            }
            SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_LOWEST);
        }
        #[cfg(target_vendor = "apple")]
        // SAFETY: the call takes no pointer.
        unsafe {
            libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_UTILITY, 0)
        };
    }

    pub fn sharpen_timers() {}
}
