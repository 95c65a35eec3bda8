//! What a job may do, and the bookkeeping by which it checks the library as it goes.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use engine_jobs::{
    BoxError, Cx, Error, ErrorKind, FiberAutoResetEvent, FiberEvent, FiberMutex, FiberSemaphore,
};
use fastrand::Rng;

use crate::setting::{Budget, Setting};
use crate::watch::{self, Sighting};
use crate::{background, exclusive, families, waits};

pub const PERMITS: usize = 2;

pub type Outcome<T = ()> = Result<T, BoxError>;

/// What the jobs of a session share. Its atomics are relaxed, so only the library orders the jobs.
pub struct Shared {
    pub workers: usize,
    pub budget: Budget,
    pub mutex: FiberMutex<u64>,
    pub times_locked: AtomicU64,
    pub permits: FiberSemaphore,
    pub with_permit: AtomicU32,
    /// Set whenever nobody is past it.
    pub turnstile: FiberAutoResetEvent,
    pub past_turnstile: AtomicU32,
    pub never: FiberEvent,
    pub thread_lock: Mutex<u64>,
    pub lazy_cells: Vec<OnceLock<()>>,
    /// A plain thread that calls what it is sent, as a driver would.
    pub outside: mpsc::Sender<Box<dyn FnOnce() + Send>>,
    /// The next job with children is to use up the fibers, which takes the system a second to see.
    pub crowd_is_due: AtomicBool,
}

impl Shared {
    pub fn new(setting: &Setting, outside: mpsc::Sender<Box<dyn FnOnce() + Send>>) -> Arc<Self> {
        let turnstile = FiberAutoResetEvent::new();
        turnstile.set();
        Arc::new(Self {
            workers: setting.workers,
            budget: setting.budget,
            mutex: FiberMutex::new(0),
            times_locked: 0.into(),
            permits: FiberSemaphore::new(PERMITS),
            with_permit: 0.into(),
            turnstile,
            past_turnstile: 0.into(),
            never: FiberEvent::new(),
            thread_lock: Mutex::new(0),
            lazy_cells: vec![OnceLock::new(); 64],
            outside,
            crowd_is_due: false.into(),
        })
    }

    pub fn check_nothing_was_lost(mut self) {
        assert_eq!(*self.mutex.get_mut(), self.times_locked.into_inner(), "an update was lost");
        assert_eq!(self.permits.available(), PERMITS, "a permit was lost or made");
        assert!(self.turnstile.try_wait(), "the turnstile's signal was lost");
    }

    pub fn may_lack_fibers(&self) -> bool {
        matches!(self.budget, Budget::FewFibers | Budget::Starved)
    }
}

/// Passed down from a job to its children.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    /// Jobs fail and panic on purpose, after which the library may cancel any long wait.
    pub rough: bool,
    pub cancellable: bool,
    /// An ancestor holds a shared lock, so taking one could be a real deadlock.
    pub locked: bool,
    pub background: bool,
    /// Another thread has brought it, so it belongs to no frame.
    pub is_guest: bool,
    pub depth: u8,
    /// The job-local value that must be in sight.
    pub local: Option<u64>,
}

pub struct Turn<'a> {
    pub shared: &'a Arc<Shared>,
    pub rules: Rules,
    pub dice: Rng,
}

/// The payload of a panic that is no failure of the test.
pub struct Planned;

impl<'a> Turn<'a> {
    pub fn child(&mut self) -> Turn<'a> {
        let rules = Rules { depth: self.rules.depth + 1, ..self.rules };
        Turn { shared: self.shared, rules, dice: self.dice.fork() }
    }

    pub fn cancellable(self) -> Self {
        Self { rules: Rules { cancellable: true, ..self.rules }, ..self }
    }

    pub fn briefly(&mut self) -> Duration {
        Duration::from_nanos(self.dice.u64(..8000))
    }

    /// Does one random thing.
    pub fn act(mut self, cx: &Cx) -> Outcome {
        let home = (cx.worker(), std::thread::current().id());
        assert!(!std::thread::panicking(), "another job's panic is in sight");
        let may_fork = self.rules.depth < 3 && self.shared.budget != Budget::FewFibers;
        let outcome = match self.dice.u8(..100) {
            0..30 => waits::any(cx, &mut self),
            30..55 if may_fork && self.dice.u8(..=self.rules.depth) == 0 => {
                families::any(cx, &mut self)
            }
            55 if may_fork && !self.rules.locked => background::start_and_wait(cx, &mut self),
            56..66 => self.maybe_fail(),
            66 if self.dice.u8(..20) == 0 => {
                burn(self.briefly() * 30);
                Ok(())
            }
            67..70 => {
                exclusive::any(cx, &mut self);
                Ok(())
            }
            _ => Ok(()),
        };
        assert_eq!(home, (cx.worker(), std::thread::current().id()), "a job changed thread");
        assert_eq!(cx.local(|&value: &u64| value), self.rules.local, "a job-local went astray");
        outcome
    }

    pub fn maybe_fail(&mut self) -> Outcome {
        match (self.rules.rough, self.dice.bool()) {
            (false, _) => Ok(()),
            (true, false) => Err("planned".into()),
            (true, true) => std::panic::resume_unwind(Box::new(Planned)),
        }
    }

    /// Checks that a wait had a reason to fail.
    #[track_caller]
    pub fn excuse(&self, error: Error) -> BoxError {
        let starved = self.shared.may_lack_fibers();
        match error.kind() {
            ErrorKind::Cancelled if self.rules.cancellable || self.rules.rough || starved => {
                watch::note(Sighting::CancelledWait);
            }
            ErrorKind::OverBudget if starved => watch::note(Sighting::StarvedWait),
            _ => panic!("a wait failed for no reason: {error}"),
        }
        error.into()
    }

    #[track_caller]
    pub fn waited<T>(&self, result: Result<T, Error>) -> Outcome<T> {
        match result {
            Ok(value) => Ok(value),
            Err(error) => Err(self.excuse(error)),
        }
    }

    /// Calls `wait` with a brief timeout, and gives `None` if that passed.
    #[track_caller]
    pub fn timed<T>(
        &mut self,
        wait: impl FnOnce(Duration) -> Result<T, Error>,
    ) -> Outcome<Option<T>> {
        let (timeout, start) = (self.briefly(), Instant::now());
        match wait(timeout) {
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                assert!(start.elapsed() >= timeout, "a wait timed out early");
                Ok(None)
            }
            result => self.waited(result).map(Some),
        }
    }
}

pub fn burn(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {}
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Counts what became of one closure or future.
#[derive(Default)]
pub struct Fate {
    issued: AtomicU32,
    started: AtomicU32,
    succeeded: AtomicU32,
    dropped: AtomicU32,
}

impl Fate {
    pub fn issue<F: Deref<Target = Self>>(fate: F) -> Claim<F> {
        fate.issued.fetch_add(1, Relaxed);
        Claim(fate)
    }

    pub fn is_issued(&self) -> bool {
        self.issued.load(Relaxed) > 0
    }

    pub fn has_started(&self) -> bool {
        self.started.load(Relaxed) > 0
    }

    pub fn has_succeeded(&self) -> bool {
        self.succeeded.load(Relaxed) > 0
    }

    #[track_caller]
    pub fn check_ended(&self, must_start: bool) {
        let [issued, started, dropped] =
            [&self.issued, &self.started, &self.dropped].map(|count| count.load(Relaxed));
        assert!(
            dropped == issued && issued <= 1 && (started == issued || started == 0 && !must_start),
            "a job was made {issued}, started {started} and dropped {dropped} times"
        );
    }
}

/// Captured by the closure or future whose fate is counted.
pub struct Claim<F: Deref<Target = Fate>>(F);

impl<F: Deref<Target = Fate>> Claim<F> {
    pub fn run(self, job: impl FnOnce() -> Outcome) -> Outcome {
        self.0.started.fetch_add(1, Relaxed);
        job().inspect(|()| _ = self.0.succeeded.fetch_add(1, Relaxed))
    }

    pub async fn run_async(self, job: impl Future<Output = Outcome>) -> Outcome {
        self.0.started.fetch_add(1, Relaxed);
        job.await.inspect(|()| _ = self.0.succeeded.fetch_add(1, Relaxed))
    }
}

impl<F: Deref<Target = Fate>> Drop for Claim<F> {
    fn drop(&mut self) {
        self.0.dropped.fetch_add(1, Relaxed);
    }
}
