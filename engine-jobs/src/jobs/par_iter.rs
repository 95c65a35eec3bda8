//! rayon's indexed parallel iterators on our workers. Only the splitting is ours: an adaptor that calls
//! rayon by itself, as `skip` does, still starts rayon's pool.

use std::ops::Range;

use rayon::iter::IndexedParallelIterator;
use rayon::iter::plumbing::{Producer, ProducerCallback};

use super::reduce::{Divisible, Loop, reduce_in_runs, run_length};
use crate::context::Cx;

/// A producer, and which of the whole iterator's items it has.
struct Part<P>(P, Range<usize>);

impl<P: Producer> Divisible for Part<P> {
    fn range(&self) -> Range<usize> {
        self.1.clone()
    }

    fn split(self, middle: usize) -> (Self, Self) {
        let Self(producer, Range { start, end }) = self;
        let (left, right) = producer.split_at(middle - start);
        (Self(left, start..middle), Self(right, middle..end))
    }
}

struct Reduce<'a, Fold, Combine> {
    cx: &'a Cx,
    len: usize,
    /// Whether the grouping must not depend on how the work was shared.
    repeatable: bool,
    fold: Fold,
    combine: Combine,
}

/// Turns a run of items into a value. A closure could not be generic over the iterator.
trait FoldRun<T>: Sync {
    type Value: Send;
    fn fold(&self, items: impl Iterator<Item = T>) -> Self::Value;
}

impl<T, Fold, Combine> ProducerCallback<T> for Reduce<'_, Fold, Combine>
where
    Fold: FoldRun<T>,
    Combine: Fn(Fold::Value, Fold::Value) -> Fold::Value + Sync,
{
    type Output = Fold::Value;

    fn callback<P: Producer<Item = T>>(self, producer: P) -> Fold::Value {
        let Self { cx, len, repeatable, fold, combine } = self;
        let least = producer.min_len().saturating_mul(2).saturating_sub(1).max(1);
        let least_items = if repeatable { run_length(len).max(least) } else { least };
        let run = if repeatable { least_items } else { usize::MAX };
        let fold = |part: Part<P>| fold.fold(part.0.into_iter());
        let piece = |_: &Cx, part| reduce_in_runs(part, run, &fold, &combine);
        Loop::new(piece, &combine, least_items).run(cx, Part(producer, 0..len))
    }
}

struct ForEach<F>(F);

impl<T, F: Fn(T) + Sync> FoldRun<T> for ForEach<F> {
    type Value = ();

    fn fold(&self, items: impl Iterator<Item = T>) {
        items.for_each(&self.0);
    }
}

struct Fold<Identity, Combine>(Identity, Combine);

impl<T: Send, I: Fn() -> T + Sync, C: Fn(T, T) -> T + Sync> FoldRun<T> for Fold<I, C> {
    type Value = T;

    fn fold(&self, items: impl Iterator<Item = T>) -> T {
        items.fold(self.0(), &self.1)
    }
}

impl Cx {
    /// Calls `body` with each item of one of rayon's indexed parallel iterators, on our workers.
    /// Needs the feature `rayon`.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// use rayon::prelude::*;
    ///
    /// let (mut position, velocity) = (vec![0.0; 1000], vec![2.0; 1000]);
    /// let total = JobSystem::new()?.enter(|cx| {
    ///     cx.par_for_each(position.par_iter_mut().zip(&velocity), |(p, v)| *p += v);
    ///     cx.par_reduce(position.par_iter().copied(), || 0.0, |a, b| a + b)
    /// })?;
    /// assert_eq!(total, 2000.0);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn par_for_each<I: IndexedParallelIterator>(
        &self,
        items: I,
        body: impl Fn(I::Item) + Sync,
    ) {
        let (len, combine) = (items.len(), |(), ()| ());
        items.with_producer(Reduce {
            cx: self,
            len,
            repeatable: false,
            fold: ForEach(body),
            combine,
        });
    }

    /// Combines the items in order, grouped as by [`Self::reduce`]. Needs the feature `rayon`.
    pub fn par_reduce<I: IndexedParallelIterator>(
        &self,
        items: I,
        identity: impl Fn() -> I::Item + Sync,
        combine: impl Fn(I::Item, I::Item) -> I::Item + Sync,
    ) -> I::Item {
        let (len, fold) = (items.len(), Fold(identity, &combine));
        items.with_producer(Reduce { cx: self, len, repeatable: true, fold, combine: &combine })
    }

    /// Collects the items in order. Needs the feature `rayon`.
    pub fn par_collect<I: IndexedParallelIterator>(&self, items: I) -> Vec<I::Item> {
        let mut slots: Vec<_> = std::iter::repeat_with(|| None).take(items.len()).collect();
        self.par_for_each(items.zip(&mut slots), |(item, slot)| *slot = Some(item));
        slots.into_iter().map(|slot| slot.expect("an indexed iterator knows its length")).collect()
    }
}
