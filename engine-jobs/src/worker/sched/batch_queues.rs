//! Numbered pieces of planned work, each posted to the worker that should run it.
//!
//! A lower ticket is more urgent. What a ticket means is the business of the board's client.

use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::pool::Pool;
use super::worker::Worker;
use crate::base::atomic::{
    Acquire, AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Relaxed, Release,
};
use crate::base::bit_set::AtomicBitSet;
use crate::base::threading::{Mutex, scaled};
use crate::worker::fiber::control_block::Fiber;
use crate::worker::fiber::latch::Latch;

/// Level `n` holds `SMALLEST << 2 * n` tickets.
const SMALLEST: usize = scaled(256, 4);
const LEVELS: usize = 13;

/// Where a ticket is posted: a worker, and whether others may take it from there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Placement {
    pub worker: u16,
    pub tied: bool,
}

pub(crate) trait FrameRunner: Sync {
    /// Stays above zero for as long as any ticket is posted or yet to be posted.
    fn latch(&self) -> &Latch;
    /// Runs `ticket`, and maybe more. Returns how far to count the latch down.
    fn serve(&self, fiber: &Fiber, ticket: usize) -> usize;
    /// Looks for work that is ready although no ticket shows it, and returns where it is.
    fn search(&self, worker: &Worker) -> Option<usize>;
    /// Runs such work. Returns how far to count the latch down.
    fn rescue(&self, fiber: &Fiber, place: usize) -> usize;
}

type ClientRef = &'static dyn FrameRunner;

/// A count on the client's latch, which keeps the client alive (W6).
pub(crate) struct FrameRef(NonNull<dyn FrameRunner>);

impl FrameRef {
    pub fn client(&self) -> &dyn FrameRunner {
        // SAFETY: W6.
        unsafe { self.0.as_ref() }
    }

    pub fn release(self, more: usize) {
        let latch = ptr::from_ref(self.client().latch());
        // SAFETY: W6; the client is not touched again.
        unsafe { Latch::count_down(latch, 1 + more) };
    }
}

pub(crate) struct WorkerBatches {
    pub tied: AtomicBitSet,
    pub shared: AtomicBitSet,
}

pub(crate) struct SizeClass {
    pub desks: Box<[WorkerBatches]>,
    /// Long work that a worker has turned down in order to stay free.
    pub declined: AtomicBitSet,
}

#[derive(Default)]
struct ActiveFrame {
    /// Published by the tickets, and by `hiding`.
    client: AtomicPtr<ClientRef>,
    /// Held to reach the client without a ticket, and to remove it.
    lock: Mutex<()>,
    /// A number unique to the client if it may hide work, and zero otherwise.
    hiding: AtomicU64,
    serial: AtomicU64,
}

pub(crate) struct BatchQueues {
    workers: usize,
    /// A level is never freed or resized, so workers can poll without a lock.
    levels: [OnceLock<SizeClass>; LEVELS],
    level: AtomicUsize,
    /// Set by a client that wants idle workers to search at once.
    urgent: AtomicBool,
    /// For how many microseconds the client may have no work for a worker that it needs again.
    longest_gap: AtomicU32,
    tenancy: CachePadded<ActiveFrame>,
}

impl BatchQueues {
    pub(crate) fn new(workers: usize) -> Self {
        let (levels, level, urgent, longest_gap, tenancy) = Default::default();
        let board = Self { workers, levels, level, urgent, longest_gap, tenancy };
        board.make_room(0);
        board
    }

    fn make_room(&self, tickets: usize) {
        let level = tickets.div_ceil(SMALLEST).next_power_of_two().ilog2().div_ceil(2) as usize;
        let set = || AtomicBitSet::new(SMALLEST << (2 * level));
        let desks =
            || (0..self.workers).map(|_| WorkerBatches { tied: set(), shared: set() }).collect();
        self.levels[level].get_or_init(|| SizeClass { desks: desks(), declined: set() });
        if self.level.load(Relaxed) != level {
            self.level.store(level, Release);
        }
    }

    #[inline]
    pub(crate) fn desks(&self) -> &[WorkerBatches] {
        &self.level().desks
    }

    #[inline]
    pub(crate) fn level(&self) -> &SizeClass {
        self.levels[self.level.load(Acquire)].get().expect("a level is made before it is chosen")
    }

    /// Makes `client` the board's client, calls `start` and `watch`, and waits for the client's
    /// latch, on which the caller holds one count and as many more as `start` returns.
    ///
    /// # Safety
    /// The board has no other client, and nothing here unwinds.
    pub unsafe fn host(
        &self,
        fiber: &Fiber,
        client: &dyn FrameRunner,
        tickets: usize,
        hides_work: bool,
        start: impl FnOnce() -> usize,
        watch: impl FnOnce(),
    ) {
        self.make_room(tickets);
        let tenancy = &*self.tenancy;
        tenancy.client.store((&raw const client).cast_mut().cast(), Relaxed);
        if hides_work {
            tenancy.serial.store(tenancy.serial.load(Relaxed) + 1, Relaxed);
            tenancy.hiding.store(tenancy.serial.load(Relaxed), Release);
            fiber.worker().pool().sleepers.ensure_watcher();
        }
        let finished = start();
        // Waiting for the frame is no reason to keep the worker free.
        let parked_for_jobs = &fiber.worker().fibers_in_frames;
        parked_for_jobs.set(parked_for_jobs.get() - 1);
        watch();
        client.latch().wait_for_frame(fiber, 1 + finished);
        parked_for_jobs.set(parked_for_jobs.get() + 1);
        let _no_searcher = tenancy.lock.lock();
        tenancy.hiding.store(0, Relaxed);
        tenancy.client.store(ptr::null_mut(), Relaxed);
        if self.is_urgent() {
            self.urgent.store(false, Relaxed);
        }
        self.expect_gaps(0);
    }

    /// Keeps idle workers awake for `micros`, until the next client has ended.
    pub fn expect_gaps(&self, micros: u32) {
        if self.longest_gap.load(Relaxed) != micros {
            self.longest_gap.store(micros, Relaxed);
        }
    }

    pub(crate) fn longest_gap(&self) -> Duration {
        Duration::from_micros(self.longest_gap.load(Relaxed).into())
    }

    pub(crate) fn hiding(&self) -> Option<u64> {
        Some(self.tenancy.hiding.load(Acquire)).filter(|&serial| serial != 0)
    }

    pub fn set_urgent(&self) {
        self.urgent.store(true, Relaxed);
    }

    pub(crate) fn is_urgent(&self) -> bool {
        self.urgent.load(Relaxed)
    }

    /// A hold on the client, if it hides work and has not finished.
    pub(crate) fn try_hold(&self) -> Option<FrameRef> {
        let _not_removed = self.tenancy.lock.lock();
        // It may be a later client than the one that the caller saw hiding work.
        self.hiding()?;
        // SAFETY: `host` takes the lock before it lets the client go.
        let client = *unsafe { self.tenancy.client.load(Relaxed).as_ref()? };
        client.latch().try_add().then(|| FrameRef(client.into()))
    }

    /// The most urgent ticket that anyone may take, and whose it is.
    pub(crate) fn first_shared(&self) -> Option<(usize, usize)> {
        let desks = self.desks().iter().enumerate();
        desks.filter_map(|(worker, desk)| Some((desk.shared.first()?, worker))).min()
    }
}

impl Pool {
    pub fn post(&self, placement: Placement, ticket: usize) {
        let worker = usize::from(placement.worker);
        let desk = &self.board.desks()[worker];
        if placement.tied {
            desk.tied.insert(ticket);
            self.sleepers.wake(worker);
        } else {
            desk.shared.insert(ticket);
            self.sleepers.wake_one(worker);
        }
    }
}

impl Fiber {
    /// Serves a ticket that this worker has claimed.
    pub(crate) fn serve(&self, ticket: usize) {
        // SAFETY: W6: the claimed ticket keeps the latch above zero.
        let client = unsafe { *self.worker().pool().board.tenancy.client.load(Relaxed) };
        client.latch().add();
        let hold = FrameRef(client.into());
        let finished = hold.client().serve(self, ticket);
        hold.release(finished);
    }
}
