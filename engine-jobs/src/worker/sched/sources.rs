//! Every place where work can be. The order of picking, each question of the kind "is there work?"
//! and the last look before sleep all follow from this one list.

use super::frames::FrameRef;
use super::job::JobRef;
use super::worker::{Turn, Worker};

/// In the order that a worker tries them. Its ready fibers come before them all.
#[derive(Clone, Copy)]
pub(super) enum Source {
    /// Its own queue of children, newest first.
    Children,
    /// Woken futures, and batches of nested frames, that only it may run.
    TiedInbox,
    /// Woken futures that it polled last, and batches of nested frames that were planned for it.
    Inbox,
    /// Batches that are tied to it, that another worker declined, or that were planned for it.
    Batches,
    /// Jobs that other threads have brought. The calling thread takes none, since it must be free to leave.
    Guests,
    /// Jobs without a parent, if it has a feed of those.
    Feed,
    /// The children that other workers offer.
    Offers,
    OthersInboxes,
    /// Wake groups of futures that have fired, and that their worker is too busy to deliver.
    OthersWakeGroups,
    OthersBatches,
    /// The children beyond those offered.
    HiddenChildren,
    /// Jobs of the graph that could start, but that the plan holds back.
    HiddenGraphJobs,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// Looking costs the other workers nothing.
    Own,
    /// It is another worker's, in plain sight. Whoever puts work there wakes a sleeper.
    Stolen,
    /// Nobody is woken for it, and looking slows its owner. It is taken only if it is left lying.
    Hidden,
}

pub(super) enum Work {
    Job(JobRef),
    Batch(usize),
    HiddenJob(FrameRef, usize),
    Turn(Turn),
    /// There is now something among the worker's own.
    Arrived,
}

/// Gives the first result that `$try` has for a source. A loop would not be unrolled.
macro_rules! first_of_all {
    ($try:expr) => {
        first_of_all!($try; Children TiedInbox Inbox Batches Guests Feed
            Offers OthersInboxes OthersWakeGroups OthersBatches HiddenChildren HiddenGraphJobs)
    };
    ($try:expr; $($source:ident)+) => {{
        // Fails to compile if a source is left out.
        let _ = |source| match source { $(Source::$source => ()),+ };
        'found: {
            $(if let found @ Some(_) = { let source = Source::$source; $try(source) } {
                break 'found found;
            })+
            None
        }
    }};
}

impl Source {
    pub const LAST: Self = Self::HiddenGraphJobs;

    #[inline(always)]
    fn reach(self) -> Reach {
        match self {
            Self::Children
            | Self::TiedInbox
            | Self::Inbox
            | Self::Batches
            | Self::Guests
            | Self::Feed => Reach::Own,
            Self::Offers | Self::OthersInboxes | Self::OthersWakeGroups | Self::OthersBatches => {
                Reach::Stolen
            }
            Self::HiddenChildren | Self::HiddenGraphJobs => Reach::Hidden,
        }
    }

    /// Whether there is anything. It may miss what is new, except after a fence.
    #[inline(always)]
    fn peek(self, worker: &Worker) -> bool {
        let pool = worker.pool();
        match self {
            Self::Children => !worker.queue.is_empty(),
            Self::TiedInbox => worker.shared().inboxes[1].has_any(),
            Self::Inbox => worker.shared().inboxes[0].has_any(),
            Self::Batches => worker.has_own_batch(),
            Self::Guests => worker.number() > 0 && pool.guests.has_any(),
            Self::Feed => worker.feed.as_ref().is_some_and(|feed| feed.has_work()),
            Self::Offers => pool.workers.iter().any(|other| other.victim.has_offer()),
            Self::OthersInboxes => pool.workers.iter().any(|other| other.inboxes[0].has_any()),
            Self::OthersWakeGroups => worker.find_fired_futures().is_some(),
            Self::OthersBatches => {
                pool.batches.of_workers().iter().any(|it| it.shared.first().is_some())
            }
            Self::HiddenChildren => pool.workers.iter().any(|other| other.victim.has_hidden()),
            Self::HiddenGraphJobs => pool.batches.hides_work(),
        }
    }

    #[inline(always)]
    fn take(self, worker: &Worker) -> Option<Work> {
        match self {
            Self::Children => worker.pop_if(|_| true).map(Work::Job),
            Self::TiedInbox => worker.take_from_inbox(worker.index(), true).map(Work::Job),
            Self::Inbox => worker.take_from_inbox(worker.index(), false).map(Work::Job),
            Self::Batches => worker.take_own_batch().map(Work::Batch),
            Self::Guests => worker.take_guest().map(Work::Job),
            Self::Feed => worker.feed.as_ref()?.take(worker, true).map(Work::Turn),
            Self::Offers => worker.steal_child().map(Work::Job),
            Self::OthersInboxes => worker.steal_future().map(Work::Job),
            Self::OthersWakeGroups => worker.deliver_for_another().then_some(Work::Arrived),
            Self::OthersBatches => worker.steal_batch().map(Work::Batch),
            Self::HiddenChildren => worker.rescue_children().then_some(Work::Arrived),
            Self::HiddenGraphJobs => worker
                .rescue_graph_job(|_| true)
                .map(|(frame, place)| Work::HiddenJob(frame, place)),
        }
    }
}

impl Worker {
    #[inline(always)]
    fn sees_any(&self, is_asked: impl Fn(Source) -> bool) -> bool {
        first_of_all!(|source| (is_asked(source) && source.peek(self)).then_some(())).is_some()
    }

    #[inline(always)]
    pub(super) fn sees(&self, reach: Reach) -> bool {
        self.sees_any(|source| source.reach() == reach)
    }

    #[inline(always)]
    pub(super) fn take(&self, reach: Reach) -> Option<Work> {
        first_of_all!(|source: Source| (source.reach() == reach).then(|| source.take(self))?)
    }

    /// Has the next pick go before the ready fibers, and try `source` last. This is what keeps work
    /// that queues itself again from starving the rest.
    #[inline]
    pub(super) fn owe_turn_after(&self, source: Source) {
        self.state.owed.set(Some(source as usize + 1));
    }

    /// For a feed whose work may never run out. Ready fibers still go first.
    pub fn owe_turn_after_feed(&self) {
        if !self.has_ready() {
            self.owe_turn_after(Source::Feed);
        }
    }

    /// Goes round all the sources once, from the one at `first`.
    #[inline(never)]
    pub(super) fn take_in_turn(&self, first: usize) -> Option<Work> {
        [true, false].into_iter().find_map(|is_later| {
            first_of_all!(|source: Source| {
                let is_due = (source as usize >= first) == is_later
                    && (source.reach() != Reach::Hidden || source.peek(self));
                is_due.then(|| source.take(self))?
            })
        })
    }

    /// Whether anything goes before the work of `source`.
    #[inline(always)]
    pub(super) fn is_needed_before(&self, source: Source) -> bool {
        self.is_needed_by_fibers()
            || self.state.owed.get().is_some()
            || self.sees_any(|other| (other as usize) < source as usize)
    }

    pub fn has_work_before_feed(&self) -> bool {
        self.has_ready() || self.sees_any(|source| (source as usize) < Source::Feed as usize)
    }

    /// Whether it has anything of its own to do.
    pub fn is_busy(&self) -> bool {
        self.is_needed_by_fibers() || self.sees(Reach::Own)
    }

    /// Whether there is anything in plain sight that it could do.
    pub fn sees_work(&self) -> bool {
        self.is_busy() || self.sees(Reach::Stolen)
    }
}
