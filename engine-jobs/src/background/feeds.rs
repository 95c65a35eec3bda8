//! Whose turn it is: on a background thread, and on the main thread.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backlog::{RANKS, Urgency};
use super::service::{Background, LONGEST_NEGLECT};
use crate::base::atomic::Relaxed;
use crate::base::threading::now;
use crate::worker::{Feed, ReadyList, Turn, Woken, Worker};

/// Every so many turns go to each lower priority in turn, which the rest may be polling for. One may
/// never yield, so work that a frame waits for makes that exception far less often.
const TURNS_PER_EXCEPTION: u32 = 32;
const URGENT_TURNS_PER_EXCEPTION: u32 = 1024;
/// While a frame needs its CPU, a thread looks this often for it to end.
const PAUSE: Duration = Duration::from_micros(400);
/// If frames leave no gap for this long, it stops pausing, and the kernel gives it its share.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// The feed of one background thread.
pub(crate) struct ThreadFeed {
    service: Arc<Background>,
    /// Its woken fibers, by rank.
    ready: [ReadyList; RANKS],
    turns: Cell<u32>,
    promotions_seen: Cell<u64>,
    /// Since when frames have left no gap, and the last call that it saw.
    frames_since: Cell<(Option<Instant>, u64)>,
    paused_until: Cell<Option<Instant>>,
}

impl ThreadFeed {
    pub fn new(service: Arc<Background>) -> Self {
        let (ready, turns, promotions_seen, frames_since, paused_until) = Default::default();
        Self { service, ready, turns, promotions_seen, frames_since, paused_until }
    }

    /// Bit `r` says that there is work of rank `r`.
    fn ranks(&self) -> usize {
        let ready = (0..RANKS).filter(|&rank| !self.ready[rank].is_empty()).map(|rank| 1 << rank);
        ready.sum::<usize>() | self.service.threads.startable()
    }

    fn put_by_rank(&self, woken: Woken) {
        self.ready[woken.fiber().top().local().map_or(0, Urgency::rank)].push(woken);
    }

    /// The kernel would now and then give this thread a whole time slice in the middle of a frame.
    fn should_pause(&self) -> bool {
        let (frames, (since, last_call)) = (&self.service.frames, self.frames_since.get());
        let (call, is_in_call) = (frames.calls.number(), frames.calls.is_in_call());
        let is_busy = is_in_call && frames.needs_this_cpu();
        // Back to back, frames leave gaps too short to be seen twice.
        let is_gap = !is_busy && (is_in_call || call == last_call);
        let since = if is_busy { since.or(Some(now())) } else { since.filter(|_| !is_gap) };
        self.frames_since.set((since, if is_in_call { u64::MAX } else { call }));
        is_busy && since.is_some_and(|since| now() - since < LONGEST_PAUSE)
    }

    fn take_rank(&self, rank: usize, can_start: bool) -> Option<Turn> {
        let resume = || {
            let woken = self.ready[rank].pop()?;
            self.service.woken_fibers.fetch_sub(1, Relaxed);
            Some(Turn::Resume(woken))
        };
        let start =
            || can_start.then(|| self.service.threads.take(rank))?.map(|job| Turn::Start(job));
        let turns = self.turns.get();
        let turn = match (turns + turns / TURNS_PER_EXCEPTION) % 2 {
            0 => resume().or_else(start),
            _ => start().or_else(resume),
        }?;
        self.service.urgent_turns.fetch_add(u64::from(rank == 0), Relaxed);
        self.turns.set(turns % (1 << 30) + 1);
        Some(turn)
    }
}

impl Feed for ThreadFeed {
    fn has_work(&self) -> bool {
        let is_paused = self.deadline().is_some();
        self.ranks() & if is_paused { 1 } else { usize::MAX } != 0
            || self.promotions_seen.get() != self.service.threads.promotions.load(Relaxed)
            || self.service.lockstep.as_ref().is_some_and(|lockstep| lockstep.is_pumped())
    }

    fn take(&self, worker: &Worker, can_start: bool) -> Option<Turn> {
        // The last turn comes first, or two priorities would get to take turns about.
        (!worker.has_ready()).then_some(())?;
        let promotions = self.service.threads.promotions.load(Relaxed);
        if self.promotions_seen.replace(promotions) != promotions {
            for list in self.ready.iter().skip(1).map(ReadyList::take) {
                std::iter::from_fn(|| list.pop()).for_each(|woken| self.put_by_rank(woken));
            }
        }
        if let Some(lockstep) = &self.service.lockstep {
            let has_work = || self.ranks() != 0 || worker.has_work_before_feed();
            lockstep.admit(|| (!worker.has_mail()).then(has_work)).then_some(())?;
        }
        let ranks = self.ranks();
        let is_paused = ranks > 1 && self.should_pause();
        self.paused_until.set(is_paused.then(|| now() + PAUSE));
        let period = if ranks & 1 == 1 { URGENT_TURNS_PER_EXCEPTION } else { TURNS_PER_EXCEPTION };
        let (turn, allowed) = (self.turns.get() + 1, if is_paused { 1 } else { RANKS });
        let is_exception = turn.is_multiple_of(period) && ranks != 0 && !is_paused;
        if is_exception {
            worker.owe_turn_after_feed();
        }
        let first = if is_exception { 1 + (turn / period / 2) as usize % (RANKS - 1) } else { 0 };
        let mut order = (first..RANKS).chain(0..first).filter(|&rank| rank < allowed);
        order.find_map(|rank| self.take_rank(rank, can_start))
    }

    fn receive(&self, woken: Woken) -> Option<Woken> {
        self.service.woken_fibers.fetch_add(1, Relaxed);
        self.put_by_rank(woken);
        None
    }

    fn deadline(&self) -> Option<Instant> {
        self.paused_until.get().filter(|&until| now() < until)
    }
}

/// The feed of the calling thread.
pub(crate) struct MainThreadFeed(pub Arc<Background>);

impl Feed for MainThreadFeed {
    fn has_work(&self) -> bool {
        self.0.main_thread.startable() != 0
    }

    fn take(&self, worker: &Worker, can_start: bool) -> Option<Turn> {
        // The call may be waiting for background work.
        self.0.release_lockstep(if worker.has_ready() { LONGEST_NEGLECT } else { Duration::ZERO });
        // Jobs that each queue the next and then yield would otherwise keep the call open for ever.
        let is_closing = worker.is_finishing() && worker.has_ready();
        let job = (can_start && !is_closing).then(|| self.0.main_thread.take_any())??;
        worker.owe_turn_after_feed();
        Some(Turn::Start(job))
    }
}
