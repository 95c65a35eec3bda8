//! Declaring jobs and the order between them.
#![allow(unsafe_code)]

use std::any::{TypeId, type_name};
use std::marker::PhantomData;

use super::access::{Access, Fields};
use super::closures::Closures;
use super::shape::{Resource, Shape, Use};
use crate::base::atomic::{AtomicU32, Relaxed};
use crate::base::error::{BoxError, Error, ErrorKind, Result};
use crate::base::name::JobName;
use crate::context::Cx;

/// Jobs and edges are numbered in 32 bits, and a frame's tickets must fit the workers' board.
const MOST_JOBS: usize = 1 << 28;

/// Identifies a job within its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobId {
    graph: u32,
    index: u32,
}

/// A graph with its types and lifetimes erased.
#[derive(Default)]
pub(super) struct Declared {
    pub names: Vec<JobName>,
    pub closures: Closures,
    pub shape: Shape,
    id: u32,
    /// How many edges and uses belong to finished jobs, rather than to an abandoned builder.
    settled: (usize, usize),
    mistake: Option<Error>,
}

impl Declared {
    fn drop_unsettled(&mut self) {
        self.shape.edges.truncate(self.settled.0);
        self.shape.uses.truncate(self.settled.1);
    }

    #[inline]
    fn settle(&mut self) {
        self.settled = (self.shape.edges.len(), self.shape.uses.len());
    }

    #[inline]
    fn owns(&self, job: JobId) -> bool {
        job.graph == self.id && (job.index as usize) < self.names.len()
    }

    #[cold]
    fn note_foreign_id(&mut self, job: Option<JobName>) {
        let text = match job {
            Some(_) => "is ordered against a job id from another graph",
            None => "an edge joins two job ids from another graph",
        };
        self.mistake.get_or_insert(Error::new(ErrorKind::InvalidGraph, text).in_job(job));
    }

    /// Ends the declaration.
    pub fn check(&mut self) -> Result<()> {
        self.drop_unsettled();
        if self.names.len().max(self.shape.edges.len()).max(self.shape.uses.len()) > MOST_JOBS {
            let text = format!("a graph can have at most {MOST_JOBS} jobs, edges or accesses");
            return Err(Error::new(ErrorKind::InvalidGraph, text));
        }
        self.mistake.take().map_or(Ok(()), Err)
    }

    /// Forgets every job and keeps the memory.
    pub fn clear(&mut self) {
        self.closures.clear();
        self.names.clear();
        self.shape.clear();
        self.settled = (0, 0);
        self.mistake = None;
    }
}

/// One frame's jobs and the order between them, over a state of type `S`.
///
/// `'env` is how long the jobs' closures may borrow for: `'static` if they borrow nothing. The
/// [crate's front page](crate) has a whole example.
pub struct FrameGraph<'env, S = ()> {
    pub(super) declared: Declared,
    pub(super) types: Types<'env, S>,
}

/// Invariant in both, and marked as owning whatever the closures borrow.
pub(super) type Types<'env, S> = PhantomData<(Box<dyn FnMut() + 'env>, *mut (&'env (), S))>;

impl<S> Default for FrameGraph<'_, S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'env, S> FrameGraph<'env, S> {
    /// A graph with no jobs.
    pub fn new() -> Self {
        Self::reusing(Declared::default())
    }

    /// `declared` must be empty.
    pub(super) fn reusing(mut declared: Declared) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        declared.id = NEXT_ID.fetch_add(1, Relaxed);
        Self { declared, types: PhantomData }
    }

    /// Starts declaring a job; `run` or `try_run` adds it to the graph. Names need not be unique.
    #[inline]
    pub fn job(&mut self, name: impl Into<JobName>) -> JobBuilder<'_, 'env, S> {
        self.declared.drop_unsettled();
        JobBuilder { graph: self, name: name.into(), large_stack: false, fields: (), on: AnyWorker }
    }

    /// Makes `after` wait for `before`, whichever was declared first.
    pub fn edge(&mut self, before: JobId, after: JobId) {
        let declared = &mut self.declared;
        declared.drop_unsettled();
        if declared.owns(before) && declared.owns(after) {
            declared.shape.edges.push([before.index, after.index]);
            declared.settle();
        } else {
            let ours = [before, after].into_iter().find(|&job| declared.owns(job));
            declared.note_foreign_id(ours.map(|job| declared.names[job.index as usize].clone()));
        }
    }
}

/// Marks a job that may run on any worker, so its closure and fields must be able to go there.
pub struct AnyWorker;

/// Marks a job that runs on the thread which calls `run`.
pub struct MainThread;

/// Says that a `T` can be used where a job runs.
pub trait Admits<T>: sealed::Place {}

impl<T: Send> Admits<T> for AnyWorker {}
impl<T> Admits<T> for MainThread {}

mod sealed {
    pub trait Place {
        const TIED: bool;
    }

    impl Place for super::AnyWorker {
        const TIED: bool = false;
    }

    impl Place for super::MainThread {
        const TIED: bool = true;
    }
}

/// A job being declared, from [`FrameGraph::job`].
#[must_use = "the job is added by `run` or `try_run`"]
pub struct JobBuilder<'graph, 'env, S, On = AnyWorker, A = ()> {
    graph: &'graph mut FrameGraph<'env, S>,
    name: JobName,
    large_stack: bool,
    fields: A,
    on: On,
}

impl<'graph, 'env, S, On, A> JobBuilder<'graph, 'env, S, On, A> {
    #[inline]
    fn index(&self) -> u32 {
        self.graph.declared.names.len() as u32
    }

    /// Makes this job wait for `job`.
    #[inline]
    pub fn after(self, job: JobId) -> Self {
        let (index, declared) = (self.index(), &mut self.graph.declared);
        if declared.owns(job) {
            declared.shape.edges.push([job.index, index]);
        } else {
            declared.note_foreign_id(Some(self.name.clone()));
        }
        self
    }

    /// Makes this job wait for all of `jobs`.
    #[inline]
    pub fn after_all(self, jobs: impl IntoIterator<Item = JobId>) -> Self {
        jobs.into_iter().fold(self, Self::after)
    }

    /// Orders this job as a reader of `T`, such as a component in an ECS world that
    /// [`access!`](crate::access) cannot see into. It grants no access by itself.
    pub fn reads<T: ?Sized + 'static>(self) -> Self {
        self.uses(Resource::Type(TypeId::of::<T>(), type_name::<T>()), false)
    }

    /// Orders this job as a writer of `T`; see [`Self::reads`].
    pub fn writes<T: ?Sized + 'static>(self) -> Self {
        self.uses(Resource::Type(TypeId::of::<T>(), type_name::<T>()), true)
    }

    #[inline]
    fn uses(self, resource: Resource, writes: bool) -> Self {
        let job = self.index();
        self.graph.declared.shape.uses.push(Use { job, resource, writes });
        self
    }

    /// Gives this job a stack of [`large_stack_size`](crate::Builder::large_stack_size).
    pub fn large_stack(self) -> Self {
        Self { large_stack: true, ..self }
    }

    /// Runs this job on the thread that calls `run`, on a large stack. Neither its closure nor its
    /// fields need be `Send` or `Sync`.
    pub fn main_thread(self) -> JobBuilder<'graph, 'env, S, MainThread, A> {
        let Self { graph, name, fields, .. } = self;
        JobBuilder { graph, name, large_stack: true, fields, on: MainThread }
    }

    /// # Safety
    /// What `job` captures and does is right for where `On` runs it, and lives for `'env`.
    #[inline]
    unsafe fn add(self, mut job: impl FnMut(&Cx, *mut u8) -> Result<(), BoxError>) -> JobId
    where
        On: sealed::Place,
    {
        let (index, declared) = (self.index(), &mut self.graph.declared);
        let mut job = move |cx: &Cx, state| job(cx, state).err().map(boxed_failure);
        // SAFETY: a graph, and the frame made from it, drop their closures within `'env`.
        unsafe {
            if self.large_stack {
                declared.closures.push(move |cx, state| {
                    cx.with_large_stack(|cx| job(cx, state)).unwrap_or_else(|e| Some(Box::new(e)))
                });
            } else {
                declared.closures.push(job);
            }
        }
        declared.names.push(self.name);
        declared.shape.tied.push(On::TIED);
        declared.settle();
        JobId { graph: declared.id, index }
    }
}

#[cold]
fn boxed_failure(error: BoxError) -> Box<Error> {
    Box::new(Error::from_job(error))
}

impl<'graph, 'env, S, On> JobBuilder<'graph, 'env, S, On> {
    /// Gives this job fields of the state, and orders it after the earlier jobs that it conflicts
    /// with. See [`access!`](crate::access).
    #[inline]
    pub fn access<A>(self, access: Access<S, A>) -> JobBuilder<'graph, 'env, S, On, Access<S, A>> {
        let field = |job: Self, &(path, writes)| job.uses(Resource::Field(path), writes);
        let Self { graph, name, large_stack, on, .. } = access.paths.iter().fold(self, field);
        JobBuilder { graph, name, large_stack, fields: access, on }
    }

    /// Adds the job, which calls `job` once in every frame.
    #[inline]
    pub fn run<F>(self, mut job: F) -> JobId
    where
        F: FnMut(&Cx) + 'env,
        On: Admits<F>,
    {
        // SAFETY: the bounds above.
        unsafe {
            self.add(move |cx, _| {
                job(cx);
                Ok(())
            })
        }
    }

    /// As `run`, for a job that can fail. Its error skips the jobs that depend on it, and is
    /// returned from the frame.
    #[inline]
    pub fn try_run<F>(self, mut job: F) -> JobId
    where
        F: FnMut(&Cx) -> Result<(), BoxError> + 'env,
        On: Admits<F>,
    {
        // SAFETY: the bounds above.
        unsafe { self.add(move |cx, _| job(cx)) }
    }
}

impl<'env, S, On, A: for<'a> Fields<'a>> JobBuilder<'_, 'env, S, On, Access<S, A>> {
    /// Adds the job, which calls `job` with its fields once in every frame.
    #[inline]
    pub fn run<F>(self, mut job: F) -> JobId
    where
        F: for<'a> FnMut(&Cx, <A as Fields<'a>>::Refs) + 'env,
        On: Admits<F> + Admits<A>,
    {
        let fields = self.fields.fields;
        // SAFETY: the bounds above; the fields are free for this job while it runs (G1).
        unsafe {
            self.add(move |cx, state| {
                job(cx, fields.borrow(state));
                Ok(())
            })
        }
    }

    /// As `run`, for a job that can fail. Its error skips the jobs that depend on it, and is
    /// returned from the frame.
    #[inline]
    pub fn try_run<F>(self, mut job: F) -> JobId
    where
        F: for<'a> FnMut(&Cx, <A as Fields<'a>>::Refs) -> Result<(), BoxError> + 'env,
        On: Admits<F> + Admits<A>,
    {
        let fields = self.fields.fields;
        // SAFETY: as in `run`.
        unsafe { self.add(move |cx, state| job(cx, fields.borrow(state))) }
    }
}
