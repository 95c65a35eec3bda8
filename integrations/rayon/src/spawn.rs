//! Tasks that nobody joins.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;
use std::{process, thread};

use engine_jobs::{Cx, Handle, Idle};

use crate::pool::{GLOBAL, Pool, SETTINGS, Settings, start_thread};
use crate::task::{Body, Task};

/// How long no task may start before the standby thread takes one.
const GRACE: Duration = Duration::from_micros(200);

static STARTED: AtomicUsize = AtomicUsize::new(0);

/// Callers block until such a task has run, as rapier does, and count on any other thread to run it. But a
/// game's main thread runs only its frames, and a join only its descendants. This thread sleeps otherwise.
static STANDBY: LazyLock<mpsc::Sender<Arc<Task>>> = LazyLock::new(|| {
    let settings = Settings { threads: 1, ..Settings::default() };
    let pool = Pool::new(settings, |it| it.idle(Idle::Sleep), |_, spec| start_thread(spec));
    let (pool, (sender, tasks)) =
        (pool.expect("rayon's standby thread did not start"), mpsc::channel::<Arc<Task>>());
    let stand_by = move || {
        for task in tasks {
            while task.is_waiting() {
                let started = STARTED.load(Relaxed);
                thread::sleep(GRACE);
                if STARTED.load(Relaxed) == started && task.is_waiting() {
                    pool.install(|| task.try_run());
                }
            }
        }
    };
    thread::Builder::new()
        .name("rayon standby".into())
        .spawn(stand_by)
        .expect("rayon's standby thread did not start");
    sender
});

/// Starts `body`, and returns at once. A panic goes to the pool's handler, or else aborts the process.
pub fn spawn<F: FnOnce() + Send + 'static>(body: F) {
    let Some((handle, is_background)) = Cx::with_current(|cx| (cx.handle(), cx.is_background()))
    else {
        return Pool::global().spawn(Box::new(body));
    };
    let pool = SETTINGS.with(|settings| settings.get().cloned());
    let is_in_a_game = pool.is_none();
    let task = guarded(Box::new(body), pool);
    task.note();
    match is_background {
        true => drop(handle.background("rayon").spawn(job_for(&task))),
        false => post(&handle, &task),
    }
    if is_in_a_game {
        STANDBY.send(task).expect("the standby thread never ends");
    }
}

fn guarded(body: Body<'static>, pool: Option<Arc<Settings>>) -> Arc<Task> {
    Task::new(Box::new(move || {
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(body)) {
            let settings = pool.as_ref().or(GLOBAL.get().map(|pool| &pool.settings));
            settings.and_then(|it| it.on_panic.as_ref()).unwrap_or_else(|| process::abort())(
                payload,
            );
        }
    }))
}

fn job_for(task: &Arc<Task>) -> impl FnOnce(&Cx) + Send + use<> {
    let task = task.clone();
    move |_| {
        STARTED.fetch_add(1, Relaxed);
        task.try_run();
    }
}

/// A system that is being dropped takes no more, and the task must still run.
fn post(handle: &Handle, task: &Arc<Task>) {
    if handle.spawn(job_for(task)).is_err() {
        task.try_run();
    }
}

impl Pool {
    pub(crate) fn spawn(&self, body: Body<'static>) {
        let task = guarded(body, Some(self.settings.clone()));
        if self.is_current() {
            task.note();
        }
        post(&self.handle, &task);
    }
}
