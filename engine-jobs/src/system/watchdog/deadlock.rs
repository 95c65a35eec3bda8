//! Finds waits that can be proved never to end.
//!
//! A job cannot go on before its children have ended, before the jobs counted on its counter have,
//! or before its mutex's holder goes on. Each of those is a must, so any cycle among them is for
//! ever. Events, semaphores and plain counts can come from anywhere, and so prove nothing.

use std::collections::HashMap;
use std::fmt::Write;

use crate::base::error::{Error, ErrorKind};
use crate::system::report::JobState;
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
    let jobs: Vec<_> =
        snapshot.jobs().filter(|job| job.needs().is_some() && !job.has_timer()).collect();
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
            let mut none = Vec::new();
            let needed = jobs[job].needs().and_then(|n| holders.get_mut(&n)).unwrap_or(&mut none);
            // A holder is struck off once closed, so that many waiters do not each walk them all.
            while needed.pop_if(|&mut holder| marks[holder] == Mark::Closed).is_some() {}
            match needed.last().filter(|_| marks[job] != Mark::Closed).map(|&h| (h, marks[h])) {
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
    let Some(victim) = cycle.iter().position(FiberView::waits_for_a_primitive) else { return };
    cycle.rotate_left(victim);
    let mut text = String::from("is in a deadlock:");
    for (job, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
        let _ = write!(text, "\n  {}, held up by job {:?}", JobState::of(job), next.name());
    }
    cycle[0].fail(Error::new(ErrorKind::Deadlock, text));
}
