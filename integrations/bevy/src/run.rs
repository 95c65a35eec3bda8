//! One run of a schedule: what its steps share, and what each does.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use bevy_ecs::error::{BevyError, ErrorContext, ErrorHandler};
use bevy_ecs::schedule::{FixedBitSet, SystemWithAccess};
use bevy_ecs::system::{RunSystemError, System};
use bevy_ecs::world::World;
use bevy_ecs::world::unsafe_world_cell::UnsafeWorldCell;

use crate::pass::Condition;
use crate::steps::{Action, Step};

/// What is kept from run to run. The steps' edges order the flags.
pub(crate) struct Flags {
    /// For each set, whether its conditions have held.
    sets: Box<[AtomicBool]>,
    /// The systems that may leave commands behind, in order, and for each system whether it has.
    deferring: Box<[usize]>,
    has_deferred: Box<[AtomicBool]>,
}

impl Flags {
    pub fn new(steps: &[Step], systems: usize) -> Arc<Self> {
        let flags = |count| (0..count).map(|_| AtomicBool::new(false)).collect();
        let sets = steps.iter().flat_map(|step| &step.sets).max().map_or(0, |last| last + 1);
        let deferring = steps.iter().filter(|step| step.defers).map(|step| step.system).collect();
        Arc::new(Self { sets: flags(sets), deferring, has_deferred: flags(systems) })
    }
}

/// The state of a frame, whose type can have no lifetime.
pub(crate) struct Run {
    systems: *mut SystemWithAccess,
    world: UnsafeWorldCell<'static>,
    skipped: Option<&'static FixedBitSet>,
    flags: &'static Flags,
    handler: ErrorHandler,
    /// Set once the handler has panicked, as it does by default. No more systems start then.
    is_aborted: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: systems are `Send`, and `step` gives each to one thread at a time.
unsafe impl Send for Run {}
// SAFETY: as above.
unsafe impl Sync for Run {}

impl Run {
    /// Calls `steps`, which is to take each step once. It then passes on any panic of the handler.
    pub fn with(
        (systems, world): (&mut [SystemWithAccess], &mut World),
        (skipped, flags): (Option<&FixedBitSet>, &Flags),
        handler: ErrorHandler,
        steps: impl FnOnce(&mut Self),
    ) {
        type Borrows<'a> = (UnsafeWorldCell<'a>, Option<&'a FixedBitSet>, &'a Flags);
        // SAFETY: only the lifetimes change, and the run does not leave this function.
        let (world, skipped, flags) = unsafe {
            std::mem::transmute::<Borrows<'_>, Borrows<'static>>((
                world.as_unsafe_world_cell(),
                skipped,
                flags,
            ))
        };
        let (systems, (is_aborted, panic)) = (systems.as_mut_ptr(), Default::default());
        let mut run = Self { systems, world, skipped, flags, handler, is_aborted, panic };
        steps(&mut run);
        if let Some(payload) = run.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
    }

    /// # Safety
    /// `step` is one of these systems', and no step that it conflicts with is running. If it `is_local`,
    /// this is the thread that runs the schedule.
    #[inline]
    pub unsafe fn step(&self, step: &Step) {
        if self.is_aborted.load(Relaxed) {
            return;
        }
        // Every condition is evaluated, since each may keep a state.
        // SAFETY: the caller's promise.
        let holds =
            step.conditions.iter().fold(true, |all, it| all & unsafe { self.evaluate(it, step) });
        if let Action::Set(set) = step.action {
            return self.flags.sets[set].store(holds, Relaxed);
        }
        let is_skipped = self.skipped.is_some_and(|skipped| skipped.contains(step.system));
        if !holds || is_skipped || !step.sets.iter().all(|&set| self.flags.sets[set].load(Relaxed))
        {
            return;
        }
        // SAFETY: the caller's promise. Exclusive systems and sync points conflict with every other step.
        unsafe {
            match step.action {
                Action::SyncPoint => return self.apply_deferred(),
                Action::Exclusive => self.call(step.system, |it| {
                    it.run_without_applying_deferred((), self.world.world_mut())
                }),
                _ => self.call(step.system, |it| it.run_unsafe((), self.world)),
            }
        }
        if step.defers {
            self.flags.has_deferred[step.system].store(true, Relaxed);
        }
    }

    /// # Safety
    /// No step is running, and this is the thread that runs the schedule.
    pub unsafe fn apply_deferred(&self) {
        for &system in &self.flags.deferring {
            let has_deferred = &self.flags.has_deferred[system];
            if has_deferred.load(Relaxed) && !self.is_aborted.load(Relaxed) {
                has_deferred.store(false, Relaxed);
                // SAFETY: the caller's promise.
                unsafe {
                    self.call(system, |system| {
                        system.apply_deferred(self.world.world_mut());
                        Ok(())
                    });
                }
            }
        }
    }

    /// # Safety
    /// Nothing else is using the system.
    #[inline(always)]
    unsafe fn call(
        &self,
        system: usize,
        f: impl FnOnce(&mut SystemWithAccess) -> Result<(), RunSystemError>,
    ) {
        // SAFETY: the caller's promise.
        let system = unsafe { &mut *self.systems.add(system) };
        if let Err(error) = caught(|| f(system), ()) {
            self.report(
                error,
                ErrorContext::System { name: system.name(), last_run: system.get_last_run() },
            );
        }
    }

    /// # Safety
    /// As for `step`.
    unsafe fn evaluate(&self, condition: &Condition, step: &Step) -> bool {
        let mut condition = condition.lock();
        // SAFETY: the caller's promise covers the condition's access.
        caught(|| unsafe { condition.run_unsafe((), self.world) }, false).unwrap_or_else(|error| {
            // SAFETY: the system follows its sets' conditions, and so is not running.
            let system = unsafe { &*self.systems.add(step.system) }.name();
            let (name, last_run, on_set) =
                (condition.name(), condition.get_last_run(), matches!(step.action, Action::Set(_)));
            self.report(error, ErrorContext::RunCondition { name, last_run, system, on_set });
            false
        })
    }

    #[cold]
    fn report(&self, error: BevyError, context: ErrorContext) {
        if let Err(payload) =
            panic::catch_unwind(AssertUnwindSafe(|| (self.handler)(error, context)))
        {
            self.is_aborted.store(true, Relaxed);
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    }
}

/// A system whose parameters ask for it to be skipped gives `if_skipped`.
#[inline(always)]
fn caught<T>(f: impl FnOnce() -> Result<T, RunSystemError>, if_skipped: T) -> Result<T, BevyError> {
    match panic::catch_unwind(AssertUnwindSafe(f)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(RunSystemError::Failed(error))) => Err(error),
        Ok(Err(_)) => Ok(if_skipped),
        Err(payload) => Err(BevyError::panic("System panicked", payload)),
    }
}
