//! The tree of reasons for a job to stop, and the waits that listen to it.
//!
//! A check walks up the tree. A cancellation walks down it, through *listeners*, so it costs only as
//! much as what it ends.
#![allow(unsafe_code)]

use std::iter::successors;
use std::marker::PhantomPinned;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Instant;

use super::wait::Wait;
use crate::base::atomic::{Acquire, AtomicBool, Relaxed, Release, spin_until};
use crate::base::list::{Linked, Links, List};
use crate::base::spin_lock::SpinLock;
use crate::base::threading::{earliest, now};

#[derive(Clone, Copy)]
enum Action {
    Interrupt(*const Wait<'static>),
    Forward(*const Listeners),
}

#[repr(C)]
struct Listener {
    links: Links,
    action: Action,
    /// Set once a cancellation that took it is done with it.
    is_done: AtomicBool,
    _pinned: PhantomPinned,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for Listener {}

impl Listener {
    fn new(action: Action) -> Self {
        let (links, is_done) = Default::default();
        Self { links, action, is_done, _pinned: PhantomPinned }
    }
}

/// Whether they have been taken by a cancellation, and the list until then.
#[derive(Default)]
struct Listeners(SpinLock<(bool, List<Listener>)>);

impl Listeners {
    fn take(&self) -> List<Listener> {
        self.0.with(|listeners| std::mem::replace(listeners, (true, List::new())).1)
    }

    /// A loop, since a long chain of tokens would overflow the stack.
    fn notify(mut taken: List<Listener>) {
        while let Some(listener) = taken.pop_front() {
            // SAFETY: `remove` keeps a taken listener, and what it points to, until it is done.
            unsafe {
                match listener.as_ref().action {
                    Action::Interrupt(wait) => (*wait).interrupt(None),
                    Action::Forward(listeners) => taken.append((*listeners).take()),
                }
                listener.as_ref().is_done.store(true, Release);
            }
        }
    }

    /// # Safety
    /// `listener` and what it points to stay in place until `remove` has returned.
    unsafe fn add(&self, listener: &Listener) {
        let mut too_late = List::new();
        self.0.with(|(are_taken, list)| {
            // SAFETY: the caller's promise.
            unsafe { if *are_taken { &mut too_late } else { list }.push_back(listener.into()) }
        });
        Self::notify(too_late);
    }

    /// # Safety
    /// Once, after `add`.
    unsafe fn remove(&self, listener: &Listener) {
        // SAFETY: until they are taken, it is in the list.
        let remove = |list: &mut List<_>| unsafe { list.remove(NonNull::from(listener)) };
        if self.0.with(|(are_taken, list)| (!*are_taken).then(|| remove(list))).is_none() {
            spin_until(|| listener.is_done.load(Acquire));
        }
    }

    /// # Safety
    /// What `action` points to outlives the call.
    unsafe fn while_listening<R>(&self, action: Action, f: impl FnOnce() -> R) -> R {
        struct Remove<'a>(&'a Listeners, &'a Listener);
        impl Drop for Remove<'_> {
            fn drop(&mut self) {
                // SAFETY: it was added just before this was made.
                unsafe { self.0.remove(self.1) };
            }
        }
        let listener = Listener::new(action);
        // SAFETY: the guard removes it.
        unsafe { self.add(&listener) };
        let _remove = Remove(self, &listener);
        f()
    }
}

/// One-way switch, which also counts as set when its parent is.
pub(crate) struct CancelFlag {
    set: AtomicBool,
    listeners: Listeners,
    parent: Option<Arc<CancelFlag>>,
    /// Its place among the parent's listeners.
    link: Listener,
}

// SAFETY: the link is reached under the parent's lock, or by the one cancellation that took it.
unsafe impl Send for CancelFlag {}
// SAFETY: as above.
unsafe impl Sync for CancelFlag {}

impl std::panic::RefUnwindSafe for CancelFlag {}

impl Default for CancelFlag {
    fn default() -> Self {
        let (set, listeners, parent) = Default::default();
        Self { set, listeners, parent, link: Listener::new(Action::Forward(ptr::null())) }
    }
}

impl CancelFlag {
    pub fn child(self: &Arc<Self>) -> Arc<Self> {
        let child = Arc::new_cyclic(|child: &std::sync::Weak<Self>| {
            // SAFETY: it is the address of a field, in memory that has been allocated.
            let link =
                Listener::new(Action::Forward(unsafe { &raw const (*child.as_ptr()).listeners }));
            let (set, listeners) = Default::default();
            Self { set, listeners, parent: Some(self.clone()), link }
        });
        // SAFETY: it stays in its `Arc`, and leaves its parent before it goes.
        unsafe { self.listeners.add(&child.link) };
        child
    }

    pub fn set(&self) {
        self.set.store(true, Release);
        Listeners::notify(self.listeners.take());
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        successors(Some(self), |flag| flag.parent.as_deref()).any(|flag| flag.set.load(Acquire))
    }

    fn leave_parent(&mut self) -> Option<Arc<Self>> {
        // SAFETY: `child` added it, and the parent is taken only once.
        self.parent.take().inspect(|parent| unsafe { parent.listeners.remove(&self.link) })
    }
}

impl Drop for CancelFlag {
    // A loop, since a long chain of children would overflow the stack.
    fn drop(&mut self) {
        let mut next = self.leave_parent();
        while let Some(mut flag) = next {
            next = Arc::get_mut(&mut flag).and_then(Self::leave_parent);
        }
    }
}

/// A node on the stack of the frame, group or job that it can cancel.
pub(crate) struct Cancel<'a> {
    flag: Option<&'a CancelFlag>,
    /// The earliest of this node's and its ancestors'.
    deadline: Option<Instant>,
    parent: Option<&'a Cancel<'a>>,
    /// Those that hear of any flag from here up.
    listeners: Option<&'a Listeners>,
    /// Set from when it has had futures dropped until a job under it is told of the cancellation.
    hides_a_loss: AtomicBool,
}

impl Cancel<'_> {
    /// Calls `f` with a node that `flag`, `deadline` and `parent` can each cancel.
    pub fn with<R>(
        flag: Option<&CancelFlag>,
        deadline: Option<Instant>,
        parent: Option<&Cancel<'_>>,
        f: impl FnOnce(&Cancel<'_>) -> R,
    ) -> R {
        let deadline = earliest(deadline, parent.and_then(|parent| parent.deadline));
        let merged = Listeners::default();
        let run = |listeners| {
            f(&Cancel { flag, deadline, parent, listeners, hides_a_loss: false.into() })
        };
        match (flag.map(|flag| &flag.listeners), parent.and_then(|parent| parent.listeners)) {
            // SAFETY: `merged` outlives both calls.
            (Some(own), Some(outer)) => unsafe {
                let forward = Action::Forward(&merged);
                own.while_listening(forward, || {
                    outer.while_listening(forward, || run(Some(&merged)))
                })
            },
            (own, outer) => run(own.or(outer)),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    fn ancestors(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |node| node.parent)
    }

    pub fn is_cancelled(&self) -> bool {
        self.ancestors().filter_map(|node| node.flag).any(CancelFlag::is_set)
            || self.deadline.is_some_and(|deadline| deadline <= now())
    }

    /// Call when it has had futures dropped. The outermost node that is cancelled answers for them.
    pub fn note_loss(&self) {
        let outermost = self.ancestors().take_while(|node| node.is_cancelled()).last();
        outermost.unwrap_or(self).hides_a_loss.store(true, Relaxed);
    }

    pub fn note_reported(&self) {
        let hiding = self.ancestors().filter(|node| node.hides_a_loss());
        hiding.for_each(|node| node.hides_a_loss.store(false, Relaxed));
    }

    /// If so when it ends, its owner must fail.
    pub fn hides_a_loss(&self) -> bool {
        self.hides_a_loss.load(Relaxed)
    }

    /// Calls `park`, and has a flag that is set before or meanwhile interrupt `wait`.
    ///
    /// # Safety
    /// `park` parks the fiber in that wait.
    pub unsafe fn interrupting(&self, wait: &Wait<'_>, park: impl FnOnce()) {
        let action = Action::Interrupt(ptr::from_ref(wait).cast());
        match self.listeners {
            // SAFETY: the wait is borrowed, and the fiber stays in this call while it is listened to.
            Some(listeners) => unsafe { listeners.while_listening(action, park) },
            None => park(),
        }
    }
}
