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

    pub type ThreadId = libc::pid_t;

    pub fn current_thread() -> Option<ThreadId> {
        // SAFETY: the call takes no pointer.
        Some(unsafe { libc::syscall(libc::SYS_gettid) } as ThreadId)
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

        pub fn contains(&self, cpu: usize) -> bool {
            self.0.get(cpu / 64).is_some_and(|word| word >> (cpu % 64) & 1 == 1)
        }

        pub fn apply_to(&self, thread: ThreadId) -> bool {
            // SAFETY: the kernel is told the size.
            unsafe {
                libc::sched_setaffinity(thread, size_of::<Self>(), self.0.as_ptr().cast()) == 0
            }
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

    pub type ThreadId = ();

    pub fn current_thread() -> Option<ThreadId> {
        None
    }

    #[derive(Clone, PartialEq)]
    pub struct CpuMask;

    impl CpuMask {
        pub fn only(_cpu: usize) -> Self {
            Self
        }

        pub fn of(_thread: ThreadId) -> Option<Self> {
            None
        }

        pub fn contains(&self, _cpu: usize) -> bool {
            false
        }

        pub fn apply_to(&self, _thread: ThreadId) -> bool {
            false
        }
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
