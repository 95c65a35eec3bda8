//! Work that outlives frames, and gets a worker only when frames can spare one.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cancel::CancelFlag;
use super::drive::Worker;
use super::fiber::Fiber;
use super::pool::Pool;
use super::wait_queue::{Rule, WaitQueue};
use crate::base::atomic::{AtomicU8, AtomicUsize, Relaxed, SeqCst};

/// Rank 0 is a frame's, and that of background work which a frame is waiting for. The other three
/// are the priorities, highest first.
pub(crate) const RANKS: usize = 4;
/// However busy frames keep a worker, background work gets one turn on it this often.
const LONGEST_NEGLECT: Duration = Duration::from_millis(4);
/// Every so many turns go to the least urgent work, which the rest may be polling for.
const TURNS_PER_EXCEPTION: u32 = 32;

/// A background job that has not started.
pub(crate) trait Errand: Send + Sync {
    /// True for the first caller only, who must then run or drop the job.
    fn claim(&self) -> bool;
    fn rank(&self) -> &AtomicU8;
    /// Must not unwind.
    fn run(&self, fiber: &Fiber);
}

#[derive(Default)]
struct Backlog {
    /// A promoted job is in several; only its first claim counts.
    by_rank: [VecDeque<Arc<dyn Errand>>; RANKS],
    started: usize,
}

pub(crate) struct Background {
    backlog: Mutex<Backlog>,
    /// The best rank that may start now, or `RANKS`.
    best: AtomicUsize,
    cap: usize,
    /// Counts the jobs that have been submitted and have not ended.
    pub live: WaitQueue,
    /// Set at shutdown.
    pub cancel: Arc<CancelFlag>,
}

impl Background {
    pub(super) fn new(cap: usize) -> Self {
        let (backlog, cancel) = Default::default();
        Self { backlog, best: AtomicUsize::new(RANKS), cap, live: WaitQueue::new(0), cancel }
    }

    /// A job that a frame waits for starts regardless of the cap.
    fn startable_ranks(&self, backlog: &Backlog) -> std::ops::Range<usize> {
        0..if backlog.started < self.cap { RANKS } else { 1 }
    }

    fn edit<R>(&self, f: impl FnOnce(&mut Backlog) -> R) -> R {
        let mut backlog = self.backlog.lock();
        let result = f(&mut backlog);
        let best = self.startable_ranks(&backlog).find(|&rank| !backlog.by_rank[rank].is_empty());
        self.best.store(best.unwrap_or(RANKS), SeqCst);
        result
    }

    #[inline]
    pub(super) fn best_rank(&self) -> usize {
        self.best.load(SeqCst)
    }

    fn take(&self, least_urgent_first: bool) -> Option<Arc<dyn Errand>> {
        loop {
            let (errand, claimed) = self.edit(|backlog| {
                let mut ranks = self.startable_ranks(backlog);
                let has_any = |&rank: &usize| !backlog.by_rank[rank].is_empty();
                let rank =
                    if least_urgent_first { ranks.rfind(has_any) } else { ranks.find(has_any) };
                let errand = backlog.by_rank[rank?].pop_front()?;
                let claimed = errand.claim();
                backlog.started += usize::from(claimed);
                Some((errand, claimed))
            })?;
            if claimed {
                return Some(errand);
            }
            // It may hold the last reference to a result, whose destructor is the user's.
            crate::base::error::discard(errand);
        }
    }

    /// Call once for each job that was submitted, when it has ended or been dropped.
    pub fn note_end(&self) {
        self.live.signal(Rule::Zero, |live| live.checked_sub(1));
    }
}

impl Pool {
    /// Returns false, without queueing the job, once shutdown has begun.
    pub fn submit(&self, errand: Arc<dyn Errand>) -> bool {
        let background = &self.background;
        let accepted = background.edit(|backlog| {
            let open = !background.cancel.is_set();
            if open {
                background.live.signal(Rule::Zero, |live| Some(live + 1));
                let rank = usize::from(errand.rank().load(Relaxed));
                backlog.by_rank[rank].push_back(errand.clone());
                // Room for promotions, which happen in frames and so must not allocate.
                let queued = backlog.by_rank.iter().map(VecDeque::len).sum::<usize>();
                backlog.by_rank[..rank].iter_mut().for_each(|better| better.reserve(queued));
            }
            open
        });
        self.beds.wake_one_for_background();
        accepted
    }

    /// Gives a job at least `rank`, whether it has started or not.
    pub fn promote(&self, errand: Arc<dyn Errand>, rank: usize, has_started: bool) {
        if usize::from(errand.rank().fetch_min(rank as u8, SeqCst)) > rank {
            if !has_started {
                self.background.edit(|backlog| backlog.by_rank[rank].push_back(errand));
            }
            self.interrupt_all();
        }
    }

    /// Cancels all background work, and refuses any more.
    pub fn close_background(&self) {
        self.background.edit(|_| self.background.cancel.set());
    }

    /// Whether any background job could go on, or is running on a spawned worker.
    pub fn background_is_moving(&self) -> bool {
        self.background.best_rank() < RANKS || self.beds.sleepers() + 1 < self.seats.len()
    }
}

/// One worker's history of background turns.
pub(super) struct Turns {
    last: Cell<Instant>,
    count: Cell<u32>,
}

impl Turns {
    pub fn new() -> Self {
        Self { last: Cell::new(Instant::now()), count: Cell::new(0) }
    }
}

impl Worker {
    /// The caller would strand a suspended job when it leaves, so it helps only when alone.
    #[inline]
    pub(super) fn takes_background(&self) -> bool {
        self.index() > 0 || self.pool().seats.len() == 1
    }

    #[inline]
    pub(super) fn has_urgent_errand(&self) -> bool {
        self.takes_background() && self.pool().background.best_rank() == 0
    }

    #[inline]
    pub(super) fn has_background_work(&self) -> bool {
        let pool = self.pool();
        self.takes_background()
            && pool.background.live.value() > 0
            && (pool.background.best_rank() < RANKS
                || self.ready[1..].iter().any(|list| !list.is_empty())
                || !self.background_queue().is_empty()
                || pool.seats.iter().any(|seat| seat.victims[1].has_offer()))
    }

    #[inline]
    pub(super) fn background_is_overdue(&self) -> bool {
        self.has_background_work() && self.turns.last.get().elapsed() > LONGEST_NEGLECT
    }
}

impl Fiber {
    /// Starts one background job or child, or lets one background fiber go on.
    pub(super) fn background_turn(&self) {
        let (worker, pool) = (self.worker(), self.worker().pool());
        let count = worker.turns.count.get().wrapping_add(1);
        worker.turns.count.set(count);
        worker.turns.last.set(Instant::now());
        let exception = count.is_multiple_of(TURNS_PER_EXCEPTION) && !worker.has_urgent_errand();
        let mut ready_ranks = (1..RANKS).filter(|&rank| !worker.ready[rank].is_empty());
        let ready = if exception { ready_ranks.next_back() } else { ready_ranks.next() };
        let best = pool.background.best_rank();
        let start_first = best < ready.unwrap_or(RANKS)
            || best < RANKS && exception && count.is_multiple_of(2 * TURNS_PER_EXCEPTION);
        // Children come first, or a parent that polls for them would never let them start.
        let child = || worker.pop_if(worker.background_queue(), |_| true);
        let stolen = || pool.seats.iter().find_map(|seat| seat.victims[1].steal());
        if best > 0
            && let Some(job) = child()
        {
            // SAFETY: we took it from a queue.
            unsafe { self.execute(job) };
        } else if start_first && let Some(errand) = pool.background.take(exception) {
            self.run_errand(errand);
        } else if let Some(fiber) = ready.and_then(|rank| worker.ready[rank].pop()) {
            // SAFETY: it has just left its list.
            unsafe { worker.ready[0].push(fiber) };
        } else if let Some(job) = stolen() {
            // SAFETY: we took it from a queue.
            unsafe { self.execute(job) };
        }
    }

    fn run_errand(&self, errand: Arc<dyn Errand>) {
        let pool = self.worker().pool();
        let pass_on_the_rest = || {
            if pool.background.best_rank() < RANKS {
                pool.beds.wake_one_for_background();
            }
        };
        self.worker().seat().counts.jobs.bump();
        pass_on_the_rest();
        errand.run(self);
        crate::base::error::discard(errand);
        pool.background.edit(|backlog| backlog.started -= 1);
        pass_on_the_rest();
        pool.background.note_end();
    }
}
