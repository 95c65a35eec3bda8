//! A list that any thread can add to and take from, oldest first.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::atomic::{AtomicBool, Relaxed, SeqCst};
use super::list::{Linked, List};
use super::spin_lock::SpinLock;

pub(crate) struct SharedList<T> {
    members: SpinLock<List<T>>,
    has_any: AtomicBool,
}

impl<T> Default for SharedList<T> {
    fn default() -> Self {
        Self { members: SpinLock::default(), has_any: AtomicBool::new(false) }
    }
}

impl<T: Linked> SharedList<T> {
    /// # Safety
    /// `member` is in no list, may go to any thread, and stays valid until it is taken.
    pub unsafe fn push(&self, member: NonNull<T>) {
        self.members.with(|members| {
            // SAFETY: the caller's promise.
            unsafe { members.push_back(member) };
            self.has_any.store(true, SeqCst);
        });
    }

    /// It may miss a new member, except after a fence.
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    #[inline]
    pub fn take(&self) -> Option<NonNull<T>> {
        self.take_if(|_| true)
    }

    /// Takes the oldest member that is `wanted`.
    #[inline]
    pub fn take_if(&self, wanted: impl Fn(NonNull<T>) -> bool) -> Option<NonNull<T>> {
        let take = |members: &mut List<T>| {
            let member = members.iter().find(|&member| wanted(member))?;
            // SAFETY: it is in the list.
            unsafe { members.remove(member) };
            self.has_any.store(!members.is_empty(), Relaxed);
            Some(member)
        };
        self.has_any().then(|| self.members.with(take))?
    }
}
