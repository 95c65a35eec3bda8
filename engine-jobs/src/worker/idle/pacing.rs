//! When the next frame will start, so that workers can be awake for it without spinning till then.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::base::atomic::{AtomicBool, AtomicU64, Relaxed};
use crate::base::threading;

/// A sleeper means to be up this far ahead of the frame, and spins for this long past it.
const EARLY: Duration = Duration::from_micros(45);
const LATE: Duration = Duration::from_micros(120);
/// How late a timer is taken to wake a thread at first, and at worst.
const USUAL_DELAY: Duration = Duration::from_micros(65);
const LONGEST_DELAY: Duration = Duration::from_micros(300);
/// A frame this many nanoseconds off its prediction starts the learning again.
const OFF_BEAT: i64 = 1_000_000;
const BEATS_TO_TRUST: u32 = 2;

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

/// What the workers read.
pub(crate) struct Forecast {
    epoch: Instant,
    /// Nanoseconds from `epoch` to the next frame; zero if unknown.
    next_frame: AtomicU64,
    /// The number of the first call of that frame, if it is to make as many as the last.
    next_call: AtomicU64,
    /// Set by a worker that sleeps. While none does, frames need no forecast and no clock.
    slept: AtomicBool,
}

impl Forecast {
    pub fn new() -> Self {
        Self {
            epoch: threading::now(),
            next_frame: AtomicU64::new(0),
            next_call: AtomicU64::new(u64::MAX),
            slept: AtomicBool::new(false),
        }
    }

    fn nanos(&self, instant: Instant) -> i64 {
        instant.saturating_duration_since(self.epoch).as_nanos().min(i64::MAX as u128 / 2) as i64
    }

    pub fn hint(&self, next_frame: Instant) {
        self.next_frame.store(self.nanos(next_frame) as u64, Relaxed);
    }

    pub fn note_sleep(&self) {
        if !self.slept.load(Relaxed) {
            self.slept.store(true, Relaxed);
        }
    }

    /// When to be awake for the next frame, unless that is past.
    pub fn wake_window(&self, now: Instant, delay: TimerDelay) -> Option<std::ops::Range<Instant>> {
        let nanos = Some(self.next_frame.load(Relaxed)).filter(|&nanos| nanos > 0)?;
        let frame = self.epoch + Duration::from_nanos(nanos);
        Some(frame.checked_sub(EARLY + delay.0)?..frame + LATE)
            .filter(|wake_window| now < wake_window.end)
    }

    /// Whether the call with this number should be the first of the next frame.
    pub fn starts_a_frame(&self, call: u64) -> bool {
        self.next_call.load(Relaxed) == call
    }
}

/// How long after its timer a worker has lately been up. It differs by machine, and with its load.
#[derive(Clone, Copy)]
pub(crate) struct TimerDelay(Duration);

impl Default for TimerDelay {
    fn default() -> Self {
        Self(USUAL_DELAY)
    }
}

impl TimerDelay {
    pub fn after(self, delay: Duration) -> Self {
        Self((self.0 * 3 + delay.min(LONGEST_DELAY)) / 4)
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
        if error.abs() > OFF_BEAT.min(self.period / 4) {
            return Self { last: now, period: now - self.last, hits: 0 };
        }
        let hits = self.hits.saturating_add(1);
        let lag = i64::from(hits.min(4));
        Self { last: now - error + error / lag, period: self.period + error / (lag * lag), hits }
    }

    fn next(self) -> Option<i64> {
        (self.hits >= BEATS_TO_TRUST).then_some(self.last + self.period)
    }
}

#[derive(Default)]
pub(crate) struct FramePredictor {
    beat: Cell<Period>,
    /// The number of the call that was the last beat.
    call: Cell<u64>,
}

impl FramePredictor {
    /// Call as each call starts.
    #[inline]
    pub fn tick(&self, forecast: &Forecast, call: u64) {
        if forecast.slept.load(Relaxed) {
            forecast.slept.store(false, Relaxed);
            let (now, beat) = (forecast.nanos(threading::now()), self.beat.get());
            // A game may make several calls a frame; one that comes well early is not the beat.
            if beat.next().is_none() || now - beat.last > beat.period * 3 / 4 {
                self.beat.set(beat.after_frame_at(now));
                forecast.next_call.store(2 * call - self.call.replace(call), Relaxed);
            }
            forecast.next_frame.store(self.beat.get().next().unwrap_or(0) as u64, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jittery_beat_is_predicted_and_a_new_one_is_learned() {
        let (mut rng, mut beat, mut due) = (fastrand::Rng::with_seed(1), Period::default(), 0);
        for period in [16_666_667, 6_944_444, 33_333_333] {
            for frame in 0..200 {
                due += period;
                if frame > 20 {
                    assert!((beat.next().unwrap() - due).abs() < 60_000, "{period} at {frame}");
                }
                beat = beat.after_frame_at(due + rng.i64(-50_000..50_000));
            }
        }
        assert_eq!(beat.after_frame_at(due + 5_000_000_000).next(), None);
    }
}
