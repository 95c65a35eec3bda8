//! bevy_tasks, on the workloads that suspend. It has no events, so these come from
//! `event-listener` and `async-channel`, on which it is itself built.

use bevy_tasks::{TaskPool, TaskPoolBuilder};
use event_listener::{Event, listener};

use super::{Entrant, Role, repeat};
use crate::cases::{Case, EXCHANGES, PHASES, Phases, Task, WAITERS};
use crate::work::Work;

pub fn entrant(case: &Case) -> Option<Entrant<'_>> {
    Some(match &case.task {
        Task::SpawnFutures(work) => on_pool(case, |pool| spawn_futures(pool, work)),
        Task::Suspend(phases) => {
            let events = [const { Event::new() }; PHASES];
            on_pool(case, move |pool| suspend(pool, phases, &events))
        }
        Task::PingPong(work) => on_pool(case, |pool| ping_pong(pool, work)),
        _ => return None,
    })
}

/// The thread that opens a scope runs tasks too, so the pool has one thread fewer.
fn on_pool<'a>(case: &Case, frame: impl Fn(&TaskPool) + 'a) -> Entrant<'a> {
    let pool = TaskPoolBuilder::new().num_threads(case.workers - 1).build();
    Entrant::new("bevy_tasks", Role::Peer, move |watch| Ok(repeat(watch, || frame(&pool))))
}

fn spawn_futures(pool: &TaskPool, work: &Work) {
    pool.scope(|s| (0..work.slots()).for_each(|slot| s.spawn(async move { work.run(slot) })));
}

fn suspend(pool: &TaskPool, phases: &Phases, events: &[Event; PHASES]) {
    pool.scope(|s| {
        for job in 0..WAITERS {
            s.spawn(async move {
                for (phase, event) in events.iter().enumerate() {
                    // Made before arriving, so that it cannot miss `notify`.
                    listener!(event => set);
                    if phases.arrive(phase, job) {
                        event.notify(usize::MAX);
                    } else {
                        set.await;
                    }
                }
            });
        }
    });
}

fn ping_pong(pool: &TaskPool, work: &Work) {
    let turns = &[(); 2].map(|()| async_channel::bounded(1));
    turns[0].0.try_send(()).expect("the channel is empty");
    pool.scope(|s| {
        for side in 0..2 {
            s.spawn(async move {
                for turn in 0..EXCHANGES {
                    turns[side].1.recv().await.expect("the channel is open");
                    work.run(side * EXCHANGES + turn);
                    turns[1 - side].0.try_send(()).expect("the other side took its last turn");
                }
            });
        }
    });
}
