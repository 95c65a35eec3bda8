//! Taking other workers' work: stealing what is in plain sight, and rescuing what lies hidden.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::batch_queues::Placement;
use super::frames::{FrameRef, Search};
use super::job::{Job, JobRef, JoinGroup};
use super::pool::WorkerShared;
use super::worker::Worker;
use crate::base::atomic::Relaxed;
use crate::base::event::Event;
use crate::base::shared_list::SharedList;
use crate::worker::fiber::activation::Lineage;

/// With more jobs than this, a queue is said to have descendants of any join.
const MOST_TRACED: usize = 64;
const VICTIMS_IN_A_ROUND: usize = 8;

impl Worker {
    /// Tries each other worker once, starting where it last had luck.
    #[inline]
    fn find_victim<T>(&self, mut attempt: impl FnMut(usize) -> Option<T>) -> Option<(usize, T)> {
        let (first, workers) = (self.steal.last_victim.get(), self.pool().limits.workers);
        let victims = (first..workers).chain(0..first).filter(|&victim| victim != self.index());
        victims
            .take(workers - self.steal.left_out.get())
            .find_map(|victim| Some((victim, attempt(victim)?)))
    }

    /// Has `search` try only a few victims, and the next search others. Idle workers that all polled every
    /// queue would slow its owner, and then fight over each job.
    #[inline]
    pub(super) fn among_a_few<T>(&self, search: impl FnOnce() -> Option<T>) -> Option<T> {
        let (steal, workers) = (&self.steal, self.pool().limits.workers);
        steal.left_out.set(workers.saturating_sub(VICTIMS_IN_A_ROUND));
        let leads = || (steal.batch.get(), steal.fired.get());
        let (before, found) = (leads(), search());
        // Work whose owner has been given a round to take it needs a second look.
        if steal.left_out.take() > 0 && found.is_none() && leads() == before {
            steal.misses.update(|misses| misses.wrapping_add(1));
            let seed = u64::from(steal.misses.get()) << 16 | self.index() as u64;
            steal.last_victim.set(fastrand::Rng::with_seed(seed).usize(..workers));
        }
        found
    }

    fn count_steal<T>(&self, (victim, loot): (usize, T)) -> T {
        self.steal.last_victim.set(victim);
        self.counts().steals.bump();
        self.tell(|| Event::Stole(self.pool().limits.first_worker + victim));
        loot
    }

    /// Has the next search start at the worker with the most offers, of those that are likely to
    /// be of use. In a tree it has the largest job, and a small one would soon have its parent waiting.
    /// Returns whether there was any.
    fn choose_victim(&self, is_likely: impl Fn(&WorkerShared) -> bool) -> bool {
        let (mut most, mut best) = (0, self.steal.last_victim.get());
        self.find_victim(|index| {
            let other = &self.pool().workers[index];
            let offers = if is_likely(other) { other.victim.offers() } else { 0 };
            if offers > most {
                (most, best) = (offers, index);
            }
            self.fibers.has_mail().then_some(())
        });
        self.steal.last_victim.set(best);
        most > 0
    }

    pub(super) fn steal_child(&self) -> Option<JobRef> {
        self.choose_victim(|_| true).then_some(())?;
        let stolen = self.find_victim(|victim| {
            let victim = &self.pool().workers[victim].victim;
            victim.has_offer().then(|| self.queue.steal(victim))?
        })?;
        self.share();
        // SAFETY: it went into the queue as a `JobRef`.
        Some(unsafe { JobRef::new(self.count_steal(stolen)) })
    }

    /// Takes a descendant of `group` from another worker. Only if it `is_thorough` does it look at
    /// what is hidden, or go on past a job that is not one; `misled_by` has a bit for each such victim.
    pub(super) fn steal_descendant(
        &self,
        group: &JoinGroup,
        is_thorough: bool,
        misled_by: &mut u64,
    ) -> Option<JobRef> {
        let (pool, wanted) = (self.pool(), Lineage::of(&group.latch));
        // SAFETY: a job is valid while its queue shows it to us, and once we have taken it.
        let is_ours = |job: NonNull<Job>| unsafe { job.as_ref() }.descends_from(group);
        let is_likely =
            |other: &WorkerShared| Lineage(other.lineage.load(Relaxed)).may_include(wanted);
        (self.choose_victim(is_likely) || is_thorough).then_some(())?;
        let stolen = self.find_victim(|index| {
            let (other, bit) = (&pool.workers[index], 1 << (index % 64));
            let victim = (is_likely(other) && *misled_by & bit == 0).then_some(&other.victim)?;
            while let Some(job) = victim.has_offer().then(|| self.queue.steal(victim)).flatten() {
                if is_ours(job) {
                    return Some(job);
                }
                *misled_by |= bit;
                // Kept here, it would make this worker's lineage mislead the next join too.
                // SAFETY: it went into the queue as a `JobRef`.
                pool.post_child(
                    unsafe { JobRef::new(job) },
                    Placement { worker: index as u16, tied: false },
                );
                self.show_queue();
                is_thorough.then_some(())?;
            }
            let rescues =
                is_thorough && victim.has_hidden() && pool.looks[0].allows() && victim.is_stuck();
            (rescues && self.queue.rescue(victim, Some(&is_ours)))
                .then(|| self.queue.pop_if(is_ours))?
        });
        let job = stolen.map(|stolen| (self.show_queue(), self.count_steal(stolen)).1)?;
        // SAFETY: it went into the queue as a `JobRef`.
        Some(unsafe { JobRef::new(job) })
    }

    /// Takes a descendant of `group` that has been posted to this worker.
    pub(super) fn take_posted_descendant(&self, group: &JoinGroup) -> Option<JobRef> {
        self.shared().inboxes.iter().rev().find_map(|inbox| Self::take_descendant(inbox, group))
    }

    /// The same for one that has been posted elsewhere. `is_misled` is set if there were only others.
    pub(super) fn steal_posted_descendant(
        &self,
        group: &JoinGroup,
        is_misled: &mut bool,
    ) -> Option<JobRef> {
        let others = self.pool().workers.iter().map(|other| &other.inboxes[0]);
        let mut lists = others.chain([&*self.pool().guests]).filter(|list| list.has_any());
        lists.find_map(|list| {
            Self::take_descendant(list, group).or_else(|| (*is_misled = true, None).1)
        })
    }

    fn take_descendant(list: &SharedList<Job>, group: &JoinGroup) -> Option<JobRef> {
        // SAFETY: a job is valid while it is listed, and went in as a `JobRef`.
        unsafe { list.take_if(|job| job.as_ref().descends_from(group)).map(|job| JobRef::new(job)) }
    }

    /// Call when other workers' jobs have been moved here.
    fn show_queue(&self) {
        let (mut lineage, mut seen) = (Lineage(self.shared().lineage.load(Relaxed)), 0);
        self.queue.all_hidden(|job| {
            seen += 1;
            // SAFETY: a job is valid while its queue shows it to us.
            let its_own = unsafe { job.as_ref() }.lineage();
            lineage = if seen > MOST_TRACED { Lineage::ANY } else { lineage.with(its_own) };
            !lineage.may_include(Lineage::ANY)
        });
        self.shared().lineage.store(lineage.0, Relaxed);
        self.share();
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
            (victim.is_stuck() && self.queue.rescue(victim, None)).then_some(())
        };
        let rescued =
            (self.queue.is_empty() && pool.looks[0].allows()).then(|| self.find_victim(rescue));
        rescued.flatten().map(|rescued| (self.count_steal(rescued), self.show_queue())).is_some()
    }

    /// Whether every idle worker should search the frame, and at once.
    pub(super) fn search_is_urgent(&self) -> bool {
        self.pool().limits.workers == 1 || self.pool().batches.urgent_frames.load(Relaxed) > 0
    }

    pub(super) fn rescue_graph_job(
        &self,
        wanted: impl Fn(&JoinGroup) -> bool,
    ) -> Option<(FrameRef, usize)> {
        let (pool, is_urgent) = (self.pool(), self.search_is_urgent());
        let is_due = pool.batches.hides_work() && (is_urgent || pool.looks[1].allows());
        is_due.then(|| self.search_frames(!is_urgent, wanted))?
    }

    pub(super) fn search_frames(
        &self,
        is_patient: bool,
        wanted: impl Fn(&JoinGroup) -> bool,
    ) -> Option<(FrameRef, usize)> {
        let hiding = &self.pool().batches.hiding;
        let wanted = |group: &JoinGroup| wanted(group) && self.may_run(group.lineage());
        self.steal.searches_again.set(false);
        (0..hiding.count()).filter_map(|_| hiding.next(is_patient, wanted)).find_map(|frame| {
            let found = frame.runner().search(self);
            self.steal.searches_again.update(|again| again || found == Search::Again);
            let Search::Found(place) = found else { return None };
            Some((frame, place))
        })
    }
}
