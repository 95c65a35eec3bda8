//! Parallel loops over ranges and slices.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;

use super::pieces;
use super::split::Blocks;
use crate::base::spans::{self, Span};
use crate::context::Cx;

/// What is left of a block. Its job stops writing this before any other job reads it.
struct Rest {
    start: Cell<usize>,
    end: Cell<usize>,
}

// SAFETY: as above: the reader is queued while the writer is suspended in its last item.
unsafe impl Sync for Rest {}

/// Runs blocks item by item. If an item waits, the later ones of its block go on without it, and this
/// returns when they have ended.
#[inline(never)]
fn each_item<T, F>(cx: &Cx, items: Items<T>, blocks: &Blocks<'_>, body: &F, span: Option<&Span>)
where
    T: Send,
    F: Fn(&Cx, usize, *mut T) + Sync,
{
    let rest = &Rest { start: Cell::new(0), end: Cell::new(0) };
    cx.with_rest_if_suspended(
        |released| {
            for block in blocks {
                rest.end.set(block.end);
                for index in block {
                    rest.start.set(index + 1);
                    body(cx, index, items.at(index));
                    if released.get() {
                        return;
                    }
                }
            }
        },
        move |cx| {
            let rest = rest;
            // With job storage full, a piece can still have several items.
            let each = |cx: &Cx, blocks: &Blocks<'_>, span: Option<&Span>| {
                each_item(cx, items, blocks, body, span)
            };
            spans::inside(span, || {
                pieces::run_at(cx, rest.start.get()..rest.end.get(), (1, false), &each)
            });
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
        pieces::run(self, range, true, |cx, blocks, span| {
            each_item(cx, items, blocks, &body, span)
        });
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
        pieces::run(self, range, false, |cx, blocks, _| {
            for block in blocks {
                // SAFETY: the blocks are disjoint parts of the borrowed slice.
                let chunk =
                    unsafe { std::slice::from_raw_parts_mut(items.at(block.start), block.len()) };
                body(cx, block.start, chunk);
            }
        });
    }
}
