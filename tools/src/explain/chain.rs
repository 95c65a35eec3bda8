//! The critical path, with a link for each named job that it passes through.

use engine_jobs::recording::Cause;
use serde::Serialize;

use crate::analysis::{Analysis, State, Step};
use crate::units::{counted, micros};

/// How many links are shown by name.
const MOST_NAMED: usize = 10;

/// One stay of the critical path in a job and its children.
#[derive(Clone, Debug, Serialize)]
pub struct Link<'r> {
    /// The job's name.
    pub name: &'r str,
    /// From the start of the frame.
    pub start_us: f64,
    /// It had a worker.
    pub running_us: f64,
    /// It could have run, and the frame could not end before it had.
    pub queued_us: f64,
    /// It waited for something outside the frame.
    pub waiting_us: f64,
    /// How many turns its worker gave to others during its longest time in a queue.
    pub turns_ahead: usize,
    /// The job that took most of that time, if one did.
    pub queued_behind: Option<&'r str>,
    /// What its longest wait was for.
    pub waited_for: Option<String>,
    #[serde(skip)]
    pub(super) owner: u32,
}

impl Link<'_> {
    fn total_us(&self) -> f64 {
        self.running_us + self.queued_us + self.waiting_us
    }

    fn remark(&self) -> String {
        let matters = |us: f64| us > self.total_us() / 10.0;
        let behind = match (self.queued_behind, self.turns_ahead) {
            (Some(job), _) => Some(format!("behind {job:?}")),
            (None, 2..) => Some(format!("behind {} jobs", self.turns_ahead)),
            (None, _) => None,
        };
        let awaited = self.waited_for.as_ref().map(|what| format!("for {what}"));
        let remarks = [
            behind.filter(|_| matters(self.queued_us)),
            awaited.filter(|_| matters(self.waiting_us)),
        ];
        remarks.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

pub(super) fn links<'r>(analysis: &Analysis<'r>, path: &[Step]) -> Vec<Link<'r>> {
    let link = |steps: &[Step]| {
        let of = |is: fn(&State) -> bool| steps.iter().filter(move |step| is(&step.state));
        let running = of(|state| matches!(state, State::Running));
        let queued = of(|state| matches!(state, State::Queued { .. }));
        let waiting = of(|state| matches!(state, State::Waiting { .. }));
        let owner = analysis.owner(steps[0].job);
        let longest_queue = queued.clone().max_by_key(|step| step.length());
        let ahead = |step: &Step| analysis.timeline.slices(step.worker, &step.span).len();
        let behind = longest_queue.and_then(|step| {
            let longest = analysis
                .longest_turn(step.worker, &step.span, |job| analysis.owner(job) != owner)?;
            (longest.overlap(&step.span) > step.length() / 2).then(|| analysis.name(longest.job))
        });
        let longest_wait = waiting.clone().max_by_key(|step| step.length());
        Link {
            name: analysis.name(owner),
            start_us: micros(steps[0].span.start - path[0].span.start),
            running_us: micros(running.map(Step::length).sum()),
            queued_us: micros(queued.map(Step::length).sum()),
            waiting_us: micros(waiting.map(Step::length).sum()),
            turns_ahead: longest_queue.map_or(0, ahead),
            queued_behind: behind,
            waited_for: longest_wait.and_then(|step| awaited(analysis, step)),
            owner,
        }
    };
    let in_jobs = &path[..path.partition_point(|step| step.state != State::Returning)];
    in_jobs.chunk_by(|a, b| analysis.owner(a.job) == analysis.owner(b.job)).map(link).collect()
}

/// What a step waits for, if it waits.
pub(super) fn awaited(analysis: &Analysis<'_>, step: &Step) -> Option<String> {
    let State::Waiting { awaited, ended_by } = step.state else { return None };
    let what = awaited.map_or("a signal", |label| analysis.label(label));
    let what = what.replace(char::is_control, " ");
    Some(match ended_by {
        Cause::Outside => format!("{what}, signalled by another thread"),
        Cause::Timer => format!("{what}, ended by a timer or a cancellation"),
        Cause::Job(by) if analysis.job(by).frame.is_none() => {
            format!("{what}, signalled by the background job {:?}", analysis.name(by))
        }
        Cause::Job(_) | Cause::Unknown => what,
    })
}

/// A line of the path as it is shown: one link, or several short ones.
#[derive(Serialize)]
pub(crate) struct Row {
    pub label: String,
    /// Running, queued and waiting.
    pub times_us: [f64; 3],
    pub remark: String,
}

impl Row {
    pub fn sum(label: String, links: &[Link<'_>]) -> Self {
        let sum = |us: fn(&Link) -> f64| links.iter().map(us).sum();
        let times_us = [sum(|l| l.running_us), sum(|l| l.queued_us), sum(|l| l.waiting_us)];
        Self { label, times_us, remark: String::new() }
    }
}

/// Keeps the ends of a long path and its longest links, and sums up what lies between.
pub(crate) fn fold(links: &[Link<'_>]) -> Vec<Row> {
    let mut longest: Vec<_> = (0..links.len()).collect();
    longest.sort_by(|&a, &b| links[b].total_us().total_cmp(&links[a].total_us()));
    longest.truncate(MOST_NAMED);
    let least_us = links.iter().map(Link::total_us).sum::<f64>() / 100.0;
    let is_named = |place: usize| {
        let stands_out = longest.contains(&place) && links[place].total_us() >= least_us;
        links.len() <= MOST_NAMED || stands_out || place == 0 || place == links.len() - 1
    };
    let places: Vec<_> = (0..links.len()).collect();
    let row = |places: &[usize]| match &links[places[0]..][..places.len()] {
        one @ [link] => Row { remark: link.remark(), ..Row::sum(link.name.into(), one) },
        several => Row::sum(format!("({})", counted(several.len(), "job")), several),
    };
    places.chunk_by(|&a, &b| !is_named(a) && !is_named(b)).map(row).collect()
}
