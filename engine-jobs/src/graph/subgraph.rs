//! Graphs that vary without recompiling: decisions, and subgraphs that obey them.
#![allow(unsafe_code)]

use super::declare::FrameGraph;
use super::declared::{Decision, Declared, JobId};
use super::shape::{Mount, Resource, Traits, Use};
use crate::base::name::JobName;

/// Stands for whether an optional state is there. No field has this name, so only a use of the whole
/// state touches it.
const PRESENCE: &str = "(presence)";

/// A graph being added to another, from [`FrameGraph::subgraph`] or [`FrameGraph::mount`].
#[must_use = "the subgraph is added by `add`"]
pub struct SubgraphBuilder<'graph, 'env, S> {
    graph: &'graph mut FrameGraph<'env, S>,
    name: JobName,
    /// Its closures take an `S`, and its fields lie under `path`.
    inner: Declared,
    path: &'static str,
    is_optional: bool,
    after: Vec<JobId>,
    conditions: Vec<Decision>,
    steps: Option<(Decision, usize)>,
}

impl<'env, S> FrameGraph<'env, S> {
    /// Starts adding `inner`, which a module has built by itself, as one set of jobs.
    ///
    /// Its jobs count as declared here, so their conflicts with the others give order as usual. The
    /// ids of its own jobs mean nothing outside it; the id that `add` returns stands for them all.
    ///
    /// ```
    /// # use engine_jobs::{FrameGraph, JobSystem, access};
    /// struct World { lag: u32, ticks: u32 }
    ///
    /// let mut physics = FrameGraph::<World>::new();
    /// physics.job("step").access(access!(World: &mut ticks)).run(|_, ticks| *ticks += 1);
    ///
    /// let mut graph = FrameGraph::new();
    /// let due = graph.job("clock").access(access!(World: &mut lag)).decide(|_, lag| {
    ///     let steps = (*lag / 10).min(4);
    ///     *lag -= steps * 10;
    ///     steps as usize
    /// });
    /// let physics = graph.subgraph("physics", physics).repeat(due, 4).add();
    /// graph.job("render").after(physics).run(|_| {});
    ///
    /// let mut world = World { lag: 35, ticks: 0 };
    /// JobSystem::new()?.run(&mut graph.compile()?, &mut world)?;
    /// assert_eq!((world.ticks, world.lag), (3, 5));
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn subgraph(
        &mut self,
        name: impl Into<JobName>,
        inner: Self,
    ) -> SubgraphBuilder<'_, 'env, S> {
        SubgraphBuilder::new(self, name.into(), inner.declared, "", false)
    }
}

impl<'graph, 'env, S> SubgraphBuilder<'graph, 'env, S> {
    pub(super) fn new(
        graph: &'graph mut FrameGraph<'env, S>,
        name: JobName,
        inner: Declared,
        path: &'static str,
        is_optional: bool,
    ) -> Self {
        let (after, conditions) = Default::default();
        Self { graph, name, inner, path, is_optional, after, conditions, steps: None }
    }

    /// Makes every job of the subgraph wait for `job`.
    pub fn after(mut self, job: JobId) -> Self {
        self.after.push(job);
        self
    }

    /// Runs the subgraph only in frames where `decision` is true, or above zero.
    pub fn run_if(mut self, decision: Decision) -> Self {
        self.conditions.push(decision);
        self
    }

    /// Runs the subgraph as many times in a row as `decision` says, from none up to `most`. The
    /// graph holds `most` copies of its jobs, and a skipped copy costs a few nanoseconds a job.
    pub fn repeat(self, decision: Decision, most: usize) -> Self {
        Self { steps: Some((decision, most)), ..self }
    }

    /// Adds the subgraph, and returns an id for ordering it as a whole.
    pub fn add(self) -> JobId {
        let Self { graph, name, mut inner, path, is_optional, after, conditions, steps } = self;
        // One copy that never runs is still needed, to say that its values are missing.
        let copies = steps.map_or(1, |(_, most)| most.max(1));
        graph.declared.take_on(&mut inner, copies, &name);
        // The copies share closures, and all read the decisions, so in a pipeline one frame's set
        // must end before the next frame's begins or decides.
        let own = Resource::Private(graph.declared.names.len() as u32);
        let decisions = || conditions.iter().copied().chain(steps.map(|(decision, _)| decision));
        let marker = |graph: &mut FrameGraph<'_, S>, after: &[JobId], reads: Option<Resource>| {
            let job = graph.job(name.clone()).after_all(after.iter().copied()).uses(own, true);
            let job = reads.into_iter().fold(job, |job, resource| job.uses(resource, false));
            decisions().fold(job, |job, decision| job.consults(decision)).run(|_| {})
        };
        let first = marker(graph, &after, None);
        let (mut last, copier) = (first, Copier::new(&mut graph.declared, inner, path));
        // Each step of a pipeline looks for the state anew, so it must stay, or stay away, until even
        // the jobs that name none of its fields have had their turn.
        let presence = is_optional.then_some(Resource::Field(copier.mount, PRESENCE));
        for step in 0..if graph.declared.has_mistake() { 0 } else { copies } {
            let guards = conditions.iter().map(|&decision| (decision, 0));
            let steps =
                steps.map(|(decision, most)| (decision, if most == 0 { usize::MAX } else { step }));
            // SAFETY: `take_on` gave the closures to the graph, and the markers make the copies run in turn.
            let ends = unsafe { copier.copy(&mut graph.declared, last, guards.chain(steps)) };
            last = marker(graph, &ends, presence);
        }
        copier.finish(&mut graph.declared);
        JobId { last: last.last, ..first }
    }
}

/// Copies the jobs of one graph into another, and renumbers what they refer to.
struct Copier {
    inner: Declared,
    /// The numbers that its first job and its state have in the outer graph.
    first_job: u32,
    mount: Mount,
    is_followed: Vec<bool>,
    follows: Vec<bool>,
}

impl Copier {
    fn new(outer: &mut Declared, inner: Declared, path: &'static str) -> Self {
        let (first_job, mount) = (outer.len() as u32, outer.shape.mounts.len() as Mount + 1);
        let inner_mounts = inner.shape.mounts.iter().map(|&(within, path)| (mount + within, path));
        outer.shape.mounts.extend([(0, path)].into_iter().chain(inner_mounts));
        let mut is_followed = vec![false; inner.names.len()];
        let mut follows = is_followed.clone();
        for &[before, after] in &inner.shape.edges {
            (is_followed[before as usize], follows[after as usize]) = (true, true);
        }
        Self { inner, first_job, mount, is_followed, follows }
    }

    /// Adds one copy after `start`, which runs if each decision is above its count. Returns its last jobs.
    ///
    /// # Safety
    /// `outer` has adopted the closures, and `start` follows any earlier copy.
    unsafe fn copy(
        &self,
        outer: &mut Declared,
        start: JobId,
        guards: impl Iterator<Item = (Decision, usize)>,
    ) -> Vec<JobId> {
        let (inner, base) = (&self.inner, outer.len() as u32);
        let guards: Vec<_> =
            guards.filter_map(|(it, step)| Some((outer.slot_of(it)?, step))).collect();
        if base == self.first_job {
            // Later copies that are skipped leave the values of earlier ones as they are.
            outer.slots.extend(inner.slots.iter().map(|&(job, slot)| (base + job, slot)));
        }
        let (mut uses, mut imports) =
            (inner.shape.uses.iter().peekable(), inner.imports.iter().peekable());
        for (job, &traits) in (0..).zip(&inner.shape.traits) {
            let tie = inner
                .shape
                .worker_name(traits.tie)
                .map_or(traits.tie, |name| outer.shape.tie_to(name));
            outer.shape.traits.push(Traits { tie, ..traits });
            outer.names.push(inner.names[job as usize].clone());
            // SAFETY: the caller's promise.
            unsafe { outer.closures.push_call(inner.closures.calls[job as usize]) };
            guards.iter().for_each(|&(condition, step)| outer.guard_last(condition, step));
            while let Some(&used) = uses.next_if(|used| used.job == job) {
                let resource = self.renumber(used.resource);
                outer.shape.uses.push(Use { job: base + job, resource, ..used });
            }
            while let Some(&(_, value)) = imports.next_if(|(reader, _)| *reader == job) {
                outer.read_value(base + job, value);
            }
        }
        let (jobs, shape) = (0..inner.len() as u32, &mut outer.shape);
        shape.edges.extend(inner.shape.edges.iter().map(|edge| edge.map(|job| base + job)));
        let firsts = jobs.clone().filter(|&job| !self.follows[job as usize]);
        shape.edges.extend(firsts.map(|job| [start.last, base + job]));
        shape.gates.extend(inner.shape.gates.iter().map(|job| base + job));
        jobs.filter(|&job| !self.is_followed[job as usize])
            .map(|job| outer.id_of(base + job))
            .collect()
    }

    fn renumber(&self, resource: Resource) -> Resource {
        match resource {
            Resource::Private(owner) => Resource::Private(self.first_job + owner),
            Resource::Field(mount, path) => Resource::Field(self.mount + mount, path),
            Resource::Type(..) => resource,
        }
    }

    /// Lets the outer graph's later jobs read the values that were produced inside.
    fn finish(mut self, outer: &mut Declared) {
        let inside = [(self.inner.id, 0)].into_iter().chain(self.inner.subgraphs.iter().copied());
        outer.subgraphs.extend(inside.map(|(graph, first)| (graph, self.first_job + first)));
        outer.prologue.append(&mut self.inner.prologue);
    }
}
