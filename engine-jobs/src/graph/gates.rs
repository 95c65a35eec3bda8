//! Jobs that are futures, while they are pending.
//!
//! Such a job is like a suspended one without the stack: it stays claimed, its batch stays where it
//! was, and its waker queues a job that goes on from there.
#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe, Location};
use std::ptr::{self, NonNull};

use super::closures::Exit;
use super::pending::Pending;
use super::run::{Run, Stop, WorkerRun};
use crate::base::atomic::{AtomicBool, Relaxed};
use crate::base::error::{Error, discard};
use crate::base::name::JobName;
use crate::base::spin_lock::SpinLock;
use crate::context::Cx;
use crate::worker::{Awaited, Job, Latch, Named, Park, Task, TaskSet, Worker};

pub(super) struct Futures {
    pub set: TaskSet,
    /// Why the frame gave up on them, until the first has failed with that.
    refusal: SpinLock<Option<Error>>,
}

impl Futures {
    pub fn new(worker: &Worker) -> Self {
        Self { set: TaskSet::new(Some(worker.pool())), refusal: SpinLock::default() }
    }
}

struct FirstPending<'a>(&'a Run<'a>);

impl Named for FirstPending<'_> {
    fn name(&self) -> JobName {
        let (declared, pending) = (self.0.declared, &self.0.progress.pending);
        let first = pending.iter().position(|is_pending| is_pending.load(Relaxed));
        first.map_or("frame".into(), |i| declared.names[declared.shape.gates[i] as usize].clone())
    }
}

impl Run<'_> {
    /// Waits for the frame on its futures' behalf, so that a cancellation, a deadline, a failure and
    /// the stall report all reach them as they reach any wait.
    pub fn wait_for_futures(&self, worker: &Worker, own_counts: isize) {
        let abandon = |error| {
            self.futures.refusal.with(|refusal| *refusal = Some(error));
            self.futures.set.abandon();
        };
        self.as_job(worker, &FirstPending(self), || {
            let awaited = (Awaited::Gate, Location::caller());
            worker.wait_for_futures(&self.group.latch, own_counts, awaited, abandon);
        });
    }

    /// `None` unless `job` is a future.
    fn is_pending(&self, job: u32) -> Option<&AtomicBool> {
        Some(&self.progress.pending[self.declared.shape.gates.binary_search(&job).ok()?])
    }

    /// For the job at `position`, which has just returned `task`.
    pub fn park(&self, worker: &Worker, position: usize, task: Task<Pending>, holds_batch: bool) {
        let (node, run) = (self.plan.order[position], ptr::from_ref(self).cast());
        let batch = self.plan.batches[self.plan.batch_of[node as usize] as usize];
        let is_tied = self.home(node).is_some() || holds_batch && batch.placement.tied;
        self.is_pending(node).inspect(|is_pending| is_pending.store(true, Relaxed));
        // SAFETY: whoever polled the future owns its task.
        unsafe {
            self.group.note_wait();
            let (job, is_nested) = (self.child_or_job(Self::resume), self.nested_on.is_some());
            task.payload().write(Pending { job, run, node, is_tied, is_nested, holds_batch });
            task.park(worker);
        }
    }

    unsafe fn resume(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
        // SAFETY: `park` filled it in. The job is still claimed, is on a thread that it may run on,
        // and keeps the frame from ending until we have a count of our own (W6).
        unsafe {
            let Pending { run, node, holds_batch, .. } = *job.cast::<Pending>().as_ptr();
            let (run, mut local) = (&*run.cast::<Self>(), WorkerRun::new(worker));
            run.group.latch.add();
            run.is_pending(node).inspect(|is_pending| is_pending.store(false, Relaxed));
            let refusal =
                || run.futures.refusal.with(Option::take).unwrap_or_else(Error::cancelled);
            let failure = Task::of(job.cast::<Pending>()).is_abandoned().then(refusal);
            let batch = run.plan.batch_of[node as usize] as usize;
            let position = run.plan.position_of[node as usize] as usize;
            match (holds_batch, failure) {
                (false, None) => run.run_claimed(&mut local, position),
                (false, failure) => run.report(&mut local, position, failure),
                (true, None) => run.run_batch(&mut local, batch, position),
                (true, Some(error)) => {
                    let exit = Some(Exit::Failed(Box::new(error)));
                    run.leave_plan(&mut local, batch, Stop { position, exit });
                }
            }
            Latch::count_down(&run.group.latch, 1 + run.run_batches(local));
        }
        None
    }

    /// Drops the future, if the job at `position` is one, while its fields are still its own (G3).
    ///
    /// # Safety
    /// The job is the caller's to run, here and now (G1).
    pub unsafe fn abandon(&self, worker: &Worker, position: usize) {
        let job = self.plan.order[position];
        if self.is_pending(job).is_some() {
            let mut site = self.call_site(Cx::of(worker), Some(Exit::Abandon));
            // SAFETY: the caller's promise.
            let call = || unsafe { self.calls[job as usize].run(&mut site) };
            self.as_job(worker, self.name_at(position), || {
                discard(panic::catch_unwind(AssertUnwindSafe(call)))
            });
        }
    }
}
