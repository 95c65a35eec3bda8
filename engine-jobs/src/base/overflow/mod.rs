//! Turns a fault in a fiber's guard page into a message, and passes every other fault on.
//!
//! The handler may interrupt anything, `malloc` included. So it takes no lock, allocates nothing,
//! and reads no thread-local, whose first use in a loaded library allocates. The locks and atomics
//! here are the standard library's even in a model, whose own cannot be used in a handler.
#![allow(unsafe_code)]

mod table;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::fmt;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::{Mutex, PoisonError};

#[cfg(unix)]
use self::unix as platform;
#[cfg(windows)]
use self::windows as platform;
#[cfg(windows)]
pub(crate) use self::windows::ensure_signal_stack;
use super::fork::Process;

/// What knows the stacks that one thread runs on.
pub(crate) trait Explain {
    /// Writes a message and returns true if a fault at `address` is a fiber's overflow. It runs in a
    /// signal handler, so it must not allocate, free, lock or use a thread-local.
    fn explain(&self, address: usize, out: &mut dyn fmt::Write) -> bool;
}

/// How many watches there are, and the handler that they share.
static SHARED: Mutex<(usize, platform::Handler)> = Mutex::new((0, platform::Handler::new()));

/// Has this thread's overflows explained until it is dropped. The handler goes with the last one.
pub(crate) struct Watch {
    slot: &'static table::Slot,
    /// From a box, which would claim to be the only pointer.
    entry: NonNull<table::Entry>,
    process: Process,
}

impl Watch {
    /// It keeps `subject` until it is dropped.
    pub fn new(subject: Rc<dyn Explain>) -> Self {
        platform::prepare_thread();
        let entry = NonNull::from(Box::leak(Box::new(subject)));
        // SAFETY: `drop` frees the slot before the entry, and on this thread, as `Self` is not `Send`.
        let slot = unsafe { table::Slot::take(entry) };
        let (watches, handler) = &mut *SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        if *watches == 0 {
            handler.install();
        }
        *watches += 1;
        Self { slot, entry, process: Process::current() }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if !self.process.is_current() {
            // A thread that the fork left behind may hold the lock.
            return;
        }
        self.slot.free();
        platform::release_thread();
        let is_still_needed = {
            let (watches, handler) = &mut *SHARED.lock().unwrap_or_else(PoisonError::into_inner);
            *watches -= 1;
            *watches == 0 && !handler.remove()
        };
        if is_still_needed {
            // Outside our lock, since it takes the loader's.
            platform::keep_code_loaded();
        }
        // SAFETY: it came from a box, and the handler can no longer find it.
        drop(unsafe { Box::from_raw(self.entry.as_ptr()) });
    }
}
