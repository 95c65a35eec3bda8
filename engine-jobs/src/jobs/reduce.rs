//! Loops that have a result: a range halved through `join` down to a learned grain, and merged again.

use std::ops::Range;

use super::grain::Grain;
use crate::base::spans::{self, Span};
use crate::context::Cx;

/// Work over a range of indices that can be cut in two.
pub(super) trait Divisible: Send + Sized {
    fn range(&self) -> Range<usize>;
    fn split(self, middle: usize) -> (Self, Self);

    /// Depends on the range alone, which is what makes a reduction repeatable.
    #[inline]
    fn halves(self) -> (Self, Self) {
        let (start, half) = (self.range().start, self.range().len() / 2);
        // Whole vectors and whole cache lines, where there is enough to round.
        self.split(start + if half >= 16 { (half + 8) & !15 } else { half })
    }
}

impl Divisible for Range<usize> {
    #[inline]
    fn range(&self) -> Self {
        self.clone()
    }

    #[inline]
    fn split(self, middle: usize) -> (Self, Self) {
        (self.start..middle, middle..self.end)
    }
}

pub(super) struct Loop<Piece, Merge> {
    piece: Piece,
    merge: Merge,
    /// No piece of this many items or fewer is split.
    least_items: usize,
    span: Option<Span>,
}

impl<Piece, Merge> Loop<Piece, Merge> {
    #[inline]
    pub fn new(piece: Piece, merge: Merge, least_items: usize) -> Self {
        Self { piece, merge, least_items, span: spans::current() }
    }
}

impl<Piece: Sync, Merge: Sync> Loop<Piece, Merge> {
    #[inline]
    pub fn run<D: Divisible, R: Send>(&self, cx: &Cx, work: D) -> R
    where
        Piece: Fn(&Cx, D) -> R,
        Merge: Fn(R, R) -> R,
    {
        cx.0.attach();
        // Each closure gets its own copy of the function, so its address identifies the loop.
        let (site, len) = (Self::divide::<D, R> as *const () as usize, work.range().len().max(1));
        Grain::with_learned(&cx.0, (site, std::ptr::from_ref(self).addr()), len, |grain| {
            self.divide(cx, work, grain)
        })
    }

    fn divide<D: Divisible, R: Send>(&self, cx: &Cx, work: D, grain: Grain) -> R
    where
        Piece: Fn(&Cx, D) -> R,
        Merge: Fn(R, R) -> R,
    {
        if work.range().len() <= grain.items.max(self.least_items) {
            let _part = cx.0.part(std::ptr::from_ref(self).addr(), work.range());
            let result = (self.piece)(cx, work);
            cx.0.counts().jobs.bump();
            return result;
        }
        let ((left, right), home) = (work.halves(), cx.worker());
        let (left, right) = cx.fork(
            grain.worth_sharing,
            false,
            move |cx| self.divide(cx, left, grain),
            move |cx| {
                // A short loop moves only when it has turned out not to be short.
                let misjudged = !grain.worth_sharing && cx.worker() != home;
                let fine = || Grain::fine(right.range().len(), cx.0.pool().limits.workers);
                let grain = if misjudged { fine() } else { grain };
                spans::inside(self.span.as_ref(), || self.divide(cx, right, grain))
            },
        );
        (self.merge)(left, right)
    }
}

/// How many items of a reduction are folded one after another.
pub(super) fn run_length(len: usize) -> usize {
    (len / 64).clamp(1, 1024)
}

/// Goes on halving on this thread as the workers would, so that the grouping is always the same.
pub(super) fn reduce_in_runs<D: Divisible, T>(
    work: D,
    run: usize,
    fold: &impl Fn(D) -> T,
    combine: &impl Fn(T, T) -> T,
) -> T {
    if work.range().len() <= run {
        return fold(work);
    }
    let (left, right) = work.halves();
    combine(reduce_in_runs(left, run, fold, combine), reduce_in_runs(right, run, fold, combine))
}

impl Cx {
    /// Maps each index to a value and combines them all, in parallel. An empty range gives
    /// `identity()`.
    ///
    /// Values are combined in index order and in a grouping that depends only on the length of
    /// `range`, so even a sum of floats is the same on any number of workers. Items may wait, but
    /// not for each other.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let mass = vec![0.5f32; 1000];
    /// let total = JobSystem::new()?
    ///     .enter(|cx| cx.reduce(0..mass.len(), || 0.0, |_, i| mass[i], |a, b| a + b))?;
    /// assert_eq!(total, 500.0);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn reduce<T: Send>(
        &self,
        range: Range<usize>,
        identity: impl Fn() -> T + Sync,
        map: impl Fn(&Cx, usize) -> T + Sync,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        if range.is_empty() {
            return identity();
        }
        let run = run_length(range.len());
        let piece = |cx: &Cx, piece| {
            let fold = |run: Range<usize>| run.map(|i| map(cx, i)).fold(identity(), &combine);
            reduce_in_runs(piece, run, &fold, &combine)
        };
        Loop::new(piece, &combine, run).run(self, range)
    }
}
