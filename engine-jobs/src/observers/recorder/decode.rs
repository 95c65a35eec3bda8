//! Turns the rings' entries into jobs and waits.
//!
//! Two cores' clocks can disagree by a little, so each time is held within those that must bound it.

use std::collections::HashMap;
use std::sync::Arc;

use super::details::DetailDecoder;
use super::frames::{Mark, NestedGraphs};
use super::recording::{Cause, Frame, Job, Kind, Node, Recording, Steal, Wait};
use super::ring::{self, Entry, Excerpt};

/// When something became ready, and why.
type Signal = (u64, Cause);

#[derive(Default)]
struct Decoder {
    out: Recording,
    details: DetailDecoder,
    labels: HashMap<String, u32>,
    /// For each worker, the labels of its `Texts::waits`; for each graph, those of its nodes.
    wait_labels: Vec<Vec<u32>>,
    node_labels: Vec<Vec<u32>>,
    background_names: HashMap<u64, u32>,
    /// The job of each run's id.
    runs: HashMap<u64, u32>,
    /// For each job, the one that it is running on top of, and whether it is in its last wait.
    hosts: Vec<Option<u32>>,
    is_waiting: Vec<bool>,
    running: Vec<Option<u32>>,
    frame: usize,
    /// The jobs of that frame's nodes.
    nodes: Vec<Option<u32>>,
    ready_children: HashMap<u64, Signal>,
    ready_waiters: HashMap<u64, Signal>,
    ready_nodes: HashMap<u64, Signal>,
    nested: HashMap<u64, NestedGraph>,
    /// For each worker, the graph and the node that its next child is, if it is one.
    next_nested: Vec<Option<[u64; 2]>>,
}

/// Each node, and its latest run.
type NestedGraph = Vec<(Node, Option<u32>)>;

/// `excerpts` are the workers', the background threads', and then all other threads'. `marks` is not empty.
pub(super) fn decode(
    marks: &[Mark],
    nested: &NestedGraphs,
    excerpts: &[Excerpt],
    to_nanos: impl Fn(u64, u64) -> u64,
) -> Recording {
    let nanos = |ticks: u64| to_nanos(marks[0].start, ticks.max(marks[0].start));
    let mut decoder = Decoder::new(marks, excerpts, nanos);
    for (&id, (_, graph)) in nested {
        decoder.nested.insert(id, graph.to_nodes().into_iter().map(|node| (node, None)).collect());
    }
    let mut entries = Vec::with_capacity(excerpts.iter().map(|ring| ring.entries.len()).sum());
    for (worker, ring) in (0u32..).zip(excerpts) {
        let mut now = 0;
        let kept = ring.entries.iter().filter(|entry| entry.ticks >= marks[0].start);
        kept.clone()
            .find(|entry| entry.job != 0 || matches!(entry.kind, ring::Kind::Stole))
            .inspect(|first| decoder.adopt_running(worker, first));
        for entry in kept {
            now = nanos(entry.ticks).max(now);
            entries.push((now, worker, entry));
        }
    }
    entries.sort_by_key(|&(now, ..)| now);
    entries.into_iter().for_each(|(now, worker, entry)| decoder.apply(now, worker, entry));
    decoder.finish()
}

impl Decoder {
    fn new(marks: &[Mark], excerpts: &[Excerpt], nanos: impl Fn(u64) -> u64) -> Self {
        let mut this = Self { running: vec![None; excerpts.len()], ..Self::default() };
        this.details = DetailDecoder::new(excerpts.len());
        this.next_nested = vec![None; excerpts.len()];
        this.out.workers = excerpts.len() as u32 / 2;
        let mut graphs = HashMap::new();
        for mark in marks {
            let graph = mark.graph.as_ref().map(|copy| {
                *graphs.entry(Arc::as_ptr(copy)).or_insert_with(|| {
                    let nodes = copy.to_nodes();
                    let labels = nodes.iter().map(|node| this.label(&node.name)).collect();
                    this.node_labels.push(labels);
                    this.out.graphs.push(nodes);
                    this.out.graphs.len() as u32 - 1
                })
            });
            let (start, end) = (nanos(mark.start), nanos(mark.end));
            this.out.frames.push(Frame { number: mark.number, start, end, graph });
        }
        for texts in excerpts.iter().map(|ring| &ring.texts) {
            let labels =
                texts.waits.split_terminator('\0').map(|label| this.label(label)).collect();
            this.wait_labels.push(labels);
            for (run, name) in &texts.names {
                let label = this.label(name);
                this.background_names.insert(*run, label);
            }
        }
        this
    }

    fn label(&mut self, text: &str) -> u32 {
        self.labels.get(text).copied().unwrap_or_else(|| {
            self.labels.insert(text.into(), self.out.labels.len() as u32);
            self.out.labels.push(text.into());
            self.out.labels.len() as u32 - 1
        })
    }

    fn job(&mut self, index: u32) -> &mut Job {
        &mut self.out.jobs[index as usize]
    }

    fn apply(&mut self, now: u64, worker: u32, entry: &Entry) {
        while self.out.frames.get(self.frame + 1).is_some_and(|next| next.start <= now) {
            self.frame += 1;
            self.nodes.clear();
            self.ready_nodes.clear();
        }
        self.details.apply(now, worker, self.running[worker as usize], entry);
        let [value, slot] = entry.values;
        match entry.kind {
            ring::Kind::NodeStarted => self.start_node(now, worker, entry.job, value as u32),
            ring::Kind::ChildStarted => self.start_child(now, worker, entry.job, value, slot),
            ring::Kind::NestedJob => self.next_nested[worker as usize] = Some(entry.values),
            ring::Kind::BackgroundStarted => {
                self.start_background(now, worker, entry.job, entry.job)
            }
            ring::Kind::EnterStarted => {
                let (name, frame) = (self.label("enter"), Some(self.frame as u32));
                self.start(now, worker, entry.job, (name, Kind::Enter, frame), (0, Cause::Unknown));
            }
            ring::Kind::Ended => self.end(now, worker, entry.job, value == 1),
            ring::Kind::Suspended => {
                let job = self.job_of(worker, entry.job, now);
                self.suspend(job, now, self.wait_labels[worker as usize][value as usize]);
                self.running[worker as usize] = None;
            }
            ring::Kind::Resumed => {
                let signal = self.ready_waiters.remove(&entry.job).unwrap_or((now, Cause::Timer));
                let job = self.job_of(worker, entry.job, now);
                self.resume(job, now, worker, signal);
            }
            ring::Kind::ChildReady => {
                self.ready_children.insert(value, (now, self.cause(worker, entry.job)));
            }
            ring::Kind::WaiterReady => {
                self.ready_waiters.insert(value, (now, self.cause(worker, entry.job)));
            }
            ring::Kind::NodeReady => {
                self.ready_nodes.insert(value, (now, self.cause(worker, entry.job)));
            }
            ring::Kind::Stole => {
                self.out.steals.push(Steal { at: now, thief: worker, victim: value as u32 });
            }
            _ => {}
        }
    }

    /// If a worker's first entry comes from inside a job, that job has held it from the start.
    fn adopt_running(&mut self, worker: u32, first: &Entry) {
        use ring::Kind::{ChildReady, Ended, NodeReady, Suspended, WaiterReady};
        let is_from_inside =
            matches!(first.kind, Ended | Suspended | ChildReady | WaiterReady | NodeReady);
        if is_from_inside && first.job != 0 {
            self.job_of(worker, first.job, 0);
        }
    }

    fn cause(&self, worker: u32, run: u64) -> Cause {
        let unknown = if worker == self.out.threads() { Cause::Outside } else { Cause::Unknown };
        self.runs.get(&run).map_or(unknown, |&job| Cause::Job(job))
    }

    /// A run that is not known began before the recording did, so it is background work.
    fn job_of(&mut self, worker: u32, run: u64, now: u64) -> u32 {
        if !self.runs.contains_key(&run) {
            self.running[worker as usize] = None;
            self.start_background(now, worker, run, run);
        }
        self.runs[&run]
    }

    fn start(
        &mut self,
        now: u64,
        worker: u32,
        run: u64,
        (name, kind, frame): (u32, Kind, Option<u32>),
        (ready, readied_by): Signal,
    ) {
        let index = self.out.jobs.len() as u32;
        let (start, end, waits) = (now, u64::MAX, Vec::new());
        self.out.jobs.push(Job { name, kind, frame, worker, ready, readied_by, start, end, waits });
        self.runs.insert(run, index);
        self.is_waiting.push(false);
        let host = self.running[worker as usize].replace(index);
        self.hosts.push(host);
        if let Some(host) = host {
            let awaited = self.label("a child that it ran itself");
            self.suspend(host, now, awaited);
        }
    }

    fn start_background(&mut self, now: u64, worker: u32, run: u64, named_after: u64) {
        let name = self.background_names.get(&named_after).copied();
        let name = name.unwrap_or_else(|| self.label("background work"));
        self.start(now, worker, run, (name, Kind::Background, None), (now, Cause::Unknown));
    }

    fn start_child(&mut self, now: u64, worker: u32, run: u64, parent: u64, slot: u64) {
        let (signal, nested) =
            (self.ready_children.remove(&slot), self.next_nested[worker as usize].take());
        let Some(&parent) = self.runs.get(&parent) else {
            return self.start_background(now, worker, run, parent);
        };
        let is_waiting = self.is_waiting[parent as usize];
        let Job { name, frame, ref waits, .. } = *self.job(parent);
        let stopped = waits.last().filter(|_| is_waiting).map_or(now, |wait| wait.suspended);
        let (own_name, last_before) = nested.and_then(|node| self.start_nested(node)).unzip();
        let signal = signal.or(last_before.flatten()).unwrap_or((stopped, Cause::Job(parent)));
        let name = own_name.unwrap_or(name);
        self.start(now, worker, run, (name, Kind::Child(parent), frame), signal);
    }

    /// Makes the next job a run of this node. Returns its label, and the end of the last one that it follows.
    fn start_nested(&mut self, [graph, node]: [u64; 2]) -> Option<(u32, Option<Signal>)> {
        let nodes = self.nested.get_mut(&graph)?;
        nodes.get_mut(node as usize)?.1 = Some(self.out.jobs.len() as u32);
        let Node { name, after, .. } = &nodes[node as usize].0;
        let before = after.iter().filter_map(|&node| nodes[node as usize].1);
        let last = before.map(|job| (self.out.jobs[job as usize].end, job)).max();
        let name = name.clone();
        Some((self.label(&name), last.map(|(end, job)| (end, Cause::Job(job)))))
    }

    fn start_node(&mut self, now: u64, worker: u32, run: u64, node: u32) {
        let graph = self.out.frames[self.frame].graph.map(|graph| graph as usize);
        let name = graph.and_then(|graph| self.node_labels[graph].get(node as usize));
        let Some((graph, &name)) = graph.zip(name) else { return };
        self.nodes.resize(self.node_labels[graph].len(), None);
        if let Some(pending) = self.nodes[node as usize] {
            let signal = self.ready_nodes.remove(&node.into()).unwrap_or((0, Cause::Job(pending)));
            self.runs.insert(run, pending);
            return self.resume(pending, now, worker, signal);
        }
        let before = self.out.graphs[graph][node as usize].after.iter();
        let before = before.filter_map(|&node| self.nodes[node as usize]);
        let last = before.map(|job| (self.out.jobs[job as usize].end, job)).max();
        let signal = last.map_or((0, Cause::Unknown), |(end, job)| (end, Cause::Job(job)));
        self.nodes[node as usize] = Some(self.out.jobs.len() as u32);
        self.start(now, worker, run, (name, Kind::Node(node), Some(self.frame as u32)), signal);
    }

    fn end(&mut self, now: u64, worker: u32, run: u64, is_pending: bool) {
        let job = self.job_of(worker, run, now);
        if is_pending && matches!(self.job(job).kind, Kind::Node(_)) {
            let awaited = self.label("its gate or future");
            self.suspend(job, now, awaited);
        } else {
            self.job(job).end = now;
        }
        self.running[worker as usize] = None;
        if let Some(host) = self.hosts[job as usize].take() {
            self.resume(host, now, worker, (now, Cause::Job(job)));
        }
    }

    /// The wait lasts to the end, unless `resume` follows.
    fn suspend(&mut self, job: u32, now: u64, awaited: u32) {
        self.is_waiting[job as usize] = true;
        let (signalled, signalled_by, resumed) = (u64::MAX, Cause::Unknown, u64::MAX);
        let Job { waits, worker, .. } = self.job(job);
        let worker = *worker;
        waits.push(Wait { awaited, suspended: now, signalled, signalled_by, resumed, worker });
    }

    fn resume(&mut self, job: u32, now: u64, worker: u32, (signalled, signalled_by): Signal) {
        self.running[worker as usize] = Some(job);
        if std::mem::take(&mut self.is_waiting[job as usize])
            && let Some(wait) = self.job(job).waits.last_mut()
        {
            *wait = Wait { signalled, signalled_by, resumed: now, worker, ..*wait };
        }
    }

    fn finish(mut self) -> Recording {
        let Recording { jobs, frames, .. } = &mut self.out;
        let (recording_end, mut last_start) = (frames[frames.len() - 1].end, 0);
        for job in jobs {
            let frame = job.frame.map(|frame| &frames[frame as usize]);
            let (first, last) = frame.map_or((0, recording_end), |frame| (frame.start, frame.end));
            job.start = job.start.min(last).max(last_start);
            last_start = job.start;
            (job.ready, job.end) = (job.ready.max(first).min(job.start), job.end.min(last));
            let mut reached = job.start;
            for wait in &mut job.waits {
                wait.signalled = wait.signalled.min(wait.resumed);
                for time in [&mut wait.suspended, &mut wait.signalled, &mut wait.resumed] {
                    reached = (*time).min(job.end).max(reached);
                    *time = reached;
                }
            }
            job.end = job.end.max(reached);
        }
        Recording { details: Some(self.details.finish()), ..self.out }
    }
}
