//! What a task's recorded loops cost, and which of their items stand out.

use std::ops::Range;

use engine_jobs::recording::{Loop, Part};

use super::{Analysis, Turn};

/// An item spikes if it takes this many times as long as most, and its part this many nanoseconds more.
const SPIKE: f64 = 4.0;
const LEAST_SPIKE: f64 = 50_000.0;

/// The loops that a task's root has called, as one.
#[derive(Default)]
pub(super) struct Parallel {
    /// The running time of their parts, and how long they would take on any number of workers.
    pub work: u64,
    pub span: f64,
    /// When they ran, in order.
    pub times: Vec<Range<u64>>,
}

/// Adjacent items of a loop that took far longer than the rest.
pub(crate) struct Spike {
    pub items: Range<u64>,
    pub of: u64,
    pub nanos: u64,
}

impl<'r> Analysis<'r> {
    pub(super) fn loops_of(&self, root: u32) -> &[&'r Loop] {
        self.loops.get(&root).map_or(&[], Vec::as_slice)
    }

    /// How long `job` had a worker during `span`.
    pub(super) fn running(&self, job: u32, span: &Range<u64>) -> u64 {
        let job = self.job(job);
        let first = job.waits.partition_point(|wait| wait.resumed <= span.start);
        let turns = (first..=job.waits.len())
            .map(|waits| Turn::of(job, waits))
            .take_while(|turn| turn.start < span.end);
        turns.map(|turn| turn.end.min(span.end).saturating_sub(turn.start.max(span.start))).sum()
    }

    fn cost(&self, part: &Part) -> u64 {
        self.running(part.job, &(part.start..part.end))
    }

    fn spiking_parts(&self, of: &'r Loop) -> Vec<&'r Part> {
        let mut parts: Vec<_> = of
            .parts
            .iter()
            .map(|part| (self.cost(part) as f64 / part.items as f64, part))
            .collect();
        parts.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut seen = 0u64;
        let usual = parts.iter().find(|(_, part)| {
            seen = seen.saturating_add(part.items);
            seen > of.items / 4
        });
        let usual = usual.map_or(0.0, |(each, _)| *each);
        parts.retain(|&(each, part)| {
            each > SPIKE * usual && (each - usual) * part.items as f64 > LEAST_SPIKE
        });
        parts.into_iter().map(|(_, part)| part).collect()
    }

    /// The costliest run of spiking items in the loops of the jobs with this name.
    pub(crate) fn spike(&self, frame: usize, name: u32) -> Option<Spike> {
        let loops = self.jobs_in[frame].iter().flat_map(|&job| self.loops_of(job));
        let runs = loops.filter(|of| self.job(of.job).name == name).flat_map(|of| {
            let mut parts = self.spiking_parts(of);
            parts.sort_by_key(|part| part.first);
            let end = |part: &Part| part.first + part.items;
            let run = |parts: &[&Part]| Spike {
                items: parts[0].first..end(parts[parts.len() - 1]),
                of: of.items,
                nanos: parts.iter().map(|part| self.cost(part)).fold(0, u64::saturating_add),
            };
            Vec::from_iter(parts.chunk_by(|a, b| end(a) == b.first).map(run))
        });
        runs.max_by_key(|spike| spike.nanos)
    }

    pub(super) fn parallel(&self, root: u32) -> Parallel {
        let (mut all, mut loops) = (Parallel::default(), self.loops_of(root).iter().peekable());
        while let Some(outer) = loops.next() {
            let inner: Vec<_> = std::iter::from_fn(|| {
                loops.next_if(|it| outer.job == root && it.start < outer.end)
            })
            .collect();
            if outer.job != root {
                continue;
            }
            // A part of an inner loop that another job ran is in none of the outer one's parts.
            let stolen =
                inner.iter().flat_map(|of| of.parts.iter().filter(|part| part.job != of.job));
            let work = outer
                .parts
                .iter()
                .chain(stolen)
                .map(|part| self.cost(part))
                .fold(0, u64::saturating_add);
            let items = inner
                .iter()
                .map(|of| of.items)
                .fold(0, u64::saturating_add)
                .max(outer.items)
                .max(1);
            let longest = self.spiking_parts(outer).into_iter().filter(|_| inner.is_empty());
            all.work = all.work.saturating_add(work);
            all.span += longest
                .map(|part| self.cost(part) as f64 / part.items as f64)
                .fold(work as f64 / items as f64, f64::max);
            all.times.push(outer.start..outer.end);
        }
        all
    }
}
