//! Settings, and the checks on them.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use super::placement::cores;
use super::report::Report;
use super::threads::{SpawnHook, ThreadSpec};
use super::watchdog::StallHook;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::event::Observer;
use crate::base::os;
use crate::base::stack::HostMemory;
use crate::worker::{Idle, Limits};

pub(super) type WorkerHook = Arc<dyn Fn(usize) + Send + Sync>;

/// A panic that prints a backtrace needs half of this.
const SMALLEST_STACK: usize = 64 << 10;
const LARGEST_STACK: usize = 1 << 30;

/// Settings for a [`JobSystem`](crate::JobSystem). The defaults suit most games.
///
/// ```
/// # use engine_jobs::JobSystem;
/// // Reserve everything now; from here on, nothing is allocated or mapped for jobs.
/// let jobs = JobSystem::builder().workers(2).max_fibers(160).max_jobs(1024).fixed_budget().build()?;
/// # Ok::<(), engine_jobs::Error>(())
/// ```
#[must_use]
pub struct Builder {
    workers: Option<usize>,
    budget: Budget,
    pub(super) max_background: usize,
    idle: Idle,
    shuffle: Option<u64>,
    pub(super) worker_names: Vec<&'static str>,
    pub(super) cpus: Option<Vec<usize>>,
    pub(super) on_worker_start: WorkerHook,
    pub(super) on_worker_stop: WorkerHook,
    pub(super) pin: Option<bool>,
    pub(super) stack_memory: Option<HostMemory>,
    pub(super) spawn: SpawnHook,
    pub(super) stall_after: Duration,
    pub(super) on_stall: StallHook,
    pub(super) observers: Vec<Box<dyn Observer>>,
}

/// The settings that are about memory.
struct Budget {
    max_fibers: Option<usize>,
    max_large_stacks: Option<usize>,
    max_jobs: Option<usize>,
    stack_size: usize,
    large_stack_size: Option<usize>,
    scratch_size: usize,
    fixed: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            workers: None,
            budget: Budget {
                max_fibers: None,
                max_large_stacks: None,
                max_jobs: None,
                stack_size: 256 << 10,
                large_stack_size: None,
                scratch_size: 1 << 20,
                fixed: false,
            },
            max_background: usize::MAX,
            idle: Idle::default(),
            shuffle: None,
            worker_names: Vec::new(),
            cpus: None,
            on_worker_start: Arc::new(|_| {}),
            on_worker_stop: Arc::new(|_| {}),
            pin: None,
            stack_memory: None,
            spawn: None,
            stall_after: Duration::from_secs(2),
            on_stall: Arc::new(|report| eprintln!("engine-jobs: stalled.\n{report}")),
            observers: Vec::new(),
        }
    }
}

impl Builder {
    /// How many threads run frames, the calling thread included. Default: one for each core that
    /// the process may use. As many more are started for background jobs, if there are any.
    pub fn workers(self, count: usize) -> Self {
        Self { workers: Some(count), ..self }
    }

    /// With `true`, each spawned worker is pinned to a core for good, if there are enough to go
    /// round; except on Windows, threads that its jobs start inherit that. With `false`, the kernel
    /// places them as it likes. The calling thread is never pinned.
    ///
    /// By default, on Linux and Windows each is kept near a core of its own, but its jobs find the
    /// process's whole mask. Elsewhere the kernel places them.
    ///
    /// Only Linux, Android and Windows can pin. On Apple's systems and others, `true` fails the build.
    pub fn pin(self, pin: bool) -> Self {
        Self { pin: Some(pin), ..self }
    }

    /// Pins the spawned workers to these CPUs for good, in order, and makes the default number of workers one
    /// more than there are. Each must be in the process's affinity mask. On Windows, a CPU's number is
    /// 64 times its processor group plus its index there. It fails the build where [`Self::pin`] does.
    pub fn cpus(self, cpus: impl IntoIterator<Item = usize>) -> Self {
        Self { cpus: Some(cpus.into_iter().collect()), ..self }
    }

    /// Gives the next spawned worker, and its thread, a name that jobs can be tied to with
    /// [`on_worker`](crate::JobBuilder::on_worker). With too few workers, names share one; with a
    /// single worker they all mean the calling thread.
    pub fn named_worker(mut self, name: &'static str) -> Self {
        self.worker_names.push(name);
        self
    }

    /// Calls `hook` with the worker's number on each spawned worker's thread and each background
    /// thread, before its first job.
    pub fn on_worker_start(self, hook: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self { on_worker_start: Arc::new(hook), ..self }
    }

    /// Calls `hook` with the worker's number on each of those threads, after its last job.
    pub fn on_worker_stop(self, hook: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self { on_worker_stop: Arc::new(hook), ..self }
    }

    /// What a worker does when it has no job. Default: [`Idle::Adaptive`].
    pub fn idle(self, idle: Idle) -> Self {
        Self { idle, ..self }
    }

    /// Runs each frame of a graph in another legal order, at random, to flush out missing edges.
    /// With one worker, the same seed gives the same orders.
    pub fn shuffle(self, seed: u64) -> Self {
        Self { shuffle: Some(seed), ..self }
    }

    /// How many background jobs may have started and not ended. Default: no limit.
    pub fn max_background(self, count: usize) -> Self {
        Self { max_background: count, ..self }
    }

    /// The bytes that each scratch arena starts with; one that runs out grows. Default: 1 MiB, which
    /// costs only address space until it is used.
    pub fn scratch_size(self, bytes: usize) -> Self {
        Self { budget: Budget { scratch_size: bytes, ..self.budget }, ..self }
    }

    /// How many jobs can be suspended at once. Past that, new jobs wait their turn; if none can
    /// start for a second (five, if other jobs run or poll), waits fail with an error that names this.
    /// Default: 131,072, or 256 with a fixed budget.
    pub fn max_fibers(self, count: usize) -> Self {
        Self { budget: Budget { max_fibers: Some(count), ..self.budget }, ..self }
    }

    /// The stack that each job can count on, in bytes. Default: 256 KiB; at least 64 KiB.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { budget: Budget { stack_size: bytes, ..self.budget }, ..self }
    }

    /// The stack of jobs that ask for a large one, in bytes. Default: 8 MiB. It is never less than
    /// `stack_size`. Main-thread jobs and `enter` get one too if the calling thread's own stack is in use, or
    /// has less room than you set here.
    pub fn large_stack_size(self, bytes: usize) -> Self {
        Self { budget: Budget { large_stack_size: Some(bytes), ..self.budget }, ..self }
    }

    /// How many jobs can be on large stacks at once. Default: 16,384, or 4 with a fixed budget.
    pub fn max_large_stacks(self, count: usize) -> Self {
        Self { budget: Budget { max_large_stacks: Some(count), ..self.budget }, ..self }
    }

    /// How many slots there are for spawned jobs that have not started. A closure of up to 88 bytes
    /// takes one; larger ones take several, from a second pool of the same size.
    /// Default: 8,388,608 (1 GiB), or 4,096 with a fixed
    /// budget.
    pub fn max_jobs(self, slots: usize) -> Self {
        Self { budget: Budget { max_jobs: Some(slots), ..self.budget }, ..self }
    }

    /// Reserves every pool up to its limit in `build`, rather than growing it as needed.
    /// [`Stats`](crate::Stats) from a play session tell you what limits to choose.
    pub fn fixed_budget(self) -> Self {
        Self { budget: Budget { fixed: true, ..self.budget }, ..self }
    }

    /// Cuts the ordinary stacks from `memory` rather than mapping them (Unix only). Guard pages are
    /// put into the memory, so it is not given back.
    ///
    /// Each stack takes `stack_size`, plus a quarter of that or 32 KiB if more, plus 2 KiB, all rounded
    /// up to whole pages; and a guard of 16 KiB, or a page if more. By default that is 340 KiB with
    /// 4 KiB pages, 352 KiB with 16 KiB pages and 448 KiB with 64 KiB pages. There are `max_fibers`
    /// of them, and for the workers up to a 64th more, plus `workers + 1`. Add a page for alignment.
    pub fn stack_memory(self, memory: &'static mut [MaybeUninit<u8>]) -> Self {
        Self { stack_memory: Some(memory), ..self }
    }

    /// Has the host start the system's threads: `spawn` must see to it that [`ThreadSpec::run`]
    /// is called on another thread. They are pinned only if [`Self::pin`] or [`Self::cpus`] asks for
    /// that. Those for background jobs keep their lower priority afterwards.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let jobs = JobSystem::builder()
    ///     .spawn_with(|spec| {
    ///         std::thread::Builder::new().name(spec.name().into()).spawn(|| spec.run()).map(drop)
    ///     })
    ///     .build()?;
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn spawn_with(
        self,
        spawn: impl Fn(ThreadSpec) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { spawn: Some(Box::new(spawn)), ..self }
    }

    /// How long a job must be stuck before it is reported. Default: 2 s.
    pub fn stall_after(self, duration: Duration) -> Self {
        Self { stall_after: duration, ..self }
    }

    /// Where stall reports go, instead of to standard error. It is called on the watchdog's thread.
    pub fn on_stall(self, hook: impl Fn(&Report) + Send + Sync + 'static) -> Self {
        Self { on_stall: Arc::new(hook), ..self }
    }

    /// Tells `observer`, beside any others, of every job, wait, switch and steal.
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    fn check_pins(&self, can_pin: bool) -> Result<()> {
        let setting = match (&self.cpus, self.pin) {
            (Some(_), _) if !can_pin => "cpus",
            (_, Some(true)) if !can_pin => "pin(true)",
            _ => return Ok(()),
        };
        let system = std::env::consts::OS;
        let text = format!("`{setting}` asks for pins, which {system} does not give; leave it out");
        Err(Error::new(ErrorKind::InvalidSetting, text))
    }

    pub(super) fn limits(&self) -> Result<Limits> {
        let check = |setting: &str, value: usize, least: usize, most: usize| {
            let text = || format!("`{setting}` is {value}, but must be from {least} to {most}");
            let fits = (least..=most).contains(&value);
            fits.then_some(value).ok_or_else(|| Error::new(ErrorKind::InvalidSetting, text()))
        };
        let pool = |setting, value: Option<usize>, fixed, growing, most| {
            check(
                setting,
                value.unwrap_or(if self.budget.fixed { fixed } else { growing }),
                1,
                most,
            )
        };
        let stack = |setting, bytes| check(setting, bytes, SMALLEST_STACK, LARGEST_STACK);
        if self.stall_after < Duration::from_millis(10) {
            let text = format!("`stall_after` is {:?}, but must be 10ms or more", self.stall_after);
            return Err(Error::new(ErrorKind::InvalidSetting, text));
        }
        check("max_background", self.max_background, 1, usize::MAX)?;
        self.check_pins(os::CAN_PIN)?;
        let cores = cores();
        let usual_workers = self.cpus.as_ref().map_or(cores, |cpus| cpus.len() + 1);
        Ok(Limits {
            workers: check("workers", self.workers.unwrap_or(usual_workers), 1, 1024)?,
            first_worker: 0,
            gives_way: false,
            cores,
            max_fibers: pool("max_fibers", self.budget.max_fibers, 256, 1 << 17, 1 << 24)?,
            max_large_stacks: pool(
                "max_large_stacks",
                self.budget.max_large_stacks,
                4,
                1 << 14,
                1 << 20,
            )?,
            max_jobs: pool("max_jobs", self.budget.max_jobs, 4096, 1 << 23, 1 << 30)?,
            stack_size: stack("stack_size", self.budget.stack_size)?,
            large_stack_size: stack(
                "large_stack_size",
                self.budget.large_stack_size.unwrap_or(8 << 20),
            )?
            .max(self.budget.stack_size),
            least_thread_stack: self
                .budget
                .large_stack_size
                .unwrap_or(0)
                .max(self.budget.stack_size),
            scratch_size: check("scratch_size", self.budget.scratch_size, 0, 1 << 28)?,
            fixed: self.budget.fixed,
            idle: self.idle,
            shuffle: self.shuffle,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hard_pin_is_an_error_where_the_system_has_none() {
        let new = Builder::default;
        for (builder, setting) in [(new().pin(true), "`pin(true)`"), (new().cpus([1]), "`cpus`")] {
            let error = builder.check_pins(false).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidSetting);
            assert!(error.to_string().contains(setting), "{error}");
            assert!(builder.check_pins(true).is_ok());
        }
        assert!(new().check_pins(false).is_ok() && new().pin(false).check_pins(false).is_ok());
    }
}
