//! Finds waits that can be proved never to end.
//!
//! A job cannot go on before its children have ended, before the jobs counted on its counter have,
//! before its mutex's holder goes on, or before a job that blocks its thread does. Each of those is a must, so any cycle among them is for
//! ever. Events, semaphores and plain counts can come from anywhere, and so prove nothing.

use std::collections::HashMap;
use std::fmt::Write;

use crate::base::error::{Error, ErrorKind};
use crate::system::report::{JobState, SEAL_ADVICE};
use crate::worker::{FiberView, Snapshot};

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    New,
    /// On the search's path, at this depth.
    Open(usize),
    Closed,
}

/// Fails one wait in each cycle that it finds.
pub(super) fn break_cycles(snapshot: Snapshot<'_>) {
    let blocks = |job: &FiberView<'_>| job.is_blocked && job.is_under_seal() && !job.has_timer();
    let blockers: HashMap<_, _> =
        snapshot.jobs().filter(blocks).map(|job| (job.worker, job.id)).collect();
    let needs = |job: &FiberView<'_>| {
        let thread = blockers.get(&job.worker).copied().filter(|&id| id != job.id);
        [job.needs().filter(|_| !job.has_timer()), thread]
    };
    let jobs: Vec<_> = snapshot.jobs().filter(|job| needs(job) != [None; 2]).collect();
    let mut holders = HashMap::<usize, Vec<usize>>::new();
    for (index, job) in jobs.iter().enumerate() {
        job.holds().for_each(|held| holders.entry(held).or_default().push(index));
    }
    let mut marks = vec![Mark::New; jobs.len()];
    for start in 0..jobs.len() {
        let mut path = vec![start];
        while let Some(&job) = path.last() {
            if marks[job] == Mark::New {
                marks[job] = Mark::Open(path.len() - 1);
            }
            let needed = needs(&jobs[job]).into_iter().flatten().find_map(|needed| {
                let holders = holders.get_mut(&needed)?;
                // A holder is struck off once closed, so that many waiters do not each walk them all.
                while holders.pop_if(|&mut holder| marks[holder] == Mark::Closed).is_some() {}
                holders.last().copied()
            });
            match needed.filter(|_| marks[job] != Mark::Closed).map(|h| (h, marks[h])) {
                Some((holder, Mark::New)) => path.push(holder),
                cycle => {
                    if let Some((_, Mark::Open(depth))) = cycle {
                        fail_one(path[depth..].iter().map(|&job| jobs[job]).collect());
                    }
                    marks[job] = Mark::Closed;
                    path.pop();
                }
            }
        }
    }
}

fn fail_one(mut cycle: Vec<FiberView<'_>>) {
    let victims = (0..cycle.len()).filter(|&job| cycle[job].waits_for_a_primitive());
    // Failing any other wait would not free a thread that is blocked.
    let Some(victim) = victims.min_by_key(|&job| !cycle[job].is_under_seal()) else { return };
    cycle.rotate_left(victim);
    let mut text = String::from("is in a deadlock:");
    for (job, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
        let _ = write!(text, "\n  {}, held up by job {:?}", JobState::of(job), next.name());
    }
    if cycle.iter().any(|job| job.is_blocked) {
        let _ = write!(text, "\n  Note that {SEAL_ADVICE}");
    }
    cycle[0].fail(Error::new(ErrorKind::Deadlock, text));
}
