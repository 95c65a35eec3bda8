//! Picks the main cause of a frame's length.
//!
//! A hitch is judged by what it has over the median frame. Any other frame is judged whole, which
//! is the same as comparing it with an empty one.

use std::fmt;

use engine_jobs::recording::PauseKind;
use serde::{Serialize, Serializer};

use super::chain::awaited;
use crate::analysis::{Analysis, BETWEEN_CALLS, Profile, Spent, State, Step, Totals};
use crate::units::{counted, micros, percent, time};

/// A frame this many times as long as the median is a hitch.
const HITCH: f64 = 4.0 / 3.0;
/// Where there are enough frames to know what is usual, so is one that is this much longer, if the jobs of
/// one name have doubled and that explains it.
const SLIGHT_HITCH: f64 = 1.02;
/// One job is oversized if it makes up this share of a cause.
const DOMINANT: f64 = 0.6;
/// A name with less than this share of the work is not to blame for it.
const NOTICEABLE: f64 = 0.02;

/// Why a frame took as long as it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Every worker was busy, and the frame took about as long as most do.
    Ordinary,
    /// Every worker was busy.
    TooMuchWork,
    /// Workers idled while jobs ran one after another.
    TooSerial,
    /// One job, or one piece of it, took most of the time.
    OversizedJob,
    /// A job waited for a timer, another thread or background work.
    OutsideWait,
    /// A job was ready, and a worker that could have run it did not.
    SchedulerDelay,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ordinary => "an ordinary frame",
            Self::TooMuchWork => "too much work",
            Self::TooSerial => "too serial",
            Self::OversizedJob => "one oversized job",
            Self::OutsideWait => "an outside wait",
            Self::SchedulerDelay => "scheduler delay",
        })
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub(super) struct Finding<'r> {
    pub verdict: Verdict,
    pub job: Option<&'r str>,
    pub reason: String,
}

struct Case<'a, 'r> {
    analysis: &'a Analysis<'r>,
    frame: usize,
    now: &'a Profile,
    usual: &'a Profile,
}

pub(super) fn is_hitch(analysis: &Analysis<'_>, frame: usize, now: &Profile) -> bool {
    let ratio = analysis.length(frame) as f64 / analysis.length(analysis.median(frame)) as f64;
    let has_culprit =
        || Case { analysis, frame, now, usual: analysis.median_profile(frame) }.culprit().is_some();
    ratio > HITCH || analysis.has_peers(frame) && ratio > SLIGHT_HITCH && has_culprit()
}

pub(super) fn find<'r>(analysis: &Analysis<'r>, frame: usize, now: &Profile) -> Finding<'r> {
    if now.path.is_empty() {
        let reason = "no job ran for any time".into();
        return Finding { verdict: Verdict::SchedulerDelay, job: None, reason };
    }
    let empty = Profile::default();
    let is_hitch = is_hitch(analysis, frame, now);
    let usual = if is_hitch { analysis.median_profile(frame) } else { &empty };
    let case = Case { analysis, frame, now, usual };
    let parts: [fn(&Spent) -> u64; 4] = [|s| s.work, |s| s.serial, |s| s.outside, |s| s.delay];
    let excess = parts.map(|part| part(&now.spent).saturating_sub(part(&usual.spent)));
    let ([work, serial, outside, delay], most) = (excess, excess.into_iter().max());
    let culprit =
        (is_hitch && work + serial >= outside.max(delay)).then(|| case.culprit()).flatten();
    match culprit {
        Some(name) => case.grown(name),
        None if most == Some(work) && !is_hitch && analysis.has_peers(frame) => case.ordinary(),
        None if most == Some(work) => case.work(),
        None if most == Some(serial) => case.serial(serial),
        None if most == Some(outside) => case.outside(),
        None => case.delay(),
    }
}

fn span(nanos: u64) -> String {
    time(micros(nanos))
}

fn dominates(part: u64, whole: u64) -> bool {
    part > 0 && part as f64 >= DOMINANT * whole as f64
}

impl<'r> Case<'_, 'r> {
    /// The label of the name for which `measure` grew most, and by how much.
    fn grown_most(&self, measure: fn(&Totals) -> u64) -> (u32, u64) {
        let names = self.now.names.keys().map(|&name| (name, self.growth(name, measure)));
        names.max_by_key(|&(_, growth)| growth).unwrap_or_default()
    }

    fn growth(&self, name: u32, measure: fn(&Totals) -> u64) -> u64 {
        measure(&self.now.of_name(name)).saturating_sub(measure(&self.usual.of_name(name)))
    }

    /// The name whose jobs ran for twice as long as usual, by enough to explain most of the frame's excess.
    fn culprit(&self) -> Option<u32> {
        let (name, growth) = self.grown_most(|totals| totals.work);
        let excess = self
            .analysis
            .length(self.frame)
            .saturating_sub(self.analysis.length(self.analysis.median(self.frame)));
        (dominates(growth, excess) && growth >= self.usual.of_name(name).work).then_some(name)
    }

    fn grown(&self, name: u32) -> Finding<'r> {
        match dominates(
            self.growth(name, |totals| totals.longest),
            self.growth(name, |totals| totals.work),
        ) {
            true => self.oversized(name),
            false => self.work_in(name),
        }
    }

    /// What to add about the items of its loops, if some make up much of its time.
    fn spike(&self, name: u32) -> String {
        let spike = self
            .analysis
            .spike(self.frame, name)
            .filter(|spike| spike.nanos > self.now.of_name(name).work / 4);
        spike.map_or(String::new(), |spike| {
            let (first, last) = (spike.items.start, spike.items.end - 1);
            let items = if first == last {
                format!("item {first}")
            } else {
                format!("items {first} to {last}")
            };
            format!("; in its loop of {}, {items} took {}", spike.of, span(spike.nanos))
        })
    }

    fn ordinary(&self) -> Finding<'r> {
        let (usual, work) =
            (span(self.analysis.length(self.analysis.median(self.frame))), self.work());
        Finding {
            verdict: Verdict::Ordinary,
            reason: format!("most take about {usual}; {}", work.reason),
            ..work
        }
    }

    /// The step under `name` with the most of `part`.
    fn worst_step(&self, name: u32, part: fn(Spent) -> u64) -> Option<&Step> {
        let analysis = self.analysis;
        let is_named =
            |step: &&Step| analysis.job(step.job).name == name && step.state != State::Returning;
        self.now.path.iter().filter(is_named).max_by_key(|step| part(analysis.spent_in(step)))
    }

    /// What to add after a time, if the frame is a hitch.
    fn against(&self, usual: u64) -> String {
        match self.usual.tasks {
            0 => String::new(),
            _ => format!(" (usually {})", span(usual)),
        }
    }

    fn finding(&self, verdict: Verdict, name: u32, reason: String) -> Finding<'r> {
        Finding { verdict, job: Some(self.analysis.label(name)), reason }
    }

    fn work(&self) -> Finding<'r> {
        let (name, growth) = self.grown_most(|totals| totals.longest);
        let extra_work = self.now.work.saturating_sub(self.usual.work);
        if dominates(growth, extra_work) && !self.now.of_name(name).is_shared {
            return self.oversized(name);
        }
        let (name, growth) = self.grown_most(|totals| totals.work);
        if (growth as f64) < NOTICEABLE * extra_work as f64 {
            let reason =
                format!("{}, spread over {}", self.all_work(), counted(self.now.tasks, "job"));
            return Finding { verdict: Verdict::TooMuchWork, job: None, reason };
        }
        self.work_in(name)
    }

    fn all_work(&self) -> String {
        let workers = counted(self.analysis.recording.workers as usize, "worker");
        format!("{}{} for {workers}", span(self.now.work), self.against(self.usual.work))
    }

    fn work_in(&self, name: u32) -> Finding<'r> {
        let (totals, job) = (self.now.of_name(name), self.analysis.label(name));
        let what = match totals {
            Totals { count: 2.., .. } => format!("{} jobs named {job:?}", totals.count),
            Totals { is_shared: true, .. } => format!("{job:?}, which is already parallel"),
            _ => format!("{job:?}"),
        };
        let usual = self.against(self.usual.of_name(name).work);
        let reason = format!(
            "{}, with {}{usual} in {what}{}",
            self.all_work(),
            span(totals.work),
            self.spike(name)
        );
        self.finding(Verdict::TooMuchWork, name, reason)
    }

    fn serial(&self, excess: u64) -> Finding<'r> {
        let (name, growth) = self.grown_most(|totals| totals.alone.0);
        let (totals, job) = (self.now.of_name(name), self.analysis.label(name));
        if dominates(growth, excess) {
            let (alone, run) = totals.alone;
            let extra_work = totals.work.saturating_sub(self.usual.of_name(name).work);
            if extra_work < growth / 2 && self.analysis.is_loop(self.analysis.root(run)) {
                let reason = format!("{job:?} is parallel, but got no help for {}", span(alone));
                let step = self.worst_step(name, |spent| spent.serial);
                return self.delayed(name, reason, step);
            }
            // A job can come onto the critical path without having grown.
            if extra_work >= growth / 2 {
                return self.oversized(name);
            }
        }
        let tied = self.now.path.iter().filter(|step| step.state != State::Running);
        let tied = tied.map(|step| (self.analysis.spent_in(step).serial, step.worker)).max();
        let (name, what) = match tied {
            Some((queued, worker)) if queued > excess / 2 => {
                let (name, _) = self.grown_most(|totals| totals.work);
                (name, format!("jobs that are tied to worker {worker} took turns"))
            }
            _ if self.growth(name, |totals| totals.work) == 0 => {
                (self.grown_most(|totals| totals.work).0, "jobs ran one after another".into())
            }
            _ => (name, "jobs ran one after another".into()),
        };
        let reason = format!(
            "{what} for {}{} with workers idle; {:?} has the largest part",
            span(self.now.spent.serial),
            self.against(self.usual.spent.serial),
            self.analysis.label(name),
        );
        self.finding(Verdict::TooSerial, name, reason)
    }

    fn oversized(&self, name: u32) -> Finding<'r> {
        let Totals { longest, longest_job, is_shared, .. } = self.now.of_name(name);
        let lost = |kind| {
            let pauses =
                self.analysis.pauses(longest_job).iter().filter(|pause| pause.kind == kind);
            (pauses.map(|pause| pause.lost).fold(0, u64::saturating_add).min(longest), kind)
        };
        let kinds = [PauseKind::Blocked, PauseKind::Preempted, PauseKind::Unknown].map(lost);
        let (lost, kind) =
            kinds.into_iter().max_by_key(|&(lost, _)| lost).expect("there are three");
        let growth = self.growth(name, |totals| totals.longest);
        let pause = match kind {
            _ if lost <= growth / 4 => String::new(),
            PauseKind::Blocked => {
                format!("; its thread was blocked for {} (a sleep, a lock or I/O)", span(lost))
            }
            PauseKind::Preempted => {
                format!("; it had lost its core to another thread for {}", span(lost))
            }
            PauseKind::Unknown => {
                format!("; its thread was blocked or had lost its core for {}", span(lost))
            }
        };
        let reason = format!(
            "{}{:?} ran for {}{}, {} of the frame{}{pause}",
            if is_shared { "one piece of " } else { "" },
            self.analysis.label(name),
            span(longest),
            self.against(self.usual.of_name(name).longest),
            percent(longest as f64, self.analysis.length(self.frame) as f64),
            self.spike(name),
        );
        let is_its_own_doing = kind != PauseKind::Preempted || !dominates(lost, growth);
        self.finding(
            if is_its_own_doing { Verdict::OversizedJob } else { Verdict::SchedulerDelay },
            name,
            reason,
        )
    }

    fn outside(&self) -> Finding<'r> {
        let (name, _) = self.grown_most(|totals| totals.outside);
        let step = self.worst_step(name, |spent| spent.outside);
        let (who, usual) =
            match (self.analysis.label(name), self.against(self.usual.of_name(name).outside)) {
                (BETWEEN_CALLS, _) => ("between calls, the system".into(), String::new()),
                (job, usual) => (format!("{job:?}"), usual),
            };
        let reason = format!(
            "{who} waited {}{usual} for {}",
            span(self.now.of_name(name).outside),
            step.and_then(|step| awaited(self.analysis, step)).unwrap_or("a signal".into()),
        );
        self.finding(Verdict::OutsideWait, name, reason)
    }

    fn delay(&self) -> Finding<'r> {
        let (name, growth) = self.grown_most(|totals| totals.delay);
        if let Some(step) = self
            .now
            .path
            .last()
            .filter(|step| step.state == State::Returning && step.length() > growth)
        {
            let reason = format!(
                "the calling thread came back {} after the last job had ended",
                span(step.length())
            );
            return Finding { job: None, ..self.delayed(name, reason, Some(step)) };
        }
        let (job, delay) = (self.analysis.label(name), span(self.now.of_name(name).delay));
        self.delayed(
            name,
            format!("{job:?} was ready for {delay} without a worker"),
            self.worst_step(name, |spent| spent.delay),
        )
    }

    /// Blames the background job that held a worker during `step`, if one did.
    fn delayed(&self, name: u32, reason: String, step: Option<&Step>) -> Finding<'r> {
        match step.and_then(|step| self.background_during(step)) {
            Some((worker, job)) => {
                let holder = self.analysis.name(job);
                let reason =
                    format!("{reason}: the background job {holder:?} held worker {worker}");
                self.finding(Verdict::SchedulerDelay, self.analysis.job(job).name, reason)
            }
            None => {
                let reason = format!("{reason}: a worker was slow to wake, or had lost its core");
                self.finding(Verdict::SchedulerDelay, name, reason)
            }
        }
    }

    fn background_during(&self, step: &Step) -> Option<(u32, u32)> {
        let workers = match step.state {
            State::Queued { is_tied: true } | State::Returning => step.worker..step.worker + 1,
            _ => 0..self.analysis.recording.workers,
        };
        let is_background = |job| self.analysis.job(job).frame.is_none();
        let turns = workers.filter_map(|worker| {
            let turn = self.analysis.longest_turn(worker, &step.span, is_background)?;
            Some((turn.overlap(&step.span), worker, turn.job))
        });
        let (held, worker, job) = turns.max()?;
        (held > step.length() / 4).then_some((worker, job))
    }
}
