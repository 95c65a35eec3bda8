//! The one way to park a future and wake it. Scopes, groups, graphs, `block_on` and background jobs
//! differ only in what they do to have it polled again.
#![allow(unsafe_code)]

use std::alloc;
use std::cell::Cell;
use std::mem::{ManuallyDrop, MaybeUninit, offset_of};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::{RawWaker, RawWakerVTable, Waker};

use crate::base::atomic::{AcqRel, Acquire, AtomicBool, AtomicUsize, Relaxed};
use crate::base::event::Ready;
use crate::base::list::{Linked, Links, List};
use crate::base::slots::{Class, SLOT_BYTES, SlotPool};
use crate::base::spin_lock::SpinLock;
use crate::base::threading::scaled;
use crate::worker::sched::batch_queues::Placement;
use crate::worker::sched::job::JobRef;
use crate::worker::sched::pool::Pool;
use crate::worker::sched::worker::Worker;

/// A task's state is a count of its owner and its wakers, times `ONE`, and at most one of these flags.
/// Whoever clears `PARKED` must schedule it (W10).
const PARKED: usize = 1;
/// It was woken while it was not parked, so it must be polled again.
const WOKEN: usize = 2;
const ONE: usize = 4;

const SHARDS: usize = scaled(8, 1);

/// What a task carries.
pub(crate) trait Schedule {
    /// Sees that the future is polled again. It may be called on any thread, and must not unwind.
    ///
    /// # Safety
    /// `this` is in a task that has just left the parked state.
    unsafe fn schedule(this: NonNull<Self>, wake: Wake);
}

pub(crate) struct Wake {
    pool: *const Pool,
    last_worker: u16,
    /// It woke itself, to let others go first.
    pub has_yielded: bool,
}

impl Wake {
    /// Has a worker run `job`: the one that polled it last, if it `is_tied`.
    ///
    /// # Safety
    /// The task's set was made for a pool, and its owner waits for the job.
    #[inline]
    pub unsafe fn queue(self, job: JobRef, is_tied: bool, what: Ready) {
        let place = Placement { worker: self.last_worker, tied: is_tied };
        // SAFETY: the caller's promise.
        unsafe {
            (*self.pool).tell_ready(what);
            Pool::queue_woken(self.pool, job, place, self.has_yielded);
        }
    }
}

/// What a waker points to. It outlives its future for as long as there are wakers.
#[repr(C)]
struct Header {
    links: Links,
    state: AtomicUsize,
    schedule: unsafe fn(NonNull<Header>, Wake),
    set: *const TaskSet,
    /// Null if it is on the heap. Once its owner is gone, it holds a count on this `Arc`.
    slots: *const SlotPool,
    class: Class,
    /// Where in its set it is listed, from its first park on.
    shard: Cell<Option<u8>>,
    last_worker: Cell<u16>,
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for Header {}

impl Header {
    /// # Safety
    /// The caller holds a count, and gives up `dropped` of them: none or `ONE`.
    #[inline]
    unsafe fn wake(this: NonNull<Self>, dropped: usize) {
        let next = |state| {
            Some(if state & PARKED != 0 { state - PARKED } else { state | WOKEN } - dropped)
        };
        // SAFETY: the caller's promise. A parked task has an owner, which waits for this.
        unsafe {
            let (Ok(state) | Err(state)) = this.as_ref().state.try_update(AcqRel, Relaxed, next);
            if state & PARKED != 0 {
                Self::schedule(this, false);
            } else if state & !WOKEN == dropped {
                Self::free_orphan(this);
            }
        }
    }

    #[inline]
    unsafe fn schedule(this: NonNull<Self>, has_yielded: bool) {
        // SAFETY: W10: the task is ours, and its set outlives it.
        unsafe {
            let Self { schedule, set, ref last_worker, .. } = *this.as_ptr();
            let pool = set.as_ref().map_or(ptr::null(), |set| set.pool);
            schedule(this, Wake { pool, last_worker: last_worker.get(), has_yielded });
        }
    }

    /// # Safety
    /// The caller gives up a count. If it is the last, the owner has made the task an orphan.
    unsafe fn release(this: NonNull<Self>) {
        // SAFETY: the caller's promise.
        unsafe {
            if this.as_ref().state.fetch_sub(ONE, AcqRel) & !WOKEN == ONE {
                Self::free_orphan(this);
            }
        }
    }

    #[cold]
    unsafe fn free_orphan(this: NonNull<Self>) {
        // SAFETY: nobody else has it, and its memory came from here.
        unsafe {
            let Self { slots, class, .. } = *this.as_ptr();
            this.drop_in_place();
            match slots.is_null() {
                true => alloc::dealloc(this.as_ptr().cast(), class.layout()),
                false => Arc::from_raw(slots).give(class, this.cast()),
            }
        }
    }
}

// SAFETY: each function is given a header on which its waker holds a count.
static VTABLE: RawWakerVTable = unsafe {
    RawWakerVTable::new(
        |task| {
            (*task.cast::<Header>()).state.fetch_add(ONE, Relaxed);
            RawWaker::new(task, &VTABLE)
        },
        |task| Header::wake(NonNull::new_unchecked(task.cast_mut().cast()), ONE),
        |task| Header::wake(NonNull::new_unchecked(task.cast_mut().cast()), 0),
        |task| Header::release(NonNull::new_unchecked(task.cast_mut().cast())),
    )
};

#[inline]
pub(super) fn is_ours(waker: &Waker) -> bool {
    let of_worker = |worker: &Worker| Some(ptr::eq(waker.vtable(), worker.code.waker));
    ptr::eq(waker.vtable(), &VTABLE) || Worker::with_current(of_worker) == Some(true)
}

impl Worker {
    pub(in crate::worker) const WAKER: &RawWakerVTable = &VTABLE;
}

#[repr(C)]
struct Block<P> {
    header: Header,
    payload: P,
}

/// A pointer to a task that has not been finished. Its *owner* is whoever is polling the future.
pub(crate) struct Task<P>(NonNull<Block<P>>);

// SAFETY: a task passes from one owner to the next as its payload would.
unsafe impl<P: Send> Send for Task<P> {}

impl<P> Copy for Task<P> {}

impl<P> Clone for Task<P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Schedule> Task<P> {
    /// The class of job storage that it needs.
    pub const CLASS: Class = Class::of::<Block<P>>();

    /// # Safety
    /// `block` is of `class` and comes from `slots`, or else the heap. `set` is null or outlives the
    /// task, and `slots` is in an `Arc` that does.
    #[inline]
    pub unsafe fn at(
        (block, class, slots): (NonNull<u8>, Class, *const SlotPool),
        set: *const TaskSet,
        payload: P,
    ) -> Self {
        // SAFETY: it is called with this task's header.
        let schedule = |header: NonNull<Header>, wake| unsafe {
            P::schedule(Self(header.cast()).payload(), wake);
        };
        let ((links, shard, last_worker), state) = (Default::default(), AtomicUsize::new(ONE));
        let header = Header { links, state, schedule, set, slots, class, shard, last_worker };
        // SAFETY: the caller's promise.
        unsafe { block.cast().write(Block { header, payload }) };
        Self(block.cast())
    }

    /// A task whose payload is small. With no worker, or none left for wakers, it is on the heap.
    ///
    /// # Safety
    /// `set` is null or outlives the task, and so does the worker's pool.
    pub unsafe fn new(worker: Option<&Worker>, set: *const TaskSet, payload: P) -> Self {
        const { assert!(size_of::<Block<P>>() <= SLOT_BYTES) };
        let (class, layout) = (Class::WAKER, Class::WAKER.layout());
        let slot = |worker: &Worker| {
            Some((worker.slots.take(class)?, class, Arc::as_ptr(worker.slots.pool())))
        };
        // SAFETY: the caller's promise, and a slot is not empty.
        unsafe {
            let heap = || {
                let block = NonNull::new(alloc::alloc(layout));
                (block.unwrap_or_else(|| alloc::handle_alloc_error(layout)), class, ptr::null())
            };
            Self::at(worker.and_then(slot).unwrap_or_else(heap), set, payload)
        }
    }
}

impl<P> Task<P> {
    /// # Safety
    /// `payload` is a task's.
    #[inline]
    pub unsafe fn of(payload: NonNull<P>) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { payload.byte_sub(offset_of!(Block<P>, payload)) }.cast())
    }

    #[inline]
    pub fn payload(self) -> NonNull<P> {
        // SAFETY: it is a field.
        unsafe { self.0.byte_add(offset_of!(Block<P>, payload)) }.cast()
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: it has not been finished.
        unsafe { self.0.cast().as_ref() }
    }

    /// A waker that borrows the owner's count.
    #[inline]
    pub fn waker(self, worker: Option<&Worker>) -> ManuallyDrop<Waker> {
        let vtable = worker.map_or(&VTABLE, |worker| worker.code.waker);
        // SAFETY: any thread may call any of the functions.
        ManuallyDrop::new(unsafe { Waker::new(self.0.as_ptr().cast(), vtable) })
    }

    /// If so, the owner drops the future rather than poll it.
    #[inline]
    pub fn is_abandoned(self) -> bool {
        // SAFETY: the promise made to `at`.
        unsafe { self.header().set.as_ref() }.is_some_and(|set| set.is_abandoned.load(Relaxed))
    }

    /// For an owner that drops the future before its end.
    pub fn note_dropped(self) {
        // SAFETY: the promise made to `at`.
        unsafe { self.header().set.as_ref() }
            .inspect(|set| set.has_dropped_any.store(true, Relaxed));
    }

    /// Has the task scheduled when it is woken, or at once if it has been, which gives true.
    ///
    /// # Safety
    /// The caller is the owner, has found the future pending, and stops being the owner.
    #[inline]
    pub unsafe fn park(self, worker: &Worker) -> bool {
        let (this, header) = (self.0.cast::<Header>(), self.header());
        header.last_worker.set(worker.index() as u16);
        // SAFETY: the caller's promise; `finish` takes it out of the set.
        unsafe {
            if let (Some(set), None) = (header.set.as_ref(), header.shard.get()) {
                header.shard.set(Some((worker.index() % SHARDS) as u8));
                set.shards[worker.index() % SHARDS].0.with(|pending| pending.push_back(this));
                if self.is_abandoned() {
                    Header::wake(this, 0);
                }
            }
            let next =
                |state| Some(if state & WOKEN != 0 { state - WOKEN } else { state | PARKED });
            let state = header.state.try_update(AcqRel, Relaxed, next);
            let has_yielded = state.is_ok_and(|state| state & WOKEN != 0);
            if has_yielded {
                Header::schedule(this, true);
            }
            has_yielded
        }
    }

    /// Drops the payload, and frees the task as soon as it has no waker.
    ///
    /// # Safety
    /// The caller is the owner, and the task is not used again. `worker` is of the pool that has its
    /// memory, if one does.
    #[inline]
    pub unsafe fn finish(self, worker: Option<&Worker>) {
        /// Also if the payload's destructor panics.
        struct Free<'a>(NonNull<Header>, Option<&'a Worker>);
        impl Drop for Free<'_> {
            #[inline]
            fn drop(&mut self) {
                // SAFETY: the promise made to `finish`.
                unsafe {
                    let Header { set, slots, class, ref shard, ref state, .. } = *self.0.as_ptr();
                    if let Some(shard) = shard.get() {
                        (*set).shards[usize::from(shard)].0.with(|pending| pending.remove(self.0));
                    }
                    match self.1.filter(|_| !slots.is_null()) {
                        Some(worker) if state.load(Acquire) & !WOKEN == ONE => {
                            self.0.drop_in_place();
                            worker.slots.give(class, self.0.cast());
                        }
                        _ => {
                            (!slots.is_null()).then(|| Arc::increment_strong_count(slots));
                            Header::release(self.0);
                        }
                    }
                }
            }
        }
        let _free = Free(self.0.cast(), worker);
        // SAFETY: the caller's promise.
        unsafe { self.payload().drop_in_place() };
    }
}

/// Finishes a task when it is dropped, so also when its future panics.
pub(crate) struct Finish<'a, P>(Task<P>, &'a Worker);

impl<'a, P> Finish<'a, P> {
    /// # Safety
    /// As for [`Task::finish`], from when this is dropped.
    #[inline]
    pub unsafe fn new(task: Task<P>, worker: &'a Worker) -> Self {
        Self(task, worker)
    }
}

impl<P> Drop for Finish<'_, P> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.finish(Some(self.1)) };
    }
}

/// The gap keeps the workers out of each other's cache lines.
struct Shard(SpinLock<List<Header>>, #[allow(dead_code)] MaybeUninit<[u8; 40]>);

/// The futures that one scope, frame or queue answers for. Only those that have been pending are listed.
pub(crate) struct TaskSet {
    pool: *const Pool,
    is_abandoned: AtomicBool,
    has_dropped_any: AtomicBool,
    shards: [Shard; SHARDS],
}

// SAFETY: the pool is `Sync`.
unsafe impl Send for TaskSet {}
// SAFETY: as above.
unsafe impl Sync for TaskSet {}

impl TaskSet {
    /// With a pool, its tasks may use [`Wake::queue`].
    pub fn new(pool: Option<&Arc<Pool>>) -> Self {
        let shards = std::array::from_fn(|_| Shard(SpinLock::default(), MaybeUninit::uninit()));
        Self {
            pool: pool.map_or(ptr::null(), Arc::as_ptr),
            is_abandoned: false.into(),
            has_dropped_any: false.into(),
            shards,
        }
    }

    /// Ask once they have all ended.
    pub fn has_dropped_any(&self) -> bool {
        self.has_dropped_any.load(Relaxed)
    }

    /// Has each of its futures dropped instead of polled, from now on.
    pub fn abandon(&self) {
        // The locks and the wakes publish it.
        self.is_abandoned.store(true, Relaxed);
        for Shard(pending, _) in &self.shards {
            // SAFETY: a listed task has an owner, which needs the lock to give up its count.
            pending
                .with(|pending| pending.iter().for_each(|task| unsafe { Header::wake(task, 0) }));
        }
    }
}
