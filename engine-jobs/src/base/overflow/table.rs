//! Where the handler finds what the faulting thread is running.

use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
use std::{fmt, iter, process};

use super::Explain;
use super::platform::this_thread;

pub(super) type Entry = Rc<dyn Explain>;

const FREE: usize = 0;

/// A thread has one for each system that it works for.
pub(super) struct Slot {
    thread: AtomicUsize,
    /// A forked child's new threads can get the ids of those that were left behind.
    process: AtomicU32,
    entry: AtomicPtr<Entry>,
}

/// Never freed, since a handler may be reading it. Few processes need more than the static one.
struct Chunk {
    slots: [Slot; 256],
    next: OnceLock<Box<Chunk>>,
}

static FIRST: Chunk = Chunk::new();

impl Chunk {
    const fn new() -> Self {
        Self { slots: [const { Slot::new() }; _], next: OnceLock::new() }
    }
}

impl Slot {
    const fn new() -> Self {
        let (thread, process) = (AtomicUsize::new(FREE), AtomicU32::new(0));
        Self { thread, process, entry: AtomicPtr::new(ptr::null_mut()) }
    }

    /// # Safety
    /// `entry` must stay valid until this thread has called `free`.
    pub unsafe fn take(entry: NonNull<Entry>) -> &'static Self {
        let claim = |slot: &&Self| {
            slot.thread.compare_exchange(FREE, this_thread(), Acquire, Relaxed).is_ok()
        };
        let mut chunk = &FIRST;
        let slot = loop {
            match chunk.slots.iter().find(claim) {
                Some(slot) => break slot,
                None => chunk = chunk.next.get_or_init(|| Box::new(Chunk::new())),
            }
        };
        slot.process.store(process::id(), Relaxed);
        slot.entry.store(entry.as_ptr(), Release);
        slot
    }

    pub fn free(&self) {
        self.entry.store(ptr::null_mut(), Relaxed);
        self.thread.store(FREE, Release);
    }
}

/// Asks each of this thread's entries, until one knows `address`.
pub(super) fn explain(address: usize, out: &mut dyn fmt::Write) -> bool {
    let thread = this_thread();
    // `OnceLock::get` never blocks.
    iter::successors(Some(&FIRST), |chunk| chunk.next.get().map(|next| &**next))
        .flat_map(|chunk| &chunk.slots)
        .filter(|slot| slot.thread.load(Relaxed) == thread)
        .filter(|slot| slot.process.load(Relaxed) == process::id())
        // SAFETY: only this thread frees the entry, and it empties the slot first.
        .filter_map(|slot| unsafe { slot.entry.load(Acquire).as_ref() })
        .any(|entry| entry.explain(address, out))
}
