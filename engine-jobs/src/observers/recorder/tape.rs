//! Everything that a recorder has kept.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use quanta::Clock;

use super::decode::decode;
use super::frames::{Frames, Mark, NestedGraphs};
use super::recording::Recording;
use super::ring::{Entry, Excerpt, Kind, Ring};
use super::usage;
use crate::base::atomic::Relaxed;
use crate::base::error::BoxError;
use crate::base::event::{Event, Origin, Ready, RunId};

const MOST_FRAMES: usize = 1 << 16;
const MOST_MEMORY: usize = 512 << 20;
/// The threads that are not workers only ever signal, so their ring is this much smaller.
const OUTSIDERS_SHARE: usize = 16;
/// Background jobs are few and long, so the rings of their threads are this much smaller.
const BACKGROUND_SHARE: usize = 8;
/// Asking the OS how long a thread has had its core takes a system call, so a busy one asks only this often.
const SAMPLE_PERIOD: Duration = Duration::from_micros(500);

pub(super) struct Tape {
    /// It reads the CPU's counter, in a third of the time that `Instant` takes.
    clock: Clock,
    /// `SAMPLE_PERIOD` on that clock.
    sample_ticks: u64,
    frames: Mutex<Frames>,
    most_frames: usize,
    memory: usize,
    /// One for each worker and each background thread, and then one for all other threads.
    rings: OnceLock<Box<[CachePadded<Ring>]>>,
    outsiders_turn: Mutex<()>,
}

/// A tape's contents, safe from being overwritten.
pub(super) struct Copied<'a> {
    clock: &'a Clock,
    marks: Vec<Mark>,
    nested: NestedGraphs,
    excerpts: Vec<Excerpt>,
}

impl Tape {
    pub fn new(most_frames: usize, memory: usize) -> Self {
        let frames = Mutex::new(Frames::new(most_frames.min(MOST_FRAMES)));
        let (rings, outsiders_turn) = Default::default();
        let clock = Clock::new();
        let sample_ticks =
            (SAMPLE_PERIOD.as_nanos() << 30) as u64 / clock.delta_as_nanos(0, 1 << 30);
        Self { clock, sample_ticks, frames, most_frames, memory, rings, outsiders_turn }
    }

    pub fn attach(&self, threads: usize) -> Result<(), BoxError> {
        let Self { most_frames: frames, memory, .. } = *self;
        if !(1..=MOST_FRAMES).contains(&frames) {
            Err(format!("a recorder's `frames` is {frames}, but must be from 1 to {MOST_FRAMES}"))?;
        }
        if memory > MOST_MEMORY {
            Err(format!("a recorder's `memory` is {memory}, but must be at most {MOST_MEMORY}"))?;
        }
        let (workers, each) = (threads / 2, memory / (threads / 2));
        let sizes = [each, each / BACKGROUND_SHARE];
        let sizes = sizes.into_iter().flat_map(|bytes| std::iter::repeat_n(bytes, workers));
        let sizes = sizes.chain([each / OUTSIDERS_SHARE]);
        let rings = sizes.map(|bytes| Ring::new(bytes).into()).collect();
        self.rings.set(rings).map_err(|_| "a recorder can serve only one system".into())
    }

    #[inline]
    pub fn record(&self, worker: Option<usize>, event: &Event<'_>) {
        let Some((outsiders, workers)) = self.rings.get().and_then(|all| all.split_last()) else {
            return;
        };
        match worker {
            Some(worker) => self.record_in(&workers[worker], event),
            None => self.record_from_outside(outsiders, event),
        }
    }

    #[cold]
    fn record_from_outside(&self, ring: &Ring, event: &Event<'_>) {
        let _turn = self.outsiders_turn.lock();
        self.record_in(ring, event);
    }

    #[inline(always)]
    fn record_in(&self, ring: &Ring, event: &Event<'_>) {
        let id = |job: Option<RunId>| job.map_or(0, RunId::get);
        let (kind, job, values) = match *event {
            Event::Started { job, origin, name } => match origin {
                Origin::Node(node) => (Kind::NodeStarted, job.get(), [node.into(), 0]),
                Origin::Child { parent, slot } => {
                    (Kind::ChildStarted, job.get(), [id(parent), slot.unwrap_or(0) as u64])
                }
                Origin::Enter => (Kind::EnterStarted, job.get(), [0; 2]),
                Origin::Background => {
                    ring.keep_name(job.get(), name);
                    (Kind::BackgroundStarted, job.get(), [0; 2])
                }
            },
            Event::Ended { job, is_pending } => (Kind::Ended, job.get(), [is_pending.into(), 0]),
            Event::Suspended { job: Some(job), awaited, location } => {
                (Kind::Suspended, job.get(), [ring.index_of_wait(awaited, location), 0])
            }
            Event::Resumed { job: Some(job), .. } => (Kind::Resumed, job.get(), [0; 2]),
            Event::Ready { what, by } => match what {
                Ready::Child(slot) => (Kind::ChildReady, id(by), [slot as u64, 0]),
                Ready::Waiter(job) => (Kind::WaiterReady, id(by), [job.get(), 0]),
                Ready::Node(node) => (Kind::NodeReady, id(by), [node.into(), 0]),
            },
            Event::Stole(victim) => (Kind::Stole, 0, [victim as u64, 0]),
            Event::NestedJob { graph, node } => (Kind::NestedJob, 0, [graph, node.into()]),
            Event::LoopStarted { id, items } => (Kind::LoopStarted, 0, [id as u64, items as u64]),
            Event::LoopEnded => (Kind::LoopEnded, 0, [0; 2]),
            Event::PartStarted { of, first } => (Kind::PartStarted, 0, [of as u64, first as u64]),
            Event::PartEnded(end) => (Kind::PartEnded, 0, [end as u64, 0]),
            Event::CallStarted
            | Event::GraphStarted(_)
            | Event::NestedGraphStarted(_)
            | Event::CallEnded => {
                return self.mark_frame(event);
            }
            _ => return,
        };
        let ticks = self.clock.raw();
        // A job that starts after its worker has slept must not be taken for one that has blocked.
        let starts = matches!(event, Event::Started { .. } | Event::Resumed { .. });
        let may_have_slept =
            starts && ticks.wrapping_sub(ring.last_ticks()) > self.sample_ticks / 16;
        if may_have_slept || ticks.wrapping_sub(ring.sampled_at.load(Relaxed)) > self.sample_ticks {
            Self::note_usage(ring, ticks);
        }
        ring.push(Entry { ticks, kind, job, values });
    }

    #[cold]
    fn note_usage(ring: &Ring, ticks: u64) {
        ring.sampled_at.store(ticks, Relaxed);
        usage::of_this_thread()
            .inspect(|&values| ring.push(Entry { ticks, kind: Kind::Usage, job: 0, values }));
    }

    #[inline(never)]
    fn mark_frame(&self, event: &Event<'_>) {
        let (now, mut frames) = (self.clock.raw(), self.frames.lock());
        match *event {
            Event::CallStarted => frames.start(now),
            Event::GraphStarted(graph) => frames.start_graph(now, graph),
            Event::NestedGraphStarted(graph) => frames.note_nested(graph),
            _ => frames.end(now),
        }
    }

    /// The number of the last frame that ended, and how long it took.
    pub fn last_frame(&self) -> Option<(u64, Duration)> {
        let frames = self.frames.lock();
        frames.ended.back().map(|mark| (mark.number, self.clock.delta(mark.start, mark.end)))
    }

    pub fn marks(&self) -> Vec<Mark> {
        self.frames.lock().ended.iter().cloned().collect()
    }

    pub fn copy(&self, marks: Vec<Mark>, pause: impl Fn()) -> Copied<'_> {
        let span = marks.first().zip(marks.last());
        let excerpts = span.zip(self.rings.get()).map(|((first, last), rings)| {
            rings.iter().map(|ring| ring.copy(first.start, last.end, &pause)).collect()
        });
        let nested = self.frames.lock().nested.clone();
        Copied { clock: &self.clock, marks, nested, excerpts: excerpts.unwrap_or_default() }
    }
}

impl Copied<'_> {
    pub fn decode(self) -> io::Result<Recording> {
        let Self { clock, marks, nested, excerpts } = self;
        // Background work that has been overwritten leaves the frames whole.
        let workers = &excerpts[..excerpts.len() / 2];
        let of_frames = workers.iter().chain(excerpts.last());
        let whole_from = of_frames.filter_map(|ring| ring.whole_from).max().unwrap_or(0);
        let lost = marks.partition_point(|mark| mark.start < whole_from);
        if lost == marks.len() {
            return Err(io::Error::other(match lost {
                0 => "no frame has ended since the recorder was given to a system",
                _ => "the recorder's rings are too small for one whole frame; raise its `memory`",
            }));
        }
        let recording =
            decode(&marks[lost..], &nested, &excerpts, |from, to| clock.delta_as_nanos(from, to));
        Ok(Recording { frames_lost: lost as u32, ..recording })
    }
}
