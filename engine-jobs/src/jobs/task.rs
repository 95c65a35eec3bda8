//! A child's result, kept in job storage until it is asked for.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::base::atomic::{AtomicBool, Relaxed};
use crate::base::error::{Error, ErrorKind, Result, discard};
use crate::base::list::{Linked, Links, List};
use crate::base::slots::Class;
use crate::base::spin_lock::SpinLock;
use crate::context::Cx;
use crate::sync::FiberCounter;
use crate::worker::Worker;

#[repr(C)]
struct Header {
    links: Links,
    discard: unsafe fn(NonNull<Header>, &Worker),
}

// SAFETY: `repr(C)`, with the links first.
unsafe impl Linked for Header {}

#[repr(C)]
struct Record<T> {
    header: Header,
    done: FiberCounter,
    result: UnsafeCell<Option<T>>,
}

impl<T> Record<T> {
    /// # Safety
    /// The child has ended, the record is in no list, and `worker` is of its scope's pool.
    unsafe fn free(header: NonNull<Header>, worker: &Worker) -> Option<T> {
        let record = header.cast::<Self>();
        // SAFETY: the caller's promise.
        unsafe {
            let Record { result, .. } = record.read();
            worker.slots.give(Class::of::<Self>(), record.cast());
            result.into_inner()
        }
    }
}

/// A scope's results that nobody has taken yet. It owns them, so a `Task` may be forgotten.
#[derive(Default)]
pub(super) struct TaskList {
    records: SpinLock<List<Header>>,
    was_used: AtomicBool,
}

/// Where the child leaves its result.
pub(super) struct Outbox<T>(*mut Option<T>);

// SAFETY: only the child uses it, and its parent looks after the child has ended.
unsafe impl<T: Send> Send for Outbox<T> {}

impl<T> Outbox<T> {
    pub fn put(self, result: T) {
        // SAFETY: the record is freed only after the child has ended.
        unsafe { self.0.write(Some(result)) };
    }
}

impl TaskList {
    /// # Safety
    /// The caller spawns one child, counted on the counter, that owns the outbox and ends before
    /// `discard_all` is called.
    pub unsafe fn add<'scope, T: 'scope>(
        &'scope self,
        worker: &'scope Worker,
    ) -> Result<(Task<'scope, T>, &'scope FiberCounter, Outbox<T>)> {
        let record =
            worker.slots.take(Class::of::<Record<T>>()).map(NonNull::cast).ok_or_else(|| {
                let limit = worker.pool().limits.max_jobs;
                let text = format!("has no room for a task's result; `max_jobs` is {limit}");
                worker.fiber().blame(Error::new(ErrorKind::OverBudget, text))
            })?;
        // SAFETY: `discard_all` calls it on the terms of `free`.
        let discard =
            |header, worker: &Worker| discard(unsafe { Record::<T>::free(header, worker) });
        let header = Header { links: Links::default(), discard };
        // SAFETY: the slot is ours, and stays in place until it is freed.
        unsafe {
            record.write(Record { header, done: FiberCounter::new(), result: None.into() });
            self.records.with(|records| records.push_back(record.cast()));
            self.was_used.store(true, Relaxed);
            let task = Task { record, list: self, cx: Cx::of(worker), result: PhantomData };
            Ok((task, &record.as_ref().done, Outbox(record.as_ref().result.get())))
        }
    }

    #[inline]
    pub fn was_used(&self) -> bool {
        self.was_used.load(Relaxed)
    }

    /// # Safety
    /// The children that have been added have ended, and their tasks will not be joined.
    pub unsafe fn discard_all(&self, worker: &Worker) {
        self.was_used.store(false, Relaxed);
        let mut records = self.records.with(std::mem::take);
        while let Some(header) = records.pop_front() {
            // SAFETY: the caller's promise.
            unsafe { (header.as_ref().discard)(header, worker) };
        }
    }
}

/// A child with a result, from [`Scope::spawn_task`](crate::Scope::spawn_task). If it is not
/// joined, the child still runs, and its result is dropped when the scope ends.
pub struct Task<'scope, T> {
    record: NonNull<Record<T>>,
    list: &'scope TaskList,
    cx: &'scope Cx,
    result: PhantomData<*mut T>,
}

impl<T> Task<'_, T> {
    /// Waits for the child and returns its result. Fails if this job is cancelled first, or if the
    /// child panicked; the panic itself goes on when the scope ends.
    #[track_caller]
    pub fn join(self) -> Result<T> {
        if !self.done().try_wait() {
            self.done().wait(self.cx)?;
        }
        self.take_result()
    }

    /// As [`Self::join`], for a future under this job's [`Cx::block_on`], to race or combine it.
    pub async fn join_async(self) -> Result<T> {
        self.done().wait_async().await;
        self.take_result()
    }

    fn done(&self) -> &FiberCounter {
        // SAFETY: the record is in the list until `take_result`, or the scope's end.
        unsafe { &self.record.as_ref().done }
    }

    fn take_result(self) -> Result<T> {
        // SAFETY: the child has ended, and this is the one handle.
        let result = unsafe {
            self.list.records.with(|records| records.remove(self.record.cast()));
            Record::free(self.record.cast(), &self.cx.0)
        };
        let panicked = || Error::new(ErrorKind::Panicked, "joined a task that panicked");
        result.ok_or_else(|| self.cx.fiber().blame(panicked()))
    }
}
