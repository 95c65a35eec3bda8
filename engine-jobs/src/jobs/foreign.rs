//! Runs the tasks of a C library on the workers.
//!
//! Many libraries take two callbacks: one queues a task and returns a handle, and the other waits
//! for that task. Implement them with [`enqueue`] and [`finish`], and call the library inside
//! [`Cx::host_foreign`]. A wait then suspends the job, with the library's frames on its stack.
//!
//! ```
//! use std::ffi::c_void;
//! use engine_jobs::{JobSystem, foreign};
//!
//! type Task = unsafe extern "C" fn(data: *mut c_void);
//!
//! unsafe extern "C" fn enqueue_task(task: Task, data: *mut c_void) -> *mut c_void {
//!     // SAFETY: the library lets any thread run a task, and keeps `data` until it is finished.
//!     unsafe { foreign::enqueue(move |_| task(data)) }
//! }
//!
//! unsafe extern "C" fn finish_task(handle: *mut c_void) {
//!     // SAFETY: the library passes back what `enqueue_task` returned, within the same call.
//!     unsafe { foreign::finish(handle) }
//! }
//! # fn library_step(bodies: &mut [u32; 2]) {
//! #     unsafe extern "C" fn advance(body: *mut c_void) { unsafe { *body.cast::<u32>() += 1 } }
//! #     let tasks = bodies.each_mut().map(|b| unsafe { enqueue_task(advance, (b as *mut u32).cast()) });
//! #     tasks.into_iter().for_each(|task| unsafe { finish_task(task) });
//! # }
//!
//! let mut bodies = [1, 2];
//! JobSystem::new()?.enter(|cx| cx.host_foreign(|| library_step(&mut bodies)))?;
//! assert_eq!(bodies, [2, 3]);
//! # Ok::<(), engine_jobs::Error>(())
//! ```
//!
//! A task that spins holds its worker. If the library's tasks spin while they wait for each other,
//! tell it of no more workers than [`Cx::workers`], nor than there are cores.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::panic::Location;
use std::{mem, ptr};

use bumpalo::Bump;

use super::scope::Scope;
use crate::base::threading::Mutex;
use crate::context::Cx;
use crate::sync::FiberCounter;
use crate::worker::{Awaited, Rule};

/// The job-local through which [`enqueue`] finds the call that it is in.
struct Host {
    fiber: usize,
    scope: *const Scope<'static, 'static>,
    arena: *const Bump,
}

// SAFETY: other fibers only compare `fiber` with their own.
unsafe impl Sync for Host {}

type Work<'a> = &'a mut dyn FnMut(&Cx);

/// What a handle points to, in the host's arena.
struct Enqueued {
    done: FiberCounter,
    unstarted: Mutex<Option<Work<'static>>>,
}

// SAFETY: the caller of `enqueue` lets any thread run the work, and the lock gives it to one.
unsafe impl Sync for Enqueued {}

impl Enqueued {
    /// Returns false if another job has got there first.
    fn run(&self, cx: &Cx) -> bool {
        let work = self.unstarted.lock().take();
        work.map(|work| work(cx)).is_some()
    }
}

impl Cx {
    /// Calls `call`, within which [`enqueue`] makes children of this job, and returns its value once
    /// they have all ended. See [`foreign`](self) for an example.
    ///
    /// A C function cannot be stopped halfway, so cancellation reaches neither `call` nor its tasks.
    #[track_caller]
    pub fn host_foreign<R>(&self, call: impl FnOnce() -> R) -> R {
        let host_in = |arena: &Bump| {
            self.scope(|scope| {
                let host =
                    Host { fiber: self.fiber().id(), scope: ptr::from_ref(scope).cast(), arena };
                self.with_local(&host, |_| call())
            })
        };
        self.uncancellable(|| self.scratch(host_in))
    }
}

/// Queues `task`, and returns a handle for [`finish`]. It takes its memory from [`Cx::scratch`].
///
/// Only the job that is in [`Cx::host_foreign`] can queue. From any other job, such as a task, this
/// runs `task` at once and returns null.
///
/// # Safety
/// Whatever its type says, `task` must be fit to run on any thread, at any time until it has been
/// finished or `host_foreign` has returned. The terms of [`Cx::with_current_unchecked`] hold too.
///
/// # Panics
/// If no job is running on this thread.
pub unsafe fn enqueue(task: impl FnOnce(&Cx)) -> *mut c_void {
    let handle = Cx::peek(|cx| {
        let host = cx.local(|host: &Host| (host.fiber, host.scope, host.arena));
        let Some((_, scope, arena)) = host.filter(|&(owner, ..)| owner == cx.fiber().id()) else {
            task(cx);
            return ptr::null_mut();
        };
        // SAFETY: the local is visible only inside `host_foreign`, and this is its fiber. The arena
        // outlives the scope, which joins its children (W3).
        let (scope, arena) = unsafe { (&*scope, &*arena) };
        let mut task = Some(task);
        let work: Work<'_> = arena.alloc(move |cx: &Cx| task.take().map_or((), |task| task(cx)));
        // SAFETY: the caller keeps what the task borrows until it has run.
        let work = unsafe { mem::transmute::<Work<'_>, Work<'static>>(work) };
        let enqueued: &Enqueued =
            arena.alloc(Enqueued { done: FiberCounter::new(), unstarted: Mutex::new(Some(work)) });
        scope.spawn_counted(&enqueued.done, move |cx| _ = enqueued.run(cx));
        ptr::from_ref(enqueued).cast_mut().cast()
    });
    handle.expect("`foreign::enqueue` was called outside a job; use `Cx::host_foreign`")
}

/// Waits on the task's [`FiberCounter`], and returns only when the task has ended. Tasks may be
/// finished in any order, and a null handle is ignored.
///
/// # Safety
/// `handle` came from [`enqueue`], in a call of [`Cx::host_foreign`] that has not returned. The terms of
/// [`Cx::with_current_unchecked`] hold too.
///
/// # Panics
/// If no job is running on this thread.
pub unsafe fn finish(handle: *mut c_void) {
    // SAFETY: the host's arena still holds it, by the caller's promise.
    let Some(task) = (unsafe { handle.cast::<Enqueued>().as_ref() }) else { return };
    let finished = Cx::peek(|cx| {
        // A wait fails when no fiber is left for the task, but C has no way to hear of that.
        if task.done.wait(cx).is_err() && !cx.uncancellable(|| task.run(cx)) {
            let (done, site) = (task.done.queue(), Location::caller());
            let wait = || cx.0.wait_on(done, Rule::Zero, Awaited::ForeignTask, None, site);
            cx.uncancellable(|| while wait().is_err() {});
        }
    });
    finished.expect("`foreign::finish` was called outside a job; use `Cx::host_foreign`");
}
