//! Turns a recording of calls into one of game frames.
//!
//! The calls of one frame are joined into one graph. Between each two comes a job that waits for as long as
//! the game was away, and one more follows the last if the next frame was late for that reason.

mod grouping;

use std::collections::HashMap;
use std::ops::Range;

use engine_jobs::recording::{Cause, Frame, Job, Kind, Node, Recording, Wait};
use grouping::median;

use crate::analysis::{BETWEEN_CALLS, families};
use crate::units::{micros, time};

/// A frame that is late by less than one part in this many of the usual period, or by fewer nanoseconds, is on time.
const LATE_SHARE: u64 = 10;
const LEAST_STALL: u64 = 500_000;

struct Joiner {
    calls: Vec<Frame>,
    out: Recording,
    /// For each call: its frame, its first node there, its last job to end, and the job that comes before it.
    places: Vec<(u32, u32)>,
    last_jobs: Vec<Option<u32>>,
    gap_jobs: Vec<Option<u32>>,
    graphs: HashMap<(Vec<Option<u32>>, bool), u32>,
}

/// Each frame has the number of its first call.
pub fn of(mut recording: Recording) -> Recording {
    let (calls, family) = (std::mem::take(&mut recording.frames), families(&recording.graphs));
    let kinds: Vec<_> = calls
        .iter()
        .map(|call| call.graph.map_or(usize::MAX, |graph| family[graph as usize]))
        .collect();
    let gaps: Vec<_> =
        [0].into_iter().chain(calls.array_windows().map(|[a, b]| b.start - a.end)).collect();
    let frames = grouping::frames(&kinds, &gaps);
    let ended = || frames[..frames.len() - 1].iter();
    let period = |frame: &Range<usize>| calls[frame.end].start - calls[frame.start].start;
    let (usual_period, usual_gap) =
        (median(ended().map(period)), median(ended().map(|frame| gaps[frame.end])));
    let least = (usual_period / LATE_SHARE).max(LEAST_STALL);
    let stalls: Vec<_> = ended()
        .map(|it| period(it) > usual_period + least && gaps[it.end] > usual_gap + least)
        .collect();

    let mut last_jobs = vec![None::<u32>; calls.len()];
    for (index, job) in (0..).zip(&recording.jobs) {
        if let Some(last) = job.frame.map(|call| &mut last_jobs[call as usize]) {
            *last =
                last.filter(|&last| recording.jobs[last as usize].end >= job.end).or(Some(index));
        }
    }
    let (recorded, first_label) = (recording.jobs.len(), recording.labels.len() as u32);
    let next_frame =
        format!("the game's next frame, which usually begins within {}", time(micros(usual_gap)));
    recording.labels.extend([BETWEEN_CALLS.into(), "the game's next call".into(), next_frame]);
    let gap_jobs = vec![None; calls.len()];
    let mut joiner = Joiner {
        calls,
        out: recording,
        places: Vec::new(),
        last_jobs,
        gap_jobs,
        graphs: HashMap::new(),
    };
    for (frame, has_stalled) in frames.iter().zip(stalls.into_iter().chain([false])) {
        joiner.join(frame.clone(), has_stalled, first_label);
    }
    joiner.move_jobs(recorded);
    sort_jobs(joiner.out)
}

impl Joiner {
    fn join(&mut self, calls: Range<usize>, has_stalled: bool, labels: u32) {
        let (index, mut nodes) = (self.out.frames.len() as u32, 0);
        for call in calls.clone() {
            self.places.push((index, nodes));
            nodes += self.calls[call]
                .graph
                .map_or(1, |graph| self.out.graphs[graph as usize].len() as u32);
            let is_last = call + 1 == calls.end;
            if !is_last || has_stalled {
                self.gap_jobs[call + 1] = (!is_last).then_some(self.out.jobs.len() as u32);
                let (start, end, last) =
                    (self.calls[call].end, self.calls[call + 1].start, self.last_jobs[call]);
                let (awaited, signalled_by) = (labels + 1 + u32::from(is_last), Cause::Unknown);
                self.out.jobs.push(Job {
                    name: labels,
                    kind: Kind::Node(nodes),
                    frame: Some(index),
                    worker: 0,
                    ready: last.map_or(start, |last| self.out.jobs[last as usize].end),
                    readied_by: last.map_or(Cause::Unknown, Cause::Job),
                    start,
                    end,
                    waits: vec![Wait {
                        awaited,
                        suspended: start,
                        signalled: end,
                        signalled_by,
                        resumed: end,
                        worker: 0,
                    }],
                });
                nodes += 1;
            }
        }
        let end =
            if has_stalled { self.calls[calls.end].start } else { self.calls[calls.end - 1].end };
        let graph = Some(self.graph(calls.clone(), has_stalled));
        self.out.frames.push(Frame { end, graph, ..self.calls[calls.start] });
    }

    fn graph(&mut self, calls: Range<usize>, has_stalled: bool) -> u32 {
        let (parts, graphs) =
            (Vec::from_iter(self.calls[calls].iter().map(|call| call.graph)), &mut self.out.graphs);
        if let ([Some(graph)], false) = (&parts[..], has_stalled) {
            return *graph;
        }
        *self.graphs.entry((parts, has_stalled)).or_insert_with_key(|(parts, _)| {
            let (on_caller, mut nodes) = (
                |name: &str, after| Node { name: name.into(), after, tied_to: Some(0) },
                Vec::new(),
            );
            for part in parts {
                let (first, enter) = (nodes.len() as u32, [on_caller("enter", Vec::new())]);
                for node in part.map_or(&enter[..], |graph| &graphs[graph as usize]) {
                    let gap = first.checked_sub(1).filter(|_| node.after.is_empty());
                    let after = gap
                        .into_iter()
                        .chain(node.after.iter().map(|before| first + before))
                        .collect();
                    nodes.push(Node { after, ..node.clone() });
                }
                nodes.push(on_caller(
                    BETWEEN_CALLS,
                    (first.saturating_sub(1)..nodes.len() as u32).collect(),
                ));
            }
            nodes.truncate(nodes.len() - usize::from(!has_stalled));
            graphs.push(nodes);
            graphs.len() as u32 - 1
        })
    }

    /// Puts the first `count` jobs into their calls' frames.
    fn move_jobs(&mut self, count: usize) {
        for job in &mut self.out.jobs[..count] {
            let Some(call) = job.frame.map(|call| call as usize) else { continue };
            let (frame, first_node) = self.places[call];
            job.frame = Some(frame);
            job.kind = match job.kind {
                Kind::Node(node) => Kind::Node(first_node + node),
                Kind::Enter if self.calls[call].graph.is_none() => Kind::Node(first_node),
                _ => continue,
            };
            if job.readied_by == Cause::Unknown {
                job.readied_by = self.gap_jobs[call].map_or(Cause::Unknown, Cause::Job);
            }
        }
    }
}

fn sort_jobs(mut recording: Recording) -> Recording {
    let mut jobs: Vec<_> = std::mem::take(&mut recording.jobs).into_iter().enumerate().collect();
    jobs.sort_by_key(|(_, job)| job.start);
    let mut places = vec![0; jobs.len()];
    (0..).zip(&jobs).for_each(|(place, (index, _))| places[*index] = place);
    let mend = |job: &mut u32| *job = places[*job as usize];
    for (_, mut job) in jobs {
        for cause in
            job.waits.iter_mut().map(|wait| &mut wait.signalled_by).chain([&mut job.readied_by])
        {
            if let Cause::Job(by) = cause {
                mend(by);
            }
        }
        if let Kind::Child(parent) = &mut job.kind {
            mend(parent);
        }
        recording.jobs.push(job);
    }
    if let Some(details) = &mut recording.details {
        let loops = details
            .loops
            .iter_mut()
            .flat_map(|it| it.parts.iter_mut().map(|part| &mut part.job).chain([&mut it.job]));
        loops.chain(details.pauses.iter_mut().map(|pause| &mut pause.job)).for_each(mend);
    }
    recording
}
