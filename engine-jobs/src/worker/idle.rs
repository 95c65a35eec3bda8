//! What a worker does with nothing of its own: steal, look for hidden work, spin, then sleep.

use std::cell::Cell;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use super::beds::Sleeper;
use super::board::{Hold, Search};
use super::drive::Worker;
use super::fiber::Fiber;
use super::job::Job;
use crate::base::trace::{Event, Zone, profiler_connected};

/// How long a worker spins before it sleeps.
const SPIN: Duration = Duration::from_micros(50);
/// The gap between rounds of stealing. Each round costs the victims cache misses.
const STEAL_PERIOD: Duration = Duration::from_nanos(250);
/// Work that stays hidden between two looks, at least this far apart, is rescued.
const LOOK_PERIOD: Duration = Duration::from_micros(20);
/// Shorter gaps in the work than this are not worth a look.
const FIRST_LOOK: Duration = Duration::from_micros(3);
/// The watcher gives up after seeing nothing hidden this many times in a row.
const QUIET_LOOKS: u32 = 4;
/// With nothing else to do, a waiter polls this often, a microsecond or two, before it parks.
const LINGER_POLLS: u32 = 96;

/// What a worker saw when it last looked at the others.
pub(super) struct Lookout {
    at: Cell<Instant>,
    hidden_jobs: Box<[Cell<Option<usize>>]>,
    hiding_client: Cell<Option<u64>>,
    quiet_looks: Cell<u32>,
    ticket: Cell<Option<(usize, usize)>>,
    last_victim: Cell<usize>,
}

impl Lookout {
    pub fn new(workers: usize) -> Self {
        Self {
            at: Cell::new(Instant::now()),
            hidden_jobs: vec![Cell::new(None); workers].into(),
            hiding_client: Cell::new(None),
            quiet_looks: Cell::new(QUIET_LOOKS),
            ticket: Cell::new(None),
            last_victim: Cell::new(0),
        }
    }
}

enum Found {
    /// Something that the worker's own loop will see.
    Own,
    Job(NonNull<Job>),
    Ticket(usize),
    Hidden(Hold, usize),
}

impl Worker {
    fn has_own_work(&self) -> bool {
        self.has_mail() || self.has_ready() || self.pool().board.has_own(self.index())
    }

    /// Whether this worker should leave hidden work for something in plain sight.
    pub fn has_other_work(&self) -> bool {
        self.has_own_work() || !self.queue.is_empty()
    }

    /// Whether any job that this worker could start is in plain sight.
    pub(super) fn sees_unstarted_work(&self) -> bool {
        let pool = self.pool();
        pool.board.has_own(self.index())
            || pool.board.first_shared().is_some()
            || pool.seats.iter().any(|seat| seat.victim.has_offer())
    }

    /// Polls `done` for a moment, unless there is something better to do.
    #[inline(never)]
    pub(super) fn linger(&self, done: impl Fn() -> bool) -> bool {
        for poll in 0..LINGER_POLLS {
            if done() {
                return true;
            }
            let alone = self.pool().seats.len() == 1;
            if poll % 16 == 0 && (alone || self.is_needed_by_fibers() || self.sees_unstarted_work())
            {
                break;
            }
            std::hint::spin_loop();
        }
        false
    }

    fn count_steal<T>(&self, attempt: impl FnOnce() -> Option<T>) -> Option<T> {
        let _zone = profiler_connected().then(|| Zone::open(Event::Steal));
        attempt().inspect(|_| _ = self.seat().counts.steals.bump())
    }

    fn steal(&self) -> Option<Found> {
        let (seats, lookout) = (&self.pool().seats, &self.lookout);
        let first = lookout.last_victim.get();
        let victims = (first..seats.len()).chain(0..first);
        for victim in victims.filter(|&victim| seats[victim].victim.has_offer()) {
            if let Some(job) = self.count_steal(|| seats[victim].victim.steal()) {
                lookout.last_victim.set(victim);
                return Some(Found::Job(job));
            }
        }
        // A ticket's owner gets one round to take it, since its cache has the data.
        let seen = self.pool().board.first_shared();
        let (ticket, owner) = lookout.ticket.replace(seen).filter(|&then| Some(then) == seen)?;
        lookout.ticket.set(None);
        self.count_steal(|| self.steal_ticket(ticket, owner).then_some(Found::Ticket(ticket)))
    }

    /// Compares the hidden work with the last look's, and takes what has been left lying.
    fn look(&self, now: Instant, may_search: bool) -> Option<Found> {
        let (pool, lookout) = (self.pool(), &self.lookout);
        lookout.at.set(now);
        let quiet = !self.sees_hidden_work();
        lookout.quiet_looks.set(if quiet {
            lookout.quiet_looks.get().saturating_add(1)
        } else {
            0
        });
        for (seat, then) in pool.seats.iter().zip(&lookout.hidden_jobs) {
            let oldest = seat.victim.oldest_hidden();
            if then.replace(oldest) == oldest
                && oldest.is_some()
                && self.count_steal(|| self.queue.rescue(&seat.victim).then_some(())).is_some()
            {
                return Some(Found::Own);
            }
        }
        let client = pool.board.hiding();
        let lingering = lookout.hiding_client.replace(client) == client;
        (lingering && may_search).then(|| self.search())?
    }

    fn search(&self) -> Option<Found> {
        let pool = self.pool();
        let hold = pool.board.hiding().and_then(|_| pool.board.try_hold())?;
        match hold.client().search(self) {
            Search::Found(place) => return Some(Found::Hidden(hold, place)),
            // A plain wake would miss a worker between its own last search and its sleep.
            Search::TiedTo(worker) => pool.interrupt(worker),
            Search::Nothing => {}
        }
        hold.release(0);
        None
    }

    /// With one worker, nobody else is going to uncover the work.
    fn search_if_urgent(&self) -> Option<Found> {
        let pool = self.pool();
        (pool.seats.len() == 1 || pool.board.is_urgent()).then(|| self.search())?
    }

    /// Looks for work until it finds some, or has been idle for long enough to sleep.
    fn spin(&self) -> Option<Found> {
        let pool = self.pool();
        self.lookout.ticket.set(None);
        if let Some(found) = self.steal().or_else(|| self.search_if_urgent()) {
            return Some(found);
        }
        let start = Instant::now();
        let (mut stole_at, mut looks) = (start, 0);
        // Two looks at least: the last worker to fall asleep must have searched (W8).
        while stole_at - start < SPIN || looks < 2 {
            for _ in 0..4 {
                if self.has_own_work() {
                    return Some(Found::Own);
                }
                std::hint::spin_loop();
            }
            let now = Instant::now();
            if now - stole_at < STEAL_PERIOD {
                continue;
            }
            stole_at = now;
            let mut found = self.steal();
            if found.is_none() && now - start > FIRST_LOOK && self.look_is_due(now) {
                looks += 1;
                found = self.look(now, looks > 1);
            }
            if found.is_some() {
                return found;
            }
            if pool.oversubscribed {
                std::thread::yield_now();
            }
        }
        None
    }

    fn look_is_due(&self, now: Instant) -> bool {
        now - self.lookout.at.get() >= LOOK_PERIOD
    }

    /// Sleeps until woken, looking around now and then if on watch.
    fn sleep(&self) -> Option<Found> {
        self.seat().counts.sleeps.bump();
        loop {
            let wants_watch = self.lookout.quiet_looks.get() < QUIET_LOOKS;
            let roused =
                self.pool().beds.sleep(self.index(), self, wants_watch, self.next_deadline.get());
            if self.index() == 0 {
                self.pool().pins.make_way_for_caller();
            }
            if roused {
                return None;
            }
            if self.has_own_work() {
                return Some(Found::Own);
            }
            if let Some(found) = self.look(Instant::now(), true) {
                return Some(found);
            }
        }
    }
}

impl Sleeper for Worker {
    fn sees_work(&self) -> bool {
        // A search can be the last to leave a frame, and so wake this worker's own fiber.
        self.has_own_work() || self.sees_unstarted_work()
    }

    fn sees_hidden_work(&self) -> bool {
        let pool = self.pool();
        pool.board.hiding().is_some()
            || pool.seats.iter().any(|seat| seat.victim.oldest_hidden().is_some())
    }

    fn caller_is_inside(&self) -> bool {
        self.pool().is_in_call()
    }
}

impl Fiber {
    /// Returns after running one piece of other workers' work, or when this one has its own.
    pub(super) fn idle(&self) {
        let worker = self.worker();
        let mut slept = false;
        let found = loop {
            let spun = worker.spin();
            slept |= spun.is_none();
            if let Some(found) = spun.or_else(|| worker.sleep()) {
                break found;
            }
        };
        if slept {
            let pool = worker.pool();
            pool.beds.leave_watch(worker.index());
            if pool.board.hiding().is_some() {
                pool.beds.ensure_watcher();
            }
        }
        self.run_found(found);
    }

    /// One quick round for a worker that has ready fibers, and so never idles.
    pub(super) fn glance_for_work(&self) {
        let worker = self.worker();
        let look = || {
            let now = worker.sees_hidden_work().then(Instant::now)?;
            worker.look_is_due(now).then(|| worker.look(now, true))?
        };
        if let Some(found) = worker.steal().or_else(|| worker.search_if_urgent()).or_else(look) {
            // Rescued jobs are now in our queue, and still owed their turn.
            worker.owes_a_turn.set(matches!(found, Found::Own));
            self.run_found(found);
        }
    }

    fn run_found(&self, found: Found) {
        match found {
            Found::Own => self.worker().share(),
            // SAFETY: we stole it from a queue.
            Found::Job(job) => unsafe { self.execute(job) },
            Found::Ticket(ticket) => self.serve(ticket),
            Found::Hidden(hold, place) => {
                let finished = hold.client().rescue(self, place);
                hold.release(finished);
            }
        }
    }
}
