//! Tasks that borrow from their caller.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::{fmt, ptr, thread};

use engine_jobs::{Cx, Handle};

use crate::broadcast::BroadcastContext;
use crate::pool::{Pool, current_num_threads, in_job};
use crate::task::{Body, Task};

/// Spawns tasks that may borrow anything that lives for `'scope`.
#[repr(transparent)]
pub struct Scope<'scope>(Parent, PhantomData<fn(&'scope ()) -> &'scope ()>);

/// The same. As with [`Scope`], the order in which its tasks start is not promised.
#[derive(Debug)]
#[repr(transparent)]
pub struct ScopeFifo<'scope>(Scope<'scope>);

enum Parent {
    Job(&'static engine_jobs::Scope<'static, 'static>),
    /// A thread outside the pool, which is sent a receiver for the end of each task.
    Thread(Handle, usize, mpsc::Sender<mpsc::Receiver<thread::Result<()>>>),
}

impl<'scope> Scope<'scope> {
    /// Starts `body`, which may spawn more.
    pub fn spawn<B: FnOnce(&Scope<'scope>) + Send + 'scope>(&self, body: B) {
        // SAFETY: the scope stays in place, and `'scope` lasts, until `finish` has returned for every task.
        let body = unsafe {
            let this = &*ptr::from_ref(self);
            std::mem::transmute::<Body<'_>, Body<'static>>(Box::new(move || body(this)))
        };
        let task = Task::new(body);
        match &self.0 {
            Parent::Job(parent) => {
                task.note();
                parent.spawn(move |_| {
                    task.finish().unwrap_or_else(|payload| panic::resume_unwind(payload))
                });
            }
            Parent::Thread(pool, _, tasks) => {
                let (ended, end) = mpsc::channel();
                tasks.send(end).expect("the scope's thread waits for its tasks");
                pool.spawn(move |_| ended.send(task.finish()).expect("as above"))
                    .expect("the scope borrows its pool");
            }
        }
    }

    /// Starts `body` once for each thread's index.
    pub fn spawn_broadcast<B>(&self, body: B)
    where
        B: Fn(&Scope<'scope>, BroadcastContext<'_>) + Send + Sync + 'scope,
    {
        let threads = if let Parent::Thread(_, threads, _) = self.0 {
            threads
        } else {
            current_num_threads()
        };
        for (index, body) in std::iter::repeat_n(Arc::new(body), threads).enumerate() {
            self.spawn(move |scope| body(scope, BroadcastContext::new(index, threads)));
        }
    }

    fn open<R>(cx: &Cx, body: impl FnOnce(&Self) -> R) -> R {
        let mut scope = None;
        cx.scope(|parent| {
            // SAFETY: only the lifetimes change. It is used by `body` and the tasks, while it is open.
            let parent = unsafe { &*ptr::from_ref(parent).cast() };
            body(scope.insert(Self(Parent::Job(parent), PhantomData)))
        })
    }

    pub(crate) fn as_fifo(&self) -> &ScopeFifo<'scope> {
        // SAFETY: it is a transparent wrapper.
        unsafe { &*ptr::from_ref(self).cast() }
    }
}

impl<'scope> ScopeFifo<'scope> {
    /// As [`Scope::spawn`].
    pub fn spawn_fifo<B: FnOnce(&ScopeFifo<'scope>) + Send + 'scope>(&self, body: B) {
        self.0.spawn(|scope| body(scope.as_fifo()));
    }

    /// As [`Scope::spawn_broadcast`].
    pub fn spawn_broadcast<B>(&self, body: B)
    where
        B: Fn(&ScopeFifo<'scope>, BroadcastContext<'_>) + Send + Sync + 'scope,
    {
        self.0.spawn_broadcast(move |scope, context| body(scope.as_fifo(), context));
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl Pool {
    pub(crate) fn in_place_scope<'scope, R>(&self, body: impl FnOnce(&Scope<'scope>) -> R) -> R {
        if self.is_current() {
            return in_place_scope(body);
        }
        let (sender, tasks) = mpsc::channel();
        let scope =
            Scope(Parent::Thread(self.handle.clone(), self.settings.threads, sender), PhantomData);
        let result = panic::catch_unwind(AssertUnwindSafe(|| body(&scope)));
        // A task is listed before the one that spawned it ends.
        let ends = tasks.try_iter().map(|end| end.recv().expect("a pool runs what it has taken"));
        let ends: Vec<_> = ends.filter_map(Result::err).collect();
        result
            .and_then(|value| ends.into_iter().next().map_or(Ok(value), Err))
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

/// Calls `body` in a job, and returns its value once all the scope's tasks have ended.
pub fn scope<'scope, B: FnOnce(&Scope<'scope>) -> R + Send, R: Send>(body: B) -> R {
    in_job(|cx, _| Scope::open(cx, body))
}

/// The same, but `body` always runs on this thread.
pub fn in_place_scope<'scope, B: FnOnce(&Scope<'scope>) -> R, R>(body: B) -> R {
    let mut body = Some(body);
    let mut take = || body.take().expect("it is called once");
    Cx::with_current(|cx| Scope::open(cx, take()))
        .unwrap_or_else(|| Pool::global().in_place_scope(take()))
}

/// As [`scope`].
pub fn scope_fifo<'scope, B: FnOnce(&ScopeFifo<'scope>) -> R + Send, R: Send>(body: B) -> R {
    scope(|scope| body(scope.as_fifo()))
}

/// As [`in_place_scope`].
pub fn in_place_scope_fifo<'scope, B: FnOnce(&ScopeFifo<'scope>) -> R, R>(body: B) -> R {
    in_place_scope(|scope| body(scope.as_fifo()))
}
