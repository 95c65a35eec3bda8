//! Starting threads, ourselves or through the host, and waiting for them to end.

use std::sync::Arc;
use std::{fmt, io, thread};

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::threading::Mutex;
use crate::sync::{CounterTicket, FiberCounter};

/// `None` stands for `std::thread`.
pub(super) type SpawnHook = Option<Box<dyn Fn(ThreadSpec) -> io::Result<()> + Send + Sync>>;

/// A thread that the system needs; see [`Builder::spawn_with`](crate::Builder::spawn_with).
pub struct ThreadSpec {
    name: String,
    worker: Option<usize>,
    body: Box<dyn FnOnce() + Send>,
    running: CounterTicket<Arc<FiberCounter>>,
}

impl ThreadSpec {
    /// A name for the thread.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its number, as [`Cx::worker`](crate::Cx::worker) gives it, or `None` for a thread that runs
    /// no jobs: the watchdog, which sleeps nearly all the time, or one for blocking calls.
    pub fn worker(&self) -> Option<usize> {
        self.worker
    }

    /// Does the thread's work, and returns when the system is dropped. A thread for blocking calls also
    /// returns once it has been idle for a second.
    pub fn run(self) {
        (self.body)();
        drop(self.running);
    }
}

impl fmt::Debug for ThreadSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadSpec").field("name", &self.name).finish_non_exhaustive()
    }
}

pub(super) struct Threads {
    hook: SpawnHook,
    running: Arc<FiberCounter>,
    ours: Mutex<Vec<thread::JoinHandle<()>>>,
}

impl Threads {
    pub fn new(hook: SpawnHook) -> Self {
        Self { hook, running: Arc::default(), ours: Mutex::default() }
    }

    pub fn has_hook(&self) -> bool {
        self.hook.is_some()
    }

    pub fn spawn(
        &self,
        name: String,
        worker: Option<usize>,
        body: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        // A thread that has retired keeps its stack until it is joined.
        let ended: Vec<_> = self.ours.lock().extract_if(.., |it| it.is_finished()).collect();
        ended.into_iter().for_each(|thread| drop(thread.join()));
        let running = self.running.owned_ticket();
        let spec = ThreadSpec { name: name.clone(), worker, body: Box::new(body), running };
        let spawned = match &self.hook {
            Some(hook) => hook(spec),
            None => (thread::Builder::new().name(name.replace('\0', " ")).spawn(|| spec.run()))
                .map(|thread| self.ours.lock().push(thread)),
        };
        spawned.map_err(|cause| {
            Error::new(ErrorKind::System, format!("could not start thread {name}")).caused_by(cause)
        })
    }

    /// Returns once every thread has ended. They must have been told to.
    pub fn join(&self) {
        self.running.block_thread();
        for thread in std::mem::take(&mut *self.ours.lock()) {
            // Its panic has been printed, and there is nobody left to hand it to.
            let _ = thread.join();
        }
    }
}
