//! Systems where we can neither place a thread nor fence another.

use super::SoftPin;

pub const CAN_PIN: bool = false;
pub const SOFT_PIN: SoftPin = SoftPin::Never;
pub const THREADS_INHERIT_MASKS: bool = false;

pub fn can_fence_all_threads() -> bool {
    false
}

pub fn fence_all_threads() {}

pub fn current_cpu() -> Option<usize> {
    None
}

/// There is none, so nothing that takes one is ever called.
#[derive(Clone, Copy)]
pub enum ThreadId {}

pub fn current_thread() -> Option<ThreadId> {
    None
}

pub fn prefer_cpu(thread: ThreadId, _cpu: usize) -> bool {
    match thread {}
}

#[derive(Clone, PartialEq)]
pub struct CpuMask;

impl CpuMask {
    pub fn only(_cpu: usize) -> Self {
        Self
    }

    pub fn of(thread: ThreadId) -> Option<Self> {
        match thread {}
    }

    pub fn allows(&self, _cpu: usize) -> bool {
        false
    }

    pub fn apply_to(&self, thread: ThreadId) -> bool {
        match thread {}
    }
}
