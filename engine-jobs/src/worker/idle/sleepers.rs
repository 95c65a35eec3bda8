//! Which workers are asleep, and which of them watches for hidden work. No lock is involved.
//! The README in `worker/` gives the protocol, and why it is right.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::mailbox::{Mailbox, Rest};
use crate::base::alarm::Alarm;
use crate::base::atomic::{AtomicBool, AtomicU64, AtomicUsize, Relaxed, Release, SeqCst, fence};
use crate::base::threading::{earliest, now, scaled};

/// How long the watcher sleeps between looks.
pub(crate) const WATCH_PERIOD: Duration = Duration::from_micros(60);
const NOBODY: usize = usize::MAX;

/// What a worker about to sleep must be able to find out.
pub(crate) trait Sleeper {
    /// Whether there is anything that it would have been woken for.
    fn sees_work(&self) -> bool;
    /// Whether there has lately been hidden work.
    fn wants_watch(&self) -> bool;
    /// Whether hidden work needs a watcher. If no other worker is running, only what could start
    /// right now does (W8).
    fn sees_hidden_work(&self, is_alone: bool) -> bool;
    /// Whether worker 0 is the calling thread and is outside any call. It fences as it enters one.
    fn caller_is_away(&self) -> bool;
}

pub(crate) struct Sleepers {
    mailboxes: Box<[Arc<Mailbox>]>,
    /// A bit for each worker that sleeps for want of work. One that has just been woken may linger.
    idle: Box<[CachePadded<AtomicU64>]>,
    /// Idle workers that are spinning. They count themselves only while others sleep.
    searchers: CachePadded<AtomicUsize>,
    watcher: CachePadded<AtomicUsize>,
    /// Raised when the last watcher has given up the role.
    unwatched: CachePadded<Alarm>,
    /// Set until short sleeps have been seen to end on time. On Windows they never do.
    must_spin: AtomicBool,
}

impl Sleepers {
    pub fn new(workers: usize, runs_frames: bool) -> Self {
        Self {
            must_spin: scaled(runs_frames, false).into(),
            mailboxes: (0..workers).map(|_| Arc::default()).collect(),
            idle: (0..workers.div_ceil(64)).map(|_| Default::default()).collect(),
            searchers: Default::default(),
            watcher: AtomicUsize::new(NOBODY).into(),
            unwatched: Default::default(),
        }
    }

    #[inline]
    pub fn mailbox(&self, worker: usize) -> &Arc<Mailbox> {
        &self.mailboxes[worker]
    }

    /// Whether a worker that has to look again in a moment must spin until then.
    pub fn must_spin(&self) -> bool {
        self.must_spin.load(Relaxed)
    }

    /// Times a few sleeps on this thread, unless timers are known to be fine. One that is on time shows
    /// that, since a busy machine can make any late. The first starts between ticks, and does not count.
    pub fn try_timers(&self, sleep: impl Fn(Duration)) {
        let is_on_time = |_| {
            let start = now();
            sleep(WATCH_PERIOD);
            now() - start < 4 * WATCH_PERIOD
        };
        if self.must_spin() {
            sleep(WATCH_PERIOD);
            self.must_spin.store(!(0..3).any(is_on_time), Relaxed);
        }
    }

    pub fn interrupt_all(&self) {
        self.mailboxes.iter().for_each(|mailbox| _ = mailbox.interrupt());
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.idle.iter().map(|word| word.load(SeqCst).count_ones() as usize).sum()
    }

    pub fn is_idle(&self, worker: usize) -> bool {
        self.idle[worker / 64].load(SeqCst) >> (worker % 64) & 1 == 1
    }

    /// Wakes the first sleeper from `preferred` on, if there is one. Call it after a `SeqCst` write
    /// or fence that published work for anyone.
    #[inline]
    pub fn wake_one(&self, preferred: usize) {
        if self.count() > 0 {
            self.wake_from(preferred);
        }
    }

    /// As [`Self::wake_one`], unless there is a searcher for each of the jobs that are `waiting`.
    #[inline]
    pub fn wake_unless_searched(&self, preferred: usize, waiting: impl FnOnce() -> usize) {
        if self.count() > 0 && self.searchers.load(SeqCst) < waiting() {
            self.wake_from(preferred);
        }
    }

    /// Counts the caller as a searcher, if that could save a wake.
    pub fn start_search(&self) -> bool {
        self.count() > 0 && (self.searchers.fetch_add(1, Relaxed), true).1
    }

    /// Returns true to the last searcher, which must then look for work that nobody was woken for.
    pub fn end_search(&self) -> bool {
        self.searchers.fetch_sub(1, Relaxed) == 1 && (fence(SeqCst), true).1
    }

    #[inline(never)]
    fn wake_from(&self, preferred: usize) {
        let (first, start) = (preferred / 64, preferred as u32 % 64);
        for index in (first..self.idle.len()).chain(0..first) {
            let mut bits = self.idle[index].load(Relaxed);
            while bits != 0 {
                let bit = (bits.rotate_right(start).trailing_zeros() + start) % 64;
                bits = self.idle[index].fetch_and(!(1 << bit), SeqCst) & !(1 << bit);
                if self.mailboxes[index * 64 + bit as usize].wake() {
                    return;
                }
            }
        }
    }

    /// Sleeps until woken or `deadline`, or briefly if `me` is the watcher. Returns false if the time
    /// ran out.
    pub fn sleep(&self, me: usize, sleeper: &impl Sleeper, deadline: Option<Instant>) -> bool {
        let (word, bit) = (&self.idle[me / 64], 1 << (me % 64));
        let was_woken = self.mailboxes[me].sleep(|| {
            word.fetch_or(bit, Release);
            fence(SeqCst);
            (!sleeper.sees_work()).then(|| {
                let next_look = self.keeps_watch(me, sleeper).then(|| now() + WATCH_PERIOD);
                Rest {
                    until: earliest(deadline, next_look),
                    spins: next_look.is_some() && self.must_spin(),
                }
            })
        });
        word.fetch_and(!bit, Relaxed);
        fence(SeqCst);
        was_woken
    }

    fn keeps_watch(&self, me: usize, sleeper: &impl Sleeper) -> bool {
        let take_role = || match self.watcher.compare_exchange(NOBODY, me, Relaxed, Relaxed) {
            Ok(_) => true,
            Err(watcher) => watcher == me,
        };
        let is_alone = || {
            let is_away = sleeper.caller_is_away();
            self.count() + usize::from(is_away) >= self.mailboxes.len()
        };
        if !take_role() {
            return false;
        }
        if sleeper.wants_watch() && !is_alone() {
            return true;
        }
        self.watcher.store(NOBODY, Relaxed);
        // If it is raised already, then whoever did that looks again after their own fence.
        self.unwatched.raise(|was_raised| was_raised || is_alone());
        let keeps = sleeper.sees_hidden_work(is_alone()) && take_role();
        if keeps {
            self.unwatched.lower();
        }
        keeps
    }

    /// Call after hiding work.
    #[inline]
    pub fn ensure_watcher(&self) {
        if self.unwatched.is_raised() {
            self.unwatched.lower();
            self.wake_a_watcher();
        }
    }

    /// Call before a worker that has slept goes back to work, since it may be the watcher, or have
    /// been woken to be.
    pub fn leave_watch(&self, me: usize) {
        if self.watcher.compare_exchange(me, NOBODY, Relaxed, Relaxed).is_ok()
            || self.watcher.load(Relaxed) == NOBODY && !self.unwatched.is_raised()
        {
            self.wake_a_watcher();
        }
    }

    /// The role goes to the next worker that falls asleep.
    #[cold]
    fn wake_a_watcher(&self) {
        fence(SeqCst);
        self.wake_one(0);
    }
}
