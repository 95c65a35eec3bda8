//! Background jobs that are waiting to start or to be polled, in order of urgency.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};

use crate::base::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Relaxed, SeqCst};
use crate::base::threading::Mutex;
use crate::worker::{CancelFlag, Pool, RootJob, Rule, TaskSet, WaitQueue};

/// Rank 0 is for work that a frame or a thread is waiting for. The others are the priorities,
/// highest first.
pub(super) const RANKS: usize = 4;

/// How urgent a background job and its children are. They find it as a job-local value.
pub(crate) struct Urgency {
    rank: AtomicU8,
    /// The job that it last waited for, which is promoted along with it.
    awaits: Mutex<Option<Weak<dyn Entry>>>,
}

impl Urgency {
    pub(super) fn new(rank: u8) -> Self {
        Self { rank: AtomicU8::new(rank), awaits: Mutex::new(None) }
    }

    pub fn rank(&self) -> usize {
        self.rank.load(SeqCst).into()
    }
}

/// A background job, whatever its result.
pub(super) trait Entry: RootJob + Send + Sync {
    /// Whoever clears this must run the job or drop it.
    fn is_queued(&self) -> &AtomicBool;
    fn urgency(&self) -> &Urgency;
    fn backlog(&self) -> &Backlog;
    /// For whoever has cleared `is_queued`.
    fn drop_unrun(&self);
}

#[derive(Default)]
struct Queues {
    /// A promoted job is in several; only the first to give it out counts.
    new: [VecDeque<Arc<dyn Entry>>; RANKS],
    /// Futures that have been woken. The cap must not hold one up: it may have a permit, or a job
    /// under the cap may be waiting for it.
    woken: [VecDeque<Arc<dyn Entry>>; RANKS],
    /// The two queues of a rank take turns.
    woken_go_first: bool,
    /// How many jobs have started and not ended, pending futures aside.
    running: usize,
    /// Set once the last job has ended, after shutdown.
    is_cleared: bool,
}

pub(super) struct Backlog {
    queues: Mutex<Queues>,
    /// Bit `r` says that a job of rank `r` may start.
    startable: AtomicUsize,
    cap: usize,
    /// The workers that take from it; the main thread alone if they are the frames'.
    pub pool: OnceLock<Weak<Pool>>,
    /// Counts the jobs that have been submitted and have not ended.
    pub live: WaitQueue,
    pub futures: TaskSet,
    /// The parent of each job's flag.
    pub shutdown: Arc<CancelFlag>,
    /// Changes when a job that may have started is promoted.
    pub promotions: AtomicU64,
}

impl Backlog {
    pub fn new(cap: usize) -> Self {
        let (queues, startable, pool, shutdown, promotions) = Default::default();
        let (live, futures) = (WaitQueue::new(0), TaskSet::new(None));
        Self { queues, startable, cap, pool, live, futures, shutdown, promotions }
    }

    /// A job that is waited for starts regardless of the cap.
    fn may_start(&self, queues: &Queues, rank: usize) -> bool {
        !queues.new[rank].is_empty() && (rank == 0 || queues.running < self.cap)
    }

    /// Wakes a worker afterwards if there is work.
    fn edit<R>(&self, f: impl FnOnce(&mut Queues) -> R) -> R {
        let mut queues = self.queues.lock();
        let result = f(&mut queues);
        let has_any =
            |&rank: &usize| self.may_start(&queues, rank) || !queues.woken[rank].is_empty();
        let startable = (0..RANKS).filter(has_any).map(|rank| 1 << rank).sum();
        self.startable.store(startable, SeqCst);
        drop(queues);
        match self.pool.get().filter(|_| startable != 0).and_then(Weak::upgrade) {
            Some(pool) if pool.limits.first_worker == 0 => _ = pool.sleepers.mailbox(0).wake(),
            Some(pool) => pool.sleepers.wake_one(0),
            None => {}
        }
        result
    }

    /// Bit `r` says that a job of rank `r` may start.
    #[inline]
    pub fn startable(&self) -> usize {
        self.startable.load(Relaxed)
    }

    pub fn len(&self) -> usize {
        let queues = self.queues.lock();
        queues.new.iter().chain(&queues.woken).map(VecDeque::len).sum()
    }

    /// Returns false, without queueing the job, once shutdown has begun.
    pub fn submit(&self, entry: Arc<dyn Entry>) -> bool {
        self.edit(|queues| {
            let is_open = !self.shutdown.is_set();
            if is_open {
                self.live.signal(Rule::Zero, |live| Some(live + 1));
                // Room for wakes and promotions, which happen in frames and so must not allocate.
                let all = queues.new.iter_mut().chain(&mut queues.woken);
                all.for_each(|queue| queue.reserve(self.live.value()));
                entry.is_queued().swap(true, SeqCst);
                queues.new[entry.urgency().rank()].push_back(entry);
            }
            is_open
        })
    }

    pub fn push_woken(&self, entry: Arc<dyn Entry>) {
        self.edit(|queues| {
            entry.is_queued().swap(true, SeqCst);
            queues.woken[entry.urgency().rank()].push_back(entry);
        });
    }

    /// A job of this rank, which counts as running until [`Self::note_stop`].
    pub fn take(&self, rank: usize) -> Option<Arc<dyn Entry>> {
        while self.startable() >> rank & 1 == 1 {
            let (entry, is_ours) = self.edit(|queues| {
                queues.woken_go_first ^= true;
                let takes_new = self.may_start(queues, rank)
                    && (!queues.woken_go_first || queues.woken[rank].is_empty());
                let entry = if takes_new { &mut queues.new } else { &mut queues.woken }[rank]
                    .pop_front()?;
                let is_ours = entry.is_queued().swap(false, SeqCst);
                queues.running += usize::from(is_ours);
                Some((entry, is_ours))
            })?;
            if is_ours {
                return Some(entry);
            }
        }
        None
    }

    pub fn take_any(&self) -> Option<Arc<dyn Entry>> {
        (0..RANKS).find_map(|rank| self.take(rank))
    }

    pub fn note_stop(&self) {
        self.edit(|queues| queues.running -= 1);
    }

    /// Cancels every job, and refuses any more.
    pub fn close(&self) {
        self.shutdown.set();
        // Whatever was accepted before has now been counted.
        self.edit(|_| ());
        self.futures.abandon();
    }

    /// Call once the last job has ended. A promoted one may still be listed, and keeps this alive in turn.
    pub fn clear(&self) {
        let cleared = Queues { is_cleared: true, ..Queues::default() };
        drop(self.edit(|queues| std::mem::replace(queues, cleared)));
    }

    fn list_again(&self, entry: &Arc<dyn Entry>, rank: usize) {
        self.edit(|queues| (!queues.is_cleared).then(|| queues.new[rank].push_back(entry.clone())));
    }
}

/// Makes `entry`, and what it waits for, as urgent as its waiter: background work, or else a frame's
/// job or a thread.
pub(super) fn promote(entry: Arc<dyn Entry>, waiter: Option<&Urgency>) {
    waiter.inspect(|waiter| *waiter.awaits.lock() = Some(Arc::downgrade(&entry)));
    // The waiter may be holding the last place under the cap, and rank 0 needs none.
    if entry.backlog().cap != usize::MAX && entry.is_queued().load(SeqCst) {
        entry.backlog().list_again(&entry, 0);
    }
    let (rank, mut next) = (waiter.map_or(0, Urgency::rank), Some(entry));
    while let Some(entry) =
        next.filter(|e| e.urgency().rank.fetch_min(rank as u8, SeqCst) > rank as u8)
    {
        let backlog = entry.backlog();
        if entry.is_queued().load(SeqCst) {
            backlog.list_again(&entry, rank);
        }
        backlog.promotions.fetch_add(1, Relaxed);
        backlog.pool.get().and_then(Weak::upgrade).inspect(|pool| pool.sleepers.interrupt_all());
        next = entry.urgency().awaits.lock().as_ref().and_then(Weak::upgrade);
    }
}
