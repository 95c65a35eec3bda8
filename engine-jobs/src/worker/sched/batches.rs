//! Which ticket a worker takes next, and when it would rather take none.

use std::time::{Duration, Instant};

use super::batch_queues::{Placement, WorkerBatches};
use super::worker::Worker;
use crate::base::bit_set::AtomicBitSet;
use crate::base::threading;
use crate::worker::fiber::control_block::Fiber;

/// A fiber cannot move, and neither can a tied job. So a worker that expects either to need it soon
/// leaves long tickets to the others, for a while.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeepFree {
    until: Option<Instant>,
    /// What it was kept free for. Once that has kept it waiting in vain, it does not again.
    reason: Option<(u64, u64)>,
}

impl Worker {
    #[inline]
    fn desk(&self) -> &WorkerBatches {
        &self.pool().board.desks()[self.index()]
    }

    /// Whether jobs of the frame are suspended here, on other fibers than `running`.
    pub fn has_suspended_jobs(&self, running: &Fiber) -> bool {
        self.fibers_in_frames.get() > usize::from(!running.top.get().is_null())
    }

    /// Passes a claimed ticket to the other workers, unless this one has already waited `patience`
    /// since its last fiber resumed. Returns whether it did.
    pub fn decline(&self, ticket: usize, patience: Duration) -> bool {
        let pool = self.pool();
        let reason = Some((pool.call_number(), self.shared().counts.switches.get()));
        if self.reserve.get().reason != reason {
            self.reserve.set(KeepFree { until: Some(threading::now() + patience), reason });
        }
        let declines = self.kept_free_until().is_some();
        if declines {
            pool.board.level().declined.insert(ticket);
            pool.sleepers.wake_one(self.index());
        }
        declines
    }

    /// What the worker was kept free for has come.
    pub fn end_reserve(&self) {
        self.reserve.take();
    }

    #[inline]
    pub fn kept_free_until(&self) -> Option<Instant> {
        let KeepFree { until, reason } = self.reserve.get();
        let now = || (self.pool().call_number(), self.shared().counts.switches.get());
        let holds = until? > threading::now() && reason == Some(now());
        if !holds {
            self.reserve.set(KeepFree { until: None, reason });
        }
        until.filter(|_| holds)
    }

    /// The sets that this worker takes from without stealing, in order.
    #[inline]
    fn own_sets(&self) -> impl Iterator<Item = &AtomicBitSet> {
        let declined = &self.pool().board.level().declined;
        let declined = self.kept_free_until().is_none().then_some(declined);
        [Some(&self.desk().tied), declined, Some(&self.desk().shared)].into_iter().flatten()
    }

    pub(crate) fn has_own_ticket(&self) -> bool {
        self.own_sets().any(|set| set.first().is_some())
    }

    fn claim(&self, set: &AtomicBitSet, ticket: usize) -> bool {
        let claimed = set.claim(ticket);
        // A claim can hide other tickets for a moment, from a worker that then falls asleep.
        if claimed && self.pool().sleepers.sleepers() > 0 && set.first().is_some() {
            self.pool().sleepers.wake_one(self.index());
        }
        claimed
    }

    pub(crate) fn take_own_ticket(&self) -> Option<usize> {
        self.own_sets().find_map(|set| {
            std::iter::from_fn(|| set.first()).find(|&ticket| self.claim(set, ticket))
        })
    }

    pub(crate) fn steal_ticket(&self, ticket: usize, owner: usize) -> bool {
        let set = &self.pool().board.desks()[owner].shared;
        // The level may have changed, and be smaller, since the ticket was seen.
        set.first() == Some(ticket) && self.claim(set, ticket)
    }

    /// The next ticket for a client that is being served, unless the worker is needed elsewhere.
    /// `kept` is a ticket for this worker that has not been posted, to spare the trip.
    pub fn next_ticket(&self, kept: Option<(Placement, usize)>) -> Option<usize> {
        let needed = self.is_needed_by_fibers() || self.has_urgent_errand();
        if let Some((placement, ticket)) = kept {
            let desk = self.desk();
            let outranked = !placement.tied
                && (desk.tied.first().is_some() || desk.shared.first().is_some_and(|t| t < ticket));
            if !needed && !outranked {
                return Some(ticket);
            }
            self.pool().post(placement, ticket);
        }
        if needed { None } else { self.take_own_ticket() }
    }
}
