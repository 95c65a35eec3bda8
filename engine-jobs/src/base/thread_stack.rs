//! The unused part of a thread's own stack. A JVM refuses calls from any other.
//!
//! The worker's loop moves to a stack of ours for the length of a call, so that one job at a time can have
//! all the rest of the thread's.
#![allow(unsafe_code)]

pub(crate) use platform::*;

#[cfg(unix)]
mod platform {
    use std::cell::Cell;
    use std::ops::Range;

    use crate::base::coroutine::{on_stack, stack_pointer};
    use crate::base::stack::platform::corosensei::stack::{self, StackPointer};
    use crate::base::stack::{Stack, StackPool};

    /// Room for our own calls between reading the stack pointer and leaving the stack.
    const MARGIN: usize = 16 << 10;
    /// Observers and hooks run on it too.
    const LOOP_STACK: usize = 512 << 10;

    pub(crate) struct ThreadStack {
        whole: Range<usize>,
        /// It is lent only if this many bytes are left.
        least: usize,
        /// The top of what can be lent now.
        free_below: Cell<Option<usize>>,
        for_loop: Cell<Option<Stack>>,
    }

    struct Rest(Range<usize>);

    // SAFETY: it is part of a thread's stack, which ends in the system's guard, and nothing else uses it.
    unsafe impl stack::Stack for Rest {
        fn base(&self) -> StackPointer {
            StackPointer::new(self.0.end).expect("a stack is never at address zero")
        }

        fn limit(&self) -> StackPointer {
            StackPointer::new(self.0.start).expect("a stack is never at address zero")
        }
    }

    impl ThreadStack {
        /// That of this thread, if the system says where it is.
        pub fn new(least: usize) -> Option<Self> {
            let (whole, for_loop) = (bounds()?, StackPool::new(LOOP_STACK, 1, None).take()?);
            Some(Self {
                whole,
                least,
                free_below: Cell::new(None),
                for_loop: Some(for_loop).into(),
            })
        }

        /// Calls `run`, which must not unwind, so that the stack can be lent meanwhile.
        #[inline]
        pub fn vacate(&self, run: impl FnOnce()) {
            // The caller may be on a fiber of its own.
            let top = stack_pointer().saturating_sub(MARGIN) & !63;
            let has_room = (self.whole.start + self.least..self.whole.end).contains(&top);
            let Some(mut stack) = has_room.then(|| self.for_loop.take()).flatten() else {
                return run();
            };
            self.free_below.set(Some(top));
            on_stack(&mut stack, run);
            self.free_below.set(None);
            self.for_loop.set(Some(stack));
        }

        pub fn size(&self) -> usize {
            self.whole.len()
        }

        pub fn is_free(&self) -> bool {
            self.free_below.get().is_some()
        }

        /// Calls `f` on it, with its lowest address. It must be free.
        pub fn lend<R>(&self, f: impl FnOnce(usize) -> R) -> R {
            struct Loan<'a>(&'a ThreadStack, usize);
            impl Drop for Loan<'_> {
                fn drop(&mut self) {
                    self.0.free_below.set(Some(self.1));
                }
            }
            let loan = Loan(self, self.free_below.take().expect("it is free"));
            on_stack(&mut Rest(self.whole.start..loan.1), || f(self.whole.start))
        }
    }

    fn bounds() -> Option<Range<usize>> {
        cfg_select! {
            any(target_os = "linux", target_os = "android") => {
                let (mut attributes, mut low, mut size) = (std::mem::MaybeUninit::uninit(), std::ptr::null_mut(), 0);
                // SAFETY: the attributes are read only once filled in, and are then destroyed.
                unsafe {
                    (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then_some(())?;
                    let mut guard = 0;
                    libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut size);
                    libc::pthread_attr_getguardsize(attributes.as_ptr(), &mut guard);
                    libc::pthread_attr_destroy(attributes.as_mut_ptr());
                    // Android counts the guard as part of the stack.
                    let guard = if cfg!(target_os = "android") { guard } else { 0 };
                    (size > 0).then(|| low.addr() + guard..low.addr() + size)
                }
            }
            target_vendor = "apple" => {
                // SAFETY: the calls only read the thread's own record.
                let (high, size) = unsafe {
                    let thread = libc::pthread_self();
                    (libc::pthread_get_stackaddr_np(thread).addr(), libc::pthread_get_stacksize_np(thread))
                };
                Some(high - size..high)
            }
            _ => None,
        }
    }
}

/// Windows tells code of each switch of stacks, and gives its main thread only 1 MiB.
#[cfg(not(unix))]
mod platform {
    pub(crate) enum ThreadStack {}

    impl ThreadStack {
        pub fn new(_least: usize) -> Option<Self> {
            None
        }

        pub fn vacate(&self, _run: impl FnOnce()) {
            match *self {}
        }

        pub fn size(&self) -> usize {
            match *self {}
        }

        pub fn is_free(&self) -> bool {
            match *self {}
        }

        pub fn lend<R>(&self, _f: impl FnOnce(usize) -> R) -> R {
            match *self {}
        }
    }
}
