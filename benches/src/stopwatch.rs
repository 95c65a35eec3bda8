//! Times one round from inside a system's own frame loop.

use std::time::{Duration, Instant};

/// Long enough to wake a system's threads and refill their caches.
const WARM_UP: Duration = Duration::from_millis(2);
/// Short, so that most rounds fall within one state of the machine.
const TIMED: Duration = Duration::from_millis(6);
/// The clock is read about this often, so that it adds nothing to frames of a few nanoseconds.
const BATCH: Duration = Duration::from_micros(50);

#[derive(Clone, Copy)]
enum Stage {
    Counting,
    Unstarted,
    Warming { since: Instant },
    Timing { since: Instant, frames_before: u64 },
    Done { frame_ns: f64 },
}

/// Tells a system how many frames to run: `while watch.next_frame() { .. }`.
///
/// The system owns the loop, so it can run it inside its pool and pay nothing to get there.
#[derive(Clone, Copy)]
pub struct Stopwatch {
    stage: Stage,
    frames: u64,
    /// The frame count at which to read the clock.
    batch_end: u64,
}

impl Stopwatch {
    /// A short warm-up, then timed frames; at least one of each.
    pub fn timed() -> Self {
        Self { stage: Stage::Unstarted, frames: 0, batch_end: 0 }
    }

    /// Exactly `frames` frames, with no timing.
    pub fn untimed(frames: u64) -> Self {
        Self { stage: Stage::Counting, frames: 0, batch_end: frames }
    }

    /// Whether to run another frame.
    #[inline]
    pub fn next_frame(&mut self) -> bool {
        let more = self.frames < self.batch_end || self.next_batch();
        self.frames += u64::from(more);
        more
    }

    #[cold]
    fn next_batch(&mut self) -> bool {
        let now = Instant::now();
        let (elapsed, frames) = match self.stage {
            Stage::Counting | Stage::Done { .. } => return false,
            Stage::Unstarted => {
                self.stage = Stage::Warming { since: now };
                (BATCH, 1)
            }
            Stage::Warming { since } => {
                if now - since >= WARM_UP {
                    self.stage = Stage::Timing { since: now, frames_before: self.frames };
                }
                (now - since, self.frames)
            }
            Stage::Timing { since, frames_before } => {
                let (elapsed, frames) = (now - since, self.frames - frames_before);
                if elapsed >= TIMED {
                    self.stage =
                        Stage::Done { frame_ns: elapsed.as_nanos() as f64 / frames as f64 };
                    return false;
                }
                (elapsed, frames)
            }
        };
        let batch = u128::from(frames) * BATCH.as_nanos() / elapsed.as_nanos().max(1);
        self.batch_end = self.frames + (batch as u64).max(1);
        true
    }

    /// Frames so far, warm-up included.
    pub fn frames(&self) -> u64 {
        self.frames
    }

    /// The mean timed frame, once a timed round has ended.
    pub fn frame_ns(&self) -> Option<f64> {
        match self.stage {
            Stage::Done { frame_ns } => Some(frame_ns),
            _ => None,
        }
    }
}
