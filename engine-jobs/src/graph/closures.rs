//! The jobs' closures, side by side in an arena, with their types erased.
#![allow(unsafe_code)]

use bumpalo::Bump;

use crate::base::error::Error;
use crate::context::Cx;

/// A job's failure. It is written through a reference, so that a small job can end in a tail call.
pub(super) type Failure = Option<Box<Error>>;

#[derive(Clone, Copy)]
pub(super) struct Call {
    function: unsafe fn(*mut u8, &Cx, *mut u8, &mut Failure),
    closure: *mut u8,
}

impl Call {
    /// # Safety
    /// The closure is alive and not running, this thread is one that it may run on, and `state` is
    /// the frame's, with the job's fields free for it (G1).
    #[inline]
    pub unsafe fn run(self, cx: &Cx, state: *mut u8, failure: &mut Failure) {
        // SAFETY: the caller's promise.
        unsafe { (self.function)(self.closure, cx, state, failure) }
    }
}

#[derive(Default)]
pub(super) struct Closures {
    pub calls: Vec<Call>,
    destructors: Vec<(unsafe fn(*mut u8), *mut u8)>,
    arena: Bump,
}

impl Closures {
    /// # Safety
    /// `self` is cleared or dropped while what `closure` borrows is still alive.
    #[inline]
    pub unsafe fn push<F: FnMut(&Cx, *mut u8) -> Failure>(&mut self, closure: F) {
        let closure = std::ptr::from_mut(self.arena.alloc(closure)).cast::<u8>();
        let function = |f: *mut u8, cx: &Cx, state, failure: &mut Failure| {
            // SAFETY: `Call::run` passes the pointer made above, on its caller's terms.
            if let failed @ Some(_) = unsafe { (*f.cast::<F>())(cx, state) } {
                *failure = failed;
            }
        };
        self.calls.push(Call { function, closure });
        if std::mem::needs_drop::<F>() {
            // SAFETY: `clear` passes the pointer made above, once.
            self.destructors.push((|f| unsafe { f.cast::<F>().drop_in_place() }, closure));
        }
    }

    /// Drops the closures and keeps the memory.
    pub fn clear(&mut self) {
        self.calls.clear();
        while let Some((destructor, closure)) = self.destructors.pop() {
            // SAFETY: the pair was made together, and has just left the list.
            unsafe { destructor(closure) };
        }
        self.arena.reset();
    }
}

impl Drop for Closures {
    fn drop(&mut self) {
        self.clear();
    }
}
