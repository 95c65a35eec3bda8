//! What each worker was doing at each moment.

use std::ops::Range;

use engine_jobs::recording::{Cause, Job, Recording, Wait};

/// A gap between jobs that is shorter than this, in nanoseconds, is the price of having jobs at all,
/// and counts as work.
pub(super) const SHORTEST_DELAY: u64 = 2_000;

/// One stretch in which a job has a worker, and what led up to it.
#[derive(Clone, Copy)]
pub(crate) struct Turn<'r> {
    /// None before the first.
    pub wait: Option<&'r Wait>,
    pub ready: u64,
    pub readied_by: Cause,
    pub start: u64,
    pub end: u64,
    pub worker: u32,
}

impl<'r> Turn<'r> {
    /// The one after `waits` of the job's waits.
    pub fn of(job: &'r Job, waits: usize) -> Self {
        let end = job.waits.get(waits).map_or(job.end, |next| next.suspended);
        let wait = waits.checked_sub(1).map(|last| &job.waits[last]);
        let (ready, readied_by, start, worker) = match wait {
            Some(wait) => (wait.signalled, wait.signalled_by, wait.resumed, wait.worker),
            None => (job.ready, job.readied_by, job.start, job.worker),
        };
        Self { wait, ready, readied_by, start, end, worker }
    }

    pub fn all(job: &'r Job) -> impl Iterator<Item = Self> {
        (0..=job.waits.len()).map(|waits| Self::of(job, waits))
    }

    /// How long the job waited for its signal.
    pub fn waited(&self) -> u64 {
        self.wait.map_or(0, |wait| wait.signalled - wait.suspended)
    }
}

/// A turn's place on its worker.
#[derive(Clone, Copy)]
pub(crate) struct Slice {
    pub start: u64,
    pub end: u64,
    pub job: u32,
    pub waits: u32,
}

impl Slice {
    pub fn overlap(&self, span: &Range<u64>) -> u64 {
        self.end.min(span.end).saturating_sub(self.start.max(span.start))
    }
}

/// Adds up how much of a set of spans lies between two times.
struct Coverage {
    /// Each time at which a span starts or ends, the sum so far, and how many are open from then.
    marks: Vec<(u64, u64, u64)>,
}

impl Coverage {
    fn new<'a>(spans: impl Iterator<Item = &'a Range<u64>>) -> Self {
        let mut edges: Vec<_> = spans.flat_map(|span| [(span.start, 1), (span.end, -1)]).collect();
        edges.sort_by_key(|&(time, _)| time);
        let mut marks = vec![(0, 0, 0u64)];
        for (time, change) in edges {
            let (since, sum, open) = marks[marks.len() - 1];
            marks.push((time, sum + open * (time - since), open.saturating_add_signed(change)));
        }
        Self { marks }
    }

    fn within(&self, span: &Range<u64>) -> u64 {
        let until = |time: u64| {
            let (since, sum, open) = self.marks[self.marks.partition_point(|m| m.0 <= time) - 1];
            sum + open * (time - since)
        };
        until(span.end) - until(span.start)
    }
}

pub(crate) struct Timeline {
    /// For each worker and background thread, in order and never overlapping.
    lanes: Vec<Vec<Slice>>,
    /// When each worker, and all of them, ran a frame's jobs. Background work is not in these.
    busy: Vec<Coverage>,
    all_busy: Coverage,
}

impl Timeline {
    pub(super) fn new(recording: &Recording) -> Self {
        let mut lanes = vec![Vec::new(); recording.threads() as usize];
        for (job, run) in (0..).zip(&recording.jobs) {
            for (waits, Turn { start, end, worker, .. }) in (0..).zip(Turn::all(run)) {
                lanes[worker as usize].push(Slice { start, end, job, waits });
            }
        }
        lanes.iter_mut().for_each(|lane| put_in_order(lane));
        let busy: Vec<_> = lanes[..recording.workers as usize]
            .iter()
            .map(|lane| busy_spans(recording, lane))
            .collect();
        let all_busy = Coverage::new(busy.iter().flatten());
        let busy = busy.iter().map(|spans| Coverage::new(spans.iter())).collect();
        Self { lanes, busy, all_busy }
    }

    /// The workers, and the background threads that ran anything.
    pub fn threads(&self) -> impl Iterator<Item = u32> {
        let is_shown = |&thread: &usize| thread < self.busy.len() || !self.lanes[thread].is_empty();
        (0..self.lanes.len()).filter(is_shown).map(|thread| thread as u32)
    }

    pub fn slices(&self, worker: u32, span: &Range<u64>) -> &[Slice] {
        let lane = &self.lanes[worker as usize];
        let lane = &lane[lane.partition_point(|slice| slice.end <= span.start)..];
        &lane[..lane.partition_point(|slice| slice.start < span.end)]
    }

    /// How long `worker` ran a frame's jobs during `span`.
    pub(super) fn busy(&self, worker: u32, span: &Range<u64>) -> u64 {
        self.busy[worker as usize].within(span)
    }

    /// How much of `span` had workers to spare: none if all were busy, and all of it if no more
    /// than one of several was.
    pub(super) fn spare(&self, span: &Range<u64>) -> u64 {
        let (workers, length) = (self.busy.len() as u64, span.end - span.start);
        let idle = workers * length - self.all_busy.within(span);
        (idle / (workers - 1).max(1)).min(length)
    }
}

fn put_in_order(lane: &mut [Slice]) {
    lane.sort_by_key(|slice| (slice.start, slice.end));
    let mut reached = 0;
    for slice in lane {
        slice.start = slice.start.max(reached);
        slice.end = slice.end.max(slice.start);
        reached = slice.end;
    }
}

fn busy_spans(recording: &Recording, lane: &[Slice]) -> Vec<Range<u64>> {
    let mut spans: Vec<Range<u64>> = Vec::new();
    for slice in lane.iter().filter(|slice| recording.jobs[slice.job as usize].frame.is_some()) {
        match spans.last_mut() {
            Some(last) if slice.start - last.end < SHORTEST_DELAY => last.end = slice.end,
            _ => spans.push(slice.start..slice.end),
        }
    }
    spans
}
