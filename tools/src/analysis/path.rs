//! The chain of jobs that ended a frame, found by walking back from its end.
//!
//! At each turn's start the walk asks what made the job ready, and goes on in that job: the last
//! one before it in the graph, its parent, its last child or whoever signalled it.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use engine_jobs::recording::{Cause, Kind};

use super::timeline::Slice;
use super::{Analysis, Turn};

/// A job that keeps the chain from a worker for one part in this many of the frame joins it.
const BLOCKER_SHARE: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Running,
    /// It could have run. If `is_tied`, then only on the step's worker.
    Queued {
        is_tied: bool,
    },
    /// The frame's last job has ended, and the calling thread has yet to return.
    Returning,
    /// For something that no job of the frame brought about. `awaited` is a label.
    Waiting {
        awaited: Option<u32>,
        ended_by: Cause,
    },
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Queued { .. } => "queued",
            Self::Waiting { .. } => "waiting",
            Self::Returning => "returning",
        }
    }
}

/// A frame's steps follow each other without a gap, from its start to its end.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub job: u32,
    pub state: State,
    pub span: Range<u64>,
    pub worker: u32,
}

impl Step {
    pub fn length(&self) -> u64 {
        self.span.end - self.span.start
    }
}

struct Walk<'a, 'r> {
    analysis: &'a Analysis<'r>,
    frame: usize,
    now: u64,
    steps: Vec<Step>,
    /// The turns whose causes have been followed. Causes can form a cycle within one instant.
    followed: HashSet<(u32, usize)>,
}

impl Analysis<'_> {
    /// It is empty if the frame ran no job.
    pub(crate) fn critical_path(&self, frame: usize) -> Vec<Step> {
        let jobs = self.jobs_in[frame].iter().copied();
        let Some(mut job) = jobs.max_by_key(|&job| (self.job(job).end, Reverse(job))) else {
            return Vec::new();
        };
        let (now, steps, followed) = (self.frame(frame).end, Vec::new(), HashSet::new());
        let mut walk = Walk { analysis: self, frame, now, steps, followed };
        // The frame is over only when the calling thread has noticed.
        walk.back_to(self.job(job).end, job, State::Returning, 0);
        while walk.now > self.frame(frame).start {
            job = walk.through_a_turn(job);
        }
        walk.steps.reverse();
        walk.steps
    }

    /// The turn that took up most of `span` on `worker`, among those of jobs that `counts`.
    pub(crate) fn longest_turn(
        &self,
        worker: u32,
        span: &Range<u64>,
        counts: impl Fn(u32) -> bool,
    ) -> Option<Slice> {
        let slices = self.timeline.slices(worker, span).iter().filter(|slice| counts(slice.job));
        slices.max_by_key(|slice| slice.overlap(span)).copied()
    }
}

impl Walk<'_, '_> {
    fn back_to(&mut self, time: u64, job: u32, state: State, worker: u32) {
        if time < self.now {
            self.steps.push(Step { job, state, span: time..self.now, worker });
            self.now = time;
        }
    }

    /// Returns the job in which the walk goes on.
    fn through_a_turn(&mut self, job: u32) -> u32 {
        let (analysis, run) = (self.analysis, self.analysis.job(job));
        let waits = run.waits.partition_point(|wait| wait.suspended < self.now);
        let turn = Turn::of(run, waits);
        let is_first_visit = self.followed.insert((job, waits));
        // A child's end is signalled a moment after it, which is still its worker's work.
        self.back_to(run.end, job, State::Running, turn.worker);
        self.back_to(turn.start, job, State::Running, turn.worker);

        let is_tied = waits > 0 || analysis.node(job).is_some_and(|(_, n)| n.tied_to.is_some());
        let queued = State::Queued { is_tied };
        if is_first_visit && let Some(blocker) = self.blocker(job, &turn, is_tied) {
            self.back_to(blocker.end, job, queued, turn.worker);
            return blocker.job;
        }
        self.back_to(turn.ready, job, queued, turn.worker);

        let cause = analysis.in_frame_of(job, turn.readied_by);
        let next = match (turn.wait, run.kind) {
            (Some(_), _) => cause.filter(|_| self.now == turn.ready && turn.waited() > 0),
            // If a future was woken from outside, its parent has been waiting for it.
            (None, Kind::Child(parent)) => cause.or(Some(parent)),
            (None, _) => cause,
        };
        if let Some(next) = next.filter(|&next| next != job && is_first_visit) {
            return next;
        }
        let since = turn.wait.map_or(analysis.frame(self.frame).start, |wait| wait.suspended);
        let awaited = turn.wait.map(|wait| wait.awaited);
        let waiting = State::Waiting { awaited, ended_by: turn.readied_by };
        let has_yielded = cause == Some(job);
        self.back_to(since, job, if has_yielded { queued } else { waiting }, turn.worker);
        job
    }

    /// One long job that had the worker for most of the time that `job` had nowhere else to go.
    fn blocker(&self, job: u32, turn: &Turn<'_>, is_tied: bool) -> Option<Slice> {
        let (analysis, span) = (self.analysis, turn.ready..self.now);
        let queued = self.now.checked_sub(turn.ready)?;
        let least = (analysis.length(self.frame) / BLOCKER_SHARE).max(queued / 2);
        if queued <= least || (!is_tied && analysis.timeline.spare(&span) > queued / 2) {
            return None;
        }
        let is_peer = |other| analysis.job(other).frame == analysis.job(job).frame;
        let longest = analysis.longest_turn(turn.worker, &span, is_peer);
        longest.filter(|slice| slice.overlap(&span) > least)
    }
}
