//! What the OS has counted for a thread.
#![allow(unsafe_code)]

/// The nanoseconds for which this thread has had a core, and how often it has blocked, or else `u64::MAX`.
#[cfg(unix)]
pub(super) fn of_this_thread() -> Option<[u64; 2]> {
    // SAFETY: all-zero is valid for both structs, which the calls only fill in.
    unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        (libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) == 0).then_some(())?;
        let blocks = cfg_select! {
            any(target_os = "linux", target_os = "android") => {{
                // The kernel's number, which `libc` lacks for Android.
                const RUSAGE_THREAD: libc::c_int = 1;
                let mut usage: libc::rusage = std::mem::zeroed();
                (libc::getrusage(RUSAGE_THREAD, &mut usage) == 0).then_some(usage.ru_nvcsw as u64)
            }}
            _ => None,
        };
        Some([time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64, blocks.unwrap_or(u64::MAX)])
    }
}

/// Windows counts a thread's time in ticks as long as a frame.
#[cfg(not(unix))]
pub(super) fn of_this_thread() -> Option<[u64; 2]> {
    None
}
