//! Storage for spawned jobs until they start, and for futures until they end.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use bumpalo::Bump;

use super::atomic::{AtomicBool, Relaxed};
use super::threading::{Mutex, MutexGuard};

/// The size of one slot. A larger job takes a block of several.
pub(crate) const SLOT_BYTES: usize = 128;
/// A growing pool starts with this many. Untouched slots cost only address space, so this is
/// cheap headroom against a schedule that queues more jobs than any before it.
const FIRST_SLOTS: usize = 1 << 17;
const FIRST_WAKERS: usize = 1 << 12;
const MOST_CACHED: usize = 64;

/// How many other blocks' addresses fit in a slot, beside a link and a count.
const PASSENGERS: usize = SLOT_BYTES / size_of::<usize>() - 2;

/// A free block that lists others. Another core may have used them last, and this way taking many
/// costs one cache miss rather than a chain of them.
struct Carrier {
    next: Option<NonNull<Carrier>>,
    len: usize,
    passengers: [MaybeUninit<NonNull<u8>>; PASSENGERS],
}

#[derive(Default)]
struct FreeList(Cell<Option<NonNull<Carrier>>>);

// SAFETY: the list owns its blocks, which hold no values.
unsafe impl Send for FreeList {}

impl FreeList {
    fn each<const N: usize>() -> [Self; N] {
        std::array::from_fn(|_| Self::default())
    }

    /// # Safety
    /// `block` came from the pool and is no longer used.
    #[inline]
    unsafe fn push(&self, block: NonNull<u8>) {
        // SAFETY: the carriers are the list's, and any block has room to be one.
        unsafe {
            if let Some(first) = self.0.get().map(|mut first| first.as_mut())
                && let Some(place) = first.passengers.get_mut(first.len)
            {
                place.write(block);
                first.len += 1;
            } else {
                let (next, passengers) =
                    (self.0.replace(Some(block.cast())), [MaybeUninit::uninit(); _]);
                block.cast().write(Carrier { next, len: 0, passengers });
            }
        }
    }

    #[inline]
    fn pop(&self) -> Option<NonNull<u8>> {
        let mut block = self.0.get()?;
        // SAFETY: the carrier is the list's, and `push` wrote its first `len` passengers.
        unsafe {
            let first = block.as_mut();
            if first.len == 0 {
                self.0.set(first.next);
                return Some(block.cast());
            }
            first.len -= 1;
            Some(first.passengers[first.len].assume_init())
        }
    }
}

/// Up to this many slots, each size is a class. Larger or over-aligned blocks are a power of two
/// long, and aligned to that.
const EXACT_CLASSES: u8 = 16;
/// Workers keep spare blocks of the classes below this.
const CACHED_CLASSES: usize = 5;

/// A size of block.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Class(u8);

impl Class {
    /// One slot for the waker of a future that is not a child. These do not count as job storage.
    pub const WAKER: Self = Self(0);

    #[inline]
    pub const fn of<T>() -> Self {
        const { assert!(size_of::<T>() > 0) };
        let slots = size_of::<T>().div_ceil(SLOT_BYTES);
        Self(match slots <= EXACT_CLASSES as usize && align_of::<T>() <= SLOT_BYTES {
            true => slots as u8,
            false => EXACT_CLASSES + slots.next_power_of_two().ilog2() as u8,
        })
    }

    fn index(self) -> usize {
        self.0.into()
    }

    pub fn layout(self) -> Layout {
        let (size, align) = match self.0.saturating_sub(EXACT_CLASSES) {
            0 => (self.index().max(1) * SLOT_BYTES, SLOT_BYTES),
            power => (SLOT_BYTES << power, SLOT_BYTES << power),
        };
        Layout::from_size_align(size, align).expect("no value fills half the address space")
    }
}

struct Depot {
    memory: Bump,
    free: [FreeList; 40],
    /// In slots.
    carved: usize,
    peak: usize,
    limit: usize,
    reserved: usize,
    blocks_out: usize,
    /// The most blocks that have been out since the pool was last trimmed.
    recently_out: usize,
}

impl Depot {
    fn new(limit: usize, reserved: usize, fixed: bool) -> Option<Self> {
        // Twice over, since aligning blocks of mixed sizes can waste up to half.
        let memory = Bump::try_with_capacity(2 * reserved * SLOT_BYTES).ok()?;
        memory.set_allocation_limit(fixed.then(|| memory.allocated_bytes()));
        let (free, [carved, peak, blocks_out, recently_out]) = (FreeList::each(), [0; 4]);
        Some(Self { memory, free, carved, peak, limit, reserved, blocks_out, recently_out })
    }

    fn take(&mut self, class: Class) -> Option<NonNull<u8>> {
        let block = self.free.get(class.index())?.pop().or_else(|| self.carve(class))?;
        self.blocks_out += 1;
        self.recently_out = self.recently_out.max(self.blocks_out);
        Some(block)
    }

    fn carve(&mut self, class: Class) -> Option<NonNull<u8>> {
        if self.blocks_out == 0 && self.carved > 0 {
            // All of it is free, but in other sizes.
            (self.free, self.carved) = (FreeList::each(), 0);
            self.memory.reset();
        }
        let layout = class.layout();
        let carved = Some(self.carved + layout.size() / SLOT_BYTES).filter(|&n| n <= self.limit)?;
        let block = self.memory.try_alloc_layout(layout).ok()?;
        (self.carved, self.peak) = (carved, self.peak.max(carved));
        Some(block)
    }

    /// # Safety
    /// `block` was taken from here with this class, and is no longer used.
    unsafe fn give(&mut self, class: Class, block: NonNull<u8>) {
        self.blocks_out -= 1;
        // SAFETY: the caller's promise.
        unsafe { self.free[class.index()].push(block) };
    }

    fn has_grown(&self) -> bool {
        self.memory.allocated_bytes() > 3 * self.reserved * SLOT_BYTES
    }
}

/// Wakers, single slots and larger blocks come from separate depots, so that a burst of one kind
/// cannot use up the room for another for good.
pub(crate) struct SlotPool {
    depots: [Mutex<Depot>; 3],
    fixed: bool,
    /// Set while it waits to give memory back, which blocks in the workers' caches would prevent.
    wants_blocks_back: AtomicBool,
}

impl SlotPool {
    /// `None` if the memory is not to be had.
    pub fn new(jobs: usize, wakers: usize, fixed: bool) -> Option<Self> {
        let depot = |limit: usize, first| {
            Depot::new(limit, if fixed { limit } else { limit.min(first) }, fixed).map(Mutex::new)
        };
        let depots =
            [depot(wakers, FIRST_WAKERS)?, depot(jobs, FIRST_SLOTS)?, depot(jobs, FIRST_SLOTS)?];
        Some(Self { depots, fixed, wants_blocks_back: AtomicBool::new(false) })
    }

    fn depot(&self, class: Class) -> MutexGuard<'_, Depot> {
        self.depots[class.index().min(2)].lock()
    }

    pub fn take(&self, class: Class) -> Option<NonNull<u8>> {
        self.depot(class).take(class)
    }

    /// # Safety
    /// `block` was taken from this pool with this class, through any cache, and is no longer used.
    pub unsafe fn give(&self, class: Class, block: NonNull<u8>) {
        // SAFETY: the caller's promise.
        unsafe { self.depot(class).give(class, block) };
    }

    /// The most slots that either depot for jobs has ever set aside.
    pub fn peak(&self) -> usize {
        self.depots[1..].iter().map(|depot| depot.lock().peak).fold(0, Ord::max)
    }

    /// Frees what a depot has grown by, if none of it is in use and little has been since the last call.
    pub fn trim(&self) {
        for depot in &self.depots {
            let mut depot = depot.lock();
            let is_little_used = std::mem::take(&mut depot.recently_out) < depot.carved / 64;
            if depot.has_grown()
                && is_little_used
                && depot.blocks_out == 0
                && let Some(new) = Depot::new(depot.limit, depot.reserved, false)
            {
                let new = Depot { peak: depot.peak, ..new };
                let _freed_after_unlocking = std::mem::replace(&mut *depot, new);
                drop(depot);
            }
        }
        let has_grown = self.depots.iter().any(|depot| depot.lock().has_grown());
        self.wants_blocks_back.store(has_grown, Relaxed);
    }
}

/// One worker's spare blocks.
pub(crate) struct SlotCache {
    classes: [(FreeList, Cell<usize>); CACHED_CLASSES],
    capacities: [usize; CACHED_CLASSES],
    pool: Arc<SlotPool>,
}

impl SlotCache {
    pub fn new(pool: Arc<SlotPool>, workers: usize) -> Self {
        // Under a tight limit, a block idling in one cache would be missed elsewhere.
        let capacity = |class| match class > 1 && pool.fixed {
            true => 0,
            false => (pool.depot(Class(class as u8)).limit / (64 * workers)).min(MOST_CACHED),
        };
        Self { classes: Default::default(), capacities: std::array::from_fn(capacity), pool }
    }

    pub fn pool(&self) -> &Arc<SlotPool> {
        &self.pool
    }

    /// A block, unless the pool is at its limit.
    #[inline]
    pub fn take(&self, class: Class) -> Option<NonNull<u8>> {
        if let Some((free, len)) = self.classes.get(class.index())
            && let Some(block) = free.pop()
        {
            len.set(len.get() - 1);
            return Some(block);
        }
        self.take_from_pool(class)
    }

    #[cold]
    fn take_from_pool(&self, class: Class) -> Option<NonNull<u8>> {
        let Some((free, len)) = self.classes.get(class.index()) else {
            return self.pool.take(class);
        };
        let mut depot = self.pool.depot(class);
        let block = depot.take(class)?;
        while len.get() < self.capacities[class.index()] / 2
            && let Some(spare) = depot.take(class)
        {
            // SAFETY: fresh from the pool.
            unsafe { free.push(spare) };
            len.set(len.get() + 1);
        }
        if depot.has_grown() {
            self.pool.wants_blocks_back.store(true, Relaxed);
        }
        Some(block)
    }

    /// # Safety
    /// As for [`SlotPool::give`].
    #[inline]
    pub unsafe fn give(&self, class: Class, block: NonNull<u8>) {
        // SAFETY: the caller's promise.
        unsafe {
            let Some((free, len)) = self.classes.get(class.index()) else {
                return self.pool.give(class, block);
            };
            free.push(block);
            len.set(len.get() + 1);
            if len.get() > self.capacities[class.index()] {
                self.shrink(class, len.get() / 2);
            }
        }
    }

    #[cold]
    fn shrink(&self, class: Class, kept: usize) {
        let ((free, len), mut depot) = (&self.classes[class.index()], self.pool.depot(class));
        while len.get() > kept
            && let Some(spare) = free.pop()
        {
            // SAFETY: it was free here.
            unsafe { depot.give(class, spare) };
            len.set(len.get() - 1);
        }
    }

    /// Call when the worker is about to rest.
    #[inline]
    pub fn empty_if_asked(&self) {
        if self.pool.wants_blocks_back.load(Relaxed) {
            (0..CACHED_CLASSES as u8).for_each(|class| self.shrink(Class(class), 0));
        }
    }
}
