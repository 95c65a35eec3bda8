//! A system's background work as a whole: starting its threads, pumping it, and ending it.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::backlog::Backlog;
#[cfg(feature = "io")]
use super::blocking_pool::BlockingPool;
use super::job::Starter;
use super::lockstep::Lockstep;
use crate::base::atomic::{AtomicU64, AtomicUsize, Relaxed, SeqCst, fence, spin_until};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::fork::Process;
use crate::base::threading::{Mutex, now};
use crate::worker::{CancelFlag, Pool, Rule, RunJob, WaitQueue, Worker};

/// On one worker, calls let the background thread run free once it has not been pumped for this long.
pub(super) const LONGEST_NEGLECT: Duration = Duration::from_millis(4);

pub(crate) type StartPool = Box<dyn Fn(&Arc<Background>) -> Result<Arc<Pool>> + Send>;

/// What [`JobSystem::pump`](crate::JobSystem::pump) left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pumped {
    /// Every background job has ended.
    Done,
    /// Some can go on, or are running.
    MoreToDo,
    /// All that are left wait for a signal or a timer: nothing can progress until one comes.
    Blocked,
}

pub(crate) struct Background {
    pub frames: Arc<Pool>,
    /// The thread that built the system.
    pub(super) caller: usize,
    pub process: Process,
    #[cfg(feature = "io")]
    pub blocking: Arc<BlockingPool>,
    pub(super) threads: Arc<Backlog>,
    pub(super) main_thread: Arc<Backlog>,
    pool: OnceLock<Arc<Pool>>,
    /// Taken at shutdown.
    start: Mutex<Option<StartPool>>,
    pub(super) lockstep: Option<Lockstep>,
    /// How many fibers the background threads have ready.
    pub(super) woken_fibers: AtomicUsize,
    /// How many frames' jobs and threads are waiting for a job of the background threads, and how
    /// many turns such work has had.
    pub urgent_waits: AtomicUsize,
    pub urgent_turns: AtomicU64,
    /// Counts the other threads that have work on the frames' workers.
    guests: WaitQueue,
    pub run_guest: RunJob,
    pub(super) starter: Starter,
}

impl Background {
    pub fn new(
        frames: Arc<Pool>,
        cap: usize,
        caller: usize,
        start: StartPool,
        run_guest: RunJob,
        #[cfg(feature = "io")] blocking: Arc<BlockingPool>,
    ) -> Self {
        let [threads, main_thread] = [cap, usize::MAX].map(|cap| Arc::new(Backlog::new(cap)));
        main_thread.pool.get_or_init(|| Arc::downgrade(&frames));
        let (pool, woken_fibers, urgent_waits, urgent_turns) = Default::default();
        Self {
            lockstep: (frames.limits.workers == 1).then(Lockstep::new),
            frames,
            caller,
            process: Process::current(),
            #[cfg(feature = "io")]
            blocking,
            threads,
            main_thread,
            pool,
            start: Mutex::new(Some(start)),
            woken_fibers,
            urgent_waits,
            urgent_turns,
            guests: WaitQueue::new(0),
            run_guest,
            starter: Starter::default(),
        }
    }

    /// Fails in a forked child, where a call would wait for threads that are not there.
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        let text = "a `JobSystem` cannot be used in a forked child, which has none of its threads";
        self.process
            .is_current()
            .then_some(())
            .ok_or_else(|| Error::new(ErrorKind::InvalidCall, text))
    }

    /// The background threads, if they have been started.
    pub fn pool(&self) -> Option<&Arc<Pool>> {
        self.pool.get()
    }

    /// The frames' workers, and then the background threads if they have been started.
    pub fn pools(&self) -> impl Iterator<Item = &Pool> + Clone {
        [&self.frames].into_iter().chain(self.pool()).map(|pool| &**pool)
    }

    /// Starts the threads, unless they have been or the system has been dropped.
    pub fn start_threads(self: &Arc<Self>) -> Result<()> {
        self.check_process()?;
        if self.pool().is_none()
            && let Some(start) = &*self.start.lock()
            && self.pool().is_none()
        {
            let pool = start(self)?;
            self.threads.pool.get_or_init(|| Arc::downgrade(&pool));
            self.pool.get_or_init(|| pool);
        }
        Ok(())
    }

    /// Keeps the workers from ending until [`Self::see_guest_out`], unless shutdown has begun.
    pub fn admit_guest(&self) -> Option<()> {
        self.guests.signal(Rule::Zero, |guests| Some(guests + 1));
        // Either this sees the flag, or `shut_down` sees the count.
        fence(SeqCst);
        let is_late = self.shutdown().is_set();
        is_late.then(|| self.see_guest_out());
        (!is_late).then_some(())
    }

    pub fn see_guest_out(&self) {
        self.guests.signal(Rule::Zero, |guests| guests.checked_sub(1));
    }

    pub fn shutdown(&self) -> &CancelFlag {
        &self.threads.shutdown
    }

    pub fn has_guests(&self) -> bool {
        self.guests.value() > 0
    }

    /// See [`Lockstep::release_after`].
    #[inline]
    pub fn release_lockstep(&self, neglect: Duration) {
        if let Some(lockstep) = self.lockstep.as_ref().filter(|_| self.threads.live.value() > 0) {
            lockstep.release_after(neglect);
        }
    }

    /// Call on the calling thread's fiber as each call ends.
    #[inline]
    pub fn end_call(&self, caller: &Worker) {
        if self.main_thread.startable() != 0 {
            self.run_main_thread_jobs(caller, None);
        }
        self.release_lockstep(LONGEST_NEGLECT);
    }

    /// Runs one of those that are queued, and more until `deadline`; with none, all of them.
    fn run_main_thread_jobs(&self, caller: &Worker, deadline: Option<Instant>) {
        let most = deadline.map_or(self.main_thread.len(), |_| usize::MAX);
        for job in std::iter::from_fn(|| self.main_thread.take_any()).take(most) {
            job.run(caller);
            if deadline.is_some_and(|deadline| deadline <= now()) {
                break;
            }
        }
    }

    pub fn pump(&self, caller: &Worker, deadline: Instant) -> Result<Pumped> {
        self.check_process()?;
        Worker::check_can_call()?;
        let has_main_thread_jobs = || self.main_thread.startable() != 0;
        let is_moving = loop {
            if has_main_thread_jobs() {
                caller.call(false, &mut || self.run_main_thread_jobs(caller, Some(deadline)))?;
            }
            let is_moving =
                match (self.pool().filter(|_| self.threads.live.value() > 0), &self.lockstep) {
                    (None, _) => false,
                    (Some(pool), Some(lockstep)) => {
                        lockstep.pump(deadline, || pool.sleepers.interrupt_all())
                    }
                    (Some(pool), None) => {
                        self.threads.startable() != 0
                            || self.woken_fibers.load(Relaxed) > 0
                            || !pool.is_asleep()
                    }
                };
            if !has_main_thread_jobs() || deadline <= now() {
                break is_moving || has_main_thread_jobs();
            }
        };
        Ok(match self.threads.live.value() + self.main_thread.live.value() {
            0 => Pumped::Done,
            _ if is_moving => Pumped::MoreToDo,
            _ => Pumped::Blocked,
        })
    }

    /// Cancels all background work, refuses any more, and has the threads return once it has ended.
    pub fn shut_down(&self) {
        // In this order, a job that is accepted has threads to run it.
        self.threads.close();
        drop(self.start.lock().take());
        self.main_thread.close();
        spin_until(|| {
            std::iter::from_fn(|| self.main_thread.take_any()).for_each(|job| job.drop_unrun());
            self.main_thread.live.value() == 0
        });
        self.lockstep.as_ref().inspect(|lockstep| lockstep.release_after(Duration::ZERO));
        self.threads.live.block_thread(Rule::Zero, None);
        [&self.threads, &self.main_thread].into_iter().for_each(|backlog| backlog.clear());
        fence(SeqCst);
        self.guests.block_thread(Rule::Zero, None);
        self.pool().inspect(|pool| pool.shut_down());
        #[cfg(feature = "io")]
        self.blocking.close();
    }
}
