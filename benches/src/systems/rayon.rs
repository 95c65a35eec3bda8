//! rayon. It has no graphs, so those with edges go through `Countdown`.

use std::hint::black_box;
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use rayon::prelude::*;
use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

use super::countdown::Countdown;
use super::{Entrant, Peer, Role, repeat};
use crate::cases::Case;
use crate::stopwatch::Stopwatch;
use crate::task::{Task, children};
use crate::work::{Particles, Work};

const NAME: &str = "rayon";

/// Sets up a pool for `case`, once for each way of running it.
pub fn entrants(case: &Case) -> Result<Vec<Entrant<'_>>> {
    let pool = || ThreadPoolBuilder::new().num_threads(case.workers).build().map(Rc::new);
    Ok(vec![match case.task {
        // With no edges the frame is a loop, in which any job can be stolen by itself.
        Task::Graph(graph) if graph.shapes.iter().flatten().all(|node| node.after.is_empty()) => {
            let slots = (0..graph.work.slots()).into_par_iter().with_max_len(1);
            let frame = move || slots.clone().for_each(|slot| graph.work.run(slot));
            inside(NAME, pool()?, move |watch| repeat(watch, &frame))
        }
        Task::Graph(graph) => {
            let mut graph = Countdown::new(graph);
            inside(NAME, pool()?, move |mut watch| {
                while watch.next_frame() {
                    graph.prepare(&watch);
                    rayon::scope(|s| run_from(s, &graph, graph.start(|job| spawn(s, &graph, job))));
                }
                watch
            })
        }
        Task::SpawnTree(work) => {
            inside(NAME, pool()?, move |watch| repeat(watch, || spawn_tree(work, 0)))
        }
        Task::JoinTree(work) => {
            inside(NAME, pool()?, move |watch| repeat(watch, || join_tree(work, 0)))
        }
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
    Entrant::new(name, Role::Peer(Peer::Rayon), move |watch| Ok(pool.install(|| round(watch))))
}

fn spawn<'s>(s: &Scope<'s>, graph: &'s Countdown, job: usize) {
    s.spawn(move |s| run_from(s, graph, job));
}

fn run_from<'s>(s: &Scope<'s>, graph: &'s Countdown, job: usize) {
    let run_loop = |work: &Work, slots: Range<usize>| {
        slots.into_par_iter().for_each(|slot| work.run(slot));
    };
    graph.run_from(job, run_loop, |child| spawn(s, graph, child));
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
