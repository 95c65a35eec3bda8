//! Finding other workers' work: stealing what is offered, and rescuing what lies hidden.

use std::cell::Cell;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use super::batch_queues::FrameRef;
use super::job::Job;
use super::worker::Worker;
use crate::base::event::Event;
use crate::base::threading::{self, scaled};
use crate::worker::fiber::control_block::Fiber;
use crate::worker::idle::sleepers::Sleeper;

/// Work that stays hidden between two looks, at least this far apart, is rescued.
const LOOK_PERIOD: Duration = Duration::from_micros(20);
/// The watcher gives up after seeing nothing hidden this many times in a row.
const QUIET_LOOKS: u32 = scaled(4, 1);

/// What a worker saw when it last looked at the others.
pub(crate) struct StealState {
    at: Cell<Instant>,
    /// For each worker's two queues.
    hidden_jobs: Box<[[Cell<Option<usize>>; 2]]>,
    hiding_client: Cell<Option<u64>>,
    quiet_looks: Cell<u32>,
    /// `Sleepers::sleep_epoch` before the last search made with all the others asleep.
    pub searched_alone_at: Cell<Option<usize>>,
    ticket: Cell<Option<(usize, usize)>>,
    /// A worker that had relays to deliver. Like a ticket's owner, it gets one round.
    relays: Cell<Option<usize>>,
    last_victim: Cell<usize>,
}

impl StealState {
    pub fn new(workers: usize) -> Self {
        Self {
            at: Cell::new(threading::now()),
            hidden_jobs: vec![Default::default(); workers].into(),
            hiding_client: Cell::new(None),
            quiet_looks: Cell::new(QUIET_LOOKS),
            searched_alone_at: Cell::new(None),
            ticket: Cell::new(None),
            relays: Cell::new(None),
            last_victim: Cell::new(0),
        }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now - self.at.get() >= LOOK_PERIOD
    }

    pub fn wants_watch(&self) -> bool {
        self.quiet_looks.get() < QUIET_LOOKS
    }

    pub fn stand_down(&self) {
        self.quiet_looks.set(QUIET_LOOKS);
    }

    pub fn forget_ticket(&self) {
        self.ticket.set(None);
    }
}

pub(crate) enum Found {
    /// Something that the worker's own loop will see.
    Own,
    Job(NonNull<Job>),
    Ticket(usize),
    Hidden(FrameRef, usize),
    Background,
}

impl Worker {
    pub(crate) fn count_steal(&self, victim: usize) {
        self.shared().counts.steals.bump();
        self.tell(|| Event::Stole(victim));
    }

    pub(crate) fn steal(&self) -> Option<Found> {
        let (workers, lookout) = (&self.pool().workers, &self.lookout);
        let first = lookout.last_victim.get();
        let victims = (first..workers.len()).chain(0..first);
        for victim in victims.filter(|&victim| workers[victim].victims[0].has_offer()) {
            if let Some(job) = self.steal_job(&workers[victim], 0) {
                self.count_steal(victim);
                lookout.last_victim.set(victim);
                return Some(Found::Job(job));
            }
        }
        let has_relays = workers.iter().position(|shared| shared.relays.has_any());
        if let Some(owner) =
            lookout.relays.replace(has_relays).filter(|&then| Some(then) == has_relays)
            && let Some(relay) = workers[owner].relays.take()
        {
            // SAFETY: relays live for ever.
            unsafe { relay.as_ref() }.deliver();
            return Some(Found::Own);
        }
        // A ticket's owner gets one round to take it, since its cache has the data.
        let seen = self.pool().board.first_shared();
        let (ticket, owner) = lookout.ticket.replace(seen).filter(|&then| Some(then) == seen)?;
        lookout.forget_ticket();
        self.steal_ticket(ticket, owner).then(|| {
            self.count_steal(owner);
            Found::Ticket(ticket)
        })
    }

    /// Compares the hidden work with the last look's, and takes what has been left lying.
    pub(crate) fn look(&self, now: Instant, may_search: bool) -> Option<Found> {
        let (pool, lookout) = (self.pool(), &self.lookout);
        lookout.at.set(now);
        let quiet_looks = lookout.quiet_looks.get().saturating_add(1);
        lookout.quiet_looks.set(if self.sees_hidden_work() { 0 } else { quiet_looks });
        if !self.takes_background() {
            // It cannot rescue these, but it can offer more of its own.
            self.share(self.background_queue());
        }
        for (class, queue) in
            self.queues.iter().enumerate().take(1 + usize::from(self.takes_background()))
        {
            for (owner, (shared, then)) in pool.workers.iter().zip(&lookout.hidden_jobs).enumerate()
            {
                let (victim, oldest) =
                    (&shared.victims[class], shared.victims[class].oldest_hidden());
                if then[class].replace(oldest) == oldest
                    && oldest.is_some()
                    && queue.is_empty()
                    && queue.rescue(victim)
                {
                    self.count_steal(owner);
                    self.share(queue);
                    return Some(Found::Own);
                }
            }
        }
        let client = pool.board.hiding();
        let lingering = lookout.hiding_client.replace(client) == client;
        (lingering && may_search).then(|| self.search())?
    }

    pub(crate) fn look_if_due(&self) -> Option<Found> {
        let now = self.sees_hidden_work().then(threading::now)?;
        self.lookout.is_due(now).then(|| self.look(now, true))?
    }

    fn search(&self) -> Option<Found> {
        let board = &self.pool().board;
        let hold = board.hiding().and_then(|_| board.try_hold())?;
        match hold.client().search(self) {
            Some(place) => Some(Found::Hidden(hold, place)),
            None => {
                hold.release(0);
                None
            }
        }
    }

    pub(crate) fn search_if_urgent(&self) -> Option<Found> {
        (self.pool().workers.len() == 1 || self.pool().board.is_urgent()).then(|| self.search())?
    }

    /// With all the others asleep, nobody else is going to uncover the work (W8).
    pub(crate) fn search_if_alone(&self) -> Option<Found> {
        let pool = self.pool();
        let sleep_epoch = Some(pool.sleepers.sleep_epoch())
            .filter(|_| pool.sleepers.sleepers() + 1 >= pool.workers.len());
        // A worker that is kept free passes over long jobs, and may be let off before it sleeps.
        self.lookout
            .searched_alone_at
            .set(sleep_epoch.filter(|_| self.kept_free_until().is_none()));
        sleep_epoch.and_then(|_| self.search())
    }
}

impl Fiber {
    /// One quick round for a worker that has ready fibers, and so never idles.
    pub(crate) fn glance_for_work(&self) {
        let worker = self.worker();
        let found = worker.steal().or_else(|| worker.search_if_urgent());
        if let Some(found) = found.or_else(|| worker.look_if_due()) {
            // Rescued jobs are now in our queue, and still owed their turn.
            worker.owes_a_turn.set(matches!(found, Found::Own));
            self.run_found(found);
        }
    }

    pub(crate) fn run_found(&self, found: Found) {
        match found {
            Found::Own => {}
            // SAFETY: we stole it from a queue.
            Found::Job(job) => unsafe { self.execute(job) },
            Found::Ticket(ticket) => self.serve(ticket),
            Found::Hidden(hold, place) => {
                let finished = hold.client().rescue(self, place);
                hold.release(finished);
            }
            Found::Background => self.background_turn(),
        }
    }
}
