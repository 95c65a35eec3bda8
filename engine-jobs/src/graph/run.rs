//! One frame, run by the plan.
//!
//! A batch calls its jobs back to back. Before each it stores its position and checks one alarm,
//! and that is all that a job costs. If the plan turns out wrong, `per_job` takes over from there.
#![allow(unsafe_code)]

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::closures::{Call, CallSite, Exit};
use super::costs::Sample;
use super::declared::Declared;
use super::gates::Futures;
use super::per_job::PerJob;
use super::plan::{Batch, Plan, YieldPolicy};
use super::progress::Progress;
use super::search::SearchState;
use super::topology::Topology;
use crate::base::alarm::Alarm;
use crate::base::atomic::{AcqRel, Acquire, AtomicU64, Relaxed, Release};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::name::JobName;
use crate::base::spans::{self, Span};
use crate::base::threading::{Mutex, now};
use crate::context::Cx;
use crate::worker::{
    Activation, Awaited, FrameRunner, JoinGroup, Latch, Named, Placement, Search, Worker,
};

#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub declared: &'a Declared,
    pub topology: &'a Topology,
    pub plan: &'a Plan,
    pub progress: &'a Progress,
    pub homes: &'a [Option<u16>],
    pub samples: &'a [Sample],
}

/// Where a frame is run from.
#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    pub cx: &'a Cx,
    pub state: *mut u8,
    /// Whether `cx` is any job, rather than the root job of a call.
    pub is_nested: bool,
}

pub(super) struct Run<'a> {
    pub declared: &'a Declared,
    pub calls: &'a [Call],
    homes: &'a [Option<u16>],
    pub topology: &'a Topology,
    pub plan: &'a Plan,
    pub progress: &'a Progress,
    /// The positions to time, and where the times go.
    timed: (Range<usize>, &'a [Sample]),
    /// The span that the frame was run in.
    span: Option<Span>,
    state: *mut u8,
    /// The worker of the job that runs it, if it is nested.
    pub nested_on: Option<u16>,
    /// Raised when the frame switches to per-job scheduling.
    pub alarm: Alarm,
    pub per_job: CachePadded<PerJob>,
    pub search: CachePadded<SearchState>,
    pub futures: Futures,
    error: Mutex<Option<Error>>,
    /// Its latch has one count for each sink, and one for each worker that is inside.
    pub group: CachePadded<JoinGroup>,
}

// SAFETY: workers reach closures and the state only through `Call::run`, on its terms (G1).
unsafe impl Sync for Run<'_> {}

/// What one worker keeps to itself while it runs batches.
pub(super) struct WorkerRun<'a> {
    pub worker: &'a Worker,
    /// A batch for this worker that has not been posted.
    kept: Option<(Placement, usize)>,
    /// Whether the next batch of its chain is waiting for another worker.
    expects_batch: bool,
    sinks: usize,
}

impl<'a> WorkerRun<'a> {
    pub fn new(worker: &'a Worker) -> Self {
        Self { worker, kept: None, expects_batch: false, sinks: 0 }
    }

    /// Posts the kept batch, before something that may take long.
    pub fn keep_nothing(&mut self, run: &Run<'_>) {
        if let Some((placement, batch)) = self.kept.take() {
            run.post(self.worker, placement, batch);
        }
    }
}

/// Where a batch left the plan: the job that it had reached, and that job's exit if it ran.
pub(super) struct Stop {
    pub position: usize,
    pub exit: Option<Exit>,
}

struct BatchName<'a>(&'a Run<'a>, usize);

impl Named for BatchName<'_> {
    fn name(&self) -> JobName {
        let Self(run, batch) = *self;
        let positions = run.plan.batches[batch].positions();
        let position = run.position(batch).unwrap_or(positions.start).min(positions.end - 1);
        run.name_at(position).clone()
    }
}

impl Run<'_> {
    /// Returns the frame's result, and the position of the batch that had to be rescued, if any.
    ///
    /// # Safety
    /// As for `Schedule::run`, and the inputs all belong to one graph.
    pub unsafe fn frame(
        Caller { cx, state, is_nested }: Caller<'_>,
        Inputs { declared, topology, plan, progress, homes, samples }: Inputs<'_>,
        window: Range<usize>,
    ) -> (Result<()>, Option<usize>) {
        let worker = &cx.0;
        let run = Run {
            declared,
            calls: &declared.closures.calls,
            homes,
            futures: Futures::new(worker),
            topology,
            plan,
            progress,
            timed: (window, samples),
            span: spans::current(),
            state,
            nested_on: is_nested.then(|| worker.index() as u16),
            alarm: Alarm::default(),
            per_job: PerJob::new().into(),
            search: Default::default(),
            error: Mutex::new(None),
            group: JoinGroup::of_frame(cx.fiber(), plan.sinks + 1, is_nested).into(),
        };
        let hides_work =
            (plan.is_chained || plan.batches.len() < plan.order.len()) && !topology.is_chain;
        let start = || {
            let mut local = WorkerRun::new(worker);
            plan.roots().iter().for_each(|&batch| run.make_ready(&mut local, batch as usize));
            1 + run.run_batches(local)
        };
        let wait = |awaited, own_counts| match progress.pending.is_empty() {
            true => worker.wait_for(&run.group.latch, own_counts, awaited, None),
            false => run.wait_for_futures(worker, own_counts),
        };
        if is_nested {
            worker.watching(&run, hides_work, || {
                // Paid at once, since a search can enter for as long as the latch is above zero (W6).
                // SAFETY: the counts are ours, and so is the latch.
                unsafe { Latch::count_down(&run.group.latch, start()) };
                let left = worker.join_until_a_wait(&run.group, 0, None);
                left.into_iter().for_each(|left| wait(Awaited::Children, left));
            });
        } else {
            let own = || {
                let left = -(start() as isize);
                worker.await_own_frame(|| wait(Awaited::Frame, left));
            };
            let shape = (progress.room, plan.longest_gap);
            // SAFETY: a system makes one call at a time, and every job's panic is caught.
            unsafe { worker.as_own_frame(&run, shape, || worker.watching(&run, hides_work, own)) };
        }
        run.search.urgent.end(worker);
        let error = run.error.lock().take();
        error.is_some().then(|| worker.pool().status.failures.fetch_sub(1, Relaxed));
        (error.map_or(Ok(()), Err), run.per_job.rescued_at())
    }

    /// The worker that `job` is tied to.
    pub fn home(&self, job: u32) -> Option<usize> {
        self.homes[job as usize]
            .map(|worker| self.place(Placement { worker, tied: true }).worker.into())
    }

    pub fn name_at(&self, position: usize) -> &JobName {
        &self.declared.names[self.plan.order[position] as usize]
    }

    /// The position that `batch` has reached, if it has started. The jobs before it are done.
    #[inline]
    pub fn position(&self, batch: usize) -> Option<usize> {
        let cursor = self.progress.of(batch).cursor.load(Acquire);
        cursor.checked_sub(self.progress.stamp).map(|position| position as usize)
    }

    /// Runs batches for as long as this worker has any.
    pub fn run_batches(&self, mut local: WorkerRun<'_>) -> usize {
        let next = |local: &mut WorkerRun<'_>| match self.nested_on {
            None => {
                local.worker.next_batch(local.kept.take(), std::mem::take(&mut local.expects_batch))
            }
            Some(_) => local.kept.take().map(|(_, batch)| batch),
        };
        while let Some(batch) = next(&mut local) {
            self.take_up(&mut local, batch);
        }
        local.sinks
    }

    #[inline]
    fn take_up(&self, local: &mut WorkerRun<'_>, index: usize) {
        let (batch, worker) = (self.plan.batches[index], local.worker);
        if batch.placement.tied {
            worker.stop_keeping_free();
        }
        let YieldPolicy { patience, yields_to } = batch.yield_policy;
        let declines = patience > 0
            && self.nested_on.is_none()
            && self.expects_urgent_work(worker, yields_to)
            && worker.decline(index, Duration::from_micros(patience.into()));
        if !declines {
            self.run_batch(local, index, batch.start as usize);
        }
    }

    fn expects_urgent_work(&self, worker: &Worker, tied_job: Option<u32>) -> bool {
        let is_to_come_here = |job: u32| {
            self.home(job) == Some(worker.index())
                && self.position(self.plan.batch_of[job as usize] as usize).is_none()
        };
        worker.has_suspended_jobs() || tied_job.is_some_and(is_to_come_here)
    }

    /// Runs `f` as a job of this frame that goes by the name `named`.
    #[inline]
    pub fn as_job<R>(&self, worker: &Worker, named: &dyn Named, f: impl FnOnce() -> R) -> R {
        let mut job = Activation::child(self.group.parent(), &self.group.latch, std::ptr::null());
        job.inherited.named = named;
        self.nested_on.inspect(|_| worker.show_lineage(job.lineage));
        worker.run_as(job, || spans::inside(self.span.as_ref(), f))
    }

    pub fn call_site<'s>(&'s self, cx: &'s Cx, exit: Option<Exit>) -> CallSite<'s> {
        CallSite { cx, state: self.state, futures: &self.futures.set, exit }
    }

    /// Runs `batch` from the position `start` on.
    pub fn run_batch(&self, local: &mut WorkerRun<'_>, batch: usize, start: usize) {
        let cx = Cx::of(local.worker);
        let outcome = self.as_job(local.worker, &BatchName(self, batch), || {
            panic::catch_unwind(AssertUnwindSafe(|| self.follow_plan(cx, batch, start)))
        });
        match outcome {
            Ok(Ok(())) => self.release(local, batch),
            Ok(Err(stop)) => self.leave_plan(local, batch, stop),
            Err(payload) => {
                let position = self.position(batch).expect("only a job can panic");
                let exit = Some(Exit::Failed(Box::new(Error::from_panic(payload))));
                self.leave_plan(local, batch, Stop { position, exit });
            }
        }
    }

    #[cold]
    pub fn leave_plan(
        &self,
        local: &mut WorkerRun<'_>,
        batch: usize,
        Stop { position, exit }: Stop,
    ) {
        match exit {
            Some(Exit::Pending(task)) => self.park(local.worker, position, task, true),
            Some(Exit::Failed(error)) => self.go_on_per_job(local, batch, position, Some(*error)),
            None | Some(Exit::Abandon) => self.go_on_per_job(local, batch, position, None),
        }
    }

    fn follow_plan(&self, cx: &Cx, batch: usize, start: usize) -> Result<(), Stop> {
        let end = self.plan.batches[batch].end as usize;
        let cursor = &self.progress.of(batch).cursor;
        let arrive_at =
            |position| match self.arrive_at(cursor, self.progress.stamp + position as u64) {
                true => Ok(()),
                false => Err(Stop { position, exit: None }),
            };
        let observed =
            match cx.fiber().is_observed.get() || cx.fiber().top().inherited.cancel.is_some() {
                true => start..end,
                false => self.timed.0.start.clamp(start, end)..self.timed.0.end.clamp(start, end),
            };
        if observed.is_empty() {
            self.run_plainly(cx, cursor, start..end)?;
        } else {
            self.run_plainly(cx, cursor, start..observed.start)?;
            for position in observed.clone() {
                arrive_at(position)?;
                // SAFETY: G1: this batch has been released, and the frame follows its plan.
                if let exit @ Some(_) = unsafe { self.run_observed(cx, position) } {
                    return Err(Stop { position, exit });
                }
            }
            self.run_plainly(cx, cursor, observed.end..end)?;
        }
        arrive_at(end)
    }

    /// Says that the jobs before `mark`, a stamped position, are done, and claims the one there.
    /// Returns false if the frame has left its plan (G2).
    #[inline(always)]
    fn arrive_at(&self, cursor: &AtomicU64, mark: u64) -> bool {
        cursor.store(mark, Release);
        !self.alarm.is_raised()
    }

    fn run_plainly(&self, cx: &Cx, cursor: &AtomicU64, span: Range<usize>) -> Result<(), Stop> {
        if self.plan.is_in_declared_order {
            return self.call_each(cx, cursor, span.start, self.calls[span].iter());
        }
        // SAFETY: the plan is of these jobs.
        let call = |&job: &u32| unsafe { self.calls.get_unchecked(job as usize) };
        self.call_each(cx, cursor, span.start, self.plan.order[span].iter().map(call))
    }

    #[inline(never)]
    fn call_each<'c>(
        &self,
        cx: &Cx,
        cursor: &AtomicU64,
        start: usize,
        calls: impl Iterator<Item = &'c Call>,
    ) -> Result<(), Stop> {
        let mut site = self.call_site(cx, None);
        for (call, mark) in calls.zip(self.progress.stamp + start as u64..) {
            let is_ours = self.arrive_at(cursor, mark);
            if is_ours {
                // SAFETY: G1: the batch has been released, and the frame follows its plan.
                unsafe { call.run(&mut site) };
            }
            if !is_ours || site.exit.is_some() {
                return Err(Stop { position: mark as u32 as usize, exit: site.exit });
            }
        }
        Ok(())
    }

    /// Runs a job unless the frame is cancelled, timing and tracing it as required.
    ///
    /// # Safety
    /// The job is the caller's to run, here and now (G1).
    pub unsafe fn run_observed(&self, cx: &Cx, position: usize) -> Option<Exit> {
        let (fiber, job) = (cx.fiber(), self.plan.order[position] as usize);
        if fiber.is_cancelled() {
            return Some(Exit::Failed(Box::new(Error::cancelled())));
        }
        let span = fiber
            .is_observed
            .get()
            .then(|| cx.0.named_span(&self.declared.names[job], self.origin(&cx.0, job as u32)));
        let (call, switches) = (self.calls[job], cx.0.counts().switches.get());
        let start = self.timed.0.contains(&position).then(now);
        let mut site = self.call_site(cx, None);
        // SAFETY: the caller's promise.
        unsafe { call.run(&mut site) };
        let is_pending = matches!(site.exit, Some(Exit::Pending(_)));
        if let Some(start) = start {
            let has_waited = is_pending || cx.0.counts().switches.get() != switches;
            self.timed.1[job].record(now() - start, has_waited);
        }
        span.map(|span| span.end(is_pending));
        site.exit
    }

    /// Keeps the first error, preferring a real failure to the cancellations that it may cause.
    #[cold]
    pub fn fail(&self, worker: &Worker, position: usize, error: Error) {
        let is_cancellation = |error: &Error| error.kind() == ErrorKind::Cancelled;
        let mut error = Some(error.in_job(Some(self.name_at(position).clone())));
        let mut kept = self.error.lock();
        if kept.is_none() {
            self.group.parent().failures.fetch_add(1, Relaxed);
            worker.pool().status.failures.fetch_add(1, Relaxed);
        }
        if kept.as_ref().is_none_or(|k| is_cancellation(k) && !error.iter().any(is_cancellation)) {
            std::mem::swap(&mut *kept, &mut error);
        }
        drop(kept);
        crate::base::error::discard(error);
    }

    /// Tells the batches that wait for `batch` that it has ended.
    pub fn release(&self, local: &mut WorkerRun<'_>, batch: usize) {
        let after = self.plan.after.of(batch as u32);
        local.worker.counts().jobs.bump();
        local.sinks += usize::from(after.is_empty());
        for next in after.iter().map(|&next| next as usize) {
            let Batch { needs, placement, .. } = self.plan.batches[next];
            let arrived = &self.progress.of(next).arrived;
            if needs > 1 {
                if arrived.fetch_add(1, AcqRel) + 1 < needs {
                    let is_ours = usize::from(placement.worker) == local.worker.index();
                    local.expects_batch |= is_ours && self.plan.is_chained;
                    continue;
                }
                arrived.store(0, Relaxed);
            }
            self.make_ready(local, next);
        }
    }

    #[inline]
    fn make_ready(&self, local: &mut WorkerRun<'_>, batch: usize) {
        let (placement, worker) = (self.place(self.plan.batches[batch].placement), local.worker);
        if local.kept.is_none() && usize::from(placement.worker) == worker.index() {
            local.kept = Some((placement, batch));
        } else {
            self.post(worker, placement, batch);
        }
    }
}

impl FrameRunner for Run<'_> {
    fn group(&self) -> &JoinGroup {
        &self.group
    }

    fn run(&self, worker: &Worker, batch: usize) -> usize {
        let mut local = WorkerRun::new(worker);
        self.take_up(&mut local, batch);
        self.run_batches(local)
    }

    fn search(&self, worker: &Worker) -> Search {
        self.find_hidden_job(worker)
    }

    fn rescue(&self, worker: &Worker, position: usize) -> usize {
        let mut local = WorkerRun::new(worker);
        self.rescue_from(&mut local, position);
        self.run_batches(local)
    }
}
