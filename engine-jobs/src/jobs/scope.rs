//! Spawning any number of children that borrow from their parent.
#![allow(unsafe_code)]

use std::cell::{Cell, OnceCell};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::ptr::{self, NonNull};

use super::task::{Task, TaskList};
use crate::base::error::Result;
use crate::base::slots::Class;
use crate::context::Cx;
use crate::sync::FiberCounter;
use crate::worker::{Awaited, Job, JobRef, JoinGroup, Latch, Park, RunJob, Site, TaskSet, Worker};

/// Spawns children that may borrow anything that outlives the call to [`Cx::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    pub(super) spawner: Spawner<'scope>,
    tasks: TaskList,
    env: PhantomData<&'env mut &'env ()>,
}

/// The part of a scope that a group shares.
pub(super) struct Spawner<'scope> {
    pub worker: &'scope Worker,
    group: JoinGroup,
    pub futures: OnceCell<TaskSet>,
    children: Cell<usize>,
    scope: PhantomData<&'scope mut &'scope ()>,
}

#[repr(C)]
struct SlotJob<F> {
    job: Job,
    closure: F,
}

/// A job with no slot to go in, which stays on its spawner's stack until it starts.
#[repr(C)]
struct HandedJob<F> {
    job: Job,
    closure: ManuallyDrop<F>,
    started: Latch,
}

unsafe fn run_from_slot<F: FnOnce(&Cx)>(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
    let slot = job.cast::<SlotJob<F>>();
    // SAFETY: `try_queue` filled the slot, and a job runs once.
    let closure = unsafe {
        let closure = ptr::read(&raw const (*slot.as_ptr()).closure);
        worker.slots.give(Class::of::<SlotJob<F>>(), slot.cast());
        closure
    };
    closure(Cx::of(worker));
    None
}

unsafe fn run_handed<F: FnOnce(&Cx)>(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
    let handed = job.cast::<HandedJob<F>>().as_ptr();
    // SAFETY: `hand_over` keeps it in place until the latch is paid, and a job runs once.
    let closure = unsafe {
        let closure = ManuallyDrop::take(&mut (*handed).closure);
        Latch::count_down(&raw const (*handed).started, 1);
        closure
    };
    closure(Cx::of(worker));
    None
}

impl<'scope> Spawner<'scope> {
    #[inline]
    pub fn new_job(&self, run: RunJob, counter: Option<&FiberCounter>) -> Job {
        counter.inspect(|counter| counter.add(1));
        self.children.set(self.children.get() + 1);
        Job::new(run, &self.group, counter.map_or(ptr::null(), |counter| counter.queue()))
    }

    /// During a panic nothing is queued, since the parent could not switch to reach it (W5).
    #[inline]
    pub fn take_slot(&self, class: Class) -> Option<NonNull<u8>> {
        (!std::thread::panicking()).then(|| self.worker.slots.take(class))?
    }

    /// Returns when all the children have ended, and passes on the first panic.
    #[inline]
    fn join(&self, site: Site) {
        let Self { worker, group, .. } = self;
        match (worker.run_own_children(group, self.children.get()) as isize, self.futures.get()) {
            (0, _) => {}
            (left, None) => worker.wait_for(&group.latch, left, Awaited::Children, Some(site)),
            (left, Some(futures)) => {
                let awaited = (Awaited::Futures, site);
                worker.wait_for_futures(&group.latch, left, awaited, |_| futures.abandon());
            }
        }
        group.finish(worker);
    }

    #[inline]
    fn try_queue<F>(&self, counter: Option<&'scope FiberCounter>, closure: F) -> Result<(), F>
    where
        F: FnOnce(&Cx) + Send + 'scope,
    {
        let Some(slot) = self.take_slot(Class::of::<SlotJob<F>>()) else { return Err(closure) };
        // SAFETY: the slot is ours, the closure is `Send`, and `Cx::scope` joins it (W3).
        unsafe {
            slot.cast().write(SlotJob { job: self.new_job(run_from_slot::<F>, counter), closure });
            self.worker.spawn(JobRef::new(slot.cast()));
        }
        Ok(())
    }

    #[inline]
    pub fn spawn<F>(&self, counter: Option<&'scope FiberCounter>, closure: F)
    where
        F: FnOnce(&Cx) + Send + 'scope,
    {
        if let Err(closure) = self.try_queue(counter, closure) {
            self.hand_over(counter, closure);
        }
    }

    /// Running the child right here instead could deadlock: it may wait for what its parent does
    /// next (W7).
    #[cold]
    #[inline(never)]
    fn hand_over<F>(&self, counter: Option<&'scope FiberCounter>, closure: F)
    where
        F: FnOnce(&Cx) + Send + 'scope,
    {
        if std::thread::panicking() {
            // No switching now (W5), and for the same reason the child cannot wait either.
            self.group.catch(self.worker, || closure(Cx::of(self.worker)));
            return;
        }
        let mut handed = HandedJob {
            job: self.new_job(run_handed::<F>, counter),
            closure: ManuallyDrop::new(closure),
            started: Latch::new(self.worker.fiber(), 0),
        };
        let handed = NonNull::from(&mut handed);
        // SAFETY: as in `try_queue`; the job stays in this frame until it has started.
        unsafe {
            self.worker.spawn(JobRef::new(handed.cast()));
            self.worker.wait_for(&(*handed.as_ptr()).started, 1, Awaited::Room, None);
        }
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Queues `job`. If job storage is at its limit, this job waits until the child has started.
    #[inline]
    pub fn spawn(&self, job: impl FnOnce(&Cx) + Send + 'scope) {
        self.spawner.spawn(None, job);
    }

    /// As [`Self::spawn`], and `counter` is one higher until the child has ended.
    #[inline]
    pub fn spawn_counted(
        &self,
        counter: &'scope FiberCounter,
        job: impl FnOnce(&Cx) + Send + 'scope,
    ) {
        self.spawner.spawn(Some(counter), job);
    }

    /// As [`Self::spawn`], but hands `job` back if job storage is at its limit.
    #[inline]
    pub fn try_spawn<F: FnOnce(&Cx) + Send + 'scope>(&self, job: F) -> Result<(), F> {
        self.spawner.try_queue(None, job)
    }

    /// Spawns a child whose result can be waited for. Fails, without running it, if job storage has
    /// no room for the result.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let length = JobSystem::new()?.enter(|cx| {
    ///     cx.scope(|s| {
    ///         let path = s.spawn_task(|_| vec![(0, 0), (0, 1)])?;
    ///         path.join().map(|path| path.len())
    ///     })
    /// })??;
    /// assert_eq!(length, 2);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn spawn_task<T: Send + 'scope>(
        &'scope self,
        job: impl FnOnce(&Cx) -> T + Send + 'scope,
    ) -> Result<Task<'scope, T>> {
        // SAFETY: the list is dropped with the scope, after its children have ended.
        let (task, done, result) = unsafe { self.tasks.add(self.spawner.worker)? };
        self.spawn_counted(done, move |cx| result.put(job(cx)));
        Ok(task)
    }
}

impl Cx {
    /// Calls `body` with a [`Scope`], and returns its value once all its children have ended.
    ///
    /// Children always run, even in a cancelled job. The first panic, of a child or of `body`,
    /// goes on from here after the others have ended.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let (mut left, mut right) = (0, 0);
    /// JobSystem::new()?.enter(|cx| {
    ///     cx.scope(|s| {
    ///         s.spawn(|_| left = 1);
    ///         s.spawn(|_| right = 2);
    ///     });
    /// })?;
    /// assert_eq!(left + right, 3);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    #[inline]
    #[track_caller]
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R,
    ) -> R {
        let (worker, group, children) = (&self.0, JoinGroup::new(self.fiber()), Cell::new(0));
        let spawner =
            Spawner { worker, group, futures: OnceCell::new(), children, scope: PhantomData };
        let scope = Scope { spawner, tasks: TaskList::default(), env: PhantomData };
        let result = scope.spawner.group.catch(worker, || body(&scope));
        scope.spawner.join(Location::caller());
        result.expect("`join` passes on any panic")
    }
}
