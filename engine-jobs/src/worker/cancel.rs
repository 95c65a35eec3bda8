//! The tree of reasons for a job to stop.

use std::sync::Arc;
use std::time::Instant;

use super::pool::Pool;
use crate::base::atomic::{AtomicBool, SeqCst};

/// One-way switch, which also counts as set when its parent is.
#[derive(Debug, Default)]
pub(crate) struct CancelFlag {
    set: AtomicBool,
    parent: Option<Arc<CancelFlag>>,
}

impl CancelFlag {
    pub fn under(parent: Arc<Self>) -> Self {
        Self { set: AtomicBool::new(false), parent: Some(parent) }
    }

    /// Each worker then ends its own cancelled waits, so that a wait never has to register.
    pub fn set(&self) {
        if !self.set.swap(true, SeqCst) {
            Pool::interrupt_every_pool();
        }
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        std::iter::successors(Some(self), |flag| flag.parent.as_deref())
            .any(|flag| flag.set.load(SeqCst))
    }
}

impl Drop for CancelFlag {
    // A loop, since a long chain of children would overflow the stack.
    fn drop(&mut self) {
        while let Some(mut parent) = self.parent.take().and_then(Arc::into_inner) {
            self.parent = parent.parent.take();
        }
    }
}

/// A node on the stack of the frame, group or job that it can cancel.
pub(crate) struct Cancel<'a> {
    flag: Option<&'a CancelFlag>,
    /// The earliest of this node's and its ancestors'.
    pub deadline: Option<Instant>,
    parent: Option<&'a Cancel<'a>>,
}

impl<'a> Cancel<'a> {
    pub fn new(
        flag: Option<&'a CancelFlag>,
        deadline: Option<Instant>,
        parent: Option<&'a Self>,
    ) -> Self {
        Self { flag, deadline: earliest(deadline, parent.and_then(|p| p.deadline)), parent }
    }

    pub fn is_cancelled(&self) -> bool {
        std::iter::successors(Some(self), |node| node.parent)
            .any(|node| node.flag.is_some_and(CancelFlag::is_set))
            || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

#[inline]
pub(super) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}
