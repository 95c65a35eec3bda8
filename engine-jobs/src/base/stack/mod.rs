//! Pools of guarded stacks.

// `Cargo.toml` lists the same targets.
#[cfg_attr(all(unix, any(target_arch = "x86_64", target_arch = "aarch64")), path = "unix.rs")]
#[cfg_attr(all(windows, target_arch = "x86_64"), path = "windows.rs")]
pub(super) mod platform;

use std::collections::HashSet;
use std::io;
use std::ops::Range;

use platform::Source;

use super::threading::Mutex;

// Not re-exported, or on an unsupported target each import of them would add an error.
pub(crate) type Stack = platform::Stack;
pub(crate) const GUARD_BYTES: usize = platform::GUARD_BYTES;

/// Memory that a host hands over for good.
pub(crate) type HostMemory = &'static mut [std::mem::MaybeUninit<u8>];

/// The most stacks mapped in one step of growth.
const MOST_AT_ONCE: usize = 32;
const KEPT_WHEN_TRIMMED: usize = 256;

/// A stack's addresses, from `GUARD_BYTES` below the lowest that can be used.
#[inline]
pub(crate) fn extent(stack: &Stack) -> Range<usize> {
    platform::extent(stack)
}

struct Shelf {
    free: Vec<Stack>,
    all: Vec<Range<usize>>,
    peak_out: usize,
    /// The fewest that have been free since the pool was last trimmed.
    unused: usize,
    /// The deepest that a stack had been when it was trimmed away.
    peak_depth: Option<usize>,
    refusal: Option<i32>,
    // Last, since it owns the memory.
    source: Source,
}

pub(crate) struct StackPool {
    shelf: Mutex<Shelf>,
    /// Usable bytes in each stack.
    size: usize,
    limit: usize,
}

impl StackPool {
    pub fn new(size: usize, limit: usize, memory: Option<HostMemory>) -> Self {
        // Reserved now so that growing calls the kernel but never the allocator.
        let (free, all) = (Vec::with_capacity(limit), Vec::with_capacity(limit));
        let ((peak_out, unused, peak_depth, refusal), source) =
            (Default::default(), Source::new(memory));
        let shelf = Shelf { free, all, peak_out, unused, peak_depth, refusal, source };
        Self { shelf: Mutex::new(shelf), size, limit }
    }

    /// Makes sure that `count` stacks exist, or as many as the limit allows.
    pub fn reserve(&self, count: usize) -> io::Result<()> {
        self.shelf.lock().grow(self.size, count.min(self.limit))
    }

    /// `None` at the limit, or when the system has no more to give.
    pub fn take(&self) -> Option<Stack> {
        self.take_within(self.limit)
    }

    /// The last resort of a worker that has no wait left to fail.
    pub fn take_past_limit(&self) -> Option<Stack> {
        self.take_within(usize::MAX)
    }

    fn take_within(&self, limit: usize) -> Option<Stack> {
        let mut shelf = self.shelf.lock();
        if shelf.free.is_empty() {
            let have = shelf.all.len();
            let wanted = have + have.clamp(1, MOST_AT_ONCE);
            let grown = shelf.grow(self.size, wanted.min(limit));
            shelf.refusal = grown.err().and_then(|error| error.raw_os_error());
        }
        let stack = shelf.free.pop()?;
        shelf.peak_out = shelf.peak_out.max(shelf.all.len() - shelf.free.len());
        shelf.unused = shelf.unused.min(shelf.free.len());
        Some(stack)
    }

    /// Takes out the stacks, beyond a few, that have been free since the last call. Pass each to
    /// [`Self::unmap`].
    pub fn trim(&self) -> Vec<Stack> {
        let mut shelf = self.shelf.lock();
        let surplus = shelf.unused.saturating_sub(KEPT_WHEN_TRIMMED);
        let taken: Vec<_> = shelf.free.drain(..surplus).collect();
        shelf.unused = shelf.free.len();
        drop(shelf);
        let gone: HashSet<_> = taken.iter().map(extent).collect();
        if !gone.is_empty() {
            self.shelf.lock().all.retain(|stack| !gone.contains(stack));
        }
        taken
    }

    pub fn unmap(&self, stack: Stack) {
        let depth = platform::depth(extent(&stack));
        drop(stack);
        let peak = &mut self.shelf.lock().peak_depth;
        *peak = depth.max(*peak);
    }

    pub fn give(&self, stack: Stack) {
        self.shelf.lock().free.push(stack);
    }

    /// Why the pool last stopped short of its limit, and at how many stacks.
    pub fn refusal(&self) -> Option<(usize, io::Error)> {
        let shelf = self.shelf.lock();
        shelf.refusal.map(|code| (shelf.all.len(), io::Error::from_raw_os_error(code)))
    }

    pub fn peak_out(&self) -> usize {
        self.shelf.lock().peak_out
    }

    /// How deep any stack has ever been, in whole pages, where the OS can tell.
    pub fn peak_depth(&self) -> Option<usize> {
        let shelf = self.shelf.lock();
        let (all, peak) = (shelf.all.clone(), shelf.peak_depth);
        drop(shelf);
        all.into_iter().map(platform::depth).fold(peak, Ord::max)
    }
}

impl Shelf {
    fn grow(&mut self, size: usize, count: usize) -> io::Result<()> {
        while self.all.len() < count {
            let stack = self.source.make(size, self.all.len())?;
            self.all.push(extent(&stack));
            self.free.push(stack);
        }
        Ok(())
    }
}
