//! A spawned closure, which goes to whoever claims it first: its job, or a thread that yields.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::pool::is_in_job;

pub(crate) type Body<'a> = Box<dyn FnOnce() + Send + 'a>;

pub(crate) struct Task {
    /// It is locked while the body runs.
    state: Mutex<State>,
    is_waiting: AtomicBool,
}

type State = (Option<Body<'static>>, thread::Result<()>);

thread_local! {
    /// What this thread has spawned, oldest first.
    static SPAWNED: RefCell<VecDeque<Arc<Task>>> = const { RefCell::new(VecDeque::new()) };
}

impl Task {
    pub fn new(body: Body<'static>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new((Some(body), Ok(()))), is_waiting: true.into() })
    }

    /// Lets [`yield_now`] on this thread run it.
    pub fn note(self: &Arc<Self>) {
        SPAWNED.with_borrow_mut(|spawned| {
            // Sweeping only when it is full keeps the cost for each task constant.
            if spawned.len() == spawned.capacity() {
                spawned.retain(|task| task.is_waiting());
                spawned.reserve(spawned.len());
            }
            spawned.push_back(self.clone());
        });
    }

    pub fn is_waiting(&self) -> bool {
        self.is_waiting.load(Relaxed)
    }

    fn run(&self, (body, result): &mut State) -> bool {
        self.is_waiting.store(false, Relaxed);
        body.take().map(|body| *result = panic::catch_unwind(AssertUnwindSafe(body))).is_some()
    }

    /// Runs it unless another thread has its lock or has run it, and returns whether it did.
    pub fn try_run(&self) -> bool {
        self.state.try_lock().is_ok_and(|mut state| self.run(&mut state))
    }

    /// Returns once it has run, here or elsewhere.
    pub fn finish(&self) -> thread::Result<()> {
        let mut state = self.state.lock().expect("a task's panic is caught");
        self.run(&mut state);
        std::mem::replace(&mut state.1, Ok(()))
    }
}

/// What came of a yield.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Yield {
    /// It ran a task.
    Executed,
    /// There was none.
    Idle,
}

/// In a job, runs a task that this thread has spawned, if one has not started.
pub fn yield_now() -> Option<Yield> {
    let mut spawned = std::iter::from_fn(|| SPAWNED.with_borrow_mut(VecDeque::pop_back));
    is_in_job()
        .then(|| if spawned.any(|task| task.try_run()) { Yield::Executed } else { Yield::Idle })
}

/// In a job, whether there is such a task.
pub fn current_thread_has_pending_tasks() -> Option<bool> {
    is_in_job().then(|| SPAWNED.with_borrow(|spawned| spawned.iter().any(|task| task.is_waiting())))
}
