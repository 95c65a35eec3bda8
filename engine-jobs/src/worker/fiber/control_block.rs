//! What a fiber is, and how one that is parked gets back to its worker.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::mem::{MaybeUninit, offset_of};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crate::base::atomic::{AtomicPtr, Release};
use crate::base::backtrace::{Backtrace, Registers};
use crate::base::coroutine::{self, Coroutine, Yielder};
use crate::base::event::RunId;
use crate::base::list::{Linked, Links};
use crate::base::stack::GUARD_BYTES;
use crate::base::threading::{Tracked, thread_id};
use crate::worker::idle::mailbox::{Mail, Mailbox};

/// What a fiber tells its worker when it suspends.
pub(super) enum Suspended {
    Parked(NonNull<Fiber>),
    /// It is about to return, and its frame still holds its coroutine.
    Ending,
}

/// The stack that a fiber is on.
#[derive(Clone, Copy)]
pub(crate) struct StackBounds {
    /// The lowest address of its guard.
    pub guard: usize,
    /// Below this address a child would not get the stack room that it was promised.
    pub floor: usize,
    pub kind: StackKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StackKind {
    Ordinary,
    Large,
    /// The calling thread's own.
    Thread,
}

/// Where a worker's fibers go when they are woken.
pub(crate) struct Home {
    pub ready: ReadyList,
    pub mailbox: Arc<Mailbox>,
    /// A wake from this thread goes straight to `ready`, and any other through `mailbox`.
    pub thread: usize,
    /// Hears that the wait of an observed job has been signalled.
    pub on_signal: Box<dyn Fn(RunId) + Send + Sync>,
}

/// Lives at the base of its own stack, so that making a fiber allocates nothing.
#[repr(C)]
pub(crate) struct Fiber {
    links: Links,
    /// Its link in the mailbox or a ready list.
    mail: Mail,
    home: NonNull<Home>,
    /// Copies from `home`, whose cache line other threads must leave alone.
    mailbox: *const Mailbox,
    thread: usize,
    /// The observed job that is running. A waker may read it (W2).
    pub run: Cell<Option<RunId>>,
    /// Whether the jobs on this fiber are told of one by one.
    pub is_observed: Cell<bool>,
    /// Whether a wait of its job has been failed for want of stacks.
    pub was_refused: Cell<bool>,
    /// Whether it waits and keeps its thread.
    pub is_blocked: Cell<bool>,
    pub bounds: Cell<StackBounds>,
    /// The innermost `Activation`, or null.
    pub(super) top: Cell<*const ()>,
    /// `tools/engine_jobs_gdb.py` finds fibers by this, and reads the two fields after it.
    mark: u64,
    /// The `Wait` that it is parked in, or null; and where it began that.
    pub(super) wait: AtomicPtr<()>,
    parked_at: Cell<MaybeUninit<Registers>>,
    /// The stack pointer of its first call. A sanitizer may keep this struct elsewhere.
    base: usize,
    /// Its own coroutine, once it `has_suspended`.
    pub(super) parked: UnsafeCell<MaybeUninit<Coroutine<Suspended>>>,
    pub(super) has_suspended: Cell<bool>,
    pub(super) yielder: NonNull<Yielder<Suspended>>,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for Fiber {}

impl Fiber {
    #[inline]
    pub(super) fn new(home: &Home, yielder: &Yielder<Suspended>, bounds: StackBounds) -> Self {
        Self {
            links: Links::default(),
            mail: Mail(Tracked::new(ptr::null_mut())),
            home: home.into(),
            mailbox: Arc::as_ptr(&home.mailbox),
            thread: home.thread,
            run: Cell::new(None),
            is_observed: Cell::new(false),
            was_refused: Cell::new(false),
            is_blocked: Cell::new(false),
            bounds: Cell::new(bounds),
            top: Cell::new(ptr::null()),
            mark: u64::from_le_bytes(*b"ej:fiber"),
            wait: AtomicPtr::default(),
            parked_at: Cell::new(MaybeUninit::uninit()),
            base: coroutine::stack_pointer(),
            parked: UnsafeCell::new(MaybeUninit::uninit()),
            has_suspended: Cell::new(false),
            yielder: yielder.into(),
        }
    }

    /// A number that no other live fiber has.
    pub fn id(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// Shows snapshots that it is in `wait`, and in the calling function.
    #[inline(always)]
    pub(super) fn show_wait(&self, wait: *const ()) {
        self.parked_at.set(MaybeUninit::new(Registers::here()));
        self.wait.store(wait.cast_mut(), Release);
    }

    /// # Safety
    /// A snapshot has seen its wait, and still holds it there (W4).
    pub unsafe fn backtrace(&self) -> Backtrace {
        // A guard lies between one stack and the next.
        let is_base = |sp| (self.base + 1..self.base + GUARD_BYTES).contains(&sp);
        // SAFETY: the caller's promise.
        unsafe { Backtrace::of(self.parked_at.get().assume_init(), is_base) }
    }

    /// Whether a child may run on top of this stack. During a panic it must (W5).
    #[inline]
    pub fn can_nest(&self) -> bool {
        coroutine::stack_pointer() > self.bounds.get().floor || std::thread::panicking()
    }

    /// As [`Self::wake`], for a wait that has ended as it should.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn signal(this: NonNull<Self>) {
        // SAFETY: W2. The fields read from other threads do not change meanwhile.
        unsafe {
            if let Some(job) = (*this.as_ptr()).run.get() {
                ((*(*this.as_ptr()).home.as_ptr()).on_signal)(job);
            }
            Self::wake(this);
        }
    }

    /// Whether a signal from this thread would only put it in the ready list.
    ///
    /// # Safety
    /// The caller is about to wake it.
    #[inline]
    pub unsafe fn is_quick_to_signal(this: NonNull<Self>) -> bool {
        // SAFETY: as in `signal`.
        unsafe { (*this.as_ptr()).thread == thread_id() && (*this.as_ptr()).run.get().is_none() }
    }

    /// # Safety
    /// The fiber is parked or about to park, and this is the one wake that it gets for that (W2).
    #[inline(always)]
    pub unsafe fn wake(this: NonNull<Self>) {
        // SAFETY: W2. The home outlives the fiber (W1), and its list is this thread's if used.
        unsafe {
            let fiber = this.as_ptr();
            if (*fiber).thread == thread_id() {
                (*fiber).home.as_ref().ready.push(Woken(this));
            } else {
                Mailbox::send((*fiber).mailbox, Woken(this).mail());
            }
        }
    }
}

/// A fiber of this thread that has had its wake. Whoever holds it must see that it is resumed.
#[must_use]
pub(crate) struct Woken(NonNull<Fiber>);

impl Woken {
    /// # Safety
    /// `mail` came from this thread's mailbox or from a ready list.
    #[inline]
    pub(super) unsafe fn from_mail(mail: NonNull<Mail>) -> Self {
        // SAFETY: only fibers are sent.
        Self(unsafe { mail.byte_sub(offset_of!(Fiber, mail)) }.cast())
    }

    #[inline]
    fn mail(self) -> NonNull<Mail> {
        // SAFETY: it is a field.
        unsafe { self.0.byte_add(offset_of!(Fiber, mail)) }.cast()
    }

    #[inline]
    pub fn fiber(&self) -> &Fiber {
        // SAFETY: it stays in place until it is resumed (W2).
        unsafe { self.0.as_ref() }
    }
}

/// First in, first out, linked through the fibers.
#[derive(Default)]
pub(crate) struct ReadyList {
    first: Cell<Option<NonNull<Mail>>>,
    last: Cell<Option<NonNull<Mail>>>,
}

impl ReadyList {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.get().is_none()
    }

    #[inline]
    pub fn push(&self, woken: Woken) {
        let mail = woken.mail();
        // SAFETY: a woken fiber's link is its worker's until it is resumed (W2).
        unsafe {
            mail.as_ref().0.set(ptr::null_mut());
            match self.is_empty() {
                true => self.first.set(Some(mail)),
                false => {
                    // Not rare, but a conditional move here would stall the pop that follows.
                    std::hint::cold_path();
                    self.last.get().unwrap_unchecked().as_ref().0.set(mail.as_ptr());
                }
            }
        }
        self.last.set(Some(mail));
    }

    #[inline]
    pub fn pop(&self) -> Option<Woken> {
        let mail = self.first.get()?;
        // SAFETY: as in `push`.
        unsafe {
            self.first.set(NonNull::new(mail.as_ref().0.get()));
            Some(Woken::from_mail(mail))
        }
    }

    pub fn put_in_front(&self, first: Self) {
        std::iter::from_fn(|| self.pop()).for_each(|woken| first.push(woken));
        self.first.set(first.first.get());
        self.last.set(first.last.get());
    }

    pub fn take(&self) -> Self {
        Self { first: Cell::new(self.first.take()), last: self.last.clone() }
    }
}
