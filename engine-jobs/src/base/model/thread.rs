//! Threads and thread-locals.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use super::atomic::AtomicBool;
use super::execution::{self, MOST_THREADS, block, pass_time, spin_loop, wake};

pub(super) const STACK_BYTES: usize = 256 << 10;
/// What a thread is blocked on while it waits for another to end.
const AN_END: usize = 2;

pub(crate) fn yield_now() {
    spin_loop();
    execution::switch();
}

pub(crate) fn sleep(time: Duration) {
    pass_time(time);
    execution::switch();
}

/// A thread that has been started. The model waits for it in any case.
pub(crate) struct Started(Arc<AtomicBool>);

pub(crate) fn spawn(body: impl FnOnce() + Send + 'static) -> Started {
    let started = Started(Arc::new(AtomicBool::new(false)));
    let ended = started.0.clone();
    let (thread, is_loom) = execution::with(|e| (e.add_thread(), e.is_loom()));
    let main = move || {
        execution::with(|execution| execution.enter(thread));
        body();
        ended.swap(true, Release);
        wake(AN_END);
        execution::end_thread();
    };
    execution::away(|| match is_loom {
        true => spawn_in_loom(main),
        false => drop(shuttle::thread::spawn(main)),
    });
    started
}

pub(super) fn spawn_in_loom(main: impl FnOnce() + Send + 'static) {
    let builder = loom::thread::Builder::new().stack_size(STACK_BYTES / size_of::<usize>());
    builder.spawn(main).expect("loom's spawn cannot fail");
}

impl Started {
    pub fn join(self) {
        while self.0.compare_exchange(true, true, Acquire, Acquire).is_err() {
            block(AN_END, None);
        }
    }
}

pub(super) fn wait_for_the_others() {
    while !execution::with(|execution| execution.others_have_ended()) {
        block(AN_END, None);
    }
}

/// Runs `there` on a new thread and `here` on this one.
pub(crate) fn beside<R>(there: impl FnOnce() + Send, here: impl FnOnce() -> R) -> R {
    let there: Box<dyn FnOnce() + Send + '_> = Box::new(there);
    // SAFETY: it is joined below, and a panic in a model ends the process.
    let there: Box<dyn FnOnce() + Send> = unsafe { std::mem::transmute(there) };
    let thread = spawn(there);
    let result = here();
    thread.join();
    result
}

/// Holds a thread, as a long job does, until enough others have come. Under shuttle it orders no
/// memory, so that it hides no race.
#[derive(Default)]
pub(crate) struct Meeting(std::sync::atomic::AtomicUsize);

impl Meeting {
    pub fn arrive(&self) {
        self.0.fetch_add(1, Release);
        wake(std::ptr::from_ref(self).addr());
    }

    pub fn hold_for(&self, arrivals: usize) {
        while self.0.load(Acquire) < arrivals {
            block(std::ptr::from_ref(self).addr(), None);
        }
    }
}

/// Its values are not reset between executions.
pub(crate) struct LocalKey<T>(pub [T; MOST_THREADS]);

// SAFETY: each of a model's threads reaches only its own value, and models run one at a time.
unsafe impl<T> Sync for LocalKey<T> {}

impl<T> LocalKey<T> {
    pub fn with<R>(&self, f: impl FnOnce(&T) -> R) -> R {
        f(&self.0[execution::with(|execution| execution.current)])
    }
}

macro_rules! model_thread_local {
    (static $name:ident: $type:ty = const $value:block $(;)?) => {
        static $name: $crate::base::model::thread::LocalKey<$type> =
            $crate::base::model::thread::LocalKey([const $value; _]);
    };
}
pub(crate) use model_thread_local;
