//! Queueing jobs: a worker's own queue of children, and the inboxes for woken futures.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use super::batch_queues::Placement;
use super::job::{Held, Job, JobRef, JoinGroup};
use super::pool::Pool;
use super::sources::Source;
use super::worker::Worker;
use crate::base::atomic::{Relaxed, SeqCst, fence};
use crate::base::event::Ready;
use crate::base::queue::Share;
use crate::base::threading::{now, scaled};
use crate::worker::fiber::activation::Lineage;

/// Futures that keep waking each other go to the back of the inbox this often.
const WAKES_PER_TURN: u32 = scaled(512, 3);
/// So many children are offered together if the last so many were spawned within that time.
const RUN: usize = 32;
const QUICK_RUN: Duration = Duration::from_micros(64);

impl Worker {
    /// Queues a child, and offers work to the other workers.
    #[inline]
    pub fn push(&self, job: JobRef) {
        // SAFETY: it is a `JobRef`.
        unsafe { self.queue.push(job.into_raw()) };
        self.share();
    }

    /// As [`Self::push`], for a job that observers hear of.
    #[inline]
    pub fn spawn(&self, job: JobRef) {
        if self.has_observers() && self.fiber().is_observed.get() {
            self.pool().tell_ready(Ready::Child(ptr::from_ref(job.get()).addr()));
        }
        self.push(job);
    }

    /// As [`Self::spawn`], for the `nth` that one job has spawned.
    #[inline]
    pub fn spawn_nth(&self, job: JobRef, nth: usize) {
        if nth < RUN { self.spawn(job) } else { self.spawn_one_of_many(job, nth) }
    }

    /// A job that offered each of thousands by itself would spend its time waiting for the thieves'
    /// cache lines. So while it spawns quickly, its children go out in runs.
    #[inline(never)]
    fn spawn_one_of_many(&self, job: JobRef, nth: usize) {
        let (ends_a_run, last_run) = (nth.is_multiple_of(RUN), &self.state.last_run);
        let was_quick = last_run.get().is_some_and(|(_, was_quick)| was_quick) && nth > RUN;
        if ends_a_run {
            let now = now();
            let is_quick = last_run.get().is_some_and(|(then, _)| now - then < QUICK_RUN);
            last_run.set(Some((now, is_quick && !self.has_observers())));
        }
        if !was_quick {
            return self.spawn(job);
        }
        self.push_quietly(job);
        if ends_a_run && self.queue.offer_is_short() && self.queue.offer_oldest(Share::All) {
            self.announce_offer();
        }
    }

    /// Queues a child too short to be worth stealing: it moves only if it is left lying.
    #[inline]
    pub fn push_quietly(&self, job: JobRef) {
        // SAFETY: it is a `JobRef`.
        unsafe { self.queue.push(job.into_raw()) };
        self.pool().sleepers.ensure_watcher();
    }

    /// Takes `job` back if it is still the newest in the queue.
    #[inline]
    pub fn take_back(&self, job: NonNull<Job>) -> bool {
        // A join's job has no sibling, so taking it leaves nothing newly hidden.
        self.queue.pop_if(|newest| newest == job).is_some() || {
            self.share();
            false
        }
    }

    /// Takes the newest job in the queue if it is a child of `group`, and the caller does its work.
    #[inline]
    pub fn take_back_child(&self, group: &JoinGroup) -> Option<NonNull<Job>> {
        self.pop_if(|job| ptr::eq(job.group, group)).map(JobRef::into_raw)
    }

    /// Takes the newest job in the queue if it is `wanted`.
    #[inline]
    pub(super) fn pop_if(&self, wanted: impl Fn(&Job) -> bool) -> Option<JobRef> {
        // SAFETY: a queued job is valid, and nobody can take it while the queue shows it to us.
        let job =
            unsafe { self.queue.pop_if(|job| wanted(job.as_ref())).map(|job| JobRef::new(job)) };
        if self.queue.has_hidden() {
            self.share();
        }
        job
    }

    /// Takes a job that is `wanted` from anywhere in the queue, and leaves the other such next in it.
    pub(super) fn dig_out(&self, wanted: impl Fn(&Job) -> bool) -> Option<JobRef> {
        (!self.queue.is_empty()).then_some(())?;
        // SAFETY: as in `pop_if`.
        self.queue.move_to_back(|job| wanted(unsafe { job.as_ref() }));
        self.pop_if(wanted)
    }

    /// Call as a child of this lineage starts here.
    #[inline]
    pub fn show_lineage(&self, lineage: Lineage) {
        let shown = Lineage(self.shared().lineage.load(Relaxed));
        let lineage = if self.queue.is_empty() { lineage } else { lineage.with(shown) };
        if lineage != shown {
            self.shared().lineage.store(lineage.0, Relaxed);
        }
    }

    /// As [`Self::spawn`], for a child of a group that the running job may not descend from.
    pub fn spawn_into(&self, group: &JoinGroup, job: JobRef) {
        self.spawn(job);
        let shown = Lineage(self.shared().lineage.load(Relaxed));
        self.show_lineage(shown.with(group.lineage()));
    }

    /// Tops up the queue's offer, and has what stays hidden watched.
    #[inline]
    pub(super) fn share(&self) {
        if self.queue.offer_is_short() {
            self.offer();
        }
        if self.queue.has_hidden() {
            self.pool().sleepers.ensure_watcher();
        }
    }

    #[inline(never)]
    fn offer(&self) {
        while self.queue.offer_is_short() && self.queue.offer_oldest(Share::Half) {
            self.announce_offer();
        }
    }

    #[inline]
    fn announce_offer(&self) {
        fence(SeqCst);
        self.pool().sleepers.wake_unless_searched(self.index(), || self.queue.offers());
    }

    /// Runs `f`, which must not unwind, and queues `job` if the fiber suspends meanwhile. Both `f`
    /// and the caller are told whether it has. If not, the job is forgotten.
    #[inline]
    pub fn hold(&self, job: JobRef, f: impl FnOnce(&Cell<bool>)) -> bool {
        let (job, is_released) = (Cell::new(Some(job)), Cell::new(false));
        let held = Held { job, is_released, outer: self.held.get() };
        self.held.set(&held);
        f(&held.is_released);
        if !held.is_released.get() {
            self.held.set(held.outer);
        }
        held.is_released.get()
    }

    #[cold]
    pub(super) fn release_held_jobs(&self) {
        // SAFETY: each link is in a `hold` further down the running fiber's stack.
        while let Some(held) = unsafe { self.held.get().as_ref() } {
            self.held.set(held.outer);
            held.is_released.set(true);
            held.job.take().into_iter().for_each(|job| self.push(job));
        }
    }

    pub(super) fn take_from_inbox(&self, worker: usize, is_tied: bool) -> Option<JobRef> {
        let job = self.pool().workers[worker].inboxes[usize::from(is_tied)].take()?;
        // SAFETY: it went in as a `JobRef`.
        Some(unsafe { JobRef::new(job) })
    }

    pub(super) fn take_guest(&self) -> Option<JobRef> {
        // SAFETY: it went in as a `JobRef`.
        (self.number() > 0)
            .then(|| self.pool().guests.take())?
            .map(|job| unsafe { JobRef::new(job) })
    }

    #[inline]
    pub(super) fn may_run(&self, lineage: Lineage) -> bool {
        !lineage.is_guest() || self.number() > 0
    }

    /// Whether a future that is woken here may run next, while its data is in this core's cache.
    #[inline]
    fn takes_wake(&self) -> bool {
        let wakes = &self.state.local_wakes;
        wakes.set(wakes.get().wrapping_add(1));
        // It would bury a child that a panicking job has yet to take back (W5).
        !wakes.get().is_multiple_of(WAKES_PER_TURN) && !std::thread::panicking()
    }
}

impl Pool {
    /// Queues the job that polls a woken future, from any thread. One that `has_yielded` goes behind
    /// all other work.
    ///
    /// # Safety
    /// `this` is in an `Arc`, which lives until the job has run.
    #[inline]
    pub unsafe fn queue_woken(this: *const Self, job: JobRef, place: Placement, has_yielded: bool) {
        let mut job = Some(job);
        let is_worker = Worker::with_current(|worker| {
            ptr::eq(&**worker.pool(), this).then(|| {
                if !has_yielded && !place.tied && worker.takes_wake() {
                    return job.take().into_iter().for_each(|job| worker.push(job));
                }
                worker.owe_turn_after(if place.tied { Source::TiedInbox } else { Source::Inbox });
            })
        });
        let Some(job) = job else { return };
        // SAFETY: the caller's promise. Once the job is queued, a worker has its own reference.
        unsafe {
            let _alive = is_worker.is_none().then(|| {
                Arc::increment_strong_count(this);
                Arc::from_raw(this)
            });
            let inboxes = &(*this).workers[usize::from(place.worker)].inboxes;
            inboxes[usize::from(place.tied)].push(job.into_raw());
            (*this).wake_for(place);
        }
    }

    /// Queues a child for a certain worker, from any thread.
    pub fn post_child(&self, job: JobRef, place: Placement) {
        let worker = usize::from(place.worker);
        // SAFETY: it is a `JobRef`.
        unsafe { self.workers[worker].inboxes[usize::from(place.tied)].push(job.into_raw()) };
        // It may be asleep in a join, and then is not one of the sleepers.
        if !self.sleepers.mailbox(worker).wake() {
            self.wake_for(place);
        }
    }

    /// Queues a job for any thread but the calling one. There must be another.
    #[cold]
    pub fn post_guest(&self, job: JobRef) {
        // SAFETY: it is a `JobRef`.
        unsafe { self.guests.push(job.into_raw()) };
        let spawned = usize::from(self.limits.first_worker == 0)..self.limits.workers;
        spawned
            .into_iter()
            .any(|worker| self.sleepers.is_idle(worker) && self.sleepers.mailbox(worker).wake());
    }

    /// Call after a `SeqCst` write of work for `place`.
    #[inline]
    pub(super) fn wake_for(&self, place: Placement) {
        match place.tied {
            true => _ = self.sleepers.mailbox(place.worker.into()).wake(),
            false => self.sleepers.wake_one(place.worker.into()),
        }
    }
}
