//! A parallel quicksort, with the standard library's sort for the short parts.
//!
//! Every cut depends on the items alone, never on the workers or the clock. That is what leaves
//! equal items in the same order each time.

use std::array;
use std::cmp::Ordering;

use crate::context::Cx;

/// Fewer items than this are sorted before another worker could help.
const SHORTEST_LEAF: usize = 512;
const LEAVES: usize = 128;
/// As `SHORTEST_LEAF`, for a single pass over the items.
const SHORTEST_PASS: usize = 32_768;
/// Each halving of a partition moves some items again, so only the first few are shared.
const PASSES: usize = 8;
const SAMPLES: usize = 15;
/// One bit an item.
const BLOCK: usize = u64::BITS as usize;

struct Sort<F> {
    compare: F,
    /// The most items that one job sorts.
    leaf: usize,
    /// The most items that one job partitions.
    pass: usize,
}

impl<F: Sync> Sort<F> {
    /// No item is less than `floor`. After `cuts` more, the pivots have been so bad that the
    /// standard sort takes over, which keeps the whole within O(n log n).
    fn sort<T: Send + Sync>(&self, cx: &Cx, items: &mut [T], floor: Option<&T>, cuts: u32)
    where
        F: Fn(&T, &T) -> Ordering,
    {
        let compare = &self.compare;
        if items.len() <= self.leaf || cuts == 0 {
            return items.sort_unstable_by(compare);
        }
        if all_neighbours(cx, items, &|a, b| compare(b, a).is_ge()) {
            return;
        }
        let (median, equals_go_left) = choose_pivot(items, compare);
        items.swap(0, median);
        let (pivot, rest) = items.split_first_mut().expect("it is longer than a leaf");
        let pivot = &*pivot;
        let is_least = floor.is_some_and(|floor| compare(floor, pivot).is_ge());
        let in_left = match is_least || equals_go_left {
            true => self.partition(cx, rest, &|item| compare(pivot, item).is_ge()),
            false => self.partition(cx, rest, &|item| compare(item, pivot).is_lt()),
        };
        items.swap(0, in_left);
        let (left, rest) = items.split_at_mut(in_left);
        let (pivot, right) = rest.split_first_mut().expect("the pivot is there");
        let mut right = |cx: &Cx| self.sort(cx, right, Some(pivot), cuts - 1);
        match is_least {
            // All on the left equal the pivot.
            true => right(cx),
            false => _ = cx.join(|cx| self.sort(cx, left, floor, cuts - 1), right),
        }
    }

    /// Moves each item that `goes_first` to the front, and counts them.
    fn partition<T: Send>(
        &self,
        cx: &Cx,
        items: &mut [T],
        goes_first: &(impl Fn(&T) -> bool + Sync),
    ) -> usize {
        if items.len() <= self.pass {
            return partition_here(items, goes_first);
        }
        let (left, right) = items.split_at_mut(items.len() / 2);
        let (in_left, in_right) = cx.join(
            |cx| self.partition(cx, left, goes_first),
            |cx| self.partition(cx, right, goes_first),
        );
        let misplaced = in_right.min(left.len() - in_left);
        let (left, right) = (&mut left[in_left..], &mut right[in_right - misplaced..]);
        swap_all(cx, &mut left[..misplaced], &mut right[..misplaced], false);
        in_left + in_right
    }
}

/// Swaps the items of two slices of one length, in order or else `mirrored`.
fn swap_all<T: Send>(cx: &Cx, a: &mut [T], b: &mut [T], mirrored: bool) {
    if a.len() <= SHORTEST_PASS {
        return match mirrored {
            true => a.iter_mut().zip(b.iter_mut().rev()).for_each(|(a, b)| std::mem::swap(a, b)),
            false => a.swap_with_slice(b),
        };
    }
    let (a0, a1) = a.split_at_mut(a.len() / 2);
    let (b0, b1) = b.split_at_mut(if mirrored { a1.len() } else { a0.len() });
    let (b0, b1) = if mirrored { (b1, b0) } else { (b0, b1) };
    cx.join(|cx| swap_all(cx, a0, b0, mirrored), |cx| swap_all(cx, a1, b1, mirrored));
}

/// Whether each item and the next are `in_order`.
fn all_neighbours<T: Sync>(
    cx: &Cx,
    items: &[T],
    in_order: &(impl Fn(&T, &T) -> bool + Sync),
) -> bool {
    let check = |items: &[T]| items.is_sorted_by(in_order);
    if items.len() <= SHORTEST_PASS {
        return check(items);
    }
    // Most inputs fail within a few items, and need no fork.
    check(&items[..BLOCK]) && {
        let middle = items.len() / 2;
        let half = |cx: &Cx, half| all_neighbours(cx, half, in_order);
        cx.join(|cx| half(cx, &items[..=middle]), |cx| half(cx, &items[middle..])) == (true, true)
    }
}

/// The median of some samples, and whether the cut is more even with its equals on the left.
fn choose_pivot<T>(items: &[T], compare: &impl Fn(&T, &T) -> Ordering) -> (usize, bool) {
    // Even steps would all land on one phase of a periodic input.
    let (step, mut jitter) = (items.len() / SAMPLES, fastrand::Rng::with_seed(items.len() as u64));
    let mut samples: [usize; SAMPLES] =
        array::from_fn(|nth| nth * step + jitter.u64(..step as u64) as usize);
    let order = |a: &usize, b: &usize| compare(&items[*a], &items[*b]);
    let (below, &mut median, above) = samples.select_nth_unstable_by(SAMPLES / 2, order);
    let equals = |side: &[usize]| side.iter().filter(|it| order(it, &median).is_eq()).count();
    (median, equals(below) > equals(above))
}

/// Notes the misplaced items of a block at each end as bits, and then swaps them in pairs. No
/// branch depends on a single comparison, and items that are in place stay where they are.
fn partition_here<T>(items: &mut [T], goes_first: &impl Fn(&T) -> bool) -> usize {
    let firsts = |block: &[T; BLOCK]| {
        // Two chains of additions, which the processor can overlap.
        let add = |bits: u64, nth: usize| 2 * bits + u64::from(goes_first(&block[nth]));
        let step = |(low, high), nth| (add(low, nth), add(high, nth + BLOCK / 2));
        let (low, high) = (0..BLOCK / 2).rev().fold((0, 0), step);
        low | high << (BLOCK / 2)
    };
    let (mut low, mut high, mut in_low, mut in_high) = (0, items.len(), 0u64, 0u64);
    while let Some((front, rest)) = items[low..high].split_first_chunk_mut::<BLOCK>()
        && let Some(back) = rest.last_chunk_mut::<BLOCK>()
    {
        if in_low == 0 {
            in_low = !firsts(front);
        }
        if in_high == 0 {
            in_high = firsts(back);
        }
        while in_low != 0 && in_high != 0 {
            let (a, b) = (in_low.trailing_zeros(), in_high.trailing_zeros());
            std::mem::swap(&mut front[a as usize], &mut back[b as usize]);
            (in_low, in_high) = (in_low & (in_low - 1), in_high & (in_high - 1));
        }
        low += if in_low == 0 { BLOCK } else { 0 };
        high -= if in_high == 0 { BLOCK } else { 0 };
    }
    // What is in place at either end stays, so that a sorted stretch is still one afterwards.
    low += items[low..high].iter().take_while(|item| goes_first(item)).count();
    high -= items[low..high].iter().rev().take_while(|item| !goes_first(item)).count();
    let mut firsts_end = low;
    for next in low..high {
        let is_first = goes_first(&items[next]);
        items.swap(firsts_end, next);
        firsts_end += usize::from(is_first);
    }
    firsts_end
}

impl Cx {
    /// Sorts `items` in parallel and in place, with O(n log n) comparisons at worst.
    ///
    /// Equal items may change places, but do so in the same way on any number of workers. If
    /// `compare` panics or is not a total order, the slice still holds every item once; the latter
    /// may panic, as in [`slice::sort_unstable_by`].
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let mut depths = [0.5f32, 9.0, 2.5];
    /// JobSystem::new()?.enter(|cx| cx.sort_unstable_by(&mut depths, |a, b| b.total_cmp(a)))?;
    /// assert_eq!(depths, [9.0, 2.5, 0.5]);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn sort_unstable_by<T: Send + Sync>(
        &self,
        items: &mut [T],
        compare: impl Fn(&T, &T) -> Ordering + Sync,
    ) {
        let len = items.len();
        if len <= 2 * SHORTEST_LEAF {
            return items.sort_unstable_by(compare);
        }
        if all_neighbours(self, items, &|a, b| compare(b, a).is_lt()) {
            let (front, back) = items.split_at_mut(len / 2);
            return swap_all(self, front, &mut back[len % 2..], true);
        }
        let (leaf, pass) = (SHORTEST_LEAF.max(len / LEAVES), SHORTEST_PASS.max(len / PASSES));
        Sort { compare, leaf, pass }.sort(self, items, None, 4 * LEAVES.ilog2());
    }
}
