//! A graph that is ready to run.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use super::declare::{AnyWorker, FrameGraph, MainThread, Types};
use super::declared::Declared;
use super::dot::to_dot;
use super::run::Caller;
use super::schedule::Schedule;
use super::shape::Shape;
use crate::base::error::{Error, ErrorKind, Result};
use crate::context::Cx;

/// A compiled [`FrameGraph`], to pass to [`JobSystem::run`](crate::JobSystem::run) every frame.
///
/// It times its jobs now and then and replans by itself, so keep it from frame to frame.
/// One from [`compile_send`](FrameGraph::compile_send) has [`AnyWorker`] for `On`, and is `Send`.
pub struct Frame<'env, S = (), On = MainThread> {
    pub(super) declared: Declared,
    pub(super) schedule: Box<Schedule>,
    types: PhantomData<(Types<'env, S>, On)>,
}

// SAFETY: it has no job for the main thread, so its closures and values are `Send`. It holds no state, and
// every owner of its `Rc`s.
unsafe impl<S> Send for Frame<'_, S, AnyWorker> {}

impl<'env, S> FrameGraph<'env, S> {
    /// Checks the graph and prepares it to run. Fails, and says why, on a cycle or on a job id
    /// or a value from another graph.
    pub fn compile(self) -> Result<Frame<'env, S>> {
        let mut declared = self.declared;
        declared.check()?;
        // SAFETY: they are this graph's.
        unsafe { Frame::new(declared) }
    }

    /// As [`Self::compile`], for a frame that can be sent to another thread, or kept by a job. It also
    /// fails if a job is for the main thread.
    pub fn compile_send(self) -> Result<Frame<'env, S, AnyWorker>> {
        self.compile()?.into_send()
    }

    /// The graph in Graphviz's DOT language; see [`Frame::to_dot`]. It may have cycles.
    pub fn to_dot(&self) -> String {
        to_dot(&self.declared.shape, &self.declared.names[..self.declared.len()])
    }
}

impl<'env, S> Frame<'env, S> {
    /// # Safety
    /// The jobs were declared for an `S` and for `'env`, and any values that they import are there
    /// whenever the frame runs.
    pub(super) unsafe fn new(mut declared: Declared) -> Result<Self> {
        let mut schedule = Box::<Schedule>::default();
        declared.shrink();
        schedule.compile(&declared)?;
        Ok(Self { declared, schedule, types: PhantomData })
    }

    pub(super) fn into_send(self) -> Result<Frame<'env, S, AnyWorker>> {
        if let job @ Some(_) = self.declared.local_job.clone() {
            let text = "is for the main thread, so its graph cannot move to another";
            return Err(Error::new(ErrorKind::InvalidGraph, text).in_job(job));
        }
        Ok(Frame { declared: self.declared, schedule: self.schedule, types: PhantomData })
    }
}

impl<'env, S> From<Frame<'env, S, AnyWorker>> for Frame<'env, S> {
    fn from(frame: Frame<'env, S, AnyWorker>) -> Self {
        Self { declared: frame.declared, schedule: frame.schedule, types: PhantomData }
    }
}

impl<S, On> Frame<'_, S, On> {
    /// The graph in Graphviz's DOT language. Jobs tied to a thread are bold, and an edge that comes from
    /// a conflict is dashed and labelled with the field or type.
    pub fn to_dot(&self) -> String {
        to_dot(&self.declared.shape, &self.declared.names)
    }

    /// Unless it `is_nested`, `cx` is the root job of a call.
    pub(crate) fn run(&mut self, cx: &Cx, state: &mut S, is_nested: bool) -> Result<()> {
        let caller = Caller { cx, state: std::ptr::from_mut(state).cast(), is_nested };
        // SAFETY: `compile` built the schedule from these jobs, which were declared for an `S`.
        unsafe { self.schedule.run(caller, &self.declared) }
    }
}

impl Cx {
    /// Runs each job of `frame` once, on the same workers, as [`JobSystem::run`](crate::JobSystem::run) does.
    ///
    /// The jobs are this one's children. Unless one of them waits, no other job runs on this thread
    /// meanwhile. Those for the main thread run on this one.
    ///
    /// ```
    /// # use engine_jobs::{FrameGraph, JobSystem, access};
    /// struct Room { ticks: u32 }
    /// struct World { room: Room }
    ///
    /// let mut room = FrameGraph::<Room>::new();
    /// room.job("tick").access(access!(Room: &mut ticks)).run(|_, ticks| *ticks += 1);
    /// let mut room = room.compile_send()?;
    ///
    /// let mut graph = FrameGraph::<World>::new();
    /// graph.job("catch up").access(access!(World: &mut room)).try_run(move |cx, state| {
    ///     while state.ticks < 3 {
    ///         cx.run(&mut room, state)?;
    ///     }
    ///     Ok(())
    /// });
    /// let mut world = World { room: Room { ticks: 0 } };
    /// JobSystem::new()?.run(&mut graph.compile()?, &mut world)?;
    /// assert_eq!(world.room.ticks, 3);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn run<S>(&self, frame: &mut Frame<'_, S, impl Sized>, state: &mut S) -> Result<()> {
        self.0.attach();
        let refuse = |text| Err(self.fiber().blame(Error::new(ErrorKind::InvalidCall, text)));
        if std::thread::panicking() {
            return refuse("cannot run a frame while it is unwinding from a panic");
        }
        if !frame.declared.shape.gates.is_empty() && self.fiber().top().is_under_seal() {
            return refuse("cannot run a frame with futures or gates inside `Cx::with_current`");
        }
        // A stretch of its own, so that the frame's failures are not held against this job.
        self.0.with_room(|| self.with_inherited(|_| {}, || frame.run(self, state, true)))
    }
}

impl<S, On> fmt::Debug for Frame<'_, S, On> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame").field("jobs", &self.declared.names.len()).finish_non_exhaustive()
    }
}

/// What [`JobSystem::run_declared`](crate::JobSystem::run_declared) keeps from one frame to the
/// next: the graph's memory, the jobs' costs and, while the shape repeats, the plan.
#[derive(Default)]
pub struct GraphCache {
    /// Always empty here.
    declared: Declared,
    /// What `schedule` was built from, if `is_built`.
    shape: Shape,
    is_built: bool,
    schedule: Schedule,
}

impl GraphCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn start<'env, S>(&mut self) -> FrameGraph<'env, S> {
        FrameGraph::reusing(std::mem::take(&mut self.declared))
    }

    /// `cx` is the root job of a call.
    pub(crate) fn run<S>(
        &mut self,
        cx: &Cx,
        graph: &mut FrameGraph<'_, S>,
        state: &mut S,
    ) -> Result<()> {
        let declared = &mut graph.declared;
        declared.check()?;
        let repeats = self.is_built && declared.shape == self.shape;
        if !repeats {
            self.is_built = false;
            self.schedule.rebuild(declared)?;
            self.shape.copy_from(&declared.shape);
            self.is_built = true;
        }
        // The same shape can have other names, so to observers each declaration is a new graph.
        self.schedule.progress.graph_id = declared.id;
        let caller = Caller { cx, state: std::ptr::from_mut(state).cast(), is_nested: false };
        // SAFETY: the schedule was built from this shape, whose jobs were declared for an `S`.
        unsafe { self.schedule.run(caller, declared) }
    }

    pub(crate) fn finish<S>(&mut self, mut graph: FrameGraph<'_, S>) {
        graph.declared.clear();
        self.declared = graph.declared;
    }
}
