//! What the scheduler tells profilers.

use std::num::NonZero;
use std::panic::Location;
use std::sync::Arc;

use super::error::BoxError;
use super::name::JobName;

/// Hears what a system does, to feed a profiler or an overlay. Add one with
/// [`Builder::observer`](crate::Builder::observer).
///
/// ```
/// # use engine_jobs::{Event, JobSystem, Observer};
/// # use std::sync::{Arc, Mutex};
/// #[derive(Default)]
/// struct Names(Mutex<Vec<String>>);
///
/// impl Observer for Names {
///     fn on_event(&self, _worker: Option<usize>, event: &Event<'_>) {
///         if let Event::Started { name, .. } = event {
///             self.0.lock().unwrap().push(name.to_string());
///         }
///     }
/// }
///
/// let names = Arc::new(Names::default());
/// JobSystem::builder().observer(names.clone()).build()?.enter(|_| ())?;
/// assert_eq!(*names.0.lock().unwrap(), ["enter"]);
/// # Ok::<(), engine_jobs::Error>(())
/// ```
pub trait Observer: Send + Sync + 'static {
    /// Called as the system is built, with [`JobSystem::threads`](crate::JobSystem::threads): the first
    /// half are its workers, and the rest its background threads. An error makes the build fail.
    fn attach(&self, _threads: usize) -> Result<(), BoxError> {
        Ok(())
    }

    /// Asked as a fiber is taken. If no observer says yes, its jobs run at full speed, and all that
    /// is told of them is when the fiber suspends and resumes.
    fn is_listening(&self) -> bool {
        true
    }

    /// Called on the thread where `event` happens, as it happens: that of `worker`, or else one from
    /// outside. It holds that thread up, is not inside a job, and its panics are ignored.
    ///
    /// It may be called halfway through a signal. So it must not wait on this crate's primitives, or
    /// poll or drop their futures, and a signal that it sends calls it again.
    fn on_event(&self, worker: Option<usize>, event: &Event<'_>);
}

impl<O: Observer + ?Sized> Observer for Arc<O> {
    fn attach(&self, threads: usize) -> Result<(), BoxError> {
        O::attach(self, threads)
    }

    fn is_listening(&self) -> bool {
        O::is_listening(self)
    }

    fn on_event(&self, worker: Option<usize>, event: &Event<'_>) {
        O::on_event(self, worker, event);
    }
}

/// One run of one job, or one poll of a future. It is unique in its system, and below 2⁵⁶.
pub type RunId = NonZero<u64>;

/// Something that an [`Observer`] is told. A `fiber` is a number that no other has between its
/// `FiberTaken` and its `FiberReleased`.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The calling thread begins a `run`, `step` or `enter`.
    CallStarted,
    /// That call begins to run a graph. A step that drains its pipeline does so more than once.
    GraphStarted(&'a dyn GraphView),
    /// The running job begins to run a graph inside itself. Its jobs start as that job's children.
    NestedGraphStarted(&'a dyn GraphView),
    /// The child that starts next on this worker is the job at `node` of the nested graph with this id,
    /// and goes by its own name.
    NestedJob {
        /// As [`GraphView::id`] gives it.
        graph: u64,
        /// Its index.
        node: u32,
    },
    /// The call ends.
    CallEnded,
    /// The frame of this number enters a pipeline.
    FlightStarted(u64),
    /// It has left the last stage, or has been abandoned.
    FlightEnded(u64),
    /// This fiber now runs a job, or a batch of them.
    FiberTaken(usize),
    /// This fiber is done with it.
    FiberReleased(usize),
    /// Something can now run. A graph's job that waits only for its edges has no such event.
    Ready {
        /// What can.
        what: Ready,
        /// The job that spawned or signalled it, if one did.
        by: Option<RunId>,
    },
    /// A job begins. If its fiber is already in one, that one is waiting for it.
    Started {
        /// The new run.
        job: RunId,
        /// A child goes by its parent's.
        name: &'a JobName,
        /// Where it comes from.
        origin: Origin,
    },
    /// The running job ends, or fails.
    Ended {
        /// The run that ends.
        job: RunId,
        /// Whether it is a future that will be polled again.
        is_pending: bool,
    },
    /// The running job begins a parallel loop.
    LoopStarted {
        /// A number that no other running loop has.
        id: usize,
        /// How many items it has.
        items: usize,
    },
    /// The running job's innermost loop has ended.
    LoopEnded,
    /// The running job begins to run some items of a loop, one after another.
    PartStarted {
        /// The loop's id.
        of: usize,
        /// The index of the first.
        first: usize,
    },
    /// The running job's innermost part has ended, with the item before this index.
    PartEnded(usize),
    /// The running fiber suspends, or waits in a join and keeps its thread. Only the first needs a switch.
    Suspended {
        /// The job that waits, unless it is unobserved or the caller waiting for its frame.
        job: Option<RunId>,
        /// What for, such as "a FiberCounter".
        awaited: &'static str,
        /// The line of the wait, if known.
        location: Option<&'static Location<'static>>,
    },
    /// The worker has chosen a fiber to resume.
    Switching,
    /// That fiber runs again. With no `Ready` before, its wait timed out or was cancelled.
    Resumed {
        /// Which one.
        fiber: usize,
        /// As in `Suspended`.
        job: Option<RunId>,
    },
    /// The worker has taken work from the worker of this number.
    Stole(usize),
}

/// What an [`Event::Ready`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ready {
    /// A child was spawned, or woken if it is a future. It will start with this `slot`.
    Child(usize),
    /// This job's wait has been signalled. That can come just ahead of its `Suspended`.
    Waiter(RunId),
    /// The graph's job of this index is a pending future, and has been woken.
    Node(u32),
}

/// Where a job comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It has this index in the graph that is running.
    Node(u32),
    /// It is the child of a scope or group, or a half of a `join` or loop. A half that its parent
    /// runs itself counts as part of the parent.
    Child {
        /// Its parent, if that is observed.
        parent: Option<RunId>,
        /// Matches its [`Ready::Child`]. Halves have none.
        slot: Option<usize>,
    },
    /// It is a background job.
    Background,
    /// It is the closure given to `enter`.
    Enter,
}

/// The graph that a call runs. In a pipeline, it has the edges of one step.
pub trait GraphView {
    /// Two views with the same id are of the same graph.
    fn id(&self) -> u64;
    /// The name of each job, in the order declared.
    fn names(&self) -> &[JobName];
    /// The jobs that `job` waits for. One may be listed more than once.
    fn before(&self, job: u32) -> &[u32];
    /// The worker that `job` is tied to.
    fn tied_to(&self, job: u32) -> Option<usize>;
}
