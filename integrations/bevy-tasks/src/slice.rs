//! Mapping a slice's chunks in parallel.

use crate::TaskPool;

/// Calls `f` on each of `parts`, with its index, and keeps their order.
pub(crate) fn map_each<P: Send, R: Send + 'static>(
    pool: &TaskPool,
    parts: impl Iterator<Item = P>,
    f: impl Fn(usize, P) -> R + Sync,
) -> Vec<R> {
    let f = &f;
    pool.scope(|scope| {
        parts.enumerate().for_each(|(index, part)| scope.spawn(async move { f(index, part) }))
    })
}

fn even_share(len: usize, pool: &TaskPool, most_tasks: Option<usize>) -> usize {
    (len / pool.thread_num().min(most_tasks.unwrap_or(usize::MAX)).max(1)).max(1)
}

/// For anything that lends a slice.
pub trait ParallelSlice<T: Sync>: AsRef<[T]> {
    /// Maps each chunk of `size` items, with its index.
    fn par_chunk_map<F, R>(&self, pool: &TaskPool, size: usize, f: F) -> Vec<R>
    where
        F: Fn(usize, &[T]) -> R + Send + Sync,
        R: Send + 'static,
    {
        map_each(pool, self.as_ref().chunks(size), f)
    }

    /// The same, with about one chunk for each thread.
    fn par_splat_map<F, R>(&self, pool: &TaskPool, most_tasks: Option<usize>, f: F) -> Vec<R>
    where
        F: Fn(usize, &[T]) -> R + Send + Sync,
        R: Send + 'static,
    {
        self.par_chunk_map(pool, even_share(self.as_ref().len(), pool, most_tasks), f)
    }
}

impl<S: AsRef<[T]>, T: Sync> ParallelSlice<T> for S {}

/// For anything that lends a slice mutably.
pub trait ParallelSliceMut<T: Send>: AsMut<[T]> {
    /// Maps each chunk of `size` items, with its index.
    fn par_chunk_map_mut<F, R>(&mut self, pool: &TaskPool, size: usize, f: F) -> Vec<R>
    where
        F: Fn(usize, &mut [T]) -> R + Send + Sync,
        R: Send + 'static,
    {
        map_each(pool, self.as_mut().chunks_mut(size), f)
    }

    /// The same, with about one chunk for each thread.
    fn par_splat_map_mut<F, R>(
        &mut self,
        pool: &TaskPool,
        most_tasks: Option<usize>,
        f: F,
    ) -> Vec<R>
    where
        F: Fn(usize, &mut [T]) -> R + Send + Sync,
        R: Send + 'static,
    {
        let size = even_share(self.as_mut().len(), pool, most_tasks);
        self.par_chunk_map_mut(pool, size, f)
    }
}

impl<S: AsMut<[T]>, T: Send> ParallelSliceMut<T> for S {}
