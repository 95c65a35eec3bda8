//! A frame that a job runs. Its batches are that job's children, so the job joins them as it would any:
//! it keeps its thread unless one of them waits.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};

use super::run::Run;
use crate::base::event::{Event, Origin};
use crate::worker::{FrameRunner, Job, JobRef, Latch, Park, Placement, RunJob, Worker};

#[repr(C)]
struct Posted {
    job: Job,
    run: *const (),
    batch: usize,
}

/// Room for one batch while it is queued.
pub(super) struct BatchChild(UnsafeCell<Posted>);

// SAFETY: a batch is posted once in a frame, by one worker, and what that leaves here is not used again.
unsafe impl Sync for BatchChild {}
// SAFETY: as above.
unsafe impl Send for BatchChild {}

impl BatchChild {
    pub fn new() -> Self {
        let job = Job::new(|_, _| None, ptr::null(), ptr::null());
        Self(UnsafeCell::new(Posted { job, run: ptr::null(), batch: 0 }))
    }
}

impl Run<'_> {
    /// The plan's worker 0 is the one that runs the frame. Named workers stay who they are.
    #[inline]
    pub fn place(&self, planned: Placement) -> Placement {
        let worker = match self.nested_on {
            Some(own) if planned.worker == 0 => own,
            Some(own) if planned.worker == own && !planned.tied => 0,
            _ => planned.worker,
        };
        Placement { worker, ..planned }
    }

    #[inline]
    pub fn post(&self, worker: &Worker, place: Placement, batch: usize) {
        match self.nested_on {
            None => worker.post(place, batch),
            Some(own) => self.post_child(worker, place, batch, own),
        }
    }

    fn post_child(&self, worker: &Worker, place: Placement, batch: usize, own: u16) {
        let posted = NonNull::from(&self.progress.children[batch].0).cast();
        // SAFETY: the batch keeps the frame from ending (W6), and its place is ours to fill.
        unsafe {
            // That worker may be in a join that needs this one.
            (place.tied && place.worker != own).then(|| self.group.note_wait());
            let job = self.child_or_job(Self::run_child);
            posted.write(Posted { job, run: ptr::from_ref(self).cast(), batch });
            worker.pool().post_child(JobRef::new(posted.cast()), place);
        }
    }

    /// A job that is about to be queued, and is counted as a child if the frame is nested.
    pub fn child_or_job(&self, run: RunJob) -> Job {
        match self.nested_on.map(|_| self.group.latch.add()) {
            Some(()) => Job::half(run, &*self.group),
            None => Job::new(run, ptr::null(), ptr::null()),
        }
    }

    unsafe fn run_child(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
        // SAFETY: `post_child` filled it in, and a child holds a count until it has ended.
        unsafe {
            let Posted { run, batch, .. } = *job.cast::<Posted>().as_ptr();
            let run = &*run.cast::<Self>();
            Latch::count_down(&run.group.latch, run.run(worker, batch));
        }
        None
    }

    /// Call as `node` starts, if it is observed.
    pub fn origin(&self, worker: &Worker, node: u32) -> Origin {
        if self.nested_on.is_none() {
            return Origin::Node(node);
        }
        worker.tell(|| Event::NestedJob { graph: self.progress.graph_id, node });
        Origin::Child { parent: self.group.parent().observed_run(), slot: None }
    }
}
