//! Iterators whose batches are consumed in parallel.

use std::cmp::Ordering;
use std::iter::{self, Product, Sum};

use crate::TaskPool;
use crate::slice::map_each;

struct Batches<I>(I);

impl<I: Iterator<Item: Iterator + Send> + Send> ParallelIterator<I::Item> for Batches<I> {
    fn next_batch(&mut self) -> Option<I::Item> {
        self.0.next()
    }
}

fn batches<B: Iterator + Send>(mut of: impl ParallelIterator<B>) -> impl Iterator<Item = B> + Send {
    iter::from_fn(move || of.next_batch())
}

fn each<B: Iterator + Send, R: Send + 'static>(
    of: impl ParallelIterator<B>,
    pool: &TaskPool,
    f: impl Fn(B) -> R + Sync,
) -> std::vec::IntoIter<R> {
    map_each(pool, batches(of), |_, batch| f(batch)).into_iter()
}

/// A source of batches, each of which is an ordinary iterator and becomes one task.
pub trait ParallelIterator<B: Iterator + Send>: Sized + Send {
    /// The next batch, if there is one.
    fn next_batch(&mut self) -> Option<B>;

    /// Bounds on the number of items.
    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, None)
    }

    /// As [`Iterator::by_ref`].
    fn by_ref(&mut self) -> &mut Self {
        self
    }

    /// As [`Iterator::last`], on this thread.
    fn last(self, _: &TaskPool) -> Option<B::Item> {
        batches(self).flatten().last()
    }

    /// As [`Iterator::nth`], on this thread.
    fn nth(self, _: &TaskPool, n: usize) -> Option<B::Item> {
        batches(self).flatten().nth(n)
    }

    /// As [`Iterator::chain`].
    fn chain<U>(self, other: U) -> impl ParallelIterator<B>
    where
        U: ParallelIterator<B>,
    {
        Batches(batches(self).chain(batches(other)))
    }

    /// As [`Iterator::map`].
    fn map<T, F>(self, f: F) -> impl ParallelIterator<iter::Map<B, F>>
    where
        F: FnMut(B::Item) -> T + Send + Clone,
    {
        Batches(batches(self).map(move |batch| batch.map(f.clone())))
    }

    /// As [`Iterator::filter`].
    fn filter<F>(self, f: F) -> impl ParallelIterator<iter::Filter<B, F>>
    where
        F: FnMut(&B::Item) -> bool + Send + Clone,
    {
        Batches(batches(self).map(move |batch| batch.filter(f.clone())))
    }

    /// As [`Iterator::filter_map`].
    fn filter_map<R, F>(self, f: F) -> impl ParallelIterator<iter::FilterMap<B, F>>
    where
        F: FnMut(B::Item) -> Option<R> + Send + Clone,
    {
        Batches(batches(self).map(move |batch| batch.filter_map(f.clone())))
    }

    /// As [`Iterator::flat_map`].
    fn flat_map<U, F>(self, f: F) -> impl ParallelIterator<iter::FlatMap<B, U, F>>
    where
        F: FnMut(B::Item) -> U + Send + Clone,
        U: IntoIterator<IntoIter: Send>,
    {
        Batches(batches(self).map(move |batch| batch.flat_map(f.clone())))
    }

    /// As [`Iterator::inspect`].
    fn inspect<F>(self, f: F) -> impl ParallelIterator<iter::Inspect<B, F>>
    where
        F: FnMut(&B::Item) + Send + Clone,
    {
        Batches(batches(self).map(move |batch| batch.inspect(f.clone())))
    }

    /// As [`Iterator::flatten`].
    fn flatten(self) -> impl ParallelIterator<iter::Flatten<B>>
    where
        B::Item: IntoIterator<IntoIter: Send>,
    {
        Batches(batches(self).map(Iterator::flatten))
    }

    /// As [`Iterator::fuse`].
    fn fuse(self) -> impl ParallelIterator<B> {
        Batches(batches(self).fuse())
    }

    /// As [`Iterator::copied`].
    fn copied<'a, T>(self) -> impl ParallelIterator<iter::Copied<B>>
    where
        B: Iterator<Item = &'a T>,
        T: 'a + Copy,
    {
        Batches(batches(self).map(Iterator::copied))
    }

    /// As [`Iterator::cloned`].
    fn cloned<'a, T>(self) -> impl ParallelIterator<iter::Cloned<B>>
    where
        B: Iterator<Item = &'a T>,
        T: 'a + Clone,
    {
        Batches(batches(self).map(Iterator::cloned))
    }

    /// As [`Iterator::cycle`].
    fn cycle(self) -> impl ParallelIterator<B>
    where
        Self: Clone,
    {
        Batches(iter::repeat(self).flat_map(batches))
    }

    /// As [`Iterator::count`].
    fn count(self, pool: &TaskPool) -> usize {
        each(self, pool, Iterator::count).sum()
    }

    /// As [`Iterator::for_each`].
    fn for_each<F>(self, pool: &TaskPool, f: F)
    where
        F: FnMut(B::Item) + Send + Sync + Clone,
    {
        each(self, pool, |batch| batch.for_each(f.clone()));
    }

    /// As [`Iterator::collect`].
    fn collect<C>(self, pool: &TaskPool) -> C
    where
        C: FromIterator<B::Item>,
        B::Item: Send + 'static,
    {
        each(self, pool, Vec::from_iter).flatten().collect()
    }

    /// As [`Iterator::partition`].
    fn partition<C, F>(self, pool: &TaskPool, f: F) -> (C, C)
    where
        C: Default + Extend<B::Item> + Send,
        F: FnMut(&B::Item) -> bool + Send + Sync + Clone,
        B::Item: Send + 'static,
    {
        let mut both = <(C, C)>::default();
        for (yes, no) in each(self, pool, |batch| batch.partition::<Vec<_>, _>(f.clone())) {
            both.0.extend(yes);
            both.1.extend(no);
        }
        both
    }

    /// Folds each batch by itself.
    fn fold<C, F, D>(self, pool: &TaskPool, start: C, f: F) -> Vec<C>
    where
        F: FnMut(C, B::Item) -> C + Send + Sync + Clone,
        C: Clone + Send + Sync + 'static,
    {
        each(self, pool, |batch| batch.fold(start.clone(), f.clone())).collect()
    }

    /// As [`Iterator::all`].
    fn all<F>(self, pool: &TaskPool, f: F) -> bool
    where
        F: FnMut(B::Item) -> bool + Send + Sync + Clone,
    {
        each(self, pool, |mut batch| batch.all(f.clone())).all(|holds| holds)
    }

    /// As [`Iterator::any`].
    fn any<F>(self, pool: &TaskPool, f: F) -> bool
    where
        F: FnMut(B::Item) -> bool + Send + Sync + Clone,
    {
        each(self, pool, |mut batch| batch.any(f.clone())).any(|holds| holds)
    }

    /// As [`Iterator::position`].
    fn position<F>(self, pool: &TaskPool, f: F) -> Option<usize>
    where
        F: FnMut(B::Item) -> bool + Send + Sync + Clone,
    {
        each(self, pool, |batch| Vec::from_iter(batch.map(f.clone())))
            .flatten()
            .position(|holds| holds)
    }

    /// As [`Iterator::max`].
    fn max(self, pool: &TaskPool) -> Option<B::Item>
    where
        B::Item: Ord + Send + 'static,
    {
        self.max_by(pool, Ord::cmp)
    }

    /// As [`Iterator::max_by_key`].
    fn max_by_key<R, F>(self, pool: &TaskPool, mut f: F) -> Option<B::Item>
    where
        R: Ord,
        F: FnMut(&B::Item) -> R + Send + Sync + Clone,
        B::Item: Send + 'static,
    {
        self.max_by(pool, move |a, b| f(a).cmp(&f(b)))
    }

    /// As [`Iterator::max_by`].
    fn max_by<F>(self, pool: &TaskPool, f: F) -> Option<B::Item>
    where
        F: FnMut(&B::Item, &B::Item) -> Ordering + Send + Sync + Clone,
        B::Item: Send + 'static,
    {
        each(self, pool, |batch| batch.max_by(f.clone())).flatten().max_by(f)
    }

    /// As [`Iterator::min`].
    fn min(self, pool: &TaskPool) -> Option<B::Item>
    where
        B::Item: Ord + Send + 'static,
    {
        self.min_by(pool, Ord::cmp)
    }

    /// As [`Iterator::min_by_key`].
    fn min_by_key<R, F>(self, pool: &TaskPool, mut f: F) -> Option<B::Item>
    where
        R: Ord,
        F: FnMut(&B::Item) -> R + Send + Sync + Clone,
        B::Item: Send + 'static,
    {
        self.min_by(pool, move |a, b| f(a).cmp(&f(b)))
    }

    /// As [`Iterator::min_by`].
    fn min_by<F>(self, pool: &TaskPool, f: F) -> Option<B::Item>
    where
        F: FnMut(&B::Item, &B::Item) -> Ordering + Send + Sync + Clone,
        B::Item: Send + 'static,
    {
        each(self, pool, |batch| batch.min_by(f.clone())).flatten().min_by(f)
    }

    /// As [`Iterator::sum`].
    fn sum<S, R>(self, pool: &TaskPool) -> R
    where
        S: Sum<B::Item> + Send + 'static,
        R: Sum<S>,
    {
        each(self, pool, B::sum::<S>).sum()
    }

    /// As [`Iterator::product`].
    fn product<S, R>(self, pool: &TaskPool) -> R
    where
        S: Product<B::Item> + Send + 'static,
        R: Product<S>,
    {
        each(self, pool, B::product::<S>).product()
    }
}
