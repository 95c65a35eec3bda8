//! Scratch arenas, for a job and for a frame.

use std::cell::{Cell, Ref, RefCell};

use bumpalo::Bump;

use super::atomic::{AtomicU32, AtomicU64, Relaxed};
use super::threading::Mutex;

/// What is put in frame scratch lasts for this many frames, so that it can cross a pipeline.
pub(crate) const FRAMES_KEPT: u64 = 4;
/// After this many other calls, a pipeline with frames in flight is taken to be abandoned.
const MOST_CALLS_BETWEEN_STEPS: u32 = 256;

/// Counts frames for the sake of their scratch. Only the caller moves it, while no frame's job runs.
#[derive(Default)]
pub(crate) struct ScratchClock {
    frame: AtomicU64,
    calls_to_ignore: AtomicU32,
}

impl ScratchClock {
    pub fn frame(&self) -> u64 {
        self.frame.load(Relaxed)
    }

    pub fn next_frame(&self) {
        self.frame.store(self.frame() + 1, Relaxed);
    }

    /// Each call counts as a frame, unless a pipeline is counting its own steps.
    pub fn note_call(&self) {
        match self.calls_to_ignore.load(Relaxed) {
            0 => self.next_frame(),
            calls => self.calls_to_ignore.store(calls - 1, Relaxed),
        }
    }

    pub fn note_step(&self, has_frames_in_flight: bool) {
        self.calls_to_ignore
            .store(MOST_CALLS_BETWEEN_STEPS * u32::from(has_frames_in_flight), Relaxed);
    }
}

/// One worker's arenas.
pub(crate) struct WorkerArenas {
    /// For the last few frames. Each is emptied when its turn comes round again.
    frames: [(Cell<u64>, RefCell<Bump>); FRAMES_KEPT as usize],
    /// Kept from the last job that borrowed one, so that the next takes no shared lock.
    spare: Cell<Option<Bump>>,
}

impl WorkerArenas {
    pub fn new(frame_bytes: usize) -> Self {
        let frame = |_| (Cell::new(0), Bump::with_capacity(frame_bytes).into());
        Self { frames: std::array::from_fn(frame), spare: Cell::new(None) }
    }

    pub fn borrow(&self, pool: &ArenaPool) -> Bump {
        self.spare.take().unwrap_or_else(|| pool.take())
    }

    pub fn give_back(&self, pool: &ArenaPool, mut arena: Bump) {
        arena.reset();
        arena.set_allocation_limit(None);
        if let Some(other) = self.spare.replace(Some(arena)) {
            pool.arenas.lock().0.push(other);
        }
    }

    pub fn for_frame(&self, frame: u64) -> Ref<'_, Bump> {
        let (filled_in, arena) = &self.frames[(frame % FRAMES_KEPT) as usize];
        if filled_in.replace(frame) != frame {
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
