//! Work that outlives frames, and gets a worker only when frames can spare one.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::pool::Pool;
use super::worker::Worker;
use crate::base::atomic::{Acquire, AtomicU8, AtomicUsize, Relaxed, SeqCst};
use crate::base::threading::{self, Mutex};
use crate::worker::fiber::cancel::CancelFlag;
use crate::worker::fiber::control_block::Fiber;
use crate::worker::fiber::wait_queue::{Rule, WaitQueue};

/// Rank 0 is a frame's, and that of background work which a frame is waiting for. The other three
/// are the priorities, highest first.
pub(crate) const RANKS: usize = 4;
/// However busy frames keep a worker, background work gets one turn on it this often.
const LONGEST_NEGLECT: Duration = Duration::from_millis(4);
/// Every so many turns go to each lower priority in turn, which the rest may be polling for.
const TURNS_PER_EXCEPTION: u32 = 32;

/// How urgent a background job and its children are.
pub(crate) struct Urgency {
    pub rank: AtomicU8,
    /// The job that it last waited for, which is promoted along with it.
    awaits: Mutex<Option<Weak<dyn BackgroundTask>>>,
}

impl Urgency {
    pub fn new(rank: u8) -> Self {
        Self { rank: AtomicU8::new(rank), awaits: Mutex::new(None) }
    }
}

/// A background job, as the workers see it.
pub(crate) trait BackgroundTask: Send + Sync {
    /// True for one caller each time it is queued, who must then run or drop the job.
    fn claim(&self) -> bool;
    fn is_queued(&self) -> bool;
    fn urgency(&self) -> &Urgency;
    fn pool(&self) -> Option<Arc<Pool>>;
    fn is_for_caller(&self) -> bool;
    /// Must not unwind. Returns false if it is a future that is pending, and will queue itself again.
    fn run(self: Arc<Self>, fiber: &Fiber) -> bool;
    /// Has a pending future polled.
    fn wake(self: Arc<Self>);
}

fn ranks_from(first: usize) -> impl Iterator<Item = usize> {
    (first..RANKS).chain(0..first)
}

#[derive(Default)]
struct Backlog {
    /// A promoted job is in several; only its first claim counts.
    by_rank: [VecDeque<Arc<dyn BackgroundTask>>; RANKS],
    /// Futures that have been woken. The cap must not hold one up: it may have a permit, or a job
    /// under the cap may be waiting for it.
    woken: [VecDeque<Arc<dyn BackgroundTask>>; RANKS],
    /// The two queues of a rank take turns.
    woken_go_first: bool,
    for_caller: VecDeque<Arc<dyn BackgroundTask>>,
    /// Every job that has not ended, by address, so that shutdown can reach pending futures.
    live: HashMap<usize, Arc<dyn BackgroundTask>>,
    started: usize,
}

impl Backlog {
    fn push(&mut self, errand: Arc<dyn BackgroundTask>, is_woken: bool) {
        let queues = if is_woken { &mut self.woken } else { &mut self.by_rank };
        match errand.is_for_caller() {
            true => self.for_caller.push_back(errand),
            false => queues[usize::from(errand.urgency().rank.load(SeqCst))].push_back(errand),
        }
    }
}

pub(crate) struct Background {
    backlog: Mutex<Backlog>,
    /// The best rank that may start now, or `RANKS`.
    best: AtomicUsize,
    for_caller: AtomicUsize,
    cap: usize,
    /// Counts the jobs that have been submitted and have not ended.
    pub live: WaitQueue,
    /// Set at shutdown.
    pub cancel: Arc<CancelFlag>,
}

impl Background {
    pub(crate) fn new(cap: usize) -> Self {
        let (backlog, cancel, for_caller) = Default::default();
        Self {
            backlog,
            for_caller,
            best: AtomicUsize::new(RANKS),
            cap,
            live: WaitQueue::new(0),
            cancel,
        }
    }

    /// A job that is waited for starts regardless of the cap.
    fn may_start(&self, backlog: &Backlog, rank: usize) -> bool {
        !backlog.by_rank[rank].is_empty() && (rank == 0 || backlog.started < self.cap)
    }

    fn has_any_of(&self, backlog: &Backlog, rank: usize) -> bool {
        self.may_start(backlog, rank) || !backlog.woken[rank].is_empty()
    }

    fn edit<R>(&self, f: impl FnOnce(&mut Backlog) -> R) -> R {
        let mut backlog = self.backlog.lock();
        let result = f(&mut backlog);
        let best = (0..RANKS).find(|&rank| self.has_any_of(&backlog, rank));
        self.best.store(best.unwrap_or(RANKS), SeqCst);
        self.for_caller.store(backlog.for_caller.len(), SeqCst);
        result
    }

    /// It also shows the job's count in `live`, which a worker about to sleep reads afterwards.
    #[inline]
    pub(crate) fn best_rank(&self) -> usize {
        self.best.load(Acquire)
    }

    #[inline]
    pub(crate) fn queued_for_caller(&self) -> usize {
        self.for_caller.load(Relaxed)
    }

    fn pop_by_rank(&self, backlog: &mut Backlog, first: usize) -> Option<Arc<dyn BackgroundTask>> {
        let rank = ranks_from(first).find(|&rank| self.has_any_of(backlog, rank))?;
        backlog.woken_go_first ^= true;
        let takes_woken = backlog.woken_go_first || !self.may_start(backlog, rank);
        let woken = takes_woken.then(|| backlog.woken[rank].pop_front()).flatten();
        woken.or_else(|| backlog.by_rank[rank].pop_front())
    }

    fn take(
        &self,
        pop: impl Fn(&mut Backlog) -> Option<Arc<dyn BackgroundTask>>,
    ) -> Option<Arc<dyn BackgroundTask>> {
        loop {
            let (errand, claimed) = self.edit(|backlog| {
                let errand = pop(backlog)?;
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
    pub fn note_end(&self, address: usize) {
        let errand = self.backlog.lock().live.remove(&address);
        crate::base::error::discard(errand);
        self.live.signal(Rule::Zero, |live| live.checked_sub(1));
    }
}

impl Pool {
    /// Returns false, without queueing the job, once shutdown has begun.
    pub fn submit(&self, errand: Arc<dyn BackgroundTask>) -> bool {
        let background = &self.background;
        let accepted = background.edit(|backlog| {
            let open = !background.cancel.is_set();
            if open {
                background.live.signal(Rule::Zero, |live| Some(live + 1));
                backlog.live.insert(Arc::as_ptr(&errand).addr(), errand.clone());
                // Room for wakes and promotions, which happen in frames and so must not allocate.
                let live = backlog.live.len();
                backlog
                    .by_rank
                    .iter_mut()
                    .chain(&mut backlog.woken)
                    .chain([&mut backlog.for_caller])
                    .for_each(|q| q.reserve(live));
            }
            open
        });
        if accepted {
            self.queue_errand(errand, false);
        }
        accepted
    }

    /// For a job that has been submitted.
    pub fn queue_errand(&self, errand: Arc<dyn BackgroundTask>, is_woken: bool) {
        let is_for_caller = errand.is_for_caller();
        self.background.edit(|backlog| backlog.push(errand, is_woken));
        if is_for_caller { self.sleepers.wake(0) } else { self.sleepers.wake_one_for_background() }
    }

    /// Makes a job, and what it waits for, as urgent as `waiter`: a job's fiber, or else a thread.
    pub fn note_wait_for(&self, errand: Arc<dyn BackgroundTask>, waiter: Option<&Fiber>) {
        let rank = waiter.map_or(0, |fiber| {
            let link = |urgency: &Urgency| *urgency.awaits.lock() = Some(Arc::downgrade(&errand));
            fiber.with_activation(|top| top.context.urgency.map(link));
            fiber.rank() as u8
        });
        // The waiter may be holding the last place under the cap, and rank 0 needs none.
        if self.background.cap != usize::MAX && errand.is_queued() && !errand.is_for_caller() {
            self.background.edit(|backlog| backlog.by_rank[0].push_back(errand.clone()));
            self.sleepers.wake_one_for_background();
        }
        let mut next = Some(errand);
        while let Some(errand) = next.filter(|e| e.urgency().rank.fetch_min(rank, SeqCst) > rank) {
            next = errand.urgency().awaits.lock().as_ref().and_then(Weak::upgrade);
            // The chain may lead into another system.
            let Some(pool) = errand.pool() else { continue };
            if errand.is_queued() {
                pool.background.edit(|backlog| backlog.push(errand, false));
            }
            pool.interrupt_all();
        }
    }

    /// Cancels all background work, and refuses any more.
    pub fn close_background(&self) {
        let live: Vec<_> = self.background.edit(|backlog| {
            self.background.cancel.set();
            backlog.live.values().cloned().collect()
        });
        live.into_iter().for_each(BackgroundTask::wake);
    }

    /// Those of a main-thread background job are hidden on a worker that does not run them, and so
    /// need a watcher even when everyone else is asleep.
    pub(crate) fn has_stranded_children(&self) -> bool {
        self.workers.len() > 1 && self.workers[0].victims[1].oldest_hidden().is_some()
    }

    /// Whether any background job could go on, or is running on a spawned worker.
    pub fn background_is_moving(&self) -> bool {
        self.background.best_rank() < RANKS
            || self.woken_futures[1].has_any()
            || self.background.queued_for_caller() > 0
            || self.sleepers.sleepers() + 1 < self.workers.len()
            || self.has_stranded_children()
    }
}

/// One worker's history of background turns.
pub(crate) struct Turns {
    last: Cell<Instant>,
    count: Cell<u32>,
}

impl Turns {
    pub fn new() -> Self {
        Self { last: Cell::new(threading::now()), count: Cell::new(0) }
    }
}

impl Worker {
    /// The caller would strand a suspended job when it leaves, so it helps only when alone.
    #[inline]
    pub(crate) fn takes_background(&self) -> bool {
        self.index() > 0 || self.pool().workers.len() == 1
    }

    #[inline]
    pub(crate) fn has_urgent_errand(&self) -> bool {
        self.takes_background() && self.pool().background.best_rank() == 0
            || self.has_errand_for_caller()
    }

    #[inline]
    pub(crate) fn has_errand_for_caller(&self) -> bool {
        self.index() == 0 && self.pool().background.queued_for_caller() > 0
    }

    #[inline]
    pub(crate) fn has_background_work(&self) -> bool {
        let pool = self.pool();
        self.takes_background()
            && pool.background.live.value() > 0
            && (pool.background.best_rank() < RANKS
                || self.ready[1..].iter().any(|list| !list.is_empty())
                || !self.background_queue().is_empty()
                || pool.woken_futures[1].has_any()
                || pool.workers.iter().any(|shared| shared.victims[1].has_offer()))
    }

    #[inline]
    pub(crate) fn background_goes_first(&self) -> bool {
        self.has_urgent_errand() || self.background_is_overdue()
    }

    #[inline]
    pub(crate) fn background_is_overdue(&self) -> bool {
        self.has_background_work() && threading::now() - self.turns.last.get() > LONGEST_NEGLECT
    }
}

impl Fiber {
    /// Starts one background job or child, or lets one background fiber go on.
    pub(crate) fn background_turn(&self) {
        let (worker, pool) = (self.worker(), self.worker().pool());
        let for_caller = || pool.background.take(|backlog| backlog.for_caller.pop_front());
        if let Some(errand) = worker.has_errand_for_caller().then(for_caller).flatten() {
            return self.run_errand(errand);
        }
        if !worker.takes_background() {
            return;
        }
        let count = worker.turns.count.get().wrapping_add(1);
        worker.turns.count.set(count);
        if !worker.has_urgent_errand() {
            worker.turns.last.set(threading::now());
        }
        let exception = count.is_multiple_of(TURNS_PER_EXCEPTION) && !worker.has_urgent_errand();
        // Exceptions alternate between resuming and starting, and then between the two ranks.
        let first = if exception { 2 + (count / TURNS_PER_EXCEPTION / 2 % 2) as usize } else { 0 };
        let ready = ranks_from(first).find(|&rank| rank > 0 && !worker.ready[rank].is_empty());
        let best = pool.background.best_rank();
        let start_first = best < ready.unwrap_or(RANKS)
            || best < RANKS && exception && count.is_multiple_of(2 * TURNS_PER_EXCEPTION);
        // Children come first, or a parent that polls for them would never let them start.
        let woken = || {
            (ready.is_none() && !start_first || count.is_multiple_of(2))
                .then(|| pool.woken_futures[1].take())?
        };
        let child = || worker.pop_if(worker.background_queue(), |_| true).or_else(woken);
        let stolen = || {
            let mut workers = pool.workers.iter().enumerate();
            workers.find_map(|(victim, shared)| {
                worker.steal_job(shared, 1).inspect(|_| worker.count_steal(victim))
            })
        };
        if best > 0
            && let Some(job) = child()
        {
            // SAFETY: we took it from a queue.
            unsafe { self.execute(job) };
        } else if start_first
            && let Some(errand) =
                pool.background.take(|backlog| pool.background.pop_by_rank(backlog, first))
        {
            self.run_errand(errand);
        } else if let Some(fiber) = ready.and_then(|rank| worker.ready[rank].pop()) {
            // SAFETY: it has just left its list.
            unsafe { worker.ready[0].push(fiber) };
        } else if let Some(job) = stolen() {
            // SAFETY: we took it from a queue.
            unsafe { self.execute(job) };
        }
    }

    fn run_errand(&self, errand: Arc<dyn BackgroundTask>) {
        let pool = self.worker().pool();
        let pass_on_the_rest = || {
            if pool.background.best_rank() < RANKS {
                pool.sleepers.wake_one_for_background();
            }
        };
        self.worker().shared().counts.jobs.bump();
        self.worker().note_errand();
        pass_on_the_rest();
        let address = Arc::as_ptr(&errand).addr();
        let ended = errand.run(self);
        pool.background.edit(|backlog| backlog.started -= 1);
        pass_on_the_rest();
        if ended {
            pool.background.note_end(address);
        } else {
            self.worker().shared().counts.pending_polls.bump();
        }
    }
}
