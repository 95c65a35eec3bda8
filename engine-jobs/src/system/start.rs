//! Turning settings into running threads.

use std::rc::Rc;
use std::sync::Arc;

use super::builder::{Builder, WorkerHook};
use super::guest::RUN_GUEST;
use super::job_system::JobSystem;
use super::placement::{allowed_cpus, choose_cpus};
use super::threads::Threads;
use super::watchdog::Watchdog;
#[cfg(feature = "io")]
use crate::background::BlockingPool;
use crate::background::{Background, MainThreadFeed, StartPool, ThreadFeed};
use crate::base::atomic::{AtomicUsize, Relaxed};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::os;
use crate::base::overflow::Watch;
use crate::base::threading::{scaled, thread_id};
#[cfg(feature = "tracy")]
use crate::observers::tracy::Tracy;
use crate::sync::FiberCounter;
use crate::worker::{Idle, Limits, Pins, Pool, Worker, WorkerSeed};

/// What starts the threads of either pool.
#[derive(Clone)]
struct Launcher {
    threads: Arc<Threads>,
    hooks: [WorkerHook; 2],
}

impl Launcher {
    /// Returns once every thread is ready to work.
    fn launch(
        &self,
        pool: &Arc<Pool>,
        seeds: impl Iterator<Item = (WorkerSeed, usize)>,
        background: Option<&Arc<Background>>,
    ) -> Result<()> {
        let (starting, missing) = (Arc::new(FiberCounter::new()), Arc::new(AtomicUsize::new(0)));
        let is_our_thread = !self.threads.has_hook();
        for (seed, index) in seeds {
            let number = pool.limits.first_worker + index;
            let name = match pool.named_workers.iter().find(|named| named.1 == index) {
                Some(named) => named.0.into(),
                None if background.is_some() => format!("jobs-backgr-{number}"),
                None => format!("jobs-worker-{number}"),
            };
            let (pool, background, [on_start, on_stop]) =
                (pool.clone(), background.cloned(), self.hooks.clone());
            let (ticket, missing) = (starting.owned_ticket(), missing.clone());
            missing.fetch_add(1, Relaxed);
            self.threads.spawn(name.clone(), Some(number), move || {
                if let Some(background) = background.as_ref().filter(|_| is_our_thread) {
                    background.frames.pins.free_this_thread();
                }
                pool.pins.start(index);
                #[cfg(feature = "tracy")]
                Tracy::name_thread(&name);
                on_start(number);
                let feed = background.map(|it| Box::new(ThreadFeed::new(it)) as _);
                let worker = Rc::new(Worker::new(pool, seed, feed));
                let _overflows = Watch::new(worker.clone());
                missing.fetch_sub(1, Relaxed);
                drop((missing, ticket));
                match worker.pool().limits.gives_way {
                    true => os::lower_priority(),
                    false => os::sharpen_timers(),
                }
                worker.run_until_shutdown();
                on_stop(number);
            })?;
        }
        starting.block_thread();
        let text = "a worker did not start: a hook dropped it or panicked";
        (missing.load(Relaxed) == 0)
            .then_some(())
            .ok_or_else(|| Error::new(ErrorKind::System, text))
    }

    #[cfg(feature = "io")]
    fn blocking_pool(&self, frames: &Arc<Pool>) -> Arc<BlockingPool> {
        let (threads, frames) = (self.threads.clone(), frames.clone());
        BlockingPool::new(Box::new(move |seat| {
            let (frames, is_our_thread) = (frames.clone(), !threads.has_hook());
            // A failure drops the seat, which tells the pool.
            let _ = threads.spawn("jobs-blocking".into(), None, move || {
                if is_our_thread {
                    frames.pins.free_this_thread();
                }
                seat.serve();
            });
        }))
    }

    /// The background threads are a second pool with the same limits.
    fn background_pool(self, watchdog: Arc<Watchdog>) -> StartPool {
        Box::new(move |background| {
            let frames = &background.frames;
            let first_worker = frames.limits.workers;
            let limits =
                Limits { first_worker, gives_way: true, idle: Idle::Sleep, ..frames.limits };
            let (pins, observers) =
                (Pins::new(vec![None; first_worker], false), frames.observers.clone());
            let (pool, seeds) = Pool::new(limits, pins, Vec::new(), None, observers)?;
            pool.owner.get_or_init(|| Arc::downgrade(background) as _);
            watchdog.start(background)?;
            // On Windows a new thread has the normal priority anyway, and a host chooses its own.
            #[cfg(feature = "io")]
            if cfg!(unix) && !self.threads.has_hook() {
                let frames = frames.clone();
                background.blocking.add_starter(|starter| {
                    // A thread allocates as it starts, which must be over before a frame.
                    let starting = Arc::new(FiberCounter::new());
                    let ticket = starting.owned_ticket();
                    let start = move || {
                        frames.pins.free_this_thread();
                        drop(ticket);
                        starter();
                    };
                    let spawned = self.threads.spawn("jobs-starter".into(), None, start);
                    spawned.map(|()| starting.block_thread())
                })?;
            }
            let launched = self.launch(&pool, seeds.into_iter().zip(0..), Some(background));
            launched.inspect_err(|_| pool.shut_down()).map(|()| pool)
        })
    }
}

impl Builder {
    /// Starts the system. Fails on a setting that makes no sense, or if the operating system
    /// refuses threads or memory.
    pub fn build(self) -> Result<JobSystem> {
        let limits = self.limits()?;
        let pins = self.pins(limits.workers)?;
        let spawned = (1..limits.workers).cycle().chain(std::iter::repeat(0));
        let names = self.worker_names.into_iter().zip(spawned).collect();
        let observers = self.observers.into_iter();
        #[cfg(feature = "tracy")]
        let observers = observers.chain([Box::new(Tracy::new(2 * limits.workers)) as _]);
        let observers: Arc<[_]> = observers.collect();
        observers.iter().try_for_each(|observer| observer.attach(2 * limits.workers)).map_err(
            |cause| {
                Error::new(ErrorKind::InvalidSetting, "an observer cannot be used").caused_by(cause)
            },
        )?;
        let starts_all_threads = limits.fixed || self.spawn.is_some();
        let threads = Arc::new(Threads::new(self.spawn));
        let watchdog = Watchdog::new(threads.clone(), self.stall_after, self.on_stall);
        let launcher = Launcher { threads, hooks: [self.on_worker_start, self.on_worker_stop] };
        let (pool, seeds) = Pool::new(limits, pins, names, self.stack_memory, observers)?;
        let start = launcher.clone().background_pool(watchdog.clone());
        let background = Arc::new(Background::new(
            pool.clone(),
            self.max_background,
            thread_id(),
            start,
            RUN_GUEST,
            #[cfg(feature = "io")]
            launcher.blocking_pool(&pool),
        ));
        pool.owner.get_or_init(|| Arc::downgrade(&background) as _);
        let mut seeds = seeds.into_iter().zip(0..);
        let (seed, _) = seeds.next().expect("one worker or more");
        let feed = Box::new(MainThreadFeed(background.clone()));
        let caller = Rc::new(Worker::new(pool.clone(), seed, Some(feed)));
        let (_overflows, threads) = (Watch::new(caller.clone()), launcher.threads.clone());
        // From here on, an early return drops the system and so ends the threads started so far.
        let system = JobSystem { caller, background, threads, watchdog, _overflows };
        if starts_all_threads || limits.workers > 1 {
            system.watchdog.start(&system.background)?;
        } else {
            // A lone worker needs no other thread until one of its jobs waits.
            pool.on_first_wait.get_or_init(|| system.watchdog.late_start(&system.background));
        }
        launcher.launch(&pool, seeds, None)?;
        // A model checker has no threads to spare.
        if scaled(starts_all_threads, false) {
            system.background.start_threads()?;
        }
        Ok(system)
    }

    fn pins(&self, workers: usize) -> Result<Pins> {
        let allowed = allowed_cpus();
        let mut cpus = vec![None; workers];
        let pins_anyway = self.pin.unwrap_or(self.spawn.is_none());
        match &self.cpus {
            Some(_) if self.pin == Some(false) => {
                let text = "`cpus` asks for pins, and `pin(false)` for none; leave one of them out";
                return Err(Error::new(ErrorKind::InvalidSetting, text));
            }
            Some(listed) => {
                if let Some(cpu) = listed.iter().find(|cpu| !allowed.contains(cpu)) {
                    let text =
                        format!("`cpus` has {cpu}, but this thread may use only {allowed:?}");
                    return Err(Error::new(ErrorKind::InvalidSetting, text));
                }
                cpus[1..].iter_mut().zip(listed).for_each(|(cpu, &listed)| *cpu = Some(listed));
            }
            None if pins_anyway && workers > 1 => {
                let chosen = choose_cpus(&allowed, workers);
                cpus.iter_mut().zip(chosen).for_each(|(cpu, chosen)| *cpu = Some(chosen));
            }
            None => {}
        }
        Ok(Pins::new(cpus, self.cpus.is_some() || self.pin == Some(true)))
    }
}
