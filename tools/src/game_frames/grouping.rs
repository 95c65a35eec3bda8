//! Which calls make up one game frame.
//!
//! A recording does not say where a game's frame begins. But the calls repeat, so one kind of call comes
//! once in each frame, and in a paced game the longest gap lies between two frames.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A kind of call with fewer than this is no part of the game's routine.
const FEWEST_REPEATS: usize = 3;
const MOST_CALLS: usize = 16;
/// A gap of fewer nanoseconds says nothing about where a frame ends.
const TELLING_GAP: u64 = 100_000;

/// Of two in the middle, the lower.
pub(super) fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}

/// Each call has a kind, and a gap before it. Every call is in one of the ranges.
pub(super) fn frames(kinds: &[usize], gaps: &[u64]) -> Vec<Range<usize>> {
    let kinds = tell_repeats_apart(kinds, gaps);
    let mut counts = BTreeMap::<_, usize>::new();
    kinds.iter().for_each(|kind| *counts.entry(kind).or_default() += 1);
    let least = (counts.values().max().unwrap_or(&0) / 4).max(FEWEST_REPEATS);
    let routine = counts.iter().filter(|(_, count)| **count >= least);
    // The rarest of the routine's calls comes once a frame; so may others.
    let once = routine
        .min_by_key(|(kind, count)| (**count, usual_gap_spread(&kinds, kind)))
        .map(|(kind, _)| *kind);
    let anchors: Vec<_> = (0..kinds.len()).filter(|&call| Some(&kinds[call]) == once).collect();

    let pair = |call: usize| (kinds[call - 1], kinds[call]);
    let mut gaps_of = BTreeMap::<_, Vec<_>>::new();
    (1..kinds.len()).for_each(|call| gaps_of.entry(pair(call)).or_default().push(gaps[call]));
    let usual: BTreeMap<_, _> =
        gaps_of.into_iter().map(|(pair, gaps)| (pair, median(gaps.into_iter()))).collect();
    let is_rare = |call: usize| counts[&kinds[call]] < FEWEST_REPEATS;
    let fitness = |&call: &usize| {
        let ((before, after), gap) = (pair(call), usual[&pair(call)]);
        (if gap < TELLING_GAP { 0 } else { gap }, after == kinds[0] && before != after)
    };
    let cuts =
        anchors.array_windows().filter_map(|&[one, next]| (one + 1..=next).max_by_key(fitness));
    let mut cuts: BTreeSet<_> = cuts.collect();
    // The recording may begin and end in the middle of a frame.
    let (pairs, inner): (BTreeSet<_>, _) =
        (cuts.iter().map(|&cut| pair(cut)).collect(), anchors.first().zip(anchors.last()));
    let is_outer = |call| inner.is_some_and(|(&first, &last)| call <= first || call > last);
    cuts.extend((1..kinds.len()).filter(|&call| is_outer(call) && pairs.contains(&pair(call))));
    let cuts: Vec<_> = [0].into_iter().chain(cuts).chain([kinds.len()]).collect();

    let mut frames = Vec::new();
    for &[start, end] in cuts.array_windows() {
        let (calls, is_routine) =
            (Vec::from_iter(start..end), once.is_some() && end - start <= MOST_CALLS);
        let together = calls.chunk_by(|&a, &b| is_routine && !is_rare(a) && !is_rare(b));
        frames.extend(together.map(|calls| calls[0]..calls[0] + calls.len()));
    }
    frames
}

/// How unevenly the calls of `kind` lie among the others.
fn usual_gap_spread<K: PartialEq>(kinds: &[K], kind: &K) -> usize {
    let between = kinds.split(|other| other == kind).map(<[K]>::len).skip(1);
    between.clone().max().unwrap_or(0) - between.min().unwrap_or(0)
}

/// Where one graph runs a fixed number of times in each frame, each of those runs becomes a kind.
fn tell_repeats_apart(kinds: &[usize], gaps: &[u64]) -> Vec<(usize, usize)> {
    let stands_out = |&repeats: &usize| {
        let at = |phase| gaps.iter().copied().skip(1 + phase).step_by(repeats);
        let longest = (0..repeats).max_by_key(|&phase| median(at(phase))).unwrap_or(0);
        let others =
            (0..repeats).filter(|&phase| phase != longest).map(|phase| median(at(phase))).max();
        let least = TELLING_GAP.max(4 * others.unwrap_or(0));
        // Nearly always, so that a few stalls are not taken for the pace.
        at(longest).count() >= FEWEST_REPEATS
            && 4 * at(longest).filter(|&gap| gap < least).count() < at(longest).count()
    };
    let is_uniform = kinds.iter().all(|kind| *kind == kinds[0]);
    let repeats = (2..=MOST_CALLS / 2).filter(|_| is_uniform).find(stands_out).unwrap_or(1);
    kinds.iter().enumerate().map(|(call, &kind)| (kind, call % repeats)).collect()
}

#[cfg(test)]
mod tests {
    /// A letter is a call, and a space before it is a long gap. A `|` marks a frame's end.
    fn grouped(calls: &str) -> String {
        let letters = calls.bytes().enumerate().filter(|&(_, letter)| letter != b' ');
        let gap = |at: usize| if calls[..at].ends_with(' ') { 9_000_000 } else { 500 };
        let (kinds, gaps): (Vec<_>, Vec<_>) =
            letters.map(|(at, letter)| (usize::from(letter), gap(at))).unzip();
        let frames = super::frames(&kinds, &gaps).into_iter();
        frames
            .map(|calls| String::from_iter(kinds[calls].iter().map(|&kind| kind as u8 as char)))
            .collect::<Vec<_>>()
            .join("|")
    }

    #[test]
    fn calls_are_grouped_by_their_routine() {
        assert_eq!(grouped("aaaa aaaa"), "a|a|a|a|a|a|a|a");
        assert_eq!(grouped("abcabcabc"), "abc|abc|abc");
        assert_eq!(grouped("b ab ab ab"), "b|ab|ab|ab");
        assert_eq!(grouped("aa aa aa aa"), "aa|aa|aa|aa");
        assert_eq!(grouped("pr ppr r pr ppr"), "pr|ppr|r|pr|ppr");
        assert_eq!(grouped("xab ab ab"), "x|ab|ab|ab");
    }
}
