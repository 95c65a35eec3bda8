//! The tree of reasons for a job to stop.

use std::sync::Arc;
use std::time::Instant;

use crate::base::atomic::{Acquire, AtomicBool, AtomicUsize, SeqCst};
use crate::base::threading::{self, scaled};
use crate::worker::sched::pool::Pool;

/// A worker sorts its cancellable waits into buckets by their innermost flag, so that cancelling a
/// few of many looks at few. The two other numbers stand for no bucket and for every wait.
pub(crate) const BUCKETS: std::ops::Range<usize> = 1..scaled(1024, 2);
pub(crate) const NO_BUCKET: usize = 0;
pub(crate) const EVERY_WAIT: usize = BUCKETS.end;

/// One-way switch, which also counts as set when its parent is.
#[derive(Debug, Default)]
pub(crate) struct CancelFlag {
    set: AtomicBool,
    /// Where the waits under it have been. With none, setting it need not disturb the workers.
    bucket: AtomicUsize,
    parent: Option<Arc<CancelFlag>>,
}

impl CancelFlag {
    pub fn under(parent: Arc<Self>) -> Self {
        let (set, bucket) = Default::default();
        Self { set, bucket, parent: Some(parent) }
    }

    /// Each worker then ends its own cancelled waits, so that a wait registers only with it.
    pub fn set(&self) {
        if !self.set.swap(true, SeqCst)
            && let bucket @ 1.. = self.bucket.load(SeqCst)
        {
            Pool::review_everywhere(bucket);
        }
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.lineage().any(|flag| flag.set.load(Acquire))
    }

    #[inline]
    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |flag| flag.parent.as_deref())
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

    fn flags(&self) -> impl Iterator<Item = &CancelFlag> {
        let nodes = std::iter::successors(Some(self), |node| node.parent);
        nodes.filter_map(|node| node.flag).flat_map(CancelFlag::lineage)
    }

    /// Call before the last check for cancellation ahead of a wait. Returns the wait's bucket.
    pub(crate) fn note_wait(&self) -> Option<usize> {
        let innermost = std::ptr::from_ref(self.flags().next()?).addr() as u64;
        let hash = innermost.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40;
        let bucket = BUCKETS.start + hash as usize % BUCKETS.len();
        let widen = |old| match old {
            NO_BUCKET => Some(bucket),
            _ => (old != bucket && old != EVERY_WAIT).then_some(EVERY_WAIT),
        };
        self.flags().for_each(|flag| _ = flag.bucket.fetch_update(SeqCst, SeqCst, widen));
        Some(bucket)
    }

    pub fn is_cancelled(&self) -> bool {
        self.flags().any(|flag| flag.set.load(SeqCst))
            || self.deadline.is_some_and(|deadline| deadline <= threading::now())
    }
}

#[inline]
pub(crate) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}
