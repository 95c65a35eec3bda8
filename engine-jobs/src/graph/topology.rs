//! A graph's edges in both directions, and an order that respects them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::fmt::Write;

use super::adjacency::{Adjacency, empty};
use super::hazards::Hazards;
use super::shape::{Reason, Shape, Traits};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::name::JobName;

/// A longer cycle is printed only this far.
const MOST_EDGES_SHOWN: usize = 100;

/// An edge that was declared twice is listed twice, in both directions.
#[derive(Default)]
pub(super) struct Topology {
    pub before: Adjacency,
    /// Empty until [`Self::link_forwards`], which a graph that lasts one frame can do without.
    pub after: Adjacency,
    /// The more urgent first, and otherwise as near to the order of declaration as the edges allow.
    pub order: Vec<u32>,
    /// Whether no two jobs could ever run side by side.
    pub is_chain: bool,
    pub has_priorities: bool,
    /// For each job, the highest urgency of it and all that depend on it.
    pub priority: Vec<u8>,
    /// Memory is kept for at least this many edges.
    pub edge_room: usize,
    hazards: Hazards,
    implied: Vec<[u32; 2]>,
    unmet: Vec<u32>,
    ready: BinaryHeap<(u32, Reverse<u32>)>,
}

impl Topology {
    pub fn rebuild(&mut self, shape: &Shape, names: &[JobName]) -> Result<()> {
        self.implied.clear();
        self.hazards.for_each_implied_edge(shape, |before, after, _| {
            if self.implied.last() != Some(&[before, after]) {
                self.implied.push([before, after]);
            }
        });
        if let Some([first, second]) = self.hazards.clash {
            let text = format!("cannot have both {}", Reason::Conflict { first, second })
                .replace(", then", " and");
            let name = names[first.job as usize].clone();
            return Err(Error::new(ErrorKind::InvalidGraph, text).in_job(Some(name)));
        }
        let edges = shape.edges.iter().chain(&self.implied).map(|&[before, after]| [after, before]);
        self.edge_room = self.edge_room.max(shape.edges.len() + self.implied.len());
        self.after.reserve(shape.len(), self.edge_room);
        self.before.reserve(shape.len(), self.edge_room);
        self.before.rebuild(shape.len(), edges);
        empty(&mut self.order, shape.len());
        self.priority.clear();
        self.priority.extend(shape.traits.iter().map(|traits| traits.priority));
        if shape.edges.iter().fold(true, |forwards, [before, after]| forwards & (before < after)) {
            self.order.extend(0..shape.len() as u32);
        } else {
            self.sort(|_| 0);
        }
        if self.order.len() < shape.len() {
            return Err(self.explain_cycle(shape, names));
        }
        let is_unusual = |&priority: &u8| priority != Traits::USUAL.priority;
        self.has_priorities = self.priority.iter().map(is_unusual).fold(false, |a, b| a | b);
        if self.has_priorities {
            self.link_forwards();
            for &job in self.order.iter().rev() {
                let after = self.after.of(job).iter().map(|&next| self.priority[next as usize]);
                self.priority[job as usize] = after.fold(self.priority[job as usize], u8::max);
            }
            self.sort(u32::from);
        }
        self.is_chain = self.order.windows(2).all(|two| self.before.of(two[1]).contains(&two[0]));
        Ok(())
    }

    pub fn link_forwards(&mut self) {
        if self.after.nodes() != self.before.nodes() {
            let edges = self.before.edges().map(|[after, before]| [before, after]);
            self.after.rebuild(self.before.nodes() as usize, edges);
        }
    }

    /// Keeps later rebuilds of these jobs, with any `edges` and priorities, from allocating.
    pub fn reserve(&mut self, edges: usize) {
        self.edge_room = edges;
        empty(&mut self.unmet, self.priority.len());
        self.ready.reserve(self.priority.len());
    }

    /// Makes `order` anew. Of the jobs that could come next, the one goes first for which `weight`,
    /// given its urgency, was highest.
    pub fn sort(&mut self, mut weight: impl FnMut(u8) -> u32) {
        self.link_forwards();
        self.reserve(self.edge_room);
        let jobs = self.priority.len() as u32;
        let mut entry = |job: u32| (weight(self.priority[job as usize]), Reverse(job));
        self.order.clear();
        self.unmet.extend((0..jobs).map(|job| self.before.of(job).len() as u32));
        self.ready.extend((0..jobs).filter(|&job| self.unmet[job as usize] == 0).map(&mut entry));
        while let Some((_, Reverse(job))) = self.ready.pop() {
            self.order.push(job);
            for &next in self.after.of(job) {
                self.unmet[next as usize] -= 1;
                if self.unmet[next as usize] == 0 {
                    self.ready.push(entry(next));
                }
            }
        }
    }

    /// Each unsorted job waits for another, so walking backwards among them must come round.
    fn find_cycle(&self) -> Vec<u32> {
        let unsorted = |job: &u32| self.unmet[*job as usize] > 0;
        let mut seen_at = vec![None; self.unmet.len()];
        let mut path = Vec::new();
        let mut next = (0..self.unmet.len() as u32).find(unsorted);
        while let Some(job) = next {
            if let Some(start) = seen_at[job as usize].replace(path.len()) {
                path.drain(..start);
                break;
            }
            path.push(job);
            next = self.before.of(job).iter().copied().find(unsorted);
        }
        path[1..].reverse();
        path
    }

    fn explain_cycle(&mut self, shape: &Shape, names: &[JobName]) -> Error {
        let cycle = self.find_cycle();
        let steps = (0..cycle.len().min(MOST_EDGES_SHOWN))
            .map(|step| (cycle[step], cycle[(step + 1) % cycle.len()]));
        let mut reasons: HashMap<_, _> = steps.clone().map(|step| (step, None)).collect();
        self.hazards.for_each_edge(shape, |before, after, reason| {
            reasons.entry((before, after)).and_modify(|known| *known = known.or(Some(reason)));
        });
        let mut text = format!("the graph has a cycle of {} job(s):", cycle.len());
        for (before, after) in steps {
            let reason = reasons[&(before, after)].expect("every edge has a reason");
            let (before, after) = (&names[before as usize], &names[after as usize]);
            let _ = write!(text, "\n  {before:?} -> {after:?}: {reason}");
        }
        if cycle.len() > MOST_EDGES_SHOWN {
            let _ = write!(text, "\n  and {} more edges", cycle.len() - MOST_EDGES_SHOWN);
        }
        Error::new(ErrorKind::InvalidGraph, text)
    }
}
