//! Joining children. Until one of its descendants has waited, a join keeps its thread, and runs
//! those descendants on it and nothing else (W11).
#![allow(unsafe_code)]

use std::ptr;

use super::job::{Job, JoinGroup};
use super::sources::Work;
use super::worker::Worker;
use crate::base::event::Event;
use crate::base::shared_list::SharedList;
use crate::base::threading::{scaled, spin_loop};
use crate::worker::fiber::wait::{Awaited, Site, Wait, WaitOn};
use crate::worker::idle::pacing::LOOK_PERIOD;

/// A thief that is nearly done finishes its own children sooner than the join could steal them.
const POLLS_BEFORE_STEALING: u32 = scaled(96, 1);

impl Worker {
    /// Runs or waits for the `children` that were queued and not taken back, then passes on the
    /// first panic.
    #[inline]
    pub fn join(&self, group: &JoinGroup, children: isize, site: Option<Site>) {
        if let Some(left) = self.join_until_a_wait(group, children, site) {
            self.wait_for(&group.latch, left, Awaited::Children, site);
        }
        group.finish(self);
    }

    /// Returns `None` once all the children have ended. If a descendant waits first, the join has
    /// become a wait too, and this returns what is yet to be added to its latch.
    #[inline]
    pub fn join_until_a_wait(
        &self,
        group: &JoinGroup,
        children: isize,
        site: Option<Site>,
    ) -> Option<isize> {
        let left = self.run_own_children(group, children);
        (!group.latch.is_paid(left)).then(|| self.help(group, left, site))?
    }

    /// Runs those of the group's children that are next in this worker's queue, on top of their
    /// parent, and takes them off `children`.
    #[inline]
    fn run_own_children(&self, group: &JoinGroup, mut children: isize) -> isize {
        let fiber = self.fiber();
        while children > 0
            && fiber.can_nest()
            && let Some(job) = self.pop_if(|job| ptr::eq(job.group, group))
        {
            if !job.get().counter().is_null() || fiber.is_observed.get() {
                self.run_child(job, |has_ended| children -= isize::from(has_ended));
                continue;
            }
            let (run, job) = (job.get().run, job.into_raw());
            // SAFETY: the job is ours.
            unsafe {
                match run(job, self) {
                    Some(park) => group.park_child(park, job, self),
                    None => children -= 1,
                }
            }
        }
        children
    }

    #[inline(never)]
    fn help(&self, group: &JoinGroup, mut left: isize, site: Option<Site>) -> Option<isize> {
        self.attach();
        let (latch, is_ours) = (&group.latch, |job: &Job| job.descends_from(group));
        // W5.
        let may_suspend = !self.is_sealed() && !std::thread::panicking();
        let is_over = |left| latch.is_paid(left) || may_suspend && latch.has_waited();
        loop {
            // Even then, what is next in the queue costs no switch.
            let mut job =
                self.pop_if(|job| ptr::eq(job.group, group) || !latch.has_waited() && is_ours(job));
            if job.is_none() {
                let has_post = || self.shared().inboxes.iter().any(SharedList::has_any);
                let had_post = has_post();
                job = self.take_posted_descendant(group);
                for _ in 0..if job.is_none() { POLLS_BEFORE_STEALING } else { 0 } {
                    if is_over(left) {
                        return (!latch.is_paid(left)).then_some(left);
                    } else if has_post() != had_post {
                        break;
                    }
                    spin_loop();
                }
            }
            let job = job
                .or_else(|| self.take_posted_descendant(group))
                .or_else(|| self.dig_out(is_ours));
            let wait =
                || self.await_descendant(group, std::mem::take(&mut left), may_suspend, site);
            match job.map(Work::Job).or_else(wait) {
                Some(Work::Job(job)) => self.with_room(|| self.execute(job, || true)),
                Some(Work::HiddenJob(frame, place)) => self.with_room(|| frame.rescue(self, place)),
                _ => {}
            }
        }
    }

    /// Keeps the thread until another worker has a descendant to take, or the latch has news.
    fn await_descendant(
        &self,
        group: &JoinGroup,
        left: isize,
        may_suspend: bool,
        site: Option<Site>,
    ) -> Option<Work> {
        let (fiber, latch) = (self.fiber(), &group.latch);
        if !latch.prepare_to_park(left) {
            return None;
        }
        let (mut found, mut misled_by, mut is_misled, mut looked_at) =
            (None, 0, false, LOOK_PERIOD / 2);
        let look = |waited| {
            let is_thorough = waited >= looked_at + LOOK_PERIOD / 2;
            if is_thorough {
                (looked_at, misled_by, is_misled) = (waited, 0, false);
            }
            if found.is_none() && !std::thread::panicking() {
                let mut steal = || self.steal_descendant(group, is_thorough, &mut misled_by);
                let job = (self.take_posted_descendant(group))
                    .or_else(|| if is_thorough { steal() } else { self.among_a_few(steal) })
                    .or_else(|| {
                        (!is_misled).then(|| self.steal_posted_descendant(group, &mut is_misled))?
                    });
                let hidden = || {
                    is_thorough.then(|| self.rescue_graph_job(|frame| frame.is_within(group)))?
                };
                found = job
                    .map(Work::Job)
                    .or_else(|| hidden().map(|(frame, place)| Work::HiddenJob(frame, place)));
            }
            if found.is_some() || may_suspend && latch.has_waited() {
                // SAFETY: this is its waiter.
                unsafe { latch.wake_early() };
            }
        };
        let wait = Wait::new(fiber, Awaited::Children, site, WaitOn::Latch(latch));
        self.tell(|| Self::suspended(fiber, &wait));
        // SAFETY: the wake comes from the latch's last count, or from whoever withdraws the waiter.
        unsafe { self.block(fiber, &wait, look) };
        self.tell(|| Event::Resumed { fiber: fiber.id(), job: fiber.run.get() });
        found
    }
}
