//! Switching stacks: the one place that uses corosensei's coroutines.
#![allow(unsafe_code)]

use corosensei::CoroutineResult;

use super::stack::Stack;

/// Code running on a stack of its own, which can stop and hand a `Y` to whoever resumed it.
pub(crate) struct Coroutine<Y>(corosensei::Coroutine<(), Y, (), Stack>);

pub(crate) type Yielder<Y> = corosensei::Yielder<(), Y>;

impl<Y> Coroutine<Y> {
    /// # Safety
    /// The coroutine is run to its end before anything that `body` borrows goes away.
    #[inline]
    pub unsafe fn new(stack: Stack, body: impl FnOnce(&Yielder<Y>)) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe {
            corosensei::Coroutine::with_stack_unchecked(stack, |yielder, ()| body(yielder))
        })
    }

    /// Runs until the next suspension, or to the end, which gives `None`.
    #[inline(always)]
    pub fn resume(&mut self) -> Option<Y> {
        match self.0.resume(()) {
            CoroutineResult::Yield(value) => Some(value),
            CoroutineResult::Return(()) => None,
        }
    }

    #[inline]
    pub fn into_stack(self) -> Stack {
        self.0.into_stack()
    }
}

/// Calls `f` on `stack`. A coroutine may suspend from inside it.
pub(crate) fn on_stack<R>(stack: &mut Stack, f: impl FnOnce() -> R) -> R {
    corosensei::on_stack(stack, f)
}

/// About where the running stack ends.
#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let marker = std::mem::MaybeUninit::<u8>::uninit();
    marker.as_ptr().addr()
}
