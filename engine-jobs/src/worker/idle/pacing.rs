//! When to be awake. The caller predicts the next frame, so that workers need not spin till then.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::base::atomic::{Acquire, AtomicBool, AtomicU64, Relaxed, Release, SeqCst, fence};
use crate::base::threading::{now, scaled};

/// Work that stays hidden between two looks, about this far apart, is rescued.
pub(crate) const LOOK_PERIOD: Duration = Duration::from_micros(20);
/// The watcher gives up after seeing nothing hidden this many times in a row.
const QUIET_LOOKS: u32 = scaled(4, 1);
/// A sleeper means to be up this far ahead of the frame, and spins for this long past it.
const EARLY: Duration = Duration::from_micros(45);
const LATE: Duration = Duration::from_micros(120);
/// How late a timer is taken to wake a thread at first, and at worst.
const USUAL_DELAY: Duration = Duration::from_micros(65);
const LONGEST_DELAY: Duration = Duration::from_micros(if cfg!(windows) { 600 } else { 300 });
/// A frame this many nanoseconds off its prediction starts the learning again.
const FAR_OFF: i64 = 1_000_000;
const HITS_TO_TRUST: u32 = 2;

/// What a worker does when it has no job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Idle {
    /// Spins for 50 µs and then sleeps. If the frames are regular or
    /// [hinted](crate::JobSystem::expect_frame_at), it wakes just ahead of the next, and it may sleep as
    /// soon as one ends. Inside a frame, it spins through gaps of up to half a millisecond if the plan
    /// has any.
    #[default]
    Adaptive,
    /// Never sleeps: the lowest latency, for a whole core each.
    Spin,
    /// Sleeps at once: the least power, for some tens of microseconds on each wake.
    Sleep,
}

/// Nanoseconds from a start that a pool's workers share.
#[derive(Clone, Copy)]
struct Epoch(Instant);

impl Default for Epoch {
    fn default() -> Self {
        Self(now())
    }
}

impl Epoch {
    fn until(self, instant: Instant) -> u64 {
        instant.saturating_duration_since(self.0).as_nanos().min(i64::MAX as u128 / 2) as u64
    }
}

/// Lets one of all the workers do something in each [`LOOK_PERIOD`].
#[derive(Default)]
pub(crate) struct Throttle {
    epoch: Epoch,
    next: AtomicU64,
}

impl Throttle {
    pub fn allows(&self) -> bool {
        let (now, next) = (self.epoch.until(now()), self.next.load(Relaxed));
        // A little less, so that a worker that comes once a period is never turned away.
        let later = now + LOOK_PERIOD.as_nanos() as u64 * 7 / 8;
        next <= now && self.next.compare_exchange(next, later, Relaxed, Relaxed).is_ok()
    }
}

#[derive(Default)]
struct Forecast {
    epoch: Epoch,
    /// When the next frame starts; zero if unknown.
    next_frame: AtomicU64,
    /// The number of the first call of that frame, if it is to make as many as the last.
    next_call: AtomicU64,
    /// Set by a worker that sleeps. While none does, frames need no forecast and no clock.
    has_slept: AtomicBool,
}

/// The calling thread's visits to a pool, past and expected.
#[derive(Default)]
pub(crate) struct Calls {
    /// Odd while it is inside one.
    count: CachePadded<AtomicU64>,
    forecast: CachePadded<Forecast>,
}

impl Calls {
    pub fn enter(&self) {
        self.count.store(self.count.load(Relaxed) + 1, Relaxed);
        // A watcher that sees no call gives up without fencing this thread.
        fence(SeqCst);
    }

    pub fn leave(&self) {
        self.count.store(self.count.load(Relaxed) + 1, Release);
    }

    /// The number of the call in progress, or of the next.
    pub fn number(&self) -> u64 {
        self.count.load(Relaxed) / 2
    }

    pub fn is_in_call(&self) -> bool {
        self.count.load(Acquire) % 2 == 1
    }

    /// Whether the next call should be the first of a frame.
    pub fn is_between_frames(&self) -> bool {
        self.count.load(Relaxed) == 2 * self.forecast.next_call.load(Relaxed)
    }

    pub fn expect_frame_at(&self, instant: Instant) {
        self.forecast.next_frame.store(self.forecast.epoch.until(instant), Relaxed);
    }

    pub fn note_sleep(&self) {
        if !self.is_in_call() && !self.forecast.has_slept.load(Relaxed) {
            self.forecast.has_slept.store(true, Relaxed);
        }
    }

    /// When `worker` should be awake for the next frame, unless that is past.
    pub fn wake_window(&self, now: Instant, worker: &IdleState) -> Option<Range<Instant>> {
        let nanos = Some(self.forecast.next_frame.load(Relaxed)).filter(|&nanos| nanos > 0)?;
        let frame = self.forecast.epoch.0 + Duration::from_nanos(nanos);
        let window = frame.checked_sub(EARLY + worker.timer_delay())?..frame + LATE;
        (now < window.end).then_some(window)
    }

    /// Call as each `run`, `step` or `enter` starts.
    #[inline]
    pub fn start_frame(&self, caller: &IdleState) {
        let forecast = &*self.forecast;
        if forecast.has_slept.load(Relaxed) {
            forecast.has_slept.store(false, Relaxed);
            let (now, period) = (forecast.epoch.until(now()) as i64, caller.period.get());
            // A game may make several calls a frame; one that comes well early is not the first.
            if period.next().is_none() || now - period.last > period.period * 3 / 4 {
                caller.period.set(period.after_frame_at(now));
                let call = self.number();
                forecast.next_call.store(2 * call - caller.first_call.replace(call), Relaxed);
            }
            forecast.next_frame.store(caller.period.get().next().unwrap_or(0) as u64, Relaxed);
        }
    }
}

/// What one worker has learned about idling.
#[derive(Default)]
pub(crate) struct IdleState {
    /// How long after its timer it has lately been up. It differs by machine, and with its load.
    timer_delay: Cell<Option<Duration>>,
    /// How many more looks that find nothing hidden it makes as the watcher.
    looks_left: Cell<u32>,
    /// For the caller: the frames' period, and the number of the call that began the last.
    period: Cell<Period>,
    first_call: Cell<u64>,
}

impl IdleState {
    fn timer_delay(&self) -> Duration {
        self.timer_delay.get().unwrap_or(USUAL_DELAY)
    }

    /// Call after a sleep that was to end at `due`.
    pub fn note_timer(&self, due: Instant) {
        if let Some(delay) = now().checked_duration_since(due) {
            self.timer_delay.set(Some((self.timer_delay() * 3 + delay.min(LONGEST_DELAY)) / 4));
        }
    }

    /// Passes `saw_hidden_work` on.
    pub fn note_look(&self, saw_hidden_work: bool) -> bool {
        let left = self.looks_left.get().saturating_sub(1);
        self.looks_left.set(if saw_hidden_work { QUIET_LOOKS } else { left });
        saw_hidden_work
    }

    pub fn wants_watch(&self) -> bool {
        self.looks_left.get() > 0
    }

    pub fn stand_down(&self) {
        self.looks_left.set(0);
    }
}

/// The caller's estimate of the frames' period and phase, in nanoseconds.
#[derive(Clone, Copy, Default)]
struct Period {
    last: i64,
    period: i64,
    hits: u32,
}

impl Period {
    /// Follows the frames by a fraction of each error, so that jitter is not passed on.
    fn after_frame_at(self, now: i64) -> Self {
        let error = now - (self.last + self.period);
        if error.abs() > FAR_OFF.min(self.period / 4) {
            return Self { last: now, period: now - self.last, hits: 0 };
        }
        let hits = self.hits.saturating_add(1);
        let lag = i64::from(hits.min(4));
        Self { last: now - error + error / lag, period: self.period + error / (lag * lag), hits }
    }

    fn next(self) -> Option<i64> {
        (self.hits >= HITS_TO_TRUST).then_some(self.last + self.period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jittery_period_is_predicted_and_a_new_one_is_learned() {
        let (mut rng, mut estimate, mut due) = (fastrand::Rng::with_seed(1), Period::default(), 0);
        for period in [16_666_667, 6_944_444, 33_333_333] {
            for frame in 0..200 {
                due += period;
                if frame > 20 {
                    assert!((estimate.next().unwrap() - due).abs() < 60_000, "{period} at {frame}");
                }
                estimate = estimate.after_frame_at(due + rng.i64(-50_000..50_000));
            }
        }
        assert_eq!(estimate.after_frame_at(due + 5_000_000_000).next(), None);
    }
}
