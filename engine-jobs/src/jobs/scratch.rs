//! Memory that costs a pointer bump to get and nothing to free.
#![allow(unsafe_code)]

use std::fmt;
use std::ptr::NonNull;

use bumpalo::Bump;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::frame_scratch::Stamp;
use crate::context::Cx;

/// A slice in frame scratch, from [`Cx::frame_slice`]. It borrows nothing, so a job can leave it in
/// the game's state for later jobs.
pub struct FrameSlice<T> {
    items: NonNull<[T]>,
    stamp: Stamp,
}

// SAFETY: it gives out only shared references.
unsafe impl<T: Sync> Send for FrameSlice<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for FrameSlice<T> {}

impl<T> Copy for FrameSlice<T> {}

impl<T> Clone for FrameSlice<T> {
    fn clone(&self) -> Self {
        *self
    }
}

/// One that has already expired.
impl<T> Default for FrameSlice<T> {
    fn default() -> Self {
        Self { items: NonNull::from(&[][..]), stamp: Stamp::default() }
    }
}

impl<T> fmt::Debug for FrameSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FrameSlice").field("len", &self.items.len()).finish_non_exhaustive()
    }
}

impl<T> FrameSlice<T> {
    /// The items. It is `None` once they have expired, in another system, and in work that is no frame's.
    pub fn get<'cx>(&self, cx: &'cx Cx) -> Option<&'cx [T]> {
        (cx.is_in_a_frame() && cx.0.pool().memory.frame_scratch.has(self.stamp)).then_some(())?;
        // SAFETY: its arena is not emptied while a job of this frame, and so `cx`, exists.
        Some(unsafe { self.items.as_ref() })
    }
}

impl Cx {
    fn is_in_a_frame(&self) -> bool {
        self.0.pool().limits.first_worker == 0 && !self.fiber().top().lineage.is_guest()
    }

    /// Lends `f` an empty arena, which stays valid across waits and is reset when `f` returns.
    /// Destructors of what is put into it do not run.
    ///
    /// ```
    /// # use engine_jobs::{JobSystem, bumpalo};
    /// let nearby = JobSystem::new()?.enter(|cx| {
    ///     cx.scratch(|arena| {
    ///         let mut hits = bumpalo::collections::Vec::new_in(arena);
    ///         hits.extend((0..100).filter(|n| n % 7 == 0));
    ///         hits.len()
    ///     })
    /// })?;
    /// assert_eq!(nearby, 15);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn scratch<R>(&self, f: impl FnOnce(&Bump) -> R) -> R {
        struct Loan<'a>(&'a Cx, Bump);
        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                let Self(Cx(worker), arena) = self;
                worker.arena.give_back(&worker.pool().memory.arenas, std::mem::take(arena));
            }
        }
        f(&Loan(self, self.0.arena.borrow(&self.0.pool().memory.arenas)).1)
    }

    /// Collects `items` into memory that any job can read in this frame and the next three. Each call of
    /// the system counts as a frame. In a pipeline only its own steps do, so a frame in flight keeps its
    /// slices however long it is paused. Fails in background work, and under [`Handle::enter`](crate::Handle::enter).
    ///
    /// ```
    /// # use engine_jobs::{FrameGraph, FrameSlice, JobSystem, access};
    /// #[derive(Default)]
    /// struct World { visible: FrameSlice<u32>, drawn: usize }
    ///
    /// let mut graph = FrameGraph::<World>::new();
    /// graph.job("cull").access(access!(World: &mut visible)).try_run(|cx, visible| {
    ///     *visible = cx.frame_slice((0..100).filter(|id| id % 2 == 0))?;
    ///     Ok(())
    /// });
    /// graph.job("draw").access(access!(World: &visible, &mut drawn)).run(|cx, (visible, drawn)| {
    ///     *drawn = visible.get(cx).map_or(0, |ids| ids.len());
    /// });
    /// let mut world = World::default();
    /// JobSystem::new()?.run(&mut graph.compile()?, &mut world)?;
    /// assert_eq!(world.drawn, 50);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn frame_slice<T: Copy>(
        &self,
        items: impl IntoIterator<Item = T>,
    ) -> Result<FrameSlice<T>> {
        let worker = &self.0;
        if !self.is_in_a_frame() {
            let text = "belongs to no frame, and so has no frame scratch";
            return Err(self.fiber().blame(Error::new(ErrorKind::InvalidCall, text)));
        }
        // SAFETY: it is a frame's job.
        let (arena, stamp) = unsafe { worker.pool().memory.frame_scratch.arena(worker.index()) };
        let items = bumpalo::collections::Vec::from_iter_in(items, &arena).into_bump_slice().into();
        Ok(FrameSlice { items, stamp })
    }
}
