//! tokio, on the workloads that suspend. It places tasks as it likes, so with two workers both
//! sides of ping-pong may share one.

use std::sync::Arc;

use anyhow::Result;
use crossbeam_utils::CachePadded;
use tokio::runtime::Builder;
use tokio::sync::Notify;

use super::{Entrant, Role};
use crate::cases::{Case, EXCHANGES, PHASES, Phases, Task, WAITERS};
use crate::stopwatch::Stopwatch;
use crate::work::Work;

pub fn entrant(case: &Case) -> Result<Option<Entrant<'_>>> {
    Ok(Some(match &case.task {
        Task::Suspend(phases) => inside(case, |watch| suspend(Arc::clone(phases), watch))?,
        Task::SpawnFutures(work) => inside(case, |watch| spawn_futures(Arc::clone(work), watch))?,
        Task::PingPong(work) => inside(case, |watch| ping_pong(Arc::clone(work), watch))?,
        _ => return Ok(None),
    }))
}

/// Runs a whole round as a task, so that its spawns go to a worker's own queue.
fn inside<'a, F>(case: &Case, round: impl Fn(Stopwatch) -> F + 'a) -> Result<Entrant<'a>>
where
    F: Future<Output = Result<Stopwatch>> + Send + 'static,
{
    let runtime = match case.workers {
        1 => Builder::new_current_thread().build()?,
        workers => Builder::new_multi_thread().worker_threads(workers).build()?,
    };
    let run = move |watch| runtime.block_on(runtime.spawn(round(watch)))?;
    Ok(Entrant::new("tokio", Role::Peer, run))
}

async fn spawn_futures(work: Arc<Work>, mut watch: Stopwatch) -> Result<Stopwatch> {
    let mut tasks = Vec::with_capacity(work.slots());
    while watch.next_frame() {
        for slot in 0..work.slots() {
            let work = Arc::clone(&work);
            tasks.push(tokio::spawn(async move { work.run(slot) }));
        }
        for task in tasks.drain(..) {
            task.await?;
        }
    }
    Ok(watch)
}

async fn suspend(phases: Arc<Phases>, mut watch: Stopwatch) -> Result<Stopwatch> {
    let shared = Arc::new((phases, [const { Notify::const_new() }; PHASES]));
    let mut tasks = Vec::with_capacity(WAITERS);
    while watch.next_frame() {
        for job in 0..WAITERS {
            let shared = Arc::clone(&shared);
            tasks.push(tokio::spawn(async move {
                let (phases, events) = &*shared;
                for (phase, event) in events.iter().enumerate() {
                    // Made before arriving, so that it cannot miss `notify_waiters`.
                    let set = event.notified();
                    if phases.arrive(phase, job) {
                        event.notify_waiters();
                    } else {
                        set.await;
                    }
                }
            }));
        }
        for task in tasks.drain(..) {
            task.await?;
        }
    }
    Ok(watch)
}

async fn ping_pong(work: Arc<Work>, mut watch: Stopwatch) -> Result<Stopwatch> {
    let turns: Arc<[CachePadded<Notify>; 2]> = Arc::default();
    turns[0].notify_one();
    while watch.next_frame() {
        let sides = [0, 1].map(|side| {
            let (work, turns) = (Arc::clone(&work), Arc::clone(&turns));
            tokio::spawn(async move {
                for turn in 0..EXCHANGES {
                    turns[side].notified().await;
                    work.run(side * EXCHANGES + turn);
                    turns[1 - side].notify_one();
                }
            })
        });
        for side in sides {
            side.await?;
        }
    }
    Ok(watch)
}
