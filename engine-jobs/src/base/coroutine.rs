//! Switching stacks: the one place that uses corosensei's coroutines.
#![allow(unsafe_code)]

// Beside the stacks, since it is what a sanitizer keeps for each.
#[path = "stack/shadow.rs"]
mod shadow;

use shadow::Shadow;

use super::stack::Stack;
use super::stack::platform::corosensei;

/// Code running on a stack of its own, which can stop and hand a `Y` to whoever resumed it.
pub(crate) struct Coroutine<Y> {
    inner: corosensei::Coroutine<(), Y, shadow::Remains, Stack>,
    shadow: Shadow,
}

pub(crate) type Yielder<Y> = corosensei::Yielder<(), Y>;

impl<Y> Coroutine<Y> {
    /// # Safety
    /// The coroutine is run to its end before anything that `body` borrows goes away.
    #[inline]
    pub unsafe fn new(stack: Stack, body: impl FnOnce(&Yielder<Y>)) -> Self {
        let main = |yielder: &Yielder<Y>, ()| {
            body(yielder);
            shadow::Remains::of_this_stack()
        };
        // SAFETY: the caller's promise.
        let inner = unsafe { corosensei::Coroutine::with_stack_unchecked(stack, main) };
        Self { inner, shadow: Shadow::new() }
    }

    /// Runs until the next suspension, or to the end, which gives `None`.
    #[inline(always)]
    pub fn resume(&mut self) -> Option<Y> {
        match self.shadow.during(|| self.inner.resume(())) {
            corosensei::CoroutineResult::Yield(value) => Some(value),
            corosensei::CoroutineResult::Return(_remains) => None,
        }
    }

    #[inline]
    pub fn into_stack(self) -> Stack {
        self.inner.into_stack()
    }
}

/// Calls `f` on `stack`. A coroutine may suspend from inside it.
pub(crate) fn on_stack<R>(stack: &mut impl corosensei::stack::Stack, f: impl FnOnce() -> R) -> R {
    corosensei::on_stack(stack, || (f(), shadow::Remains::of_this_stack())).0
}

/// Where the running stack ends. A local's address would not do: a sanitizer moves locals away.
#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let address;
    // SAFETY: it only copies a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, rsp", out(reg) address, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mov {}, sp", out(reg) address, options(nomem, nostack, preserves_flags));
    }
    address
}
