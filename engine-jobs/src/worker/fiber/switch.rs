//! One thread's fibers: starting, parking and resuming them, and the stacks that they use.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::activation::Activation;
use super::control_block::{Fiber, Home, ReadyList, StackBounds, StackKind, Suspended, Woken};
use super::wait::Wait;
use crate::base::atomic::Relaxed;
use crate::base::biased::Biased;
use crate::base::coroutine::{self, Coroutine, Yielder};
use crate::base::error::abort_on_unwind;
use crate::base::list::List;
use crate::base::stack::{self, GUARD_BYTES, Stack, StackPool};
use crate::base::thread_stack::ThreadStack;

/// Every fiber of one worker. The lock also covers their activations and waits (W4).
pub(crate) type LiveFibers = CachePadded<Biased<List<Fiber>>>;

pub(crate) struct Fibers {
    running: Cell<*const Fiber>,
    home: Home,
    live: Arc<LiveFibers>,
    spare_stacks: RefCell<Vec<Stack>>,
    stacks: Arc<StackPool>,
    /// The room that each job is promised.
    stack_size: usize,
    /// Only the calling thread has one.
    pub thread_stack: Option<ThreadStack>,
}

impl Fibers {
    /// It keeps as many stacks as `spare_stacks` has room for.
    ///
    /// # Safety
    /// `home.thread` is this thread or none, and `live` and the mailbox serve no other `Fibers`.
    pub unsafe fn new(
        home: Home,
        live: Arc<LiveFibers>,
        (spare_stacks, stacks): (Vec<Stack>, Arc<StackPool>),
        stack_size: usize,
        thread_stack: Option<ThreadStack>,
    ) -> Self {
        let (running, spare_stacks) = (Cell::new(ptr::null()), spare_stacks.into());
        Self { running, home, live, spare_stacks, stacks, stack_size, thread_stack }
    }

    /// The fiber that the calling code is on, if any.
    #[inline]
    pub fn running(&self) -> Option<&Fiber> {
        // SAFETY: it is further down the calling code's stack.
        unsafe { self.running.get().as_ref() }
    }

    /// Calls `f`, which must not unwind, as if no fiber were running.
    #[inline(always)]
    pub fn outside(&self, f: impl FnOnce()) {
        let running = self.running.replace(ptr::null());
        f();
        self.running.set(running);
    }

    #[inline]
    pub fn ready(&self) -> &ReadyList {
        &self.home.ready
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        !self.home.mailbox.is_empty()
    }

    /// Gives `receive` the fibers that were sent. Returns whether the worker has been interrupted.
    #[inline]
    pub fn read_mail(&self, receive: impl Fn(Woken)) -> bool {
        // SAFETY: the mailbox is this thread's.
        self.home.mailbox.take(|mail| receive(unsafe { Woken::from_mail(mail) }))
    }

    /// `f` must neither unwind nor come back here.
    #[inline(always)]
    pub fn with_live<R>(&self, f: impl FnOnce(&mut List<Fiber>) -> R) -> R {
        // SAFETY: this is its one owner, and is not `Sync`.
        unsafe { self.live.own(f) }
    }

    #[inline]
    pub fn take_stack(&self) -> Option<Stack> {
        self.spare_stacks.borrow_mut().pop().or_else(|| self.stacks.take())
    }

    #[inline]
    pub fn give_stack(&self, stack: Stack) {
        let mut spare = self.spare_stacks.borrow_mut();
        if spare.len() < spare.capacity() { spare.push(stack) } else { self.stacks.give(stack) }
    }

    fn bounds_from(&self, guard: usize, kind: StackKind) -> StackBounds {
        StackBounds { guard, floor: guard + GUARD_BYTES + self.stack_size, kind }
    }

    /// Runs `body` on a new fiber until it ends or parks. Returns whether it has parked.
    ///
    /// # Safety
    /// The fiber is run to its end before `self` moves, or anything that `body` borrows goes (W1).
    #[inline]
    pub unsafe fn start(&self, stack: Stack, body: impl FnOnce()) -> bool {
        let bounds = self.bounds_from(stack::extent(&stack).start, StackKind::Ordinary);
        let main = move |yielder: &Yielder<Suspended>| {
            let fiber = Fiber::new(&self.home, yielder, bounds);
            self.running.set(&fiber);
            // SAFETY: the fiber stays in this frame until it has been removed again.
            self.with_live(|live| unsafe { live.push_back(NonNull::from(&fiber)) });
            abort_on_unwind(body);
            // SAFETY: it was added above.
            self.with_live(|live| unsafe { live.remove(NonNull::from(&fiber)) });
            if fiber.has_suspended.get() {
                yielder.suspend(Suspended::Ending);
            }
        };
        // SAFETY: the caller's promise.
        self.run(unsafe { Coroutine::new(stack, main) })
    }

    /// Runs a fiber that is new or ending. If it parks, its coroutine moves onto its own stack.
    #[inline(never)]
    fn run(&self, mut coroutine: Coroutine<Suspended>) -> bool {
        let outer = self.running.get();
        let suspended = coroutine.resume();
        self.running.set(outer);
        let Some(Suspended::Parked(fiber)) = suspended else {
            self.give_stack(coroutine.into_stack());
            return false;
        };
        // SAFETY: a suspended fiber stays in place until this worker resumes it (W1).
        unsafe { (*fiber.as_ref().parked.get()).write(coroutine) };
        true
    }

    /// Runs `woken` until it parks again or ends. If it is `host`, this only returns true.
    #[inline(always)]
    pub fn resume(&self, woken: Woken, host: Option<&Fiber>) -> bool {
        let fiber = woken.fiber();
        self.running.set(fiber);
        if host.is_some_and(|host| ptr::eq(host, fiber)) {
            return true;
        }
        let coroutine = fiber.parked.get().cast::<Coroutine<Suspended>>();
        // SAFETY: it has suspended, and only this worker touches its coroutine (W1), which is moved
        // out of the fiber's frame before that ends.
        unsafe {
            if let Some(Suspended::Ending) = (*coroutine).resume() {
                self.run(coroutine.read());
            }
        }
        self.running.set(ptr::null());
        false
    }

    /// Suspends `fiber` until its wake, which may have come already. First `host` may resume the
    /// other fibers from this stack; it returns true if the turn of `fiber` came meanwhile.
    ///
    /// # Safety
    /// `fiber` is the running one, and gets exactly one wake for this (W2). There is one host at most.
    #[inline(always)]
    pub unsafe fn park(&self, fiber: &Fiber, wait: &Wait<'_>, host: impl FnOnce() -> bool) {
        // Fetched now, to keep two dependent loads off the path out of the switch.
        let live = &**self.live;
        fiber.show_wait(ptr::from_ref(wait).cast());
        if !host() {
            fiber.has_suspended.set(true);
            // SAFETY: the yielder is at the base of this coroutine, which is the running one.
            unsafe { fiber.yielder.as_ref() }.suspend(Suspended::Parked(fiber.into()));
        }
        // SAFETY: as in `with_live`.
        unsafe { live.own(|_| fiber.wait.store(ptr::null_mut(), Relaxed)) };
    }

    /// Shows `fiber`, which is the running one, as being in `wait` during `f`, which must not unwind.
    pub fn while_blocked(&self, fiber: &Fiber, wait: &Wait<'_>, f: impl FnOnce()) {
        self.with_live(|_| fiber.is_blocked.set(true));
        fiber.show_wait(ptr::from_ref(wait).cast());
        f();
        self.with_live(|_| {
            (fiber.wait.store(ptr::null_mut(), Relaxed), fiber.is_blocked.set(false))
        });
    }

    /// Moves ready fibers to `others` until it meets the one that is blocked, which gives true.
    #[inline]
    pub fn take_own_wake(&self, others: &ReadyList) -> bool {
        std::iter::from_fn(|| self.ready().pop())
            .any(|woken| woken.fiber().is_blocked.get() || (others.push(woken), false).1)
    }

    /// Runs `f` with `activation` on top of `fiber`, which is the running one.
    #[inline(always)]
    pub fn run_as<R>(
        &self,
        fiber: &Fiber,
        activation: &Activation<'_>,
        f: impl FnOnce() -> R,
    ) -> R {
        struct Leave<'a>(&'a Fibers, &'a Fiber, *const ());
        impl Drop for Leave<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.with_live(|_| self.1.top.set(self.2));
            }
        }
        let _leave = Leave(self, fiber, fiber.top.get());
        activation.below.set(fiber.top.get().cast());
        self.with_live(|_| fiber.top.set(ptr::from_ref(activation).cast()));
        f()
    }

    /// Calls `f` on `stack`, as part of the running fiber, and then passes the stack to `give_back`.
    pub fn on_stack(
        &self,
        (stack, kind): (Stack, StackKind),
        give_back: &dyn Fn(Stack),
        f: &mut dyn FnMut(),
    ) {
        struct Borrowed<'a>(Option<Stack>, &'a dyn Fn(Stack));
        impl Drop for Borrowed<'_> {
            fn drop(&mut self) {
                self.0.take().into_iter().for_each(self.1);
            }
        }
        let (guard, mut borrowed) = (stack::extent(&stack).start, Borrowed(None, give_back));
        coroutine::on_stack(borrowed.0.insert(stack), || self.within(guard, kind, f));
    }

    /// Calls `f` on the thread's own stack, as part of the running fiber, unless that is in use.
    pub fn on_thread_stack(&self, f: &mut dyn FnMut()) -> bool {
        let fiber = self.running().expect("a job is running");
        match &self.thread_stack {
            Some(stack) if stack.is_free() => {
                stack.lend(|lowest| self.within(lowest - GUARD_BYTES, StackKind::Thread, f));
            }
            _ if fiber.bounds.get().kind == StackKind::Thread && fiber.can_nest() => f(),
            _ => return false,
        }
        true
    }

    /// Call on a stack that the running fiber has just moved to.
    fn within(&self, guard: usize, kind: StackKind, f: &mut dyn FnMut()) {
        struct Outer<'a>(&'a Fiber, StackBounds);
        impl Drop for Outer<'_> {
            fn drop(&mut self) {
                self.0.bounds.set(self.1);
            }
        }
        let fiber = self.running().expect("a job is running");
        let _outer = Outer(fiber, fiber.bounds.replace(self.bounds_from(guard, kind)));
        f()
    }
}
