//! A stretch of a loop that should be over before another worker could help, but may turn out long.
//!
//! Its caller runs it in blocks, and before each it stores how far it is going and checks an alarm. One
//! quiet child stands for all the blocks after that. Whoever rescues the child raises the alarm, takes
//! those blocks, and shares them out finely.

use std::cell::Cell;
use std::ops::Range;

use crate::base::alarm::Alarm;
use crate::base::atomic::{AtomicUsize, Relaxed};

/// A block cannot be split once it has started. More of them would keep a light body from vectorising.
const BLOCKS: usize = 16;
const UNSPLIT: usize = usize::MAX;

/// Where the caller's items end and the child's begin.
pub(crate) struct Split {
    /// The end of the block that the caller is in, or about to start.
    reached: AtomicUsize,
    alarm: Alarm,
    /// How many items the child has. Whichever side notices the other first decides that.
    rest: AtomicUsize,
    end: usize,
}

impl Split {
    #[inline]
    pub fn new(items: &Range<usize>) -> Self {
        let (reached, rest) = (AtomicUsize::new(items.start), AtomicUsize::new(UNSPLIT));
        Self { reached, alarm: Alarm::default(), rest, end: items.end }
    }

    #[cold]
    fn propose(&self, at: usize) -> usize {
        let decided = self.rest.compare_exchange(UNSPLIT, self.end - at, Relaxed, Relaxed);
        decided.map_or_else(|rest| self.end - rest, |_| at)
    }

    /// The child's items. Unless it `has_moved`, the caller is not running.
    #[inline]
    pub fn take_rest(&self, has_moved: impl FnOnce() -> bool) -> Range<usize> {
        // Nobody else raises the alarm, so the caller will run that last block.
        if self.reached.load(Relaxed) == self.end {
            return self.end..self.end;
        }
        self.alarm.raise(|_| !has_moved());
        self.propose(self.reached.load(Relaxed))..self.end
    }
}

/// The items that one job is to run, block by block.
pub(crate) struct Blocks<'a> {
    next: Cell<usize>,
    end: usize,
    size: usize,
    split: Option<&'a Split>,
}

impl<'a> Blocks<'a> {
    /// One block, which nobody else can take.
    #[inline]
    pub fn one(items: Range<usize>) -> Self {
        Self { next: Cell::new(items.start), end: items.end, size: items.len(), split: None }
    }

    /// As many of `items` as are on this side of `split`, in blocks of at least `least`.
    #[inline]
    pub fn up_to(split: &'a Split, items: Range<usize>, least: usize) -> Self {
        let size = items.len().div_ceil(BLOCKS).max(least);
        // Whole vectors, where there is enough to round.
        let size = if size > 4 { size.saturating_add(15) & !15 } else { size };
        Self { size, split: Some(split), ..Self::one(items) }
    }

    pub fn is_empty(&self) -> bool {
        self.next.get() == self.end
    }
}

impl Iterator for &Blocks<'_> {
    type Item = Range<usize>;

    #[inline(always)]
    fn next(&mut self) -> Option<Range<usize>> {
        let start = self.next.get();
        let mut end = start + self.size.min(self.end - start);
        (start < end).then_some(())?;
        self.next.set(end);
        if let Some(split) = self.split {
            split.reached.store(end, Relaxed);
            if split.alarm.is_raised() {
                // The child saw this block's end or its start, unless it has yet to look.
                end = split.propose(start);
                self.next.set(self.end);
            }
        }
        Some(start..end).filter(|block| !block.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_comes_too_late_leaves_the_last_block_to_the_caller() {
        let items = usize::MAX - 3..usize::MAX;
        let split = Split::new(&items);
        split.alarm.raise(|_| true);
        assert_eq!(split.propose(items.end), items.end);
        assert_eq!((&Blocks::up_to(&split, items.clone(), 3)).next(), Some(items));
    }
}
