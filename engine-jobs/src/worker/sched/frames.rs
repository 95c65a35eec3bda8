//! What a worker knows of a running frame, and the list of those that may hide work.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::job::JoinGroup;
use super::worker::Worker;
use crate::base::atomic::{AtomicBool, AtomicUsize, Relaxed};
use crate::base::list::{Linked, Links, List};
use crate::base::spin_lock::SpinLock;
use crate::worker::fiber::latch::Latch;

/// The result of looking for a job that is ready although no batch shows it.
#[derive(PartialEq)]
pub(crate) enum Search {
    Nothing,
    /// There is one, but it is too soon to tell whether it has been left lying.
    Again,
    /// One is at this place.
    Found(usize),
}

pub(crate) trait FrameRunner: Sync {
    /// Its latch stays above zero for as long as any batch is posted or yet to be posted.
    fn group(&self) -> &JoinGroup;
    /// Runs `batch`, and maybe more. Returns how far to count the latch down.
    fn run(&self, worker: &Worker, batch: usize) -> usize;
    fn search(&self, worker: &Worker) -> Search;
    /// Runs what a search found. Returns how far to count the latch down.
    fn rescue(&self, worker: &Worker, place: usize) -> usize;
}

/// A count on a frame's latch, which keeps its runner alive (W6).
pub(super) struct FrameRef {
    runner: NonNull<dyn FrameRunner>,
    counts: usize,
}

impl FrameRef {
    /// # Safety
    /// The caller has added a count to the runner's latch.
    pub unsafe fn new(runner: NonNull<dyn FrameRunner>) -> Self {
        Self { runner, counts: 1 }
    }

    pub fn runner(&self) -> &dyn FrameRunner {
        // SAFETY: W6.
        unsafe { self.runner.as_ref() }
    }

    pub fn run(mut self, worker: &Worker, batch: usize) {
        self.counts += self.runner().run(worker, batch);
    }

    pub fn rescue(mut self, worker: &Worker, place: usize) {
        self.counts += self.runner().rescue(worker, place);
    }
}

impl Drop for FrameRef {
    fn drop(&mut self) {
        let latch = ptr::from_ref(&self.runner().group().latch);
        // SAFETY: W6; the runner is not touched again.
        unsafe { Latch::count_down(latch, self.counts) };
    }
}

#[repr(C)]
struct Entry {
    links: Links,
    runner: NonNull<dyn FrameRunner>,
    was_seen: Cell<bool>,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for Entry {}

#[derive(Default)]
pub(crate) struct HidingFrames {
    entries: SpinLock<List<Entry>>,
    count: AtomicUsize,
}

impl HidingFrames {
    /// Lists `runner` during `run`, which must not unwind.
    pub(super) fn with(&self, runner: &dyn FrameRunner, run: impl FnOnce()) {
        // SAFETY: only the lifetime changes, and the entry is removed below.
        let runner = unsafe {
            std::mem::transmute::<NonNull<dyn FrameRunner + '_>, NonNull<dyn FrameRunner>>(
                runner.into(),
            )
        };
        let entry = Entry { links: Links::default(), runner, was_seen: Cell::new(false) };
        // SAFETY: it stays in this frame until it has been removed.
        self.entries.with(|entries| unsafe {
            entries.push_back(NonNull::from(&entry));
            self.count.store(self.count() + 1, Relaxed);
        });
        run();
        // SAFETY: it was added above.
        self.entries.with(|entries| unsafe {
            entries.remove(NonNull::from(&entry));
            self.count.store(self.count() - 1, Relaxed);
        });
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// Goes round the frames, one for each call. It gives nothing for one that is not `wanted` or has
    /// finished, nor, if it `is_patient`, for one that it sees for the first time.
    pub(super) fn next(
        &self,
        is_patient: bool,
        wanted: impl Fn(&JoinGroup) -> bool,
    ) -> Option<FrameRef> {
        // SAFETY: an entry and its runner are valid while listed.
        self.entries.with(|entries| unsafe {
            let entry = entries.pop_front()?;
            entries.push_back(entry);
            let (runner, was_seen) = (entry.as_ref().runner, entry.as_ref().was_seen.replace(true));
            let group = runner.as_ref().group();
            ((was_seen || !is_patient) && wanted(group) && group.latch.try_add())
                .then(|| FrameRef::new(runner))
        })
    }
}

/// Has idle workers search at once, from when a frame asks for that until it ends.
#[derive(Default)]
pub(crate) struct Urgent(AtomicBool);

impl Urgent {
    pub fn set(&self, worker: &Worker) {
        if !self.0.swap(true, Relaxed) {
            worker.pool().batches.urgent_frames.fetch_add(1, Relaxed);
        }
    }

    #[inline]
    pub fn end(&self, worker: &Worker) {
        if self.0.load(Relaxed) {
            worker.pool().batches.urgent_frames.fetch_sub(1, Relaxed);
        }
    }
}
