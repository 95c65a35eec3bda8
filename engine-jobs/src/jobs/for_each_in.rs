//! A loop over any iterator. The calling job pulls the items, and its children run them in chunks.

use std::mem;

use crate::base::atomic::{AtomicBool, Relaxed};
use crate::context::Cx;

/// Enough that the others do not run dry while the calling job runs a chunk itself.
const CHUNKS_PER_WORKER: usize = 4;

/// Raises the flag, unless it is forgotten.
struct RaiseOnDrop<'a>(&'a AtomicBool);

impl Drop for RaiseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Cx {
    /// Calls `body` with each of `items`, in parallel. For a range or a slice, [`Self::for_each`]
    /// and [`Self::for_each_mut`] are faster.
    ///
    /// Only this job advances the iterator, so that need not be `Send`. It stays a bounded number
    /// of items ahead, by running some itself, and pulls none meanwhile. So items may nest loops
    /// and may wait, but not for each other. A cancelled job still runs them all; a panic ends the
    /// loop early.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// # use std::collections::HashMap;
    /// let mut health = HashMap::from([("orcs", vec![5; 100]), ("elves", vec![3; 40])]);
    /// JobSystem::new()?.enter(|cx| {
    ///     let batches = health.values_mut().flat_map(|column| column.chunks_mut(16));
    ///     cx.for_each_in(batches, |_, batch| batch.iter_mut().for_each(|health| *health += 1));
    /// })?;
    /// assert_eq!(health["elves"], [4; 40]);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    #[track_caller]
    pub fn for_each_in<T: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        body: impl Fn(&Cx, T) + Sync,
    ) {
        let items = items.into_iter();
        // A chunk travels inside its job, which should fit a size of slot that workers keep at
        // hand.
        if self.0.pool().limits.workers == 1 {
            items.for_each(|item| body(self, item));
        } else if const { size_of::<Option<T>>() <= 16 } {
            self.hand_out::<T, 26>(items, &body);
        } else if const { size_of::<Option<T>>() <= 52 } {
            self.hand_out::<T, 8>(items, &body);
        } else {
            self.hand_out::<T, 1>(items, &body);
        }
    }

    #[track_caller]
    fn hand_out<T: Send, const LEN: usize>(
        &self,
        mut items: impl Iterator<Item = T>,
        body: &(impl Fn(&Cx, T) + Sync),
    ) {
        let (workers, has_panicked) = (self.0.pool().limits.workers, AtomicBool::new(false));
        let run = |cx: &Cx, chunk: &mut [Option<T>]| {
            let on_panic = RaiseOnDrop(&has_panicked);
            let each = |cx: &Cx, item: &mut Option<T>| _ = item.take().map(|item| body(cx, item));
            match chunk {
                [item] => each(cx, item),
                // As a loop, which spreads a few heavy items and keeps light ones together.
                _ => cx.for_each_mut(chunk, |cx, _, item| each(cx, item)),
            }
            mem::forget(on_panic);
        };
        let run = &run;
        self.scope(|scope| {
            while !has_panicked.load(Relaxed) {
                let (mut chunk, mut len) = ([const { None }; LEN], 0);
                for (place, item) in chunk.iter_mut().zip(&mut items) {
                    *place = Some(item);
                    len += 1;
                }
                if len < LEN {
                    return run(self, &mut chunk[..len]);
                }
                if scope.spawner.has_unfinished(CHUNKS_PER_WORKER * workers) {
                    run(self, &mut chunk);
                } else if let Err(job) = scope.try_spawn(move |cx| run(cx, &mut chunk)) {
                    job(self);
                }
            }
        });
    }
}
