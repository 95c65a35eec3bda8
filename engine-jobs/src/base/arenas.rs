//! Scratch arenas that jobs borrow.

use std::cell::Cell;

use bumpalo::Bump;

use super::threading::Mutex;

/// A worker keeps the arena of its last job that borrowed one, so that the next takes no shared lock.
#[derive(Default)]
pub(crate) struct SpareArena(Cell<Option<Bump>>);

impl SpareArena {
    pub fn borrow(&self, pool: &ArenaPool) -> Bump {
        self.0.take().unwrap_or_else(|| pool.take())
    }

    pub fn give_back(&self, pool: &ArenaPool, mut arena: Bump) {
        arena.reset();
        arena.set_allocation_limit(None);
        if let Some(other) = self.0.replace(Some(arena)) {
            pool.arenas.lock().0.push(other);
        }
    }
}

/// Memory that is never touched costs only address space.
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

    fn take(&self) -> Bump {
        let (free, count) = &mut *self.arenas.lock();
        free.pop().unwrap_or_else(|| {
            // Doubling leaves room for a schedule that needs a few more than any before it.
            free.reserve(2 * *count);
            free.extend((1..*count).map(|_| Bump::with_capacity(self.bytes)));
            *count *= 2;
            Bump::with_capacity(self.bytes)
        })
    }
}
