//! What a parked fiber is waiting for, and how that wait is ended early.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::panic::Location;
use std::ptr::{self, NonNull};

use super::control_block::Fiber;
use super::latch::Latch;
use super::wait_node::WaitNode;
use super::wake_group::Place;
use crate::base::atomic::{Acquire, AtomicUsize, Relaxed};
use crate::base::error::Error;

/// The line of the user's code that waits.
pub(crate) type Site = &'static Location<'static>;

/// The kinds of wait.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Awaited {
    Frame,
    Children,
    Counter,
    /// A counter whose waiter would only wait again if its wait failed.
    ForeignTask,
    /// Points to the mutex's record of which fiber holds it.
    Mutex(*const AtomicUsize),
    Event,
    AutoResetEvent,
    Semaphore,
    Sleep,
    Turn,
    Gate,
    BackgroundJob,
    Future,
    Futures,
    #[cfg_attr(not(feature = "io"), allow(dead_code))]
    Blocking,
    Room,
}

impl Awaited {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Frame => "its jobs",
            Self::Children => "its children",
            Self::Counter | Self::ForeignTask => "a FiberCounter",
            Self::Mutex(_) => "a FiberMutex",
            Self::Event => "a FiberEvent",
            Self::AutoResetEvent => "a FiberAutoResetEvent",
            Self::Semaphore => "a FiberSemaphore",
            Self::Sleep => "the end of a sleep",
            Self::Gate => "its gate or future",
            Self::BackgroundJob => "a background job",
            Self::Futures => "the futures that it spawned",
            Self::Blocking => "a blocking call",
            Self::Future => "a future",
            Self::Turn => "its turn",
            Self::Room => "room to spawn (see `max_jobs`)",
        }
    }
}

/// What a wait's wake will come from.
#[derive(Clone, Copy)]
pub(crate) enum WaitOn<'a> {
    Queue(Place<'a>, &'a WaitNode),
    /// A latch that counts futures, which the waiter drops if it is interrupted.
    Futures(&'a Latch),
    /// A latch whose wait cannot be interrupted.
    Latch(&'a Latch),
    /// The wake has been sent already.
    Nothing,
}

/// Lives on the parked fiber's stack. Other threads reach it under W4, or through a listener.
pub(crate) struct Wait<'a> {
    fiber: NonNull<Fiber>,
    pub awaited: Awaited,
    pub site: Option<Site>,
    on: WaitOn<'a>,
    /// Set by whoever interrupts it, with the error if they chose one.
    interruption: Cell<Option<Option<Box<Error>>>>,
    /// The first of the watchdog's rounds that saw it, or zero.
    pub seen_in: Cell<u32>,
    pub has_timer: Cell<bool>,
}

impl<'a> Wait<'a> {
    #[inline]
    pub fn new(fiber: &Fiber, awaited: Awaited, site: Option<Site>, on: WaitOn<'a>) -> Self {
        let (interruption, seen_in, has_timer) = Default::default();
        Self { fiber: fiber.into(), awaited, site, on, interruption, seen_in, has_timer }
    }

    /// The wait that `fiber` is parked in.
    ///
    /// # Safety
    /// The caller holds the lock of its worker's live fibers for as long as it uses the wait (W4).
    pub unsafe fn of(fiber: &Fiber) -> Option<&Wait<'_>> {
        // SAFETY: the caller's promise.
        unsafe { fiber.wait.load(Acquire).cast::<Wait<'_>>().as_ref() }
    }

    /// Whether its signal is still to come, and it can be interrupted.
    pub fn is_open(&self) -> bool {
        match self.on {
            WaitOn::Queue(_, node) => node.is_queued(),
            WaitOn::Futures(latch) => latch.is_awaited(),
            WaitOn::Latch(_) | WaitOn::Nothing => false,
        }
    }

    /// The address of what must be released before the wait can end, where that has known holders:
    /// a latch, a counter, or the fiber that holds a mutex.
    pub fn needs(&self) -> Option<usize> {
        match (self.on, self.awaited) {
            (WaitOn::Latch(latch) | WaitOn::Futures(latch), _) => Some(ptr::from_ref(latch).addr()),
            _ if !self.is_open() => None,
            (WaitOn::Queue(place, _), Awaited::Counter | Awaited::ForeignTask) => {
                Some(ptr::from_ref(place.queue).addr())
            }
            // SAFETY: the parked fiber borrows the mutex.
            (_, Awaited::Mutex(holder)) => Some(unsafe { (*holder).load(Relaxed) }),
            _ => None,
        }
    }

    /// Ends the wait from any thread, unless its signal has come. With no `error`, the fiber works
    /// out whether it was cancelled or timed out.
    ///
    /// # Safety
    /// The fiber is parked in this wait or about to be, and cannot leave it during the call.
    pub unsafe fn interrupt(&self, error: Option<Error>) {
        // SAFETY: whoever withdraws a waiter has it alone, and owes it the wake (W9).
        unsafe {
            let is_withdrawn = match self.on {
                WaitOn::Queue(place, node) => place.withdraw(node),
                WaitOn::Futures(latch) => latch.withdraw(),
                WaitOn::Latch(_) | WaitOn::Nothing => false,
            };
            if is_withdrawn {
                self.interruption.set(Some(error.map(Box::new)));
                Fiber::wake(self.fiber);
            }
        }
    }

    /// For the fiber, once it has resumed.
    #[inline]
    pub fn into_interruption(self) -> Option<Option<Box<Error>>> {
        self.interruption.into_inner()
    }
}
