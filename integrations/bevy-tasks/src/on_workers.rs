//! Polling a scope's futures on the workers: each poll is a child job.
//!
//! No job is suspended for a pending future, so a scope shares its thread with nothing but its own tasks.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::future::poll_fn;
use std::ptr;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use async_task::Runnable;
use engine_jobs::{Cx, Scope};

/// Where one scope's tasks go when they are ready.
#[derive(Default)]
pub(crate) struct Ready(Mutex<Outside>);

/// Tasks that were woken from outside the scope, which may have no job left to be their parent.
#[derive(Default)]
struct Outside {
    tasks: Vec<Runnable>,
    owner: Option<Waker>,
}

thread_local! {
    /// The innermost scope whose body or task this thread is in, and the parent of its jobs.
    static INSIDE: Cell<(*const Ready, *const ())> = const { Cell::new((ptr::null(), ptr::null())) };
}

struct Restore((*const Ready, *const ()));

impl Drop for Restore {
    fn drop(&mut self) {
        INSIDE.set(self.0);
    }
}

impl Ready {
    /// Calls `body`, and returns once no task is running or has been woken from inside.
    pub fn run(&self, body: impl FnOnce()) {
        Cx::with_current(|cx| cx.scope(|parent| self.inside(parent, body)))
            .expect("the scope was opened in a job");
    }

    fn inside(&self, parent: &Scope<'_, '_>, f: impl FnOnce()) {
        let _restore = Restore(INSIDE.replace((self, ptr::from_ref(parent).cast())));
        f();
    }

    pub fn schedule(&self, task: Runnable) {
        let (inside, parent) = INSIDE.get();
        if ptr::eq(inside, self) {
            // SAFETY: `inside` is further down this stack, since jobs under `with_current` never suspend. So
            // the parent is open, and it ends before `run` gives up `self`.
            let (this, parent) = unsafe { (&*inside, &*parent.cast::<Scope<'_, '_>>()) };
            return parent.spawn(move |_| this.inside(parent, || _ = task.run()));
        }
        let owner = {
            let mut outside = self.0.lock().unwrap();
            outside.tasks.push(task);
            outside.owner.take()
        };
        owner.into_iter().for_each(Waker::wake);
    }

    /// Waits until tasks have been woken from outside, and runs them.
    pub async fn tick(self: &Arc<Self>) {
        let tasks = poll_fn(|context| {
            let mut outside = self.0.lock().unwrap();
            outside.owner = Some(context.waker().clone());
            if outside.tasks.is_empty() {
                Poll::Pending
            } else {
                Poll::Ready(std::mem::take(&mut outside.tasks))
            }
        })
        .await;
        self.run(|| tasks.into_iter().for_each(|task| self.schedule(task)));
    }
}
