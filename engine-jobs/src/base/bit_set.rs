//! A concurrent set of small numbers that hands out the lowest first.

use super::atomic::{Acquire, AtomicU64, Relaxed, SeqCst};

const WORDS_PER_LINE: usize = 8;

#[derive(Default)]
#[repr(align(64))]
struct CacheLine([AtomicU64; WORDS_PER_LINE]);

/// One bit a number, behind a summary with one bit for each word that may be non-empty. The
/// summary comes first, so that a small set is a single cache line.
pub(crate) struct AtomicBitSet {
    lines: Box<[CacheLine]>,
    summary_words: usize,
}

impl AtomicBitSet {
    pub fn new(capacity: usize) -> Self {
        let words = capacity.div_ceil(64);
        let summary_words = words.div_ceil(64);
        // The spare line keeps the next allocation out of the adjacent-line prefetcher's reach.
        let lines = (summary_words + words).div_ceil(WORDS_PER_LINE) + 1;
        Self { lines: (0..lines).map(|_| CacheLine::default()).collect(), summary_words }
    }

    #[inline]
    fn word(&self, index: usize) -> &AtomicU64 {
        &self.lines[index / WORDS_PER_LINE].0[index % WORDS_PER_LINE]
    }

    #[inline]
    fn numbers(&self, group: usize) -> &AtomicU64 {
        self.word(self.summary_words + group)
    }

    #[inline]
    pub fn insert(&self, number: usize) {
        self.numbers(number / 64).fetch_or(1 << (number % 64), SeqCst);
        self.mark(number / 64);
    }

    #[inline]
    fn mark(&self, group: usize) {
        let (summary, bit) = (self.word(group / 64), 1 << (group % 64));
        if summary.load(SeqCst) & bit == 0 {
            summary.fetch_or(bit, SeqCst);
        }
    }

    /// The lowest number, which may be gone by the time it is claimed. It may miss a new one, except
    /// after a fence.
    #[inline]
    pub fn first(&self) -> Option<usize> {
        for index in 0..self.summary_words {
            let mut groups = self.word(index).load(Relaxed);
            while groups != 0 {
                let group = index * 64 + groups.trailing_zeros() as usize;
                match self.numbers(group).load(Relaxed) {
                    0 => groups &= groups - 1,
                    numbers => return Some(group * 64 + numbers.trailing_zeros() as usize),
                }
            }
        }
        None
    }

    #[inline]
    pub fn claim(&self, number: usize) -> bool {
        let bit = 1 << (number % 64);
        let claimed = self.numbers(number / 64).fetch_and(!bit, Acquire) & bit != 0;
        if claimed && number >= 64 {
            self.tidy_below(number / 64);
        }
        claimed
    }

    /// Unmarks empty groups that later searches would only step over. The claimer does this, since
    /// it is awake and will look again: a number that slips in is unmarked for a moment.
    fn tidy_below(&self, group: usize) {
        for index in 0..=group / 64 {
            let mut groups = self.word(index).load(Relaxed);
            while groups != 0 {
                let stale = index * 64 + groups.trailing_zeros() as usize;
                if stale >= group || self.numbers(stale).load(Relaxed) != 0 {
                    return;
                }
                self.word(index).fetch_and(!(1 << (stale % 64)), SeqCst);
                if self.numbers(stale).load(SeqCst) != 0 {
                    self.mark(stale);
                }
                groups &= groups - 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hands_out_each_ticket_once_lowest_first() {
        let set = AtomicBitSet::new(20_000);
        let mut model = std::collections::BTreeSet::new();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            if rng.bool() {
                let number = rng.usize(..20_000);
                model.insert(number);
                set.insert(number);
            } else {
                let first = model.pop_first();
                assert_eq!(set.first(), first);
                assert!(first.is_none_or(|number| set.claim(number) && !set.claim(number)));
            }
        }
    }
}
