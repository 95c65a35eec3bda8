//! Children that are futures: each run is one poll, and between runs they hold no stack.

use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};
use std::task::{RawWaker, RawWakerVTable, Waker};

use crate::base::atomic::{AcqRel, Acquire, AtomicPtr, AtomicUsize, Relaxed, Release};
use crate::base::event::Ready;
use crate::base::immortal::Immortals;
use crate::base::threading::scaled;
use crate::worker::fiber::control_block::Fiber;
use crate::worker::sched::job::Job;
use crate::worker::sched::pool::Pool;
use crate::worker::sched::worker::Worker;

const CELLS_CACHED: usize = scaled(256, 2);
/// Futures that keep waking each other go to the back of the line this often.
const WAKES_PER_TURN: u32 = scaled(512, 3);

/// The two states of a cell that holds no parked job.
const POLLING: *mut Job = ptr::null_mut();
const WOKEN: *mut Job = ptr::dangling_mut();

static CELLS: Immortals<TaskWaker> = Immortals::new();

/// What a future's waker points to. Whoever takes the job out must queue it (W10).
#[derive(Default)]
pub(crate) struct TaskWaker {
    parked: AtomicPtr<Job>,
    /// The address of its job's family.
    group: AtomicUsize,
}

impl TaskWaker {
    /// Makes room for `futures` at once, however many cells sit in the workers' caches.
    pub(crate) fn reserve(futures: usize, workers: usize) {
        CELLS.with_spare(futures + (workers + 1) * CELLS_CACHED, |_| ());
    }

    #[inline]
    pub(crate) fn wake(&self) {
        // Taking the job leaves the cell ready for its next poll, which saves that an instruction.
        let next = |parked: *mut Job| Some(if parked > WOKEN { POLLING } else { WOKEN });
        if let Ok(job) = self.parked.fetch_update(AcqRel, Relaxed, next)
            && job > WOKEN
        {
            // SAFETY: W10, and it is not null.
            unsafe { queue_again(NonNull::new_unchecked(job), true) };
        }
    }

    /// Wakes the futures of the family at `address`, by going through every cell there is.
    pub fn wake_family(address: usize) {
        CELLS.all().filter(|cell| cell.belongs_to(address)).for_each(Self::wake);
    }

    #[inline]
    pub fn waker(&'static self) -> Waker {
        // SAFETY: any thread may call any of the functions at any time.
        unsafe { Waker::new(ptr::from_ref(self).cast(), &VTABLE) }
    }

    /// The cell behind `waker`, if it is one of ours.
    #[inline]
    pub(crate) fn of(waker: &Waker) -> Option<&'static Self> {
        // SAFETY: only `waker` above uses this table.
        ptr::eq(waker.vtable(), &VTABLE).then(|| unsafe { &*waker.data().cast() })
    }

    pub(crate) fn belongs_to(&self, group: usize) -> bool {
        self.group.load(Relaxed) == group
    }
}

static VTABLE: RawWakerVTable =
    RawWakerVTable::new(|cell| RawWaker::new(cell, &VTABLE), wake, wake, |_| {});

unsafe fn wake(cell: *const ()) {
    // SAFETY: it is a cell, and those live for ever.
    unsafe { &*cell.cast::<TaskWaker>() }.wake();
}

/// The start of a future's storage.
#[repr(C)]
pub(crate) struct TaskHeader {
    pub job: Job,
    pub cell: &'static TaskWaker,
}

impl TaskHeader {
    /// # Safety
    /// `job` is one of these, which the caller has just polled and found pending.
    pub(crate) unsafe fn park(job: NonNull<Job>) {
        // SAFETY: the caller's promise.
        unsafe {
            let parked = &job.cast::<Self>().as_ref().cell.parked;
            if parked.compare_exchange(POLLING, job.as_ptr(), Release, Relaxed).is_err() {
                parked.swap(POLLING, Acquire);
                queue_again(job, false);
            }
        }
    }
}

/// # Safety
/// The caller has the job to itself (W10).
unsafe fn queue_again(job: NonNull<Job>, may_go_next: bool) {
    // SAFETY: an unfinished job keeps its family, and so the pool, alive (W3).
    unsafe {
        let (pool, is_background) = job.as_ref().origin();
        pool.as_ref().tell_ready(Ready::Child(job.addr().get()));
        if let Some(worker) = Worker::current().as_ref().filter(|worker| worker.pool_pointer() == pool)
            && may_go_next
            && !is_background
            // It would bury a child that a panicking job has yet to take back (W5).
            && !std::thread::panicking()
            && worker.cells.count_wake()
        {
            worker.queue().push(job);
            return worker.share(worker.queue());
        }
        Pool::kept_alive(pool, |pool| {
            pool.woken_futures[usize::from(is_background)].push(job);
            if is_background {
                pool.sleepers.wake_one_for_background()
            } else {
                pool.sleepers.wake_one(0)
            }
        });
    }
}

/// One worker's spare cells.
pub(crate) struct CellCache {
    spare: RefCell<Vec<&'static TaskWaker>>,
    wakes: Cell<u32>,
}

impl CellCache {
    pub fn new() -> Self {
        let cache =
            Self { spare: RefCell::new(Vec::with_capacity(CELLS_CACHED)), wakes: Cell::new(0) };
        Self::refill(&mut cache.spare.borrow_mut());
        cache
    }

    #[cold]
    fn refill(spare: &mut Vec<&'static TaskWaker>) {
        CELLS.with_spare(CELLS_CACHED / 2, |stock| {
            spare.extend(stock.drain(stock.len() - CELLS_CACHED / 2..))
        });
    }

    fn count_wake(&self) -> bool {
        self.wakes.set(self.wakes.get().wrapping_add(1));
        !self.wakes.get().is_multiple_of(WAKES_PER_TURN)
    }
}

impl Drop for CellCache {
    fn drop(&mut self) {
        CELLS.give(self.spare.take());
    }
}

impl Fiber {
    #[inline]
    pub fn take_cell(&self, group: usize) -> &'static TaskWaker {
        let mut spare = self.worker().cells.spare.borrow_mut();
        if spare.is_empty() {
            CellCache::refill(&mut spare);
        }
        let cell = spare.pop().expect("it was refilled");
        cell.group.store(group, Relaxed);
        cell.parked.store(POLLING, Relaxed);
        cell
    }

    #[inline]
    pub fn give_cell(&self, cell: &'static TaskWaker) {
        let mut spare = self.worker().cells.spare.borrow_mut();
        if spare.len() == CELLS_CACHED {
            CELLS.give(spare.drain(CELLS_CACHED / 2..));
        }
        spare.push(cell);
    }
}
