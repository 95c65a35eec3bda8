//! A vectored exception handler. Windows keeps the chain, so ours can always be taken out of it.

use std::ffi::c_void;
use std::{fmt, mem, ptr};

use super::table;

const STATUS_STACK_OVERFLOW: u32 = 0xC000_00FD;
const EXCEPTION_CONTINUE_SEARCH: i32 = 0;
const STD_ERROR_HANDLE: u32 = -12_i32 as u32;
/// What Rust's own threads keep back, and `stack::GUARD_BYTES` allows for.
const HANDLER_BYTES: u32 = 20 << 10;

/// `EXCEPTION_POINTERS` starts with a pointer to a record, which starts with the code.
type Exception = *const *const u32;

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn AddVectoredExceptionHandler(
        first: u32,
        handler: unsafe extern "system" fn(Exception) -> i32,
    ) -> usize;
    fn RemoveVectoredExceptionHandler(handle: usize) -> u32;
    safe fn GetCurrentThreadId() -> u32;
    safe fn GetCurrentThreadStackLimits(low: &mut usize, high: &mut usize);
    safe fn SetThreadStackGuarantee(bytes: &mut u32) -> i32;
    safe fn GetStdHandle(which: u32) -> *mut c_void;
    fn WriteFile(
        file: *mut c_void,
        bytes: *const u8,
        length: u32,
        written: &mut u32,
        overlapped: *mut c_void,
    ) -> i32;
}

pub fn this_thread() -> usize {
    GetCurrentThreadId() as usize
}

/// Windows's handle for ours, or zero.
pub struct Handler(usize);

impl Handler {
    pub const fn new() -> Self {
        Self(0)
    }

    pub fn install(&mut self) {
        self.0 = AddVectoredExceptionHandler(1, handle);
    }

    pub fn remove(&mut self) -> bool {
        let handle = mem::take(&mut self.0);
        // SAFETY: Windows gave out the handle, and gets it back once.
        handle == 0 || unsafe { RemoveVectoredExceptionHandler(handle) } != 0
    }
}

/// No other handler holds the address of ours.
pub fn keep_code_loaded() {}

struct Stderr;

impl fmt::Write for Stderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let (file, length) = (GetStdHandle(STD_ERROR_HANDLE), text.len() as u32);
        // SAFETY: the pointer and length are those of `text`.
        unsafe { WriteFile(file, text.as_ptr(), length, &mut 0, ptr::null_mut()) };
        Ok(())
    }
}

/// Only adds a message: the exception goes on to the host's crash reporter, or ends the process.
unsafe extern "system" fn handle(exception: Exception) -> i32 {
    // SAFETY: Windows passes valid pointers.
    if unsafe { **exception } == STATUS_STACK_OVERFLOW {
        // The guard moves, so the faulting address says little. The limits follow each switch.
        let mut lowest = 0;
        GetCurrentThreadStackLimits(&mut lowest, &mut 0);
        table::explain(lowest, &mut Stderr);
    }
    EXCEPTION_CONTINUE_SEARCH
}

/// A handler runs on the stack that overflowed, in the room that this keeps back.
pub fn ensure_signal_stack() {
    SetThreadStackGuarantee(&mut { HANDLER_BYTES });
}

pub use self::ensure_signal_stack as prepare_thread;

/// Windows has no way to lower the guarantee, which points to nothing of ours.
pub fn release_thread() {}
