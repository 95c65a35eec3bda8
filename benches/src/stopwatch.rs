//! Times one round from inside a system's own frame loop.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;

/// Long enough to wake a system's threads and refill their caches.
const WARM_UP: Duration = Duration::from_millis(2);
/// Short, so that most rounds fall within one state of the machine.
const TIMED: Duration = Duration::from_millis(6);
/// The clock is read about this often, so that it adds nothing to frames of a few nanoseconds.
const BATCH: Duration = Duration::from_micros(50);
const PERIOD: Duration = Duration::from_nanos(1_000_000_000 / 60);

/// When a frame starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Sixty times a second. The frame loop sleeps in between.
    Hz60,
    /// As soon as the one before has ended.
    BackToBack,
}

/// The time of each frame in a range.
pub struct Record {
    /// One for each timed frame.
    pub times: Vec<Duration>,
    /// The whole process's CPU time over those frames and the gaps after them.
    pub cpu: Duration,
    timed: Range<u64>,
    pace: Pace,
    /// When the first frame began, and the latest.
    starts: Option<(Instant, Instant)>,
    cpu_since: Option<ProcessTime>,
    on_start: fn(),
}

impl Record {
    /// Ends the frame before `number`, and says whether `number` is to run.
    fn next(&mut self, number: u64) -> bool {
        if let Some((first, latest)) = self.starts {
            self.times.extend(self.timed.contains(&(number - 1)).then(|| latest.elapsed()));
            if self.pace == Pace::Hz60 {
                thread::sleep((PERIOD * number as u32).saturating_sub(first.elapsed()));
            }
        }
        if number == self.timed.end {
            self.cpu = self.cpu_since.map(|since| since.elapsed()).unwrap_or_default();
            return false;
        }
        if number == self.timed.start {
            (self.on_start)();
            self.cpu_since = Some(ProcessTime::now());
        }
        let now = Instant::now();
        self.starts = Some((self.starts.map_or(now, |(first, _)| first), now));
        true
    }
}

enum Stage {
    Counting,
    Recording(Box<Record>),
    Unstarted,
    Warming { since: Instant },
    Timing { since: Instant, frames_before: u64 },
    Done { frame_ns: f64 },
}

/// Tells a system how many frames to run: `while watch.next_frame() { .. }`.
///
/// The system owns the loop, so it can run it inside its pool and pay nothing to get there.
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

    /// Frames up to the end of `timed`, with those in it timed one by one.
    pub fn recording(timed: Range<u64>, pace: Pace) -> Self {
        let times = Vec::with_capacity(timed.clone().count());
        let (cpu, starts, cpu_since) = Default::default();
        let record =
            Box::new(Record { times, cpu, timed, pace, starts, cpu_since, on_start: || () });
        Self { stage: Stage::Recording(record), frames: 0, batch_end: 0 }
    }

    /// Has a recording call `hook` before its first timed frame.
    pub fn when_timing_starts(mut self, hook: fn()) -> Self {
        if let Stage::Recording(record) = &mut self.stage {
            record.on_start = hook;
        }
        self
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
            Stage::Recording(ref mut record) => return record.next(self.frames),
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
            Stage::Recording(ref record) if !record.times.is_empty() => {
                let total: Duration = record.times.iter().sum();
                Some(total.as_nanos() as f64 / record.times.len() as f64)
            }
            _ => None,
        }
    }

    /// What [`Self::recording`] has recorded.
    pub fn into_record(self) -> Option<Record> {
        match self.stage {
            Stage::Recording(record) => Some(*record),
            _ => None,
        }
    }
}
