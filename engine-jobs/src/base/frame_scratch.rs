//! Memory that lasts for a few frames.
//!
//! A system has a timeline of frames, and so has each pipeline, whose frames in flight must keep
//! their memory for however long it is paused. Only the caller moves a timeline, and only while no
//! frame's job runs.
#![allow(unsafe_code)]

use std::cell::{Cell, Ref, RefCell};
use std::sync::Arc;

use bumpalo::Bump;
use crossbeam_utils::CachePadded;

use super::atomic::{AtomicPtr, AtomicU32, AtomicU64, Relaxed};
use super::threading::Mutex;

/// What is put in frame scratch lasts for at least this many frames.
pub(crate) const FRAMES_KEPT: usize = 4;
/// So many other calls after a step count as part of it, while its pipeline has frames in flight.
const MOST_CALLS_IN_A_STEP: u32 = 256;

/// One frame of one timeline.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp {
    timeline: u64,
    frame: u64,
}

/// For each of the last frames, which one it was and its arena.
type Arenas = Box<[(Cell<u64>, RefCell<Bump>)]>;

pub(crate) struct Timeline {
    id: u64,
    frame: AtomicU64,
    kept: u64,
    /// For each worker. An arena is emptied when its turn comes round again.
    arenas: Box<[CachePadded<Arenas>]>,
}

// SAFETY: each worker reaches only its own arenas.
unsafe impl Sync for Timeline {}

impl Timeline {
    fn new(workers: usize, bytes: usize, kept: usize) -> Arc<Self> {
        let arena = |_| (Cell::new(0), Bump::with_capacity(bytes).into());
        let arenas =
            (0..workers).map(|_| CachePadded::new((0..kept).map(arena).collect())).collect();
        Arc::new(Self { id: super::link::unique_id(), frame: 0.into(), kept: kept as u64, arenas })
    }

    fn next_frame(&self) {
        self.frame.store(self.frame.load(Relaxed) + 1, Relaxed);
    }

    fn has(&self, stamp: Stamp) -> bool {
        stamp.timeline == self.id && self.frame.load(Relaxed) - stamp.frame < self.kept
    }
}

pub(crate) struct FrameScratch {
    bytes: usize,
    own: Arc<Timeline>,
    /// Each with the number of calls since its pipeline was dropped.
    of_pipelines: Mutex<Vec<(Arc<Timeline>, usize)>>,
    /// One of those, or `own`.
    current: AtomicPtr<Timeline>,
    calls_left_in_step: AtomicU32,
    pipelines: AtomicU32,
}

impl FrameScratch {
    pub fn new(workers: usize, bytes: usize) -> Self {
        let own = Timeline::new(workers, bytes, FRAMES_KEPT);
        let current = AtomicPtr::new(Arc::as_ptr(&own).cast_mut());
        let (of_pipelines, calls_left_in_step, pipelines) = Default::default();
        Self { bytes, own, of_pipelines, current, calls_left_in_step, pipelines }
    }

    fn current(&self) -> &Timeline {
        // SAFETY: a timeline is dropped only as a call starts, and after `current` has left it.
        unsafe { &*self.current.load(Relaxed) }
    }

    #[inline]
    pub fn start_call(&self) {
        if let Some(left) = self.calls_left_in_step.load(Relaxed).checked_sub(1) {
            return self.calls_left_in_step.store(left, Relaxed);
        }
        self.own.next_frame();
        if self.pipelines.load(Relaxed) > 0 {
            self.current.store(Arc::as_ptr(&self.own).cast_mut(), Relaxed);
            self.expire_dropped_pipelines();
        }
    }

    fn expire_dropped_pipelines(&self) {
        let mut all = self.of_pipelines.lock();
        all.retain_mut(|(timeline, calls)| {
            *calls += usize::from(Arc::strong_count(timeline) == 1);
            *calls < FRAMES_KEPT
        });
        self.pipelines.store(all.len() as u32, Relaxed);
    }

    /// `timeline` is that of a pipeline of `depth`, which is made here if it is not this system's.
    pub fn start_step(
        &self,
        timeline: &mut Option<Arc<Timeline>>,
        depth: usize,
        starts_a_frame: bool,
    ) {
        let mut all = self.of_pipelines.lock();
        timeline.take_if(|timeline| !all.iter().any(|known| Arc::ptr_eq(&known.0, timeline)));
        let timeline = timeline.get_or_insert_with(|| {
            // A job that moves to a later stage still finds what it left in the frames before.
            let new = Timeline::new(self.own.arenas.len(), self.bytes, FRAMES_KEPT + depth - 1);
            all.push((new.clone(), 0));
            self.pipelines.store(all.len() as u32, Relaxed);
            new
        });
        let was_in_a_step = !std::ptr::eq(self.current(), &*self.own);
        self.current.store(Arc::as_ptr(timeline).cast_mut(), Relaxed);
        if starts_a_frame {
            timeline.next_frame();
            was_in_a_step.then(|| self.own.next_frame());
        }
    }

    pub fn end_step(&self, has_frames_in_flight: bool) {
        self.calls_left_in_step
            .store(MOST_CALLS_IN_A_STEP * u32::from(has_frames_in_flight), Relaxed);
    }

    /// The arena for what is made now.
    ///
    /// # Safety
    /// The caller is a frame's job on `worker`.
    pub unsafe fn arena(&self, worker: usize) -> (Ref<'_, Bump>, Stamp) {
        let (timeline, frame) = (self.current(), self.current().frame.load(Relaxed));
        let (filled_in, arena) = &timeline.arenas[worker][(frame % timeline.kept) as usize];
        if filled_in.replace(frame) != frame {
            arena.borrow_mut().reset();
        }
        (arena.borrow(), Stamp { timeline: timeline.id, frame })
    }

    /// Whether what was made at `stamp` is still there, as it then is until the call ends.
    pub fn has(&self, stamp: Stamp) -> bool {
        self.current().has(stamp)
            || self.own.has(stamp)
            || self.of_pipelines.lock().iter().any(|(timeline, _)| timeline.has(stamp))
    }
}
