//! Where work runs: in the running job if there is one, and otherwise in a pool, which is a job system.

use std::any::Any;
use std::cell::OnceCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::{io, thread};

use engine_jobs::{Builder, Cx, Handle, JobSystem, ThreadSpec};

/// Code for rayon is written for a thread's stack.
const STACK_SIZE: usize = 2 << 20;

pub(crate) type PanicHandler = dyn Fn(Box<dyn Any + Send>) + Send + Sync;
pub(crate) type Hook = Option<Box<dyn Fn(usize) + Send + Sync>>;

#[derive(Default)]
pub(crate) struct Settings {
    /// Zero stands for the default.
    pub threads: usize,
    pub stack_size: Option<usize>,
    pub on_start: Hook,
    pub on_exit: Hook,
    pub on_panic: Option<Box<PanicHandler>>,
}

pub(crate) struct Pool {
    pub handle: Handle,
    pub settings: Arc<Settings>,
    /// Held while every thread is wanted at once.
    pub meeting: Mutex<()>,
    /// A system cannot move between threads, so it has one of its own, which drops it when this is dropped.
    _keep: mpsc::Sender<()>,
}

pub(crate) static GLOBAL: OnceLock<Pool> = OnceLock::new();

thread_local! {
    /// Set on the threads of a pool.
    pub(crate) static SETTINGS: OnceCell<Arc<Settings>> = const { OnceCell::new() };
}

enum News {
    Thread(usize, ThreadSpec),
    Built(engine_jobs::Result<Handle>),
}

fn default_threads() -> usize {
    let asked = std::env::var("RAYON_NUM_THREADS")
        .ok()
        .and_then(|text| text.parse().ok())
        .filter(|&count| count > 0);
    asked.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from))
}

pub(crate) fn start_thread(spec: ThreadSpec) -> io::Result<()> {
    thread::Builder::new().name(spec.name().into()).spawn(|| spec.run()).map(drop)
}

impl Pool {
    /// `start` gets each thread with its index. Worker 0 is the one that keeps the system, and runs nothing.
    pub fn new(
        mut settings: Settings,
        adjust: fn(Builder) -> Builder,
        mut start: impl FnMut(usize, ThreadSpec) -> io::Result<()>,
    ) -> io::Result<Self> {
        settings.threads = if settings.threads == 0 { default_threads() } else { settings.threads }
            .min(max_num_threads());
        let (settings, (tell, news), (_keep, kept)) =
            (Arc::new(settings), mpsc::channel(), mpsc::channel());
        let shared = settings.clone();
        thread::Builder::new().name("rayon pool".into()).spawn(move || {
            let system = adjust(builder(shared, tell.clone())).build();
            let (_system, handle) = match system {
                Ok(system) => {
                    let handle = system.handle();
                    (Some(system), Ok(handle))
                }
                Err(error) => (None, Err(error)),
            };
            // Both fail once nobody wants the pool.
            _ = tell.send(News::Built(handle)).map(|()| kept.recv());
        })?;
        loop {
            match news.recv().map_err(io::Error::other)? {
                News::Thread(index, spec) => start(index, spec)?,
                News::Built(handle) => {
                    return Ok(Self {
                        handle: handle.map_err(io::Error::other)?,
                        settings,
                        meeting: Mutex::new(()),
                        _keep,
                    });
                }
            }
        }
    }

    pub fn global() -> &'static Self {
        let start = || Self::new(Settings::default(), |it| it, |_, spec| start_thread(spec));
        GLOBAL.get_or_init(|| start().expect("rayon's global pool did not start"))
    }

    pub fn is_current(&self) -> bool {
        SETTINGS.with(|settings| settings.get().is_some_and(|it| Arc::ptr_eq(it, &self.settings)))
            && is_in_job()
    }

    /// Runs `f` in a job of this pool, and passes on its panic.
    pub fn install<R: Send>(&self, f: impl FnOnce() -> R + Send) -> R {
        if self.is_current() {
            return f();
        }
        let enter = || self.handle.enter(|_| panic::catch_unwind(AssertUnwindSafe(f)));
        // A job may not enter a system, so another thread does that for it.
        let result = if is_in_job() {
            thread::scope(|s| s.spawn(enter).join().expect("it has caught any panic"))
        } else {
            enter()
        };
        result
            .expect("the pool could not run a job")
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

fn builder(settings: Arc<Settings>, tell: mpsc::Sender<News>) -> Builder {
    let (threads, exiting) = (settings.threads, settings.clone());
    let index_of = move |worker: usize| worker.checked_sub(1).filter(|&index| index < threads);
    let call = move |hook: &Hook, worker| {
        _ = hook.as_ref().zip(index_of(worker)).map(|(hook, index)| hook(index))
    };
    JobSystem::builder()
        .workers(threads + 1)
        .stack_size(settings.stack_size.unwrap_or(STACK_SIZE))
        .spawn_with(move |spec| match spec.worker().and_then(index_of) {
            Some(index) => {
                tell.send(News::Thread(index, spec)).map_err(|_| io::ErrorKind::Interrupted.into())
            }
            None => start_thread(spec),
        })
        .on_worker_start(move |worker| {
            SETTINGS.with(|cell| _ = cell.get_or_init(|| settings.clone()));
            call(&settings.on_start, worker);
        })
        .on_worker_stop(move |worker| call(&exiting.on_exit, worker))
        // rayon lets its work take as long as it likes.
        .on_stall(|_| ())
}

pub(crate) fn is_in_job() -> bool {
    Cx::with_current(|_| ()).is_some()
}

/// Calls `f` in the running job, or else in the global pool. It is told whether it has changed threads.
#[inline]
pub(crate) fn in_job<R: Send>(f: impl FnOnce(&Cx, bool) -> R + Send) -> R {
    let mut f = Some(f);
    let mut call =
        |has_moved| Cx::with_current(|cx| f.take().expect("it is called once")(cx, has_moved));
    call(false).unwrap_or_else(|| {
        std::hint::cold_path();
        Pool::global().install(|| call(true)).expect("a pool runs jobs")
    })
}

/// This thread's index among those that share its work, and their number.
fn place(cx: &Cx) -> (usize, usize) {
    let first = match cx.is_background() {
        true => cx.workers() / 2,
        false => SETTINGS.with(|settings| settings.get().is_some().into()),
    };
    (cx.worker() - first, cx.workers() - first)
}

/// How many threads would share work that was started here.
pub fn current_num_threads() -> usize {
    Cx::with_current(place).map_or_else(|| Pool::global().settings.threads, |(_, threads)| threads)
}

/// This thread's index among those, if it is running a job.
pub fn current_thread_index() -> Option<usize> {
    Cx::with_current(|cx| place(cx).0)
}

/// The most threads that a pool can have.
pub fn max_num_threads() -> usize {
    255
}
