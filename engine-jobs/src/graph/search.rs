//! How an idle worker finds a job that could run, although no batch shows it.
//!
//! In a healthy batch there always is one: the next. Leaving the plan for that would cost far more
//! than it gains, so a job has to be seen twice, some time apart.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use super::run::Run;
use crate::base::atomic::{AtomicU64, AtomicUsize, Relaxed};
use crate::base::threading::{Mutex, now};
use crate::worker::{Search, Urgent, Worker};

/// A ready job may lie for about what it would cost to run the rest of the frame job by job.
const PATIENCE_PER_JOB: Duration = Duration::from_nanos(10);
const PATIENCE: Range<Duration> = Duration::from_micros(10)..Duration::from_micros(35);

/// Whether a walk that has taken `steps` should see if its worker has better things to do.
pub(super) fn is_time_to_check(steps: usize) -> bool {
    (steps + 1).is_multiple_of(64)
}

/// Positions of ready jobs: the last one of each of the first few batches, and of the last.
#[derive(Clone, Copy, Default)]
struct Suspects {
    positions: [u32; 16],
    len: usize,
}

#[derive(Default)]
enum Watch {
    #[default]
    Nothing,
    Until(Instant, Suspects),
    /// One of them was still there.
    Overdue,
}

#[derive(Default)]
pub(super) struct SearchState {
    pub urgent: Urgent,
    watch: Mutex<Watch>,
    /// Where the next search starts, so that a run of waiting jobs is not walked again for each.
    next_position: AtomicUsize,
    /// How far the frame had got when a search last found nothing, plus one.
    searched_in_vain: AtomicU64,
}

impl SearchState {
    pub fn go_on_from(&self, position: usize) {
        self.next_position.store(position, Relaxed);
    }
}

/// The batches' positions as first seen. Each load of a running batch's cursor slows that batch.
struct Cursors<'a> {
    run: &'a Run<'a>,
    seen: [(u32, Option<usize>); 32],
}

impl Cursors<'_> {
    fn compare(&mut self, job: u32) -> std::cmp::Ordering {
        let batch = self.run.plan.batch_of[job as usize];
        let seen = &mut self.seen[batch as usize % 32];
        if seen.0 != batch {
            *seen = (batch, self.run.position(batch as usize));
        }
        Some(self.run.plan.position_of[job as usize] as usize).cmp(&seen.1)
    }

    fn show_ready(&mut self, job: u32) -> bool {
        self.run.topology.before.of(job).iter().all(|&job| self.compare(job).is_lt())
            && self.compare(job).is_gt()
    }
}

impl Run<'_> {
    fn batch_at(&self, position: usize) -> usize {
        self.plan.batch_of[self.plan.order[position] as usize] as usize
    }

    /// The jobs of `batch` that may not have started.
    fn unstarted(&self, batch: usize, is_per_job: bool) -> Range<usize> {
        let Range { start, end } = self.plan.batches[batch].positions();
        match is_per_job {
            true if self.unsettled(batch) == 0 => end..end,
            true => start..end,
            false => self.position(batch).map_or(start, |position| position + 1)..end,
        }
    }

    /// Changes whenever a job ends. `None` if `gives_up`, which is told how many batches it has seen.
    fn headway(&self, is_per_job: bool, gives_up: impl Fn(usize) -> bool) -> Option<u64> {
        let of_batch = |batch: usize| match is_per_job {
            true => u64::from(self.unsettled(batch)),
            false => self.position(batch).map_or(0, |position| position as u64 + 1),
        };
        let batches = 0..self.plan.batches.len();
        let sum = batches.map(|batch| (!gives_up(batch)).then(|| of_batch(batch)));
        Some((sum.sum::<Option<u64>>()? << 1 | u64::from(is_per_job)) + 1)
    }

    /// Shows `visit` the position of each ready job, until it takes one or `worker` is needed.
    fn scan(
        &self,
        worker: &Worker,
        is_per_job: bool,
        mut visit: impl FnMut(usize) -> ControlFlow<usize>,
    ) -> Option<usize> {
        // A busy worker that looks all the same would otherwise never get to the end.
        let was_idle = !worker.is_busy();
        let gives_up = |steps: usize| {
            is_time_to_check(steps)
                && (was_idle && worker.sees_work() || self.group.latch.is_last())
        };
        let headway = self.headway(is_per_job, gives_up)?;
        if self.search.searched_in_vain.load(Relaxed) == headway {
            return None;
        }
        let resume = self.search.next_position.load(Relaxed);
        let first = self.batch_at(resume);
        let onwards = (first..self.plan.batches.len()).map(|batch| (batch, resume..usize::MAX));
        let parts = onwards.chain((0..=first).map(|batch| (batch, 0..resume)));
        let positions = parts.flat_map(|(batch, part)| {
            let unstarted = self.unstarted(batch, is_per_job);
            unstarted.start.max(part.start)..unstarted.end.min(part.end)
        });
        let mut cursors = Cursors { run: self, seen: [(u32::MAX, None); _] };
        let mut in_vain = true;
        for (seen, position) in positions.enumerate() {
            if gives_up(seen) {
                return None;
            }
            let job = self.plan.order[position];
            if if is_per_job { self.is_claimable(job) } else { cursors.show_ready(job) } {
                in_vain = false;
                if let ControlFlow::Break(position) = visit(position) {
                    return Some(position);
                }
            }
        }
        if in_vain {
            self.search.searched_in_vain.store(headway, Relaxed);
        }
        None
    }

    /// In a frame that follows its plan: the result of a search, unless a job has been left lying.
    fn watch(&self, worker: &Worker) -> Option<Search> {
        let is_unstarted = |&position: &u32| {
            self.position(self.batch_at(position as usize)) < Some(position as usize)
        };
        let mut watch = self.search.watch.lock();
        match &*watch {
            Watch::Overdue => return None,
            Watch::Until(due, _) if now() < *due => {}
            Watch::Until(_, seen) if seen.positions[..seen.len].iter().any(is_unstarted) => {
                *watch = Watch::Overdue;
                self.search.urgent.set(worker);
                return None;
            }
            Watch::Nothing | Watch::Until(..) => {
                *watch = Watch::Nothing;
                drop(watch);
                let Some(next) = self.next_watch(worker) else { return Some(Search::Nothing) };
                watch = self.search.watch.lock();
                if let Watch::Nothing = *watch {
                    *watch = next;
                }
            }
        }
        Some(Search::Again)
    }

    fn next_watch(&self, worker: &Worker) -> Option<Watch> {
        let (mut seen, mut last_batch) = (Suspects::default(), None);
        self.scan(worker, false, |position| {
            let is_new =
                last_batch.replace(self.batch_at(position)) != Some(self.batch_at(position));
            seen.len = (seen.len + usize::from(is_new)).min(seen.positions.len());
            seen.positions[seen.len - 1] = position as u32;
            ControlFlow::Continue(())
        });
        let patience = PATIENCE_PER_JOB * (self.plan.order.len() as u32 - seen.positions[0]);
        (seen.len > 0)
            .then(|| Watch::Until(now() + patience.clamp(PATIENCE.start, PATIENCE.end), seen))
    }

    pub fn find_hidden_job(&self, worker: &Worker) -> Search {
        let is_per_job = self.is_per_job();
        if !is_per_job
            && worker.pool().limits.workers > 1
            && let Some(result) = self.watch(worker)
        {
            return result;
        }
        let mut last_nudged = None;
        let found = self.scan(worker, is_per_job, |position| {
            let job = self.plan.order[position];
            let is_long = self.plan.batches[self.batch_at(position)].yield_policy.patience > 0;
            if self.may_run_on(job, worker) && !(is_long && worker.kept_free_until().is_some()) {
                return ControlFlow::Break(position);
            }
            let home = self.home(job);
            // A plain wake would miss a worker between its own last search and its sleep.
            if let Some(home) = home.filter(|_| std::mem::replace(&mut last_nudged, home) != home) {
                worker.pool().sleepers.mailbox(home).interrupt();
            }
            ControlFlow::Continue(())
        });
        found.map_or(Search::Nothing, Search::Found)
    }
}
