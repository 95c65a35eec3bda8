//! Taking other workers' work: stealing what is in plain sight, and rescuing what lies hidden.
#![allow(unsafe_code)]

use super::batch_queues::{FrameRef, Search};
use super::job::JobRef;
use super::worker::Worker;
use crate::base::event::Event;

impl Worker {
    /// Tries each other worker once, starting where it last had luck.
    #[inline]
    fn find_victim<T>(&self, mut attempt: impl FnMut(usize) -> Option<T>) -> Option<(usize, T)> {
        let (first, workers) = (self.steal.last_victim.get(), self.pool().limits.workers);
        let victims = (first..workers).chain(0..first).filter(|&victim| victim != self.index());
        victims.into_iter().find_map(|victim| Some((victim, attempt(victim)?)))
    }

    fn count_steal<T>(&self, (victim, loot): (usize, T)) -> T {
        self.steal.last_victim.set(victim);
        self.counts().steals.bump();
        self.tell(|| Event::Stole(self.pool().limits.first_worker + victim));
        loot
    }

    pub(super) fn steal_child(&self) -> Option<JobRef> {
        let stolen = self.find_victim(|victim| {
            let victim = &self.pool().workers[victim].victim;
            victim.has_offer().then(|| self.queue.steal(victim))?
        })?;
        self.share();
        // SAFETY: it went into the queue as a `JobRef`.
        Some(unsafe { JobRef::new(self.count_steal(stolen)) })
    }

    pub(super) fn steal_future(&self) -> Option<JobRef> {
        self.find_victim(|victim| self.take_from_inbox(victim, false))
            .map(|it| self.count_steal(it))
    }

    pub(super) fn find_fired_futures(&self) -> Option<usize> {
        let fired = &self.pool().wake_groups;
        self.find_victim(|victim| fired.has_fired_futures(victim).then_some(()))
            .map(|found| found.0)
    }

    pub(super) fn deliver_for_another(&self) -> bool {
        let seen = self.find_fired_futures();
        let owner = self.steal.fired.replace(seen).filter(|&before| Some(before) == seen);
        owner.inspect(|&owner| self.pool().wake_groups.deliver(owner)).is_some()
    }

    /// Another worker, and the most urgent of its batches that anyone may take.
    pub(super) fn find_shared_batch(&self) -> Option<(usize, usize)> {
        let queues = self.pool().batches.of_workers();
        self.find_victim(|victim| queues[victim].shared.first())
    }

    /// A batch's owner gets one round to take it, since its cache has the data.
    pub(super) fn steal_batch(&self) -> Option<usize> {
        let queues = self.pool().batches.of_workers();
        let is_still_there = |&(owner, batch): &(usize, usize)| {
            let shared = &queues[owner].shared;
            shared.first() == Some(batch) && self.claim_batch(shared, batch)
        };
        let stolen = self.steal.batch.take().filter(is_still_there);
        if stolen.is_none() {
            self.steal.batch.set(self.find_shared_batch());
        }
        stolen.map(|stolen| self.count_steal(stolen))
    }

    /// Moves here the hidden children of a worker that has not touched them since the last look.
    pub(super) fn rescue_children(&self) -> bool {
        let pool = self.pool();
        let rescue = |victim: usize| {
            let victim = &pool.workers[victim].victim;
            (victim.is_stuck() && self.queue.rescue(victim)).then_some(())
        };
        let rescued =
            (self.queue.is_empty() && pool.looks[0].allows()).then(|| self.find_victim(rescue));
        rescued.flatten().map(|rescued| (self.count_steal(rescued), self.share())).is_some()
    }

    /// Whether every idle worker should search the frame, and at once.
    pub(super) fn search_is_urgent(&self) -> bool {
        self.pool().limits.workers == 1 || self.pool().batches.is_urgent()
    }

    pub(super) fn rescue_graph_job(&self) -> Option<(FrameRef, usize)> {
        let pool = self.pool();
        let is_due = pool.batches.hides_work()
            && (self.search_is_urgent() || pool.looks[1].allows() && pool.batches.is_lingering());
        is_due.then(|| self.search_frame())?
    }

    pub(super) fn search_frame(&self) -> Option<(FrameRef, usize)> {
        let frame = self.pool().batches.hiding_frame()?;
        let found = frame.runner().search(self);
        self.steal.searches_again.set(found == Search::Again);
        let Search::Found(place) = found else { return None };
        Some((frame, place))
    }
}
