//! A list that any thread can add to and take from, oldest first.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::atomic::{AtomicBool, Relaxed, SeqCst};
use super::list::{Linked, List};
use super::threading::Mutex;

pub(crate) struct SharedList<T> {
    members: Mutex<List<T>>,
    has_any: AtomicBool,
}

impl<T> Default for SharedList<T> {
    fn default() -> Self {
        Self { members: Mutex::default(), has_any: AtomicBool::new(false) }
    }
}

impl<T: Linked> SharedList<T> {
    /// # Safety
    /// `member` is in no list, may go to any thread, and stays valid until it is taken.
    pub unsafe fn push(&self, member: NonNull<T>) {
        let mut members = self.members.lock();
        // SAFETY: the caller's promise.
        unsafe { members.push_back(member) };
        self.has_any.store(true, SeqCst);
    }

    /// It may miss a new member, except after a fence.
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    #[inline]
    pub fn take(&self) -> Option<NonNull<T>> {
        let mut members = self.has_any().then(|| self.members.lock())?;
        let oldest = members.pop_front();
        if members.is_empty() {
            self.has_any.store(false, Relaxed);
        }
        oldest
    }
}
