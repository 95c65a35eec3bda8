//! What the watchdog concludes from a snapshot: whether a call has stalled, and which waits cannot end.

use std::collections::HashSet;

use crate::background::Urgency;
use crate::base::error::{Error, ErrorKind};
use crate::system::report::SEAL_ADVICE;
use crate::worker::{Awaited, FiberView};

/// What some jobs are doing, from the most hopeful to the least.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Activity {
    /// One is running, or is in a wait that is known to end. It may yet send any signal.
    Working,
    /// They keep waking up, or have timers, but nothing comes of it.
    Polling,
    AtRest,
}

impl Activity {
    pub fn polling_if(is_polling: bool) -> Self {
        if is_polling { Self::Polling } else { Self::AtRest }
    }
}

/// The jobs of a snapshot, in the watchdog's `round`.
#[derive(Clone)]
pub(super) struct Jobs<I> {
    pub all: I,
    pub round: u32,
}

impl<'a, I: Iterator<Item = FiberView<'a>> + Clone> Jobs<I> {
    pub fn only(
        &self,
        keep: impl Fn(&FiberView<'a>) -> bool + Clone,
    ) -> Jobs<impl Iterator<Item = FiberView<'a>> + Clone> {
        Jobs { all: self.all.clone().filter(keep), round: self.round }
    }

    fn any(&self, is: impl Fn(&FiberView<'a>) -> bool) -> bool {
        self.all.clone().any(|job| is(&job))
    }

    /// Whether a wait of the kind that every deadlock has one of has lasted for a round.
    pub fn may_hold_a_cycle(&self) -> bool {
        self.any(|job| {
            job.waits_for_a_primitive() && job.needs().is_some() && job.age(self.round) > 0
        })
    }

    /// With no job, nothing is wrong. A wait `for_background` work counts as work.
    pub fn activity(&self, for_background: bool) -> Activity {
        let of_job = |job: FiberView<'_>| match (job.awaited(), job.age(self.round)) {
            (None | Some(Awaited::Blocking | Awaited::Turn), _) | (Some(Awaited::Sleep), 1..) => {
                Activity::Working
            }
            (Some(Awaited::BackgroundJob), _) if for_background => Activity::Working,
            (_, age) => Activity::polling_if(age == 0 || job.has_timer()),
        };
        self.all.clone().map(of_job).min().unwrap_or(Activity::Working)
    }

    /// Those that wait for a signal which could come from anywhere.
    fn with_unknown_signallers(&self) -> impl Iterator<Item = FiberView<'a>> {
        let held: HashSet<_> =
            self.all.clone().flat_map(|job| job.holds().collect::<Vec<_>>()).collect();
        self.all.clone().filter(move |job| match job.awaited() {
            Some(Awaited::Mutex(_) | Awaited::BackgroundJob | Awaited::ForeignTask) => false,
            Some(Awaited::Counter) if job.needs().is_some_and(|it| held.contains(&it)) => false,
            _ => job.waits_for_a_signal(),
        })
    }

    /// For jobs under a failure that have been getting nowhere.
    pub fn cancel_hopeless_waits(&self) {
        for job in self.with_unknown_signallers().filter(|job| job.age(self.round) > 0) {
            let text = "was cancelled: a job that might have ended its wait has failed";
            job.fail(Error::new(ErrorKind::Cancelled, text));
        }
    }

    /// For jobs that have been getting nowhere while one of them kept a thread that others need.
    pub fn fail_sealed_waits(&self) {
        let is_sealed = |job: &FiberView<'_>| job.is_under_seal() && !job.has_timer();
        for job in self.with_unknown_signallers().filter(is_sealed) {
            let text =
                format!("could not go on waiting, since other jobs need its thread; {SEAL_ADVICE}");
            job.fail(Error::new(ErrorKind::Deadlock, text));
        }
    }

    /// For jobs of which none has ended for `rounds`; `is_still` if none has resumed either.
    pub fn are_stalled(&self, rounds: u32, is_still: bool) -> bool {
        let is_stuck = |job: &FiberView<'_>| {
            // A main-thread job keeps its call from returning, whatever it does.
            job.worker == 0 && job.local::<Urgency>().is_some()
                || job.waits_for_a_signal() && job.age(self.round) + 1 >= rounds
        };
        // A thread that is held counts, but not by a lone long `enter`.
        self.any(is_stuck)
            || is_still
                && self.any(|job| job.awaited().is_none())
                && self.any(|job| !job.is_root() || job.awaited().is_some())
    }
}
