//! The few services that the standard library does not wrap.
#![allow(unsafe_code)]

pub(crate) use platform::*;

#[cfg(target_os = "linux")]
mod platform {
    use std::sync::LazyLock;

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

    pub fn sharpen_timers() {}
}
