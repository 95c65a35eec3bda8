//! The task of a graph's job that is a future.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use crate::base::event::Ready;
use crate::worker::{Job, JobRef, Schedule, Wake};

/// How a frame goes on with a future that is pending. The frame fills it in before it parks the task.
#[repr(C)]
pub(super) struct Pending {
    pub job: Job,
    pub run: *const (),
    pub node: u32,
    pub is_tied: bool,
    pub is_nested: bool,
    /// Whether the rest of its batch waits for it; if not, it was claimed by itself.
    pub holds_batch: bool,
}

impl Pending {
    pub fn new() -> Self {
        let job = Job::new(|_, _| None, ptr::null(), ptr::null());
        Self {
            job,
            run: ptr::null(),
            node: 0,
            is_tied: false,
            is_nested: false,
            holds_batch: false,
        }
    }
}

impl Schedule for Pending {
    unsafe fn schedule(this: NonNull<Self>, wake: Wake) {
        // SAFETY: the frame waits for the job, and a tied one was last polled where it belongs.
        unsafe {
            let Self { node, is_tied, is_nested, .. } = *this.as_ptr();
            let what = if is_nested { Ready::Child(this.addr().get()) } else { Ready::Node(node) };
            wake.queue(JobRef::new(this.cast()), is_tied, what);
        }
    }
}
