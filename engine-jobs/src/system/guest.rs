//! Work that is brought to the workers from outside any frame.
#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::call::run_root;
use super::job_system::Handle;
use crate::background::Background;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::event::Origin;
use crate::base::name::JobName;
use crate::context::Cx;
use crate::sync::ThisThread;
use crate::worker::{
    Activation, Cancel, CancelFlag, Inherited, Job, JobRef, Park, Rule, RunJob, WaitQueue, Worker,
};

const NAME: &str = "guest";

type Body<'a> = dyn FnMut(&Cx) -> Result<()> + Send + 'a;

/// It stays on the stack of the thread that waits for it.
#[repr(C)]
struct Guest<'a> {
    job: Job,
    body: &'a mut Body<'a>,
    shutdown: &'a CancelFlag,
    result: Result<()>,
    ended: WaitQueue,
}

impl Guest<'_> {
    unsafe fn run(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
        let this = job.cast::<Self>().as_ptr();
        // SAFETY: its thread leaves it alone until the signal, after which nothing here touches it.
        unsafe {
            (*this).result = run_as_guest(worker, (*this).shutdown, (*this).body);
            WaitQueue::update(&raw const (*this).ended, Rule::Positive, |_| Some(1));
        }
        None
    }
}

/// A guest that nobody waits for, except the system as it is dropped.
#[repr(C)]
struct Detached {
    job: Job,
    body: Box<dyn FnOnce(&Cx) + Send>,
    system: Arc<Background>,
}

impl Detached {
    unsafe fn run(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
        // SAFETY: `spawn` made the box, and a job runs once.
        let Self { body, system, .. } = *unsafe { Box::from_raw(job.cast::<Self>().as_ptr()) };
        let mut body = Some(body);
        let ran = run_as_guest(worker, system.shutdown(), &mut |cx| {
            body.take().into_iter().for_each(|body| body(cx));
            Ok(())
        });
        // The panic hook has printed a panic, but not any other failure.
        if let Some(error) = ran.err().filter(|error| error.kind() != ErrorKind::Panicked) {
            eprintln!("engine-jobs: {error}");
        }
        system.see_guest_out();
        None
    }
}

fn run_as_guest(worker: &Worker, shutdown: &CancelFlag, body: &mut Body<'_>) -> Result<()> {
    let name = JobName::from(NAME);
    let result = Cancel::with(Some(shutdown), None, None, |cancel| {
        let job = Activation::guest(Inherited { named: &name, cancel: Some(cancel), locals: None });
        worker.show_lineage(job.lineage);
        run_root(worker, job, &mut |cx| {
            let _span = worker.span(|| Origin::Background);
            body(cx)
        })
    });
    worker.counts().jobs.bump();
    result
}

/// The system keeps it, since a dynamic library may be unloaded as soon as its guest has been signalled.
pub(super) const RUN_GUEST: RunJob = Guest::run;

impl Handle {
    /// Runs `job` on the workers, beside the game's frames, and blocks this thread until it has ended. It
    /// can borrow from this thread, and can [run a frame](Cx::run).
    ///
    /// None of it runs on the thread that built the system, so no frame waits for its end. With one worker
    /// it runs as background work. Dropping the system cancels it. It fails inside a job, which has a `Cx`.
    ///
    /// ```
    /// # use engine_jobs::JobSystem;
    /// let jobs = JobSystem::new()?;
    /// let handle = jobs.handle();
    /// let baker = std::thread::spawn(move || {
    ///     let mut texels = [0; 256];
    ///     handle.enter(|cx| cx.for_each_mut(&mut texels, |_, i, texel| *texel = i)).map(|()| texels[200])
    /// });
    /// assert_eq!(baker.join().unwrap()?, 200);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn enter<R: Send>(&self, job: impl FnOnce(&Cx) -> R + Send) -> Result<R> {
        Worker::check_can_call()?;
        let (mut job, mut value) = (Some(job), None);
        let body = &mut |cx: &Cx| {
            let run = || cx.with_large_stack(|cx| value = job.take().map(|job| job(cx)));
            // Only the copy of the standard library that raised a panic can catch it.
            panic::catch_unwind(AssertUnwindSafe(run))
                .map_err(|it| cx.fiber().blame(Error::from_panic(it)))?
        };
        let system = self.0.upgrade();
        system.as_ref().map_or(Ok(()), |system| system.check_process())?;
        match system {
            Some(system) if system.frames.limits.workers > 1 => visit(&system, body),
            _ => self.in_the_background(body),
        }?;
        Ok(value.expect("the job has run"))
    }

    /// As [`Self::enter`], but it returns at once, and may be called from a job too. It is for short work
    /// that is needed soon; work that would hold a worker for frames on end belongs in the
    /// [background](Self::background). Fails, without running `job`, if the system has been dropped.
    pub fn spawn(&self, job: impl FnOnce(&Cx) + Send + 'static) -> Result<()> {
        let system = self.0.upgrade().ok_or_else(too_late)?;
        system.check_process()?;
        if system.frames.limits.workers == 1 {
            return self.background(NAME).spawn(job).try_take().unwrap_or(Ok(()));
        }
        system.admit_guest().ok_or_else(too_late)?;
        let (pool, body) = (system.frames.clone(), Box::new(job));
        let job = Box::new(Detached {
            job: Job::new(Detached::run, ptr::null(), ptr::null()),
            body,
            system,
        });
        // SAFETY: the body is `Send`, and the job frees itself.
        pool.post_guest(unsafe { JobRef::new(NonNull::from(Box::leak(job)).cast()) });
        Ok(())
    }

    fn in_the_background(&self, body: &mut Body<'_>) -> Result<()> {
        // SAFETY: only the lifetime changes. A thread's wait for the job ends only once its closure is gone.
        let body =
            unsafe { std::mem::transmute::<&mut Body<'_>, &'static mut Body<'static>>(body) };
        self.background(NAME).spawn(body).wait(&ThisThread).flatten()
    }
}

fn too_late() -> Error {
    Error::new(ErrorKind::Cancelled, "the system has been dropped")
}

fn visit(system: &Background, body: &mut Body<'_>) -> Result<()> {
    system.admit_guest().ok_or_else(too_late)?;
    let (job, ended) = (Job::new(system.run_guest, ptr::null(), ptr::null()), WaitQueue::new(0));
    let mut guest = Guest { job, body, shutdown: system.shutdown(), result: Ok(()), ended };
    let place = NonNull::from(&mut guest);
    // SAFETY: the body is `Send`, and the guest stays here until it has ended (W3).
    unsafe {
        system.frames.post_guest(JobRef::new(place.cast()));
        (*place.as_ptr()).ended.block_thread(Rule::Positive, None);
    }
    system.see_guest_out();
    guest.result
}
