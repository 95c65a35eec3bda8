//! One thread's latest events, which another thread can copy while it goes on writing.

use std::collections::{HashMap, VecDeque};
use std::fmt::Write;
use std::panic::Location;

use parking_lot::Mutex;

use crate::base::atomic::{Acquire, AtomicU64, Relaxed, Release, fence};
use crate::base::name::JobName;

/// Past this many, the oldest background jobs lose their names.
const NAMES_KEPT: usize = 1024;
/// A copy can pause after this many entries, some tens of microseconds' worth, until newer ones have
/// filled one part in this many of the ring.
const ENTRIES_AT_A_TIME: u64 = 2048;
const SHARE_TO_HURRY: usize = 16;

/// What happened, and what the entry's `values` are.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// The node.
    NodeStarted,
    /// The parent, and the slot or zero.
    ChildStarted,
    /// The graph and the node that the next child is.
    NestedJob,
    BackgroundStarted,
    EnterStarted,
    /// Whether it is pending.
    Ended,
    /// An index into `Texts::waits`.
    Suspended,
    Resumed,
    /// The slot, the waiter and the node. Their `job` is the one that did it.
    ChildReady,
    WaiterReady,
    NodeReady,
    /// The victim.
    Stole,
    /// The loop's id, and its number of items.
    LoopStarted,
    LoopEnded,
    /// The loop's id, and the first item.
    PartStarted,
    /// The item after the last.
    PartEnded,
    /// The thread's time on a core so far, and how often it has blocked, or else `u64::MAX`.
    Usage,
}

const KINDS: [Kind; 17] = {
    use Kind::*;
    [
        NodeStarted,
        ChildStarted,
        NestedJob,
        BackgroundStarted,
        EnterStarted,
        Ended,
        Suspended,
        Resumed,
        ChildReady,
        WaiterReady,
        NodeReady,
        Stole,
        LoopStarted,
        LoopEnded,
        PartStarted,
        PartEnded,
        Usage,
    ]
};

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub ticks: u64,
    pub kind: Kind,
    /// A run's id, or zero.
    pub job: u64,
    pub values: [u64; 2],
}

/// What does not fit in an entry.
#[derive(Clone)]
pub(super) struct Texts {
    /// The labels of waits, each ended by a NUL. They are copies, since a site may be in a library that gets unloaded.
    pub waits: String,
    by_address: HashMap<[usize; 4], u64>,
    pub names: VecDeque<(u64, JobName)>,
}

#[derive(Default)]
#[repr(align(32))]
struct Slot([AtomicU64; 4]);

/// Only one thread at a time pushes.
pub(super) struct Ring {
    slots: Box<[Slot]>,
    pushed: AtomicU64,
    /// When its thread's usage was last noted.
    pub sampled_at: AtomicU64,
    texts: Mutex<Texts>,
}

/// A ring's entries between two times.
pub(super) struct Excerpt {
    pub entries: Vec<Entry>,
    /// If earlier ones were overwritten, the time from which none is missing.
    pub whole_from: Option<u64>,
    pub texts: Texts,
}

impl Ring {
    pub fn new(bytes: usize) -> Self {
        let slots = 1 << (bytes / size_of::<Slot>()).max(64).ilog2();
        // Not zero, so that every page is mapped now, and not in a frame.
        let slots = (0..slots).map(|_| Slot([1, 0, 0, 0].map(AtomicU64::new))).collect();
        let (waits, by_address) = (String::with_capacity(32 << 10), HashMap::with_capacity(256));
        let texts = Texts { waits, by_address, names: VecDeque::with_capacity(NAMES_KEPT) };
        Self {
            slots,
            pushed: AtomicU64::new(0),
            sampled_at: AtomicU64::new(0),
            texts: Mutex::new(texts),
        }
    }

    #[inline]
    fn slot(&self, index: u64) -> &[AtomicU64; 4] {
        &self.slots[index as usize & (self.slots.len() - 1)].0
    }

    #[inline]
    pub fn push(&self, Entry { ticks, kind, job, values: [first, second] }: Entry) {
        let index = self.pushed.load(Relaxed);
        // A reader that sees any of the new words also sees that the slot was due for them.
        fence(Release);
        let words = [ticks, job << 8 | kind as u64, first, second];
        self.slot(index).iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
        self.pushed.store(index + 1, Release);
    }

    /// The time of the newest entry, for the thread that pushes.
    #[inline]
    pub fn last_ticks(&self) -> u64 {
        self.slot(self.pushed.load(Relaxed).wrapping_sub(1))[0].load(Relaxed)
    }

    fn read(&self, index: u64) -> Entry {
        let [ticks, tagged, first, second] = self.slot(index).each_ref().map(|w| w.load(Relaxed));
        Entry {
            ticks,
            kind: KINDS[tagged as u8 as usize],
            job: tagged >> 8,
            values: [first, second],
        }
    }

    pub fn index_of_wait(&self, awaited: &str, location: Option<&Location<'_>>) -> u64 {
        let Texts { waits, by_address, .. } = &mut *self.texts.lock();
        let place = |it: &Location<'_>| {
            [std::ptr::from_ref(it).addr(), it.line() as usize, it.column() as usize]
        };
        let ([address, line, column], next) =
            (location.map_or([0; 3], place), by_address.len() as u64);
        *by_address.entry([awaited.as_ptr().addr(), address, line, column]).or_insert_with(|| {
            waits.push_str(awaited);
            location.inspect(|location| _ = write!(waits, " at {location}"));
            waits.push('\0');
            next
        })
    }

    pub fn keep_name(&self, job: u64, name: &JobName) {
        let names = &mut self.texts.lock().names;
        if names.len() == NAMES_KEPT {
            names.pop_front();
        }
        names.push_back((job, name.clone()));
    }

    /// The oldest entry that no push has begun to overwrite.
    fn oldest(&self) -> u64 {
        (self.pushed.load(Acquire) + 1).saturating_sub(self.slots.len() as u64)
    }

    pub fn copy(&self, start: u64, end: u64, pause: impl Fn()) -> Excerpt {
        let pushed = self.pushed.load(Acquire);
        let (mut entries, mut reached) = (Vec::new(), pushed);
        while reached > self.oldest() {
            let entry = self.read(reached - 1);
            fence(Acquire);
            if reached <= self.oldest() {
                break;
            }
            reached = if entry.ticks < start { 0 } else { reached - 1 };
            entries.push(entry);
            if reached.is_multiple_of(ENTRIES_AT_A_TIME) {
                let newer = entries.partition_point(|entry| entry.ticks > end)
                    + (self.pushed.load(Relaxed) - pushed) as usize;
                (newer < self.slots.len() / SHARE_TO_HURRY).then(&pause);
            }
        }
        let whole_from = (reached > 0).then(|| entries.last().map_or(u64::MAX, |e| e.ticks + 1));
        entries.retain(|entry| (start..=end).contains(&entry.ticks));
        entries.reverse();
        Excerpt { entries, whole_from, texts: self.texts.lock().clone() }
    }
}
