//! Telling a forked child, which has only the thread that forked, from its parent.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// This process's id, where `fork` keeps it up to date; otherwise zero.
static KNOWN_ID: AtomicU32 = AtomicU32::new(0);

/// The process that something was made in.
#[derive(Clone, Copy)]
pub(crate) struct Process(u32);

impl Process {
    pub fn current() -> Self {
        // Only here does asking take a system call. These C libraries also forget a library's fork
        // handlers as they unload it, or never unload it, which others do not promise.
        #[cfg(any(target_os = "linux", target_os = "android"))]
        {
            extern "C" fn note_id() {
                KNOWN_ID.store(std::process::id(), Relaxed);
            }
            // Two threads may both register it, which is harmless. A lock could be held at a fork.
            if KNOWN_ID.load(Relaxed) == 0
                // SAFETY: `note_id` does only what is allowed in a forked child.
                && unsafe { libc::pthread_atfork(None, None, Some(note_id)) } == 0
            {
                note_id();
            }
        }
        Self(std::process::id())
    }

    /// False in a forked child.
    #[inline]
    pub fn is_current(self) -> bool {
        KNOWN_ID.load(Relaxed) == self.0 || std::process::id() == self.0
    }
}
