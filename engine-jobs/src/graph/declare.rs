//! Declaring jobs and the order between them.
#![allow(unsafe_code)]

use std::any::{TypeId, type_name};
use std::marker::PhantomData;

use super::access::{Access, Fields};
use super::closures::{CallSite, Exit, Slot};
use super::declared::{Decision, Declared, JobId};
use super::shape::{Priority, Resource, Tie, Traits, Use};
use crate::base::error::{BoxError, Error, Result};
use crate::base::name::JobName;
use crate::context::Cx;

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
        declared.renew();
        Self { declared, types: PhantomData }
    }

    /// Starts declaring a job; `run`, `try_run`, `decide` or `gate` adds it. Names need not be unique.
    #[inline]
    pub fn job(&mut self, name: impl Into<JobName>) -> JobBuilder<'_, 'env, S> {
        let declared = &mut self.declared;
        declared.drop_unfinished();
        declared.names.push(name.into());
        declared.shape.traits.push(Traits::USUAL);
        JobBuilder { graph: self, stack: Stack::Ordinary, fields: (), on: AnyWorker }
    }

    /// Makes `after` wait for `before`, whichever was declared first.
    pub fn edge(&mut self, before: JobId, after: JobId) {
        let declared = &mut self.declared;
        declared.drop_unfinished();
        if declared.owns(before) && declared.owns(after) {
            declared.shape.edges.push([before.last, after.first]);
        } else {
            let ours = [before, after].into_iter().find(|&job| declared.owns(job));
            declared.note_foreign_id(ours.map(|job| job.first));
        }
    }
}

/// Marks a job that may run on any worker, so its closure and fields must be able to go there.
pub struct AnyWorker;

/// Marks a job that runs on the thread which calls `run`.
pub struct MainThread;

/// Says that a `T` can be used where a job runs.
pub trait Admits<T>: sealed::Admits<T> {}

impl<T, On: sealed::Admits<T>> Admits<T> for On {}

mod sealed {
    // The parameter is sealed too, or users could admit a type of their own.
    pub trait Admits<T> {}
    impl<T: Send> Admits<T> for super::AnyWorker {}
    impl<T> Admits<T> for super::MainThread {}
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stack {
    Ordinary,
    /// The calling thread's own if it is free, and otherwise a large one.
    Main,
    Large,
}

/// A job being declared, from [`FrameGraph::job`].
#[must_use = "the job is added by `run` or `try_run`"]
pub struct JobBuilder<'graph, 'env, S, On = AnyWorker, A = ()> {
    pub(super) graph: &'graph mut FrameGraph<'env, S>,
    stack: Stack,
    pub(super) fields: A,
    on: On,
}

impl<'graph, 'env, S, On, A> JobBuilder<'graph, 'env, S, On, A> {
    #[inline]
    pub(super) fn index(&self) -> u32 {
        self.graph.declared.len() as u32
    }

    fn traits(&mut self) -> &mut Traits {
        self.graph.declared.shape.traits.last_mut().expect("`job` has added them")
    }

    /// Makes this job wait for `job`.
    #[inline]
    pub fn after(self, job: JobId) -> Self {
        self.after_all([job])
    }

    /// Makes this job wait for all of `jobs`.
    #[inline]
    pub fn after_all(self, jobs: impl IntoIterator<Item = JobId>) -> Self {
        self.graph.declared.order_after(jobs);
        self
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
    pub(super) fn uses(self, resource: Resource, writes: bool) -> Self {
        let job = self.index();
        self.graph.declared.shape.uses.push(Use { job, resource, writes });
        self
    }

    /// Runs this job only in frames where `decision` is true, or above zero. The jobs after it run
    /// either way.
    pub fn run_if(self, decision: Decision) -> Self {
        let declared = &mut self.graph.declared;
        declared.conditions.extend(declared.slot_of(decision));
        self.consults(decision)
    }

    pub(super) fn consults(self, decision: Decision) -> Self {
        self.after(decision.job).uses(Resource::Private(decision.job.first), false)
    }

    /// Puts this job, and those that it waits for, ahead of or behind other ready jobs. Within one
    /// priority, the job with the longest path behind it goes first.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.traits().priority = priority as u8;
        self
    }

    /// Gives this job a stack of [`large_stack_size`](crate::Builder::large_stack_size).
    pub fn large_stack(self) -> Self {
        Self { stack: Stack::Large, ..self }
    }

    /// Runs this job on the thread that calls `run`, and on that thread's own stack if it is free. Neither its closure nor its
    /// fields need be `Send` or `Sync`.
    pub fn main_thread(mut self) -> JobBuilder<'graph, 'env, S, MainThread, A> {
        self.traits().tie = Tie::CALLER;
        self.graph.declared.local_job = self.graph.declared.names.last().cloned();
        JobBuilder {
            graph: self.graph,
            stack: self.stack.max(Stack::Main),
            fields: self.fields,
            on: MainThread,
        }
    }

    /// # Safety
    /// What `job` captures and does is right for where `On` runs it, and lives for `'env`.
    #[inline]
    pub(super) unsafe fn add(self, mut job: impl FnMut(&Cx, *mut u8) -> Option<Exit>) -> JobId {
        // SAFETY: the caller's promise.
        unsafe {
            self.add_with_exit(move |site| {
                if let early @ Some(_) = job(site.cx, site.state) {
                    site.exit = early;
                }
            })
        }
    }

    /// # Safety
    /// As for `add`.
    #[inline]
    pub(super) unsafe fn add_with_exit(self, mut job: impl FnMut(&mut CallSite<'_>)) -> JobId {
        let (index, declared) = (self.index(), &mut self.graph.declared);
        // SAFETY: a graph, and the frame made from it, drop their closures within `'env`.
        unsafe {
            if let stack @ (Stack::Main | Stack::Large) = self.stack {
                declared.closures.push(move |site| {
                    let worker = &site.cx.0;
                    let ran = match stack {
                        _ if site.exit.is_some() => return job(site),
                        Stack::Main => worker.on_main_stack(|| job(site)),
                        _ => worker.on_large_stack(|| job(site)),
                    };
                    if let Err(error) = ran {
                        site.exit = Some(Exit::Failed(Box::new(error)));
                    }
                });
            } else {
                declared.closures.push(job);
            }
        }
        if declared.host.is_some_and(|host| !host.is_own()) {
            declared.closures.catch_here();
        }
        while let Some(condition) = declared.conditions.pop() {
            declared.guard_last(condition, 0);
        }
        declared.id_of(index)
    }

    /// Adds a job whose result goes into a slot.
    ///
    /// # Safety
    /// As for `add`.
    pub(super) unsafe fn add_with_slot(
        self,
        mut job: impl FnMut(&Cx, *mut u8) -> *mut u8,
    ) -> (JobId, Slot) {
        let (index, declared) = (self.index(), &mut self.graph.declared);
        let slot = declared.closures.new_slot();
        declared.slots.push((index, slot));
        // SAFETY: the caller's promise.
        let job = unsafe {
            self.uses(Resource::Private(index), true).add(move |cx, state| {
                slot.set(job(cx, state));
                None
            })
        };
        (job, slot)
    }

    /// # Safety
    /// As for `add`.
    unsafe fn add_decider(self, mut job: impl FnMut(&Cx, *mut u8) -> usize) -> Decision {
        let count = move |cx: &Cx, state| std::ptr::without_provenance_mut(job(cx, state));
        // SAFETY: the caller's promise.
        Decision { job: unsafe { self.add_with_slot(count) }.0 }
    }
}

#[inline]
pub(super) fn exit(result: Result<(), BoxError>) -> Option<Exit> {
    #[cold]
    fn failed(error: BoxError) -> Exit {
        Exit::Failed(Box::new(Error::from_job(error)))
    }
    result.err().map(failed)
}

impl<S, A> JobBuilder<'_, '_, S, AnyWorker, A> {
    /// Runs this job on the worker that [`Builder::named_worker`](crate::Builder::named_worker) gave
    /// this name, such as a render thread. A frame fails if its system has none of that name.
    pub fn on_worker(mut self, name: &'static str) -> Self {
        self.traits().tie = self.graph.declared.shape.tie_to(name);
        self
    }
}

impl<'graph, 'env, S, On> JobBuilder<'graph, 'env, S, On> {
    /// Changes what the job is going to be given.
    #[inline]
    pub(super) fn with_fields<A>(self, fields: A) -> JobBuilder<'graph, 'env, S, On, A> {
        JobBuilder { graph: self.graph, stack: self.stack, fields, on: self.on }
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
                None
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
        unsafe { self.add(move |cx, _| exit(job(cx))) }
    }

    /// As `run`, for a job whose result, a `bool` or a count, decides whether or how often others
    /// run in the same frame.
    pub fn decide<F, N: Into<usize>>(self, mut job: F) -> Decision
    where
        F: FnMut(&Cx) -> N + 'env,
        On: Admits<F>,
    {
        // SAFETY: the bounds above.
        unsafe { self.add_decider(move |cx, _| job(cx).into()) }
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
                None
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
        unsafe { self.add(move |cx, state| exit(job(cx, fields.borrow(state)))) }
    }

    /// As `run`, for a job whose result, a `bool` or a count, decides whether or how often others
    /// run in the same frame.
    pub fn decide<F, N: Into<usize>>(self, mut job: F) -> Decision
    where
        F: for<'a> FnMut(&Cx, <A as Fields<'a>>::Refs) -> N + 'env,
        On: Admits<F> + Admits<A>,
    {
        let fields = self.fields.fields;
        // SAFETY: as in `run`.
        unsafe { self.add_decider(move |cx, state| job(cx, fields.borrow(state)).into()) }
    }
}
