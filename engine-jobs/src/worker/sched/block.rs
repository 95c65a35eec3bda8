//! A job that waits and keeps its thread: in a join, or where it has been sealed in.
#![allow(unsafe_code)]

use std::time::Duration;

use super::idle::{SPIN, STEAL_PERIOD};
use super::sources::Reach;
use super::worker::Worker;
use crate::base::threading::{earliest, now, spin_loop, thread};
use crate::worker::fiber::activation::Activation;
use crate::worker::fiber::control_block::{Fiber, ReadyList};
use crate::worker::fiber::wait::{Awaited, Wait};
use crate::worker::idle::mailbox::Rest;
use crate::worker::idle::pacing::Idle;
use crate::worker::idle::sleepers::WATCH_PERIOD;

/// Its sleeps grow with the time that it has waited, so a long wait costs few of them.
const SLEEP_SHARE: u32 = 16;
const LONGEST_SLEEP: Duration = Duration::from_millis(2);
/// From then on the watchdog hears whether it holds other work up.
const LONG_WAIT: Duration = Duration::from_millis(100);

impl Worker {
    /// Calls `f` so that no other job starts or resumes on this thread meanwhile, except for its own
    /// descendants: its waits block the thread. Cancellation reaches it only if it `is_cancellable`.
    #[inline]
    pub fn sealed<R>(&self, is_cancellable: bool, f: impl FnOnce() -> R) -> R {
        struct Unseal<'a>(&'a Worker, bool);
        impl Drop for Unseal<'_> {
            fn drop(&mut self) {
                self.0.state.is_sealed.set(self.1);
            }
        }
        let _unseal = Unseal(self, self.state.is_sealed.replace(true));
        self.run_as(Activation::sealed(self.fiber().top(), is_cancellable), f)
    }

    #[inline]
    pub fn is_sealed(&self) -> bool {
        self.state.is_sealed.get()
    }

    /// As a park, but no other fiber runs. It calls `look` now and then, with the time so far.
    ///
    /// # Safety
    /// `fiber` is the running one, and gets exactly one wake for this (W2).
    pub(super) unsafe fn block(
        &self,
        fiber: &Fiber,
        wait: &Wait<'_>,
        mut look: impl FnMut(Duration),
    ) {
        let (pool, others, start) = (self.pool(), ReadyList::default(), now());
        let is_woken = || {
            self.poll();
            self.fibers.take_own_wake(&others)
        };
        let spin_time = match pool.limits.idle {
            Idle::Spin => Duration::MAX,
            Idle::Adaptive => SPIN,
            Idle::Sleep => Duration::ZERO,
        };
        let mut look = |waited| {
            look(waited);
            if waited > LONG_WAIT && (!others.is_empty() || self.holds_up_work()) {
                self.note_wait();
                self.counts().holdups.bump();
            }
        };
        self.fibers.while_blocked(fiber, wait, || {
            let mut looked_at = None;
            while looked_at.is_none_or(|then| then < spin_time) {
                if is_woken() {
                    return;
                }
                let waited = now() - start;
                if looked_at.is_none_or(|then| waited >= then + STEAL_PERIOD) {
                    look(*looked_at.insert(waited));
                    pool.limits.is_oversubscribed().then(thread::yield_now);
                }
                spin_loop();
            }
            self.counts().sleeps.bump();
            self.release_held_jobs();
            pool.pins.while_asleep(self.index(), || {
                while !is_woken() {
                    let sleep = ((now() - start) / SLEEP_SHARE).clamp(WATCH_PERIOD, LONGEST_SLEEP);
                    let until = earliest(self.timers.first(), Some(now() + sleep));
                    // Nobody wakes a join when a descendant has work to share.
                    let spins = wait.awaited == Awaited::Children
                        && pool.sleepers.must_spin()
                        && now() - start < LONG_WAIT;
                    let until = if spins { Some(now() + WATCH_PERIOD) } else { until };
                    pool.sleepers.mailbox(self.index()).sleep(|| Some(Rest { until, spins }));
                    look(now() - start);
                }
            });
        });
        self.fibers.ready().put_in_front(others);
    }

    /// Whether there is work that it could start, if it were free to.
    pub(super) fn holds_up_work(&self) -> bool {
        self.sees(Reach::Own)
            || self.sees(Reach::Stolen)
            || self.pool().workers.iter().any(|other| other.victim.has_hidden())
            || self.search_frames(false, |_| true).is_some()
    }
}
