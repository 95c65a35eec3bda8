//! What a fiber knows about the job that it is running.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::Cell;
use std::iter::successors;
use std::ptr;

use super::cancel::Cancel;
use super::control_block::Fiber;
use super::latch::Latch;
use super::wait_queue::WaitQueue;
use crate::base::atomic::{AtomicU32, AtomicU64, Relaxed};
use crate::base::error::{Error, Result};
use crate::base::event::RunId;
use crate::base::name::JobName;

/// A batch works out which job it is on only when asked.
pub(crate) trait Named: Sync {
    fn name(&self) -> JobName;
}

impl Named for JobName {
    fn name(&self) -> JobName {
        self.clone()
    }
}

/// One link in a chain of job-local values.
pub(crate) struct Local<'a> {
    pub value: &'a (dyn Any + Sync),
    pub outer: Option<&'a Local<'a>>,
}

/// What a job's children inherit.
#[derive(Clone, Copy)]
pub(crate) struct Inherited<'a> {
    pub named: &'a dyn Named,
    pub cancel: Option<&'a Cancel<'a>>,
    pub locals: Option<&'a Local<'a>>,
}

/// One job, or one stretch of a job with a context of its own, on a fiber's stack.
pub(crate) struct Activation<'a> {
    pub inherited: Inherited<'a>,
    /// The activation that waits for this one, on whichever fiber.
    parent: Option<&'a Activation<'a>>,
    /// The latch and the counter that cannot finish before this does; null if none.
    latch: *const Latch,
    counter: *const WaitQueue,
    /// The next one down on the same fiber.
    pub(super) below: Cell<*const Activation<'static>>,
    /// Failures under this activation that it has yet to report.
    pub failures: AtomicU32,
    /// The observed run that it is on, or zero.
    run: AtomicU64,
    /// The joins that it descends from, on whichever fiber they are.
    pub lineage: Lineage,
    is_seal: bool,
    /// Set once it has suspended, and then if nothing can cancel or observe its waits.
    has_suspended: Cell<bool>,
    pub(in crate::worker) has_plain_waits: Cell<bool>,
}

/// A Bloom filter of latches, by which a join tells which workers may have its descendants.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Lineage(pub u64);

impl Lineage {
    pub const ANY: Self = Self(!1);
    /// No latch has this bit. It marks work that another thread has brought, which no call waits for.
    const GUEST: Self = Self(1);

    #[inline]
    pub fn of(latch: *const Latch) -> Self {
        let hash = (latch.addr() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Self(1 << (hash >> 58).max(1) | 1 << (hash >> 52 & 63).max(1))
    }

    #[inline]
    pub fn is_guest(self) -> bool {
        self.may_include(Self::GUEST)
    }

    #[inline]
    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub fn may_include(self, other: Self) -> bool {
        self.with(other) == self
    }
}

// SAFETY: the pointers do not change while it is on a fiber, and other threads follow them under W3 or
// W4. Only its own fiber reaches the two flags.
unsafe impl Sync for Activation<'_> {}

impl<'a> Activation<'a> {
    #[inline]
    pub fn new(inherited: Inherited<'a>, parent: Option<&'a Self>) -> Self {
        let (latch, counter, below) = (ptr::null(), ptr::null(), Cell::new(ptr::null()));
        let (failures, run, is_seal, has_suspended, has_plain_waits) = Default::default();
        let lineage = parent.map_or(Lineage::default(), |parent| parent.lineage);
        Self {
            inherited,
            parent,
            latch,
            counter,
            below,
            failures,
            run,
            lineage,
            is_seal,
            has_suspended,
            has_plain_waits,
        }
    }

    /// A child of `parent` that holds a count on `latch`, and on `counter` unless that is null.
    #[inline]
    pub fn child(parent: &'a Self, latch: *const Latch, counter: *const WaitQueue) -> Self {
        let lineage = parent.lineage.with(Lineage::of(latch));
        Self { latch, counter, lineage, ..Self::new(parent.inherited, Some(parent)) }
    }

    pub fn guest(inherited: Inherited<'a>) -> Self {
        Self { lineage: Lineage::GUEST, ..Self::new(inherited, None) }
    }

    /// A stretch of `parent` that keeps its thread.
    #[inline]
    pub fn sealed(parent: &'a Self, is_cancellable: bool) -> Self {
        let cancel = parent.inherited.cancel.filter(|_| is_cancellable);
        Self { is_seal: true, ..Self::new(Inherited { cancel, ..parent.inherited }, Some(parent)) }
    }

    fn seal(&self) -> Option<&Self> {
        self.ancestors().find(|activation| activation.is_seal)
    }

    /// Whether some thread is kept for its sake.
    pub fn is_under_seal(&self) -> bool {
        self.seal().is_some()
    }

    pub fn is_inside_the_seal_of(&self, other: &Self) -> bool {
        other.seal().is_some_and(|seal| self.ancestors().any(|it| ptr::eq(it, seal)))
    }

    pub fn descends_from(&self, latch: &Latch) -> bool {
        self.lineage.may_include(Lineage::of(latch))
            && self.ancestors().any(|activation| ptr::eq(activation.latch, latch))
    }

    /// Lets every join that it descends from suspend.
    pub fn note_wait(&self) {
        // SAFETY: W3. Whoever has marked a latch goes on to those above it.
        unsafe {
            self.ancestors().filter_map(|it| it.latch.as_ref()).all(|latch| latch.note_wait())
        };
    }

    /// Call on its fiber, as that suspends. It holds up all that is under it on the stack.
    pub fn note_suspension(&self) {
        self.stack().take_while(|it| !it.has_suspended.replace(true)).for_each(Self::note_wait);
    }

    fn stack(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: those further down a stack outlive those above them.
        successors(Some(self), |activation| unsafe { activation.below.get().as_ref() })
    }

    fn ancestors(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |activation| activation.parent)
    }

    pub fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    /// If so, its waits may be for signals that will never come.
    pub fn is_under_failure(&self) -> bool {
        self.ancestors().any(|activation| activation.failures.load(Relaxed) > 0)
    }

    pub fn set_run(&self, run: RunId) {
        self.run.store(run.get(), Relaxed);
    }

    pub fn observed_run(&self) -> Option<RunId> {
        self.ancestors().find_map(|activation| RunId::new(activation.run.load(Relaxed)))
    }

    /// The innermost job-local value of type `T`.
    pub fn local<T: Any>(&self) -> Option<&T> {
        successors(self.inherited.locals, |local| local.outer)
            .find_map(|local| (local.value as &dyn Any).downcast_ref())
    }

    /// The addresses of the latches and counters that this fiber's activations hold counts on.
    pub fn counts_held(&self) -> impl Iterator<Item = usize> {
        self.stack()
            .flat_map(|activation| [activation.latch.addr(), activation.counter.addr()])
            .filter(|&address| address != 0)
    }
}

impl Fiber {
    /// The innermost activation, unless the fiber is between jobs. Another thread needs W4.
    #[inline]
    pub fn try_top(&self) -> Option<&Activation<'_>> {
        // SAFETY: it is further down this stack, and callers hand it on only to its children (W3).
        unsafe { self.top.get().cast::<Activation<'_>>().as_ref() }
    }

    #[inline]
    pub fn top(&self) -> &Activation<'_> {
        self.try_top().expect("a job is running")
    }

    pub fn name(&self) -> JobName {
        self.top().inherited.named.name()
    }

    /// Adds the running job's name to `error`.
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        error.in_job(Some(self.name()))
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.top().inherited.cancel.is_some_and(Cancel::is_cancelled)
    }

    #[inline]
    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled() { Err(self.report_cancellation()) } else { Ok(()) }
    }

    /// The error by which the job learns that it is cancelled, and so that futures may have been dropped.
    #[cold]
    pub fn report_cancellation(&self) -> Error {
        self.top().inherited.cancel.inspect(|cancel| cancel.note_reported());
        self.blame(Error::cancelled())
    }
}
