//! The job system, and the way into it from each kind of thread.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use bevy_ecs::resource::Resource;
use engine_jobs::{Cx, Handle, JobSystem};

/// The app's job system. It is a resource, through which systems can start background work.
#[derive(Clone, Resource)]
pub struct Workers(Arc<Handle>);

/// Keeps the system alive, on the thread that built it.
pub(crate) struct Owner(#[expect(dead_code)] Rc<RefCell<JobSystem>>);

thread_local! {
    /// A schedule may run on any world, so its system cannot be found through that.
    static OWNED: RefCell<Vec<(Workers, Weak<RefCell<JobSystem>>)>> = const { RefCell::new(Vec::new()) };
}

impl Owner {
    pub fn of(system: JobSystem) -> (Self, Workers) {
        let (workers, system) = (Workers(system.handle().into()), Rc::new(RefCell::new(system)));
        OWNED.with_borrow_mut(|owned| {
            owned.retain(|(_, system)| system.strong_count() > 0);
            owned.push((workers.clone(), Rc::downgrade(&system)));
        });
        (Self(system), workers)
    }
}

impl Workers {
    /// A handle on the system.
    pub fn handle(&self) -> &Handle {
        &self.0
    }

    /// The system, if it is alive and this thread built it.
    pub(crate) fn system(&self) -> Option<Rc<RefCell<JobSystem>>> {
        let is_ours = |(workers, _): &&(Self, _)| Arc::ptr_eq(&workers.0, &self.0);
        OWNED.with_borrow(|owned| owned.iter().find(is_ours)?.1.upgrade())
    }
}

/// Calls `f` with the running job's context, if there is one.
pub(crate) fn with_running_job<R>(f: impl FnOnce(&Cx) -> R) -> Option<R> {
    // SAFETY: Bevy's own executor also runs other systems on a thread that is inside a schedule, so the
    // code around this call allows for that.
    unsafe { Cx::with_current_unchecked(f) }
}
