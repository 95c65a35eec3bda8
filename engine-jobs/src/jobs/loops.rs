//! Parallel loops: a range halved through `join` down to a learned grain.
#![allow(unsafe_code)]

use std::cell::Cell;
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
        Grain::with_learned(site, len, cx.0.pool().limits.workers, |grain| {
            self.divide(cx, work, grain)
        })
    }

    fn divide<D: Divisible, R: Send>(&self, cx: &Cx, work: D, grain: Grain) -> R
    where
        Piece: Fn(&Cx, D) -> R,
        Merge: Fn(R, R) -> R,
    {
        if work.range().len() <= grain.items.max(self.least_items) {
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

fn pieces<Piece>(piece: Piece) -> Loop<Piece, impl Fn((), ()) + Sync>
where
    Piece: Fn(&Cx, Range<usize>) + Sync,
{
    Loop::new(piece, |(), ()| (), 1)
}

/// How far a piece has got. Its job stops writing this before any other job reads it.
struct Position(Cell<usize>);

// SAFETY: as above: the reader is queued while the writer is suspended in its last item.
unsafe impl Sync for Position {}

/// Runs one piece item by item. If an item waits, the later ones go on without it.
#[inline(never)]
fn each_item<T, F>(cx: &Cx, items: Items<T>, range: Range<usize>, (body, span): &(F, Option<Span>))
where
    T: Send,
    F: Fn(&Cx, usize, *mut T) + Sync,
{
    let (next, end) = (&Position(Cell::new(range.start)), range.end);
    cx.with_rest_if_suspended(
        |released| {
            for index in range {
                next.0.set(index + 1);
                body(cx, index, items.at(index));
                if released.get() {
                    break;
                }
            }
        },
        move |cx| {
            let (next, one_by_one) = (next, Grain { items: 1, worth_sharing: true });
            let each = |cx: &Cx, rest: Range<usize>| {
                rest.for_each(|index| body(cx, index, items.at(index)))
            };
            spans::inside(span.as_ref(), || pieces(each).divide(cx, next.0.get()..end, one_by_one));
        },
    );
}

/// A slice whose items are handed out, each once, to jobs on any thread.
struct Items<T>(*mut T);

// SAFETY: each item is reached by one job only.
unsafe impl<T: Send> Sync for Items<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Send for Items<T> {}

impl<T> Copy for Items<T> {}

impl<T> Clone for Items<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Items<T> {
    #[inline(always)]
    fn at(self, index: usize) -> *mut T {
        // SAFETY: loops stay within the slice; items of size zero have no offset.
        unsafe { self.0.add(index) }
    }
}

impl Cx {
    /// Calls `body` for each index in `range`, in parallel. The loop picks its own grain.
    ///
    /// Items may nest loops and may wait, even for each other. A cancelled job still runs them all.
    pub fn for_each(&self, range: Range<usize>, body: impl Fn(&Cx, usize) + Sync) {
        let nothing = Items(std::ptr::dangling_mut::<()>());
        self.for_each_item(nothing, range, move |cx, index, _| body(cx, index));
    }

    /// Calls `body` with each item of `items` and its index, in parallel, as [`Self::for_each`].
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let mut squares = vec![0; 1000];
    /// JobSystem::new()?.enter(|cx| cx.for_each_mut(&mut squares, |_, i, item| *item = i * i))?;
    /// assert_eq!(squares[30], 900);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn for_each_mut<T: Send>(&self, items: &mut [T], body: impl Fn(&Cx, usize, &mut T) + Sync) {
        let range = 0..items.len();
        // SAFETY: each index comes up once, while the slice is borrowed.
        let body = move |cx: &Cx, index, item: *mut T| body(cx, index, unsafe { &mut *item });
        self.for_each_item(Items(items.as_mut_ptr()), range, body);
    }

    #[inline]
    fn for_each_item<T: Send>(
        &self,
        items: Items<T>,
        range: Range<usize>,
        body: impl Fn(&Cx, usize, *mut T) + Sync,
    ) {
        if !range.is_empty() {
            let body = (body, spans::current());
            pieces(|cx, piece| each_item(cx, items, piece, &body)).run(self, range);
        }
    }

    /// Cuts `items` into chunks and calls `body` with each one and the index of its first item, in
    /// parallel. A plain loop over a chunk vectorises as it would anywhere.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let (mut position, velocity) = (vec![0.0f32; 1000], vec![2.0f32; 1000]);
    /// JobSystem::new()?.enter(|cx| {
    ///     cx.for_each_chunk_mut(&mut position, |_, first, chunk| {
    ///         chunk.iter_mut().zip(&velocity[first..]).for_each(|(p, v)| *p += v * 0.5);
    ///     });
    /// })?;
    /// assert!(position.iter().all(|&p| p == 1.0));
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn for_each_chunk_mut<T: Send>(
        &self,
        items: &mut [T],
        body: impl Fn(&Cx, usize, &mut [T]) + Sync,
    ) {
        let (range, items) = (0..items.len(), Items(items.as_mut_ptr()));
        let chunk = |cx: &Cx, piece: Range<usize>| {
            // SAFETY: the pieces are disjoint parts of the borrowed slice.
            let chunk =
                unsafe { std::slice::from_raw_parts_mut(items.at(piece.start), piece.len()) };
            body(cx, piece.start, chunk);
        };
        if !range.is_empty() {
            pieces(chunk).run(self, range);
        }
    }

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
