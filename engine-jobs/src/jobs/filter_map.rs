//! Filtering and mapping straight into a vector's spare room, which has a place for every index.
//!
//! F1: a piece owns the places from where it is told to write up to that of its last index. It
//! writes at most one value an index and starts no later than its first index's place, so it fits.
//! F2: each value that has been written belongs to exactly one `Run`, until the vector takes them.
#![allow(unsafe_code)]

use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::ptr;

use super::grain::Grain;
use super::reduce::Divisible;
use crate::base::atomic::{Acquire, AtomicUsize, Release};
use crate::context::Cx;

/// Values that lie side by side, from the place `start` on.
struct Run<T> {
    places: *mut T,
    start: usize,
    end: usize,
}

// SAFETY: F2: it owns its values.
unsafe impl<T: Send> Send for Run<T> {}

impl<T> Drop for Run<T> {
    fn drop(&mut self) {
        // SAFETY: F2: these places hold its values.
        unsafe {
            let first = self.places.add(self.start);
            ptr::slice_from_raw_parts_mut(first, self.end - self.start).drop_in_place();
        }
    }
}

struct Filling<T, F> {
    places: *mut T,
    first_index: usize,
    map: F,
}

// SAFETY: F1: no two jobs own a place at once.
unsafe impl<T: Send, F: Sync> Sync for Filling<T, F> {}

impl<T: Send, F: Fn(&Cx, usize) -> Option<T> + Sync> Filling<T, F> {
    /// # Safety
    /// The caller hands over the places from `start` to the end of `piece`, as in F1.
    unsafe fn divide(&self, cx: &Cx, piece: Range<usize>, start: usize, grain: Grain) -> Run<T> {
        if piece.len() <= grain.items {
            // SAFETY: the caller's promise.
            return unsafe { self.fill(cx, piece, start) };
        }
        let ((left, right), home) = (piece.halves(), cx.worker());
        // Unless it is stolen, the right half goes on where the left ended, and need not be moved.
        let right_start = &AtomicUsize::new(right.start);
        let (mut left, right) = cx.fork(
            grain.worth_sharing,
            true,
            move |cx| {
                // SAFETY: F1: these are the places before the right half's own.
                let run = unsafe { self.divide(cx, left, start, grain) };
                right_start.store(run.end, Release);
                run
            },
            move |cx| {
                let misjudged = !grain.worth_sharing && cx.worker() != home;
                let fine = || Grain::fine(right.len(), cx.0.pool().limits.workers);
                let grain = if misjudged { fine() } else { grain };
                // SAFETY: F1: these are its own places, and any that the left half has given up.
                unsafe { self.divide(cx, right, right_start.load(Acquire), grain) }
            },
        );
        let right = ManuallyDrop::new(right);
        let len = right.end - right.start;
        if right.start != left.end {
            // SAFETY: F1: both halves have ended, so the gap is ours. F2: `left` takes the values.
            unsafe { ptr::copy(self.places.add(right.start), self.places.add(left.end), len) };
        }
        left.end += len;
        left
    }

    /// # Safety
    /// As for [`Self::divide`].
    #[inline(never)]
    unsafe fn fill(&self, cx: &Cx, piece: Range<usize>, start: usize) -> Run<T> {
        let mut run = Run { places: self.places, start, end: start };
        let items = self.first_index + piece.start..self.first_index + piece.end;
        let _part = cx.0.part(ptr::from_ref(self).addr(), items.clone());
        for index in items {
            if let Some(value) = (self.map)(cx, index) {
                // SAFETY: F1: the place is this piece's, and empty.
                unsafe { run.places.add(run.end).write(value) };
                run.end += 1;
            }
        }
        cx.0.counts().jobs.bump();
        // A copy, so that the loop's own can stay in registers.
        let end = run.end;
        mem::forget(run);
        Run { places: self.places, start, end }
    }
}

impl Cx {
    /// Calls `map` for each index in `range`, in parallel, and replaces the contents of `out` with
    /// the values that it returns, in index order.
    ///
    /// `out` grows to a capacity of `range.len()`, however few values are kept, and nothing else is
    /// allocated. A panic leaves it empty. Items may nest loops and may wait, but not for each
    /// other.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let (depths, mut visible) = ([70, 30, 90, 20], Vec::new());
    /// JobSystem::new()?.enter(|cx| {
    ///     cx.filter_map_into(0..depths.len(), &mut visible, |_, i| (depths[i] < 50).then_some(i));
    /// })?;
    /// assert_eq!(visible, [1, 3]);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn filter_map_into<T: Send, F>(&self, range: Range<usize>, out: &mut Vec<T>, map: F)
    where
        F: Fn(&Cx, usize) -> Option<T> + Sync,
    {
        out.clear();
        let len = range.len();
        if len == 0 {
            return;
        }
        out.reserve(len);
        let filling = Filling { places: out.as_mut_ptr(), first_index: range.start, map };
        let site = Filling::<T, F>::divide as *const () as usize;
        let run =
            Grain::with_learned(&self.0, (site, ptr::from_ref(&filling).addr()), len, |grain| {
                // SAFETY: F1: the vector is empty, and has a place for each index.
                unsafe { filling.divide(self, 0..len, 0, grain) }
            });
        // SAFETY: F2: the one run that is left starts at the first place, and gives up its values.
        unsafe { out.set_len(ManuallyDrop::new(run).end) };
    }
}
