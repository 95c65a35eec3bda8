//! What a worker does with nothing of its own: spin while it looks for work, then sleep.

use std::time::{Duration, Instant};

use super::pacing::Idle;
use super::sleepers::Sleeper;
use crate::base::atomic::Relaxed;
use crate::base::threading::{self, scaled, spin_loop, thread};
use crate::worker::fiber::cancel::earliest;
use crate::worker::fiber::control_block::Fiber;
use crate::worker::sched::steal::Found;
use crate::worker::sched::worker::Worker;

/// How long a worker spins before it sleeps.
const SPIN: Duration = Duration::from_micros(50);
/// With the next frame further off than this, it does not spin once the last has ended.
const SHORTEST_REST: Duration = Duration::from_millis(1);
/// The gap between rounds of stealing. Each round costs the victims cache misses.
const STEAL_PERIOD: Duration = Duration::from_nanos(250);
/// Shorter gaps in the work than this are not worth a look.
const FIRST_LOOK: Duration = Duration::from_micros(3);
/// Nor are shorter gaps than this given to background work, which would overstay them.
const BACKGROUND_GAP: Duration = Duration::from_micros(40);
/// Nor, with more workers than cores, are these worth two thread switches.
const KEEP_THE_CORE: Duration = scaled(Duration::from_micros(2), Duration::ZERO);
/// With nothing else to do, a waiter polls this often, a microsecond or two, before it parks.
const LINGER_POLLS: u32 = scaled(96, 1);
const POLLS_PER_CLOCK_READ: u32 = scaled(4, 1);

impl Worker {
    fn has_own_work(&self) -> bool {
        self.has_mail()
            || self.has_ready()
            || self.has_own_ticket()
            || self.has_urgent_errand()
            || self.pool().woken_futures[0].has_any()
            || self.shared().relays.has_any()
    }

    pub fn is_busy(&self) -> bool {
        self.has_own_work() || !self.queue().is_empty()
    }

    /// Whether this worker should leave hidden work for something in plain sight.
    pub fn has_other_work(&self) -> bool {
        self.is_busy() || self.sees_unstarted_work()
    }

    /// Whether any of a frame's jobs that this worker could start is in plain sight.
    pub(crate) fn sees_unstarted_work(&self) -> bool {
        let pool = self.pool();
        self.has_own_ticket()
            || pool.woken_futures[0].has_any()
            || pool.board.first_shared().is_some()
            || pool
                .workers
                .iter()
                .any(|shared| shared.victims[0].has_offer() || shared.relays.has_any())
    }

    /// No watcher looks after these, so a worker must take its two looks before it sleeps.
    fn could_rescue_background(&self) -> bool {
        let mut spawned = self.pool().workers[1..].iter();
        self.takes_background() && spawned.any(|shared| shared.victims[1].oldest_hidden().is_some())
    }

    /// Polls `done` for a moment, unless there is something better to do. Other workers' work counts
    /// as that only if `would_steal`.
    #[inline(never)]
    pub(crate) fn linger(&self, would_steal: bool, done: impl Fn() -> bool) -> bool {
        let pointless = || {
            let sees_work =
                if would_steal { Self::sees_unstarted_work } else { Self::has_own_work };
            self.pool().workers.len() == 1 || self.is_needed_by_fibers() || sees_work(self)
        };
        for poll in 0..LINGER_POLLS {
            if done() {
                return true;
            }
            if poll % 16 == 0 && pointless() {
                break;
            }
            spin_loop();
        }
        false
    }

    /// Background work, unless a frame has any for this worker, hidden or not.
    fn turn_to_background(&self) -> Option<Found> {
        let free = self.has_background_work() && !self.sees_work_for_frames();
        free.then(|| self.look_if_due().unwrap_or(Found::Background))
    }

    fn sees_work_for_frames(&self) -> bool {
        // A search can be the last to leave a frame, and so wake this worker's own fiber.
        self.has_own_work() || self.sees_unstarted_work()
    }

    fn should_spin_on(&self, idle_for: Duration, looks: u32) -> bool {
        match self.pool().limits.idle {
            Idle::Spin => true,
            // Two looks at least, so that a worker that was nudged for a tied job searches.
            Idle::Adaptive => {
                idle_for < SPIN || looks < 2 || idle_for < self.pool().board.longest_gap()
            }
            Idle::Sleep => idle_for.is_zero() || self.could_rescue_background(),
        }
    }

    fn wake_window(&self, now: Instant) -> Option<std::ops::Range<Instant>> {
        let pool = self.pool();
        let keeps_vigil =
            pool.limits.idle == Idle::Adaptive && self.index() > 0 && !pool.is_oversubscribed();
        keeps_vigil.then(|| pool.forecast.wake_window(now, self.timer_delay.get()))?
    }

    /// Whether the game has made its calls for this frame, and nothing is due before the next.
    fn is_off_duty(&self, now: Instant) -> bool {
        let pool = self.pool();
        !pool.is_in_call()
            && pool.forecast.starts_a_frame(pool.call_number())
            && pool.background.live.value() == 0
            && self
                .wake_window(now)
                .is_some_and(|wake_window| wake_window.start > now + SHORTEST_REST)
    }

    /// Looks for work until it finds some, or has been idle for long enough to sleep.
    fn spin(&self) -> Option<Found> {
        let pool = self.pool();
        self.lookout.forget_ticket();
        let in_the_same_gap = || self.gap.get() == Some(pool.calls.load(Relaxed));
        let more_background = || {
            (self.gap.get().is_some() && in_the_same_gap()).then(|| self.turn_to_background())?
        };
        if let Some(found) =
            self.steal().or_else(|| self.search_if_urgent()).or_else(more_background)
        {
            return Some(found);
        }
        let start = threading::now();
        let (mut stole_at, mut expected_work_at, mut looks) = (start, start, 0);
        while self.should_spin_on(stole_at - expected_work_at, looks) {
            for _ in 0..POLLS_PER_CLOCK_READ {
                if self.has_own_work() {
                    return Some(Found::Own);
                }
                spin_loop();
            }
            let now = threading::now();
            if now - stole_at < STEAL_PERIOD {
                continue;
            }
            stole_at = now;
            // The vigil ends as the frame starts, a moment before there is any work to see.
            if self.wake_window(now).is_some_and(|wake_window| wake_window.start <= now) {
                expected_work_at = now;
            }
            if now - start > FIRST_LOOK && self.is_off_duty(now) {
                self.lookout.stand_down();
                break;
            }
            let mut found = self.steal();
            if found.is_none() && now - start > FIRST_LOOK && self.lookout.is_due(now) {
                looks += 1;
                found = self.look(now, looks > 1);
            }
            if found.is_none() && now - start > BACKGROUND_GAP {
                found = self.turn_to_background();
            }
            if found.is_some() {
                return found;
            }
            if pool.is_oversubscribed() && now - start >= KEEP_THE_CORE {
                thread::yield_now();
            }
        }
        self.search_if_alone().or_else(|| self.turn_to_background())
    }

    /// Sleeps until woken, looking around now and then if on watch.
    fn sleep(&self) -> Option<Found> {
        let pool = self.pool();
        self.shared().counts.sleeps.bump();
        loop {
            let now = threading::now();
            let wake_window = self.wake_window(now).map(|wake_window| wake_window.start);
            if wake_window.is_some_and(|start| start <= now) {
                return None;
            }
            if self.index() > 0 && !pool.is_in_call() {
                pool.forecast.note_sleep();
            }
            let until =
                earliest(earliest(self.next_deadline.get(), wake_window), self.kept_free_until());
            let roused = pool.sleepers.sleep(self.index(), self, self.lookout.wants_watch(), until);
            if until == wake_window
                && let Some(delay) =
                    until.and_then(|due| threading::now().checked_duration_since(due))
            {
                self.timer_delay.set(self.timer_delay.get().after(delay));
            }
            if self.index() == 0 {
                pool.pins.make_way_for_caller();
            }
            if roused {
                return None;
            }
            if self.has_own_work() {
                return Some(Found::Own);
            }
            if let Some(found) =
                self.look(threading::now(), true).or_else(|| self.search_if_alone())
            {
                return Some(found);
            }
        }
    }
}

impl Sleeper for Worker {
    fn sees_work(&self) -> bool {
        self.sees_work_for_frames() || self.has_background_work()
    }

    fn sees_hidden_work(&self) -> bool {
        let pool = self.pool();
        pool.board.hiding().is_some()
            || pool.workers.iter().any(|shared| shared.victims[0].oldest_hidden().is_some())
            || pool.has_stranded_children()
    }

    fn has_searched_since(&self, sleep_epoch: usize) -> bool {
        self.lookout.searched_alone_at.get() == Some(sleep_epoch)
            && !self.pool().has_stranded_children()
    }

    fn caller_is_inside(&self) -> bool {
        self.pool().caller_is_inside()
    }
}

impl Fiber {
    /// Returns after running one piece of other workers' work, or when this one has its own.
    pub(crate) fn idle(&self) {
        let (worker, pool) = (self.worker(), self.worker().pool());
        let mut slept = false;
        let found = loop {
            let spun = worker.spin();
            slept |= spun.is_none();
            if let Some(found) = spun.or_else(|| {
                pool.pins.around_sleep(worker.index(), &worker.crowding, || worker.sleep())
            }) {
                break found;
            }
        };
        if slept {
            pool.sleepers.leave_watch(worker.index());
            if pool.board.hiding().is_some() {
                pool.sleepers.ensure_watcher();
            }
        }
        worker.gap.set(matches!(found, Found::Background).then(|| pool.calls.load(Relaxed)));
        self.run_found(found);
    }
}
