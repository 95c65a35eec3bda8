//! may, a stackful runtime, on the workloads that suspend.
//!
//! It has one scheduler for the process, sized by the first case. A woken coroutine joins its
//! waker's queue, so both sides of ping-pong soon share a thread, whatever the number of workers.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use may::coroutine::JoinHandle;
use may::go;
use may::sync::{SyncFlag, spsc};

use super::{Entrant, Role};
use crate::cases::{Case, EXCHANGES, Kind, PHASES, Phases, Task, WAITERS};
use crate::stopwatch::Stopwatch;
use crate::work::Work;

pub fn entrant(case: &Case) -> Option<Entrant<'_>> {
    match &case.task {
        Task::Suspend(phases) if case.kind == Kind::Suspend => Some(inside(case, phases, suspend)),
        Task::PingPong(work) => Some(inside(case, work, ping_pong)),
        _ => None,
    }
}

/// Runs a whole round as a coroutine, while the caller sleeps.
fn inside<'a, T: Send + Sync + 'static>(
    case: &Case,
    data: &'a Arc<T>,
    frame: fn(&Arc<T>) -> Result<()>,
) -> Entrant<'a> {
    may::config().set_workers(case.workers);
    Entrant::new("may", Role::Peer, move |mut watch: Stopwatch| {
        let data = Arc::clone(data);
        join(go!(move || {
            while watch.next_frame() {
                frame(&data)?;
            }
            Ok(watch)
        }))?
    })
}

fn join<T>(coroutine: JoinHandle<T>) -> Result<T> {
    coroutine.join().map_err(|_| anyhow!("a coroutine panicked"))
}

fn suspend(phases: &Arc<Phases>) -> Result<()> {
    // A `SyncFlag` cannot be reset.
    let shared = Arc::new((Arc::clone(phases), <[SyncFlag; PHASES]>::default()));
    let spawn = |job| {
        let shared = Arc::clone(&shared);
        go!(move || {
            let (phases, events) = &*shared;
            for (phase, event) in events.iter().enumerate() {
                if phases.arrive(phase, job) {
                    event.fire();
                } else {
                    event.wait();
                }
            }
        })
    };
    let coroutines: Vec<_> = (0..WAITERS).map(spawn).collect();
    coroutines.into_iter().try_for_each(join)
}

fn ping_pong(work: &Arc<Work>) -> Result<()> {
    let ((to_ping, for_ping), (to_pong, for_pong)) = (spsc::channel(), spsc::channel());
    let pong_work = Arc::clone(work);
    let pong = go!(move || -> Result<()> {
        for turn in 0..EXCHANGES {
            for_pong.recv()?;
            pong_work.run(EXCHANGES + turn);
            to_ping.send(())?;
        }
        Ok(())
    });
    for turn in 0..EXCHANGES {
        work.run(turn);
        to_pong.send(())?;
        for_ping.recv()?;
    }
    join(pong)?
}
