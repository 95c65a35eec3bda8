//! Scratch arenas, for a job and for a frame.

use std::cell::{Cell, Ref, RefCell};

use bumpalo::Bump;
use parking_lot::Mutex;

/// What is put in frame scratch lasts for this many calls, so that it can cross a pipeline.
pub(crate) const CALLS_KEPT: u64 = 4;

/// One worker's arenas for the last few calls. Each is emptied when its turn comes round again.
pub(crate) struct FrameArenas([(Cell<u64>, RefCell<Bump>); CALLS_KEPT as usize]);

impl FrameArenas {
    pub fn new(bytes: usize) -> Self {
        Self(std::array::from_fn(|_| (Cell::new(0), Bump::with_capacity(bytes).into())))
    }

    pub fn for_call(&self, call: u64) -> Ref<'_, Bump> {
        let (filled_in, arena) = &self.0[(call % CALLS_KEPT) as usize];
        if filled_in.replace(call) != call {
            arena.borrow_mut().reset();
        }
        arena.borrow()
    }
}

/// Arenas that jobs borrow. Memory that is never touched costs only address space.
pub(crate) struct ArenaPool {
    /// The free ones, and how many there are in all.
    arenas: Mutex<(Vec<Bump>, usize)>,
    bytes: usize,
}

impl ArenaPool {
    pub fn new(bytes: usize, count: usize) -> Self {
        let free = (0..count).map(|_| Bump::with_capacity(bytes)).collect();
        Self { arenas: Mutex::new((free, count)), bytes }
    }

    pub fn take(&self) -> Bump {
        let (free, count) = &mut *self.arenas.lock();
        free.pop().unwrap_or_else(|| {
            // Doubling leaves room for a schedule that needs a few more than any before it.
            free.reserve(2 * *count);
            free.extend((1..*count).map(|_| Bump::with_capacity(self.bytes)));
            *count *= 2;
            Bump::with_capacity(self.bytes)
        })
    }

    pub fn give(&self, mut arena: Bump) {
        arena.reset();
        self.arenas.lock().0.push(arena);
    }
}
