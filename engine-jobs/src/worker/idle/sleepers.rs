//! Sleeping and waking, and the one worker that stays on watch. See `README.md` for the protocol.

use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::base::alarm::Alarm;
use crate::base::atomic::{Acquire, AtomicBool, AtomicUsize, Relaxed, Release, SeqCst, fence};
use crate::base::threading::{self, Condvar, Mutex, MutexGuard};

/// How long the watcher sleeps between looks.
const WATCH_PERIOD: Duration = Duration::from_micros(60);
const NOBODY: usize = usize::MAX;

#[derive(Default)]
struct Parker {
    asleep: AtomicBool,
    bell: Condvar,
}

/// What a worker about to sleep must be able to find out.
pub(crate) trait Sleeper {
    /// Whether there is anything that it would have been woken for.
    fn sees_work(&self) -> bool;
    /// Whether any worker holds jobs that only a watcher would find.
    fn sees_hidden_work(&self) -> bool;
    /// If not, all that the caller has hidden is in sight, and it fences before it hides more.
    fn caller_is_inside(&self) -> bool;
    /// Whether it has searched for hidden work, as the only one awake, since [`Sleepers::sleep_epoch`] was this,
    /// and left none.
    fn has_searched_since(&self, sleep_epoch: usize) -> bool;
}

/// All fields change only under `lock`; they are atomic so that wakers can look first.
pub(crate) struct Sleepers {
    parkers: Box<[CachePadded<Parker>]>,
    sleepers: CachePadded<AtomicUsize>,
    watcher: AtomicUsize,
    sleep_epoch: CachePadded<AtomicUsize>,
    /// Raised when the last watcher gave up the role and went to sleep.
    unwatched: CachePadded<Alarm>,
    lock: CachePadded<Mutex<()>>,
}

impl Sleepers {
    pub fn new(workers: usize) -> Self {
        Self {
            parkers: (0..workers).map(|_| Default::default()).collect(),
            sleepers: Default::default(),
            watcher: AtomicUsize::new(NOBODY),
            sleep_epoch: Default::default(),
            unwatched: Default::default(),
            lock: Default::default(),
        }
    }

    #[inline]
    pub fn sleepers(&self) -> usize {
        self.sleepers.load(SeqCst)
    }

    /// Changes whenever a worker lies down, and shows all that the worker did before.
    pub fn sleep_epoch(&self) -> usize {
        self.sleep_epoch.load(Acquire)
    }

    /// Sleeps until woken or `deadline`, or briefly if `me` is on watch. Returns whether there was
    /// a reason to get up, rather than the time running out.
    pub fn sleep(
        &self,
        me: usize,
        sleeper: &impl Sleeper,
        wants_watch: bool,
        mut deadline: Option<Instant>,
    ) -> bool {
        let bed = &self.parkers[me];
        let mut lock = self.lock.lock();
        bed.asleep.store(true, Relaxed);
        let is_up_to_date = sleeper.has_searched_since(self.sleep_epoch.fetch_add(1, Release));
        self.sleepers.fetch_add(1, Relaxed);
        fence(SeqCst);
        let mut roused = sleeper.sees_work();
        if !roused && self.keeps_watch(me, sleeper, wants_watch, is_up_to_date) {
            let next_look = threading::now() + WATCH_PERIOD;
            deadline = Some(deadline.map_or(next_look, |deadline| deadline.min(next_look)));
        }
        while !roused {
            match deadline {
                Some(deadline) if bed.bell.wait_until(&mut lock, deadline).timed_out() => break,
                Some(_) => {}
                None => bed.bell.wait(&mut lock),
            }
            roused = !bed.asleep.load(Relaxed);
        }
        !self.mark_awake(me) || roused
    }

    fn keeps_watch(
        &self,
        me: usize,
        sleeper: &impl Sleeper,
        wants_watch: bool,
        is_up_to_date: bool,
    ) -> bool {
        if ![me, NOBODY].contains(&self.watcher.load(Relaxed)) {
            return false;
        }
        let awake = self.parkers.len() - self.sleepers();
        let keeps = awake > 0 && wants_watch || {
            self.unwatched
                .raise_unless_alone(|| awake == 0 || awake == 1 && !sleeper.caller_is_inside());
            // W8: another worker may have ended a job, and lain down, since the last search.
            (awake > 0 || !is_up_to_date) && sleeper.sees_hidden_work()
        };
        if keeps {
            self.unwatched.lower();
        }
        self.watcher.store(if keeps { me } else { NOBODY }, Relaxed);
        keeps
    }

    fn mark_awake(&self, worker: usize) -> bool {
        let was_asleep = self.parkers[worker].asleep.swap(false, Relaxed);
        self.sleepers.fetch_sub(usize::from(was_asleep), Relaxed);
        was_asleep
    }

    fn notify(&self, lock: MutexGuard<'_, ()>, worker: Option<usize>) {
        let Some(worker) = worker.filter(|&worker| self.mark_awake(worker)) else { return };
        drop(lock);
        self.parkers[worker].bell.notify_one();
    }

    /// The first sleeper from `preferred` on, sparing the watcher if there is another.
    fn pick(&self, preferred: usize) -> Option<usize> {
        let watcher = self.watcher.load(Relaxed);
        (preferred..self.parkers.len())
            .chain(0..preferred)
            .filter(|&worker| self.parkers[worker].asleep.load(Relaxed))
            .min_by_key(|&worker| worker == watcher && worker != preferred)
    }

    /// Call after a `SeqCst` write of something that only `worker` can act on.
    #[inline]
    pub fn wake(&self, worker: usize) {
        if self.parkers[worker].asleep.load(SeqCst) {
            self.notify(self.lock.lock(), Some(worker));
        }
    }

    /// Call after a `SeqCst` write or fence that published work for anyone.
    #[inline]
    pub fn wake_one(&self, preferred: usize) {
        if self.sleepers() > 0 {
            let lock = self.lock.lock();
            self.notify(lock, self.pick(preferred));
        }
    }

    /// As `wake_one`, for work that the caller takes only if it is alone.
    pub fn wake_one_for_background(&self) {
        if self.sleepers() > 0 {
            let lock = self.lock.lock();
            let mut eligible = usize::from(self.parkers.len() > 1)..self.parkers.len();
            self.notify(lock, eligible.rfind(|&worker| self.parkers[worker].asleep.load(Relaxed)));
        }
    }

    /// Call after hiding work.
    #[inline]
    pub fn ensure_watcher(&self) {
        if self.unwatched.is_raised() {
            self.appoint_watcher(NOBODY);
        }
    }

    /// Call before a worker that has slept goes back to work.
    pub fn leave_watch(&self, me: usize) {
        if self.watcher.load(Relaxed) == me {
            self.appoint_watcher(me);
        }
    }

    /// With nobody asleep the role stays empty, and the next to lie down takes it.
    #[cold]
    fn appoint_watcher(&self, outgoing: usize) {
        let lock = self.lock.lock();
        if self.watcher.load(Relaxed) == outgoing {
            let next = self.pick(0);
            self.watcher.store(next.unwrap_or(NOBODY), Relaxed);
            self.unwatched.lower();
            self.notify(lock, next);
        }
    }

    /// parking_lot allocates the first time a thread parks, which must not be in a frame.
    pub fn warm_up_thread() {
        Condvar::new().wait_for(&mut Mutex::new(()).lock(), Duration::ZERO);
    }
}
