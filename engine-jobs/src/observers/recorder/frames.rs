//! The last frames' times and graphs.

use std::collections::{HashMap, VecDeque};
use std::mem::replace;
use std::sync::Arc;

use super::recording::Node;
use crate::base::event::GraphView;

/// A graph as it was. It may be gone by the time that it is saved, and so may the library with its names.
#[derive(Default)]
pub(super) struct GraphCopy {
    /// Where each job's name ends in `names`, its tie, and where its edges end in `before`.
    jobs: Vec<(usize, Option<usize>, usize)>,
    names: String,
    before: Vec<u32>,
}

impl GraphCopy {
    fn jobs(&self) -> impl Iterator<Item = (&str, Option<usize>, &[u32])> {
        let (mut name, mut edge) = (0, 0);
        self.jobs.iter().map(move |&(name_end, tie, edge_end)| {
            let name = &self.names[replace(&mut name, name_end)..name_end];
            (name, tie, &self.before[replace(&mut edge, edge_end)..edge_end])
        })
    }

    fn matches(&self, graph: &dyn GraphView) -> bool {
        let theirs = graph.names().iter().zip(0..);
        self.jobs().eq(theirs.map(|(name, job)| (&**name, graph.tied_to(job), graph.before(job))))
    }

    fn fill(&mut self, graph: &dyn GraphView) {
        self.jobs.clear();
        self.names.clear();
        self.before.clear();
        for (name, job) in graph.names().iter().zip(0..) {
            self.before.extend(graph.before(job));
            self.names.push_str(name);
            self.jobs.push((self.names.len(), graph.tied_to(job), self.before.len()));
        }
    }

    pub fn to_nodes(&self) -> Vec<Node> {
        let nodes = self.jobs().map(|(name, tie, before)| {
            let mut after = before.to_vec();
            after.sort_unstable();
            after.dedup();
            Node { name: name.to_string(), after, tied_to: tie.map(|worker| worker as u32) }
        });
        nodes.collect()
    }
}

/// One frame, in the clock's ticks.
#[derive(Clone, Default)]
pub(super) struct Mark {
    pub number: u64,
    pub start: u64,
    pub end: u64,
    pub graph: Option<Arc<GraphCopy>>,
}

/// The graphs that jobs have run, by id, each with the last frame that it ran in.
pub(super) type NestedGraphs = HashMap<u64, (u64, Arc<GraphCopy>)>;

pub(super) struct Frames {
    pub nested: NestedGraphs,
    pub ended: VecDeque<Mark>,
    most: usize,
    open: Mark,
    /// The newest copies and their graphs' ids. A game may take turns between a few graphs.
    recent: VecDeque<(u64, Arc<GraphCopy>)>,
    /// One that no frame needs any more, so that a changing graph stops allocating.
    spare: Option<Arc<GraphCopy>>,
}

const RECENT_GRAPHS: usize = 4;

impl Frames {
    pub fn new(most: usize) -> Self {
        let (ended, recent) =
            (VecDeque::with_capacity(most), VecDeque::with_capacity(RECENT_GRAPHS));
        Self { nested: HashMap::new(), ended, most, open: Mark::default(), recent, spare: None }
    }

    pub fn start(&mut self, now: u64) {
        self.open.start = now.max(self.ended.back().map_or(0, |last| last.end));
    }

    pub fn start_graph(&mut self, now: u64, graph: &dyn GraphView) {
        if self.open.graph.is_some() {
            self.end(now);
            self.start(now);
        }
        let known = self.recent.iter().position(|(id, _)| *id == graph.id());
        let known = known.or_else(|| self.recent.iter().position(|(_, copy)| copy.matches(graph)));
        let copy = match known.and_then(|index| self.recent.remove(index)) {
            Some((_, copy)) => copy,
            None => self.copy(graph),
        };
        self.recent.push_front((graph.id(), copy.clone()));
        self.open.graph = Some(copy);
    }

    pub fn note_nested(&mut self, graph: &dyn GraphView) {
        let (frame, most) = (self.open.number, self.most as u64);
        if let Some((last_ran, _)) = self.nested.get_mut(&graph.id()) {
            return *last_ran = frame;
        }
        if self.nested.len() == self.nested.capacity() {
            self.nested.retain(|_, (last_ran, _)| *last_ran + most >= frame);
        }
        let mut copy = GraphCopy::default();
        copy.fill(graph);
        self.nested.insert(graph.id(), (frame, Arc::new(copy)));
    }

    fn copy(&mut self, graph: &dyn GraphView) -> Arc<GraphCopy> {
        if self.recent.len() == RECENT_GRAPHS {
            let oldest = self.recent.pop_back().map(|(_, copy)| copy);
            self.recycle(oldest);
        }
        let mut copy = self.spare.take().unwrap_or_default();
        Arc::get_mut(&mut copy).expect("a spare has no other owner").fill(graph);
        copy
    }

    fn recycle(&mut self, copy: Option<Arc<GraphCopy>>) {
        if let Some(unused) = copy.and_then(|mut c| Arc::get_mut(&mut c).is_some().then_some(c)) {
            self.spare = Some(unused);
        }
    }

    pub fn end(&mut self, now: u64) {
        if self.ended.len() == self.most {
            let oldest = self.ended.pop_front().and_then(|mark| mark.graph);
            self.recycle(oldest);
        }
        let next = Mark { number: self.open.number + 1, ..Mark::default() };
        let mark = replace(&mut self.open, next);
        self.ended.push_back(Mark { end: now.max(mark.start), ..mark });
    }
}
