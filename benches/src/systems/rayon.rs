//! rayon. It has no graphs, so each job counts down its children and runs the last ready one inline.

use std::hint::black_box;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use rayon::prelude::*;
use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

use super::{Entrant, Role, repeat};
use crate::cases::{Case, Node, Task, children};
use crate::stopwatch::Stopwatch;
use crate::work::{Particles, Work};

const NAME: &str = "rayon";

pub fn entrants(case: &Case) -> Result<Vec<Entrant<'_>>> {
    let pool = || ThreadPoolBuilder::new().num_threads(case.workers).build().map(Rc::new);
    Ok(vec![match &case.task {
        Task::Graph(nodes, work) => {
            let mut graph = Graph::default();
            graph.declare(nodes);
            inside(NAME, pool()?, move |watch| repeat(watch, || graph.run(work)))
        }
        Task::Redeclared(nodes, work) => {
            let mut graph = Graph::default();
            inside(NAME, pool()?, move |watch| {
                repeat(watch, || {
                    graph.declare(nodes);
                    graph.run(work);
                })
            })
        }
        Task::SpawnTree(work) => {
            inside(NAME, pool()?, |watch| repeat(watch, || spawn_tree(work, 0)))
        }
        Task::JoinTree(work) => inside(NAME, pool()?, |watch| repeat(watch, || join_tree(work, 0))),
        Task::Loop(particles) => return Ok(loops(&pool()?, particles)),
        Task::Suspend(_) | Task::SpawnFutures(_) | Task::PingPong(_) => return Ok(Vec::new()),
    }])
}

/// Runs a whole round inside the pool, while the caller sleeps, so that no frame pays to get in.
fn inside<'a>(
    name: &str,
    pool: Rc<ThreadPool>,
    mut round: impl FnMut(Stopwatch) -> Stopwatch + Send + 'a,
) -> Entrant<'a> {
    Entrant::new(name, Role::Peer, move |watch| Ok(pool.install(|| round(watch))))
}

/// On its own cache line, so that counting down one job does not disturb its neighbours.
#[derive(Default)]
#[repr(align(64))]
struct Countdown(AtomicUsize);

#[derive(Default)]
struct Vertex {
    slots: Range<usize>,
    parents: usize,
    children: Vec<usize>,
}

#[derive(Default)]
struct Graph {
    vertices: Vec<Vertex>,
    waiting: Vec<Countdown>,
    roots: Vec<usize>,
}

impl Graph {
    /// Builds the graph in the storage of the last one.
    fn declare(&mut self, nodes: &[Node]) {
        self.vertices.resize_with(nodes.len(), Vertex::default);
        self.waiting.resize_with(nodes.len(), Countdown::default);
        self.roots.clear();
        for (index, node) in nodes.iter().enumerate() {
            let vertex = &mut self.vertices[index];
            vertex.slots = node.slots.clone();
            vertex.parents = node.after.len();
            vertex.children.clear();
            // The last parent rearms a counter, so a store would only take the line from its core.
            let waiting = self.waiting[index].0.get_mut();
            if *waiting != vertex.parents {
                *waiting = vertex.parents;
            }
            node.after.iter().for_each(|&parent| self.vertices[parent].children.push(index));
            if node.after.is_empty() {
                self.roots.push(index);
            }
        }
    }

    fn run(&self, work: &Work) {
        rayon::scope(|s| {
            if let Some(last) = self.spawn_all_but_last(s, work, self.roots.iter().copied()) {
                self.run_from(s, work, last);
            }
        });
    }

    fn run_from<'s>(&'s self, s: &Scope<'s>, work: &'s Work, first: usize) {
        let mut next = Some(first);
        while let Some(job) = next {
            let vertex = &self.vertices[job];
            match vertex.slots.len() {
                1 => work.run(vertex.slots.start),
                _ => vertex.slots.clone().into_par_iter().for_each(|slot| work.run(slot)),
            }
            let ready = vertex.children.iter().copied().filter(|&child| self.count_down(child));
            next = self.spawn_all_but_last(s, work, ready);
        }
    }

    /// Whether `job` is now ready. With one parent it needs no atomic to tell.
    #[inline]
    fn count_down(&self, job: usize) -> bool {
        let (parents, waiting) = (self.vertices[job].parents, &self.waiting[job].0);
        if parents == 1 {
            return true;
        }
        let last = waiting.fetch_sub(1, Ordering::AcqRel) == 1;
        if last {
            waiting.store(parents, Ordering::Relaxed);
        }
        last
    }

    #[inline]
    fn spawn_all_but_last<'s>(
        &'s self,
        s: &Scope<'s>,
        work: &'s Work,
        ready: impl Iterator<Item = usize>,
    ) -> Option<usize> {
        ready.reduce(|earlier, later| {
            s.spawn(move |s| self.run_from(s, work, earlier));
            later
        })
    }
}

fn spawn_tree(work: &Work, node: usize) {
    work.run(node);
    if let Some((left, right)) = children(work, node) {
        rayon::scope(|s| {
            s.spawn(move |_| spawn_tree(work, left));
            s.spawn(move |_| spawn_tree(work, right));
        });
    }
}

fn join_tree(work: &Work, node: usize) {
    work.run(node);
    if let Some((left, right)) = children(work, node) {
        rayon::join(move || join_tree(work, left), move || join_tree(work, right));
    }
}

/// rayon's own splitting, and 1, 4 and 16 chunks for each thread. The best of them is the peer.
fn loops<'a>(pool: &Rc<ThreadPool>, particles: &'a Particles) -> Vec<Entrant<'a>> {
    let adaptive = inside(NAME, Rc::clone(pool), |watch| {
        let particles = &mut particles.lock()[..];
        repeat(watch, || black_box(&mut *particles).par_iter_mut().for_each(Particles::advance))
    });
    let chunked = [1, 4, 16].map(|chunks| {
        let grain = particles.lock().len().div_ceil(chunks * pool.current_num_threads());
        inside(&format!("{NAME}/{grain}"), Rc::clone(pool), move |watch| {
            let particles = &mut particles.lock()[..];
            repeat(watch, || {
                black_box(&mut *particles).par_chunks_mut(grain).for_each(Particles::advance_all);
            })
        })
    });
    [adaptive].into_iter().chain(chunked).collect()
}
