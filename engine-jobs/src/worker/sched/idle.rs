//! What a worker does with nothing of its own: spin while it looks for work, then sleep.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::sources::{Reach, Work};
use super::worker::Worker;
use crate::base::threading::{earliest, now, scaled, spin_loop, thread};
use crate::worker::idle::pacing::{Idle, LOOK_PERIOD};
use crate::worker::idle::sleepers::Sleeper;

/// How long a worker spins before it sleeps.
pub(super) const SPIN: Duration = Duration::from_micros(50);
/// With the next frame further off than this, it does not spin once the last has ended.
const SHORTEST_REST: Duration = Duration::from_millis(1);
/// The gap between rounds of stealing. Each round costs the victims cache misses.
pub(super) const STEAL_PERIOD: Duration = Duration::from_nanos(250);
/// It spins at least this long, even after the last call of a frame.
const SHORTEST_SPIN: Duration = Duration::from_micros(3);
/// Nor, with more workers than cores, are these worth two thread switches.
const KEEP_THE_CORE: Duration = scaled(Duration::from_micros(2), Duration::ZERO);
/// With nothing else to do, a waiter polls this often, a microsecond or two, before it parks.
const LINGER_POLLS: u32 = scaled(96, 1);
const POLLS_PER_CLOCK_READ: u32 = scaled(4, 1);

impl Worker {
    /// Polls `done` for a moment, unless there is something better to do. Other workers' work counts
    /// as that only if `would_steal`.
    #[inline(never)]
    pub(super) fn linger(&self, would_steal: bool, done: impl Fn() -> bool) -> bool {
        // Looking at the others takes as long as a quick signal does, so it comes second.
        let is_pointless = |poll| match poll {
            0 => self.pool().limits.workers == 1 || self.is_busy(),
            _ => self.is_busy() || would_steal && self.sees(Reach::Stolen),
        };
        for poll in 0..LINGER_POLLS {
            if done() {
                return true;
            }
            if poll % 16 == 0 && is_pointless(poll) {
                break;
            }
            spin_loop();
        }
        false
    }

    /// Returns when there is something to do.
    pub(super) fn idle(&self) -> Work {
        let pool = self.pool();
        // Others may be asleep because they left work to this one, as a searcher or by waking it.
        let (mut has_slept, mut was_relied_on) = (false, false);
        let work = loop {
            let mut is_counted = false;
            let found = self.spin(&mut is_counted);
            was_relied_on |= is_counted && pool.sleepers.end_search();
            let sleep = || {
                (has_slept, was_relied_on) = (true, true);
                pool.pins.while_asleep(self.index(), || self.sleep())
            };
            if let Some(work) = found.or_else(sleep) {
                break work;
            }
        };
        if has_slept {
            pool.sleepers.leave_watch(self.index());
            if pool.batches.hides_work() {
                pool.sleepers.ensure_watcher();
            }
        }
        if was_relied_on && pool.sleepers.count() > 0 && self.sees(Reach::Stolen) {
            pool.sleepers.wake_unless_searched(self.index(), || 1);
        }
        work
    }

    /// Its own work, if it has any. Ready fibers go first.
    #[inline]
    fn take_arrival(&self) -> Option<Work> {
        let take = || (!self.is_needed_by_fibers()).then(|| self.take(Reach::Own))?;
        self.is_busy().then(|| take().unwrap_or(Work::Arrived))
    }

    fn look_for_hidden_work(&self) -> Option<Work> {
        self.idle.note_look(self.sees(Reach::Hidden)).then(|| self.take(Reach::Hidden))?
    }

    /// Looks for work until it finds some, or has been idle for long enough to sleep.
    fn spin(&self, is_counted: &mut bool) -> Option<Work> {
        let limits = &self.pool().limits;
        self.steal.batch.set(None);
        let search = || self.search_is_urgent().then(|| self.take(Reach::Hidden))?;
        let steal = || self.among_a_few(|| self.take(Reach::Stolen));
        if let found @ Some(_) = self.take_arrival().or_else(steal).or_else(search) {
            return found;
        }
        self.slots.empty_if_asked();
        let start = now();
        let (mut stole_at, mut expected_work_at, mut looked_at) = (start, start, start);
        let mut needed_at = None;
        while self.should_spin_on(stole_at, expected_work_at, &mut needed_at) {
            for _ in 0..POLLS_PER_CLOCK_READ {
                if let found @ Some(_) = self.take_arrival() {
                    return found;
                }
                spin_loop();
            }
            let now = now();
            if now - stole_at < STEAL_PERIOD {
                continue;
            }
            stole_at = now;
            // Nobody can rely on a searcher that yields its core.
            *is_counted =
                *is_counted || !limits.is_oversubscribed() && self.pool().sleepers.start_search();
            // The window ends as the frame starts, a moment before there is any work to see.
            if self.wake_window(now).is_some_and(|window| window.start <= now)
                || self.steal.searches_again.take()
            {
                expected_work_at = now;
            }
            let mut found = steal();
            if found.is_none() && now - start > SHORTEST_SPIN {
                if self.is_off_duty(now) {
                    self.idle.stand_down();
                    break;
                }
                // A look slows the others, and a rescue the rest of the frame, so a short gap gets neither.
                if now - looked_at >= LOOK_PERIOD {
                    (looked_at, found) = (now, self.look_for_hidden_work());
                }
            }
            if found.is_some() {
                return found;
            }
            if limits.is_oversubscribed() && now - start >= KEEP_THE_CORE {
                thread::yield_now();
            }
        }
        None
    }

    /// `needed_at` is when a frame last meant to come back to this worker. That lasts a little longer than
    /// the frame, since the next may follow at once.
    fn should_spin_on(
        &self,
        now: Instant,
        idle_since: Instant,
        needed_at: &mut Option<Instant>,
    ) -> bool {
        if now - idle_since < self.pool().batches.longest_gap() {
            *needed_at = Some(now);
        }
        match self.pool().limits.idle {
            Idle::Spin => true,
            Idle::Adaptive => {
                now - idle_since < SPIN || needed_at.is_some_and(|then| now - then < SHORTEST_SPIN)
            }
            Idle::Sleep => now == idle_since,
        }
    }

    /// When to be awake for the next frame.
    fn wake_window(&self, now: Instant) -> Option<Range<Instant>> {
        let pool = self.pool();
        let wakes_ahead = pool.limits.idle == Idle::Adaptive
            && self.index() > 0
            && !pool.limits.is_oversubscribed();
        wakes_ahead.then(|| pool.calls.wake_window(now, &self.idle))?
    }

    /// Whether the game has made its calls for this frame, and nothing is due before the next.
    fn is_off_duty(&self, now: Instant) -> bool {
        self.pool().calls.is_between_frames()
            && self.wake_window(now).is_some_and(|window| window.start > now + SHORTEST_REST)
    }

    /// Sleeps until woken, looking around now and then if it is the watcher.
    fn sleep(&self) -> Option<Work> {
        let pool = self.pool();
        self.counts().sleeps.bump();
        loop {
            let window = self.wake_window(now()).map(|window| window.start);
            if window.is_some_and(|start| start <= now()) {
                return None;
            }
            if self.index() > 0 {
                pool.calls.note_sleep();
            }
            let feed = self.feed.as_ref().and_then(|feed| feed.deadline());
            let deadlines = [self.timers.first(), window, self.kept_free_until(), feed];
            let until = deadlines.into_iter().fold(None, earliest);
            let was_woken = pool.sleepers.sleep(self.index(), self, until);
            if let Some(due) = until.filter(|_| until == window) {
                self.idle.note_timer(due);
            }
            if self.number() == 0 {
                pool.pins.make_way_for_caller();
            }
            if was_woken || self.is_busy() {
                return None;
            }
            let found = self.look_for_hidden_work();
            if found.is_some() || self.steal.searches_again.get() {
                return found;
            }
        }
    }
}

impl Sleeper for Worker {
    fn sees_work(&self) -> bool {
        self.sees_work()
    }

    fn wants_watch(&self) -> bool {
        self.idle.wants_watch()
    }

    fn sees_hidden_work(&self, is_alone: bool) -> bool {
        if !is_alone || !self.pool().batches.hides_work() {
            return self.sees(Reach::Hidden);
        }
        // A search can be the last to leave a frame, and so wake this worker's own fiber.
        if self.search_frames(false, |_| true).is_some() || self.has_ready() {
            self.pool().sleepers.mailbox(self.index()).wake();
        }
        self.steal.searches_again.take()
    }

    fn caller_is_away(&self) -> bool {
        self.pool().limits.first_worker == 0 && !self.pool().calls.is_in_call()
    }
}
