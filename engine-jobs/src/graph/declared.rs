//! A graph's declarations, with their types and lifetimes erased.

use super::closures::{Closures, DecisionCell};
use super::shape::Shape;
use crate::base::atomic::{AtomicU32, Relaxed};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::name::JobName;

/// Jobs and edges are numbered in 32 bits, and a frame's batches must fit the workers' queues.
const MOST_JOBS: usize = 1 << 28;

/// Identifies a job, or a whole subgraph, within its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct JobId {
    pub(super) graph: u32,
    pub(super) first: u32,
    pub(super) last: u32,
}

/// What a job declared with `decide` returned in this frame. Other jobs and subgraphs of its graph
/// can run, or repeat, by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub(super) job: JobId,
}

#[derive(Default)]
pub(super) struct Declared {
    pub names: Vec<JobName>,
    pub closures: Closures,
    pub shape: Shape,
    /// The jobs that decide, in order, and where each leaves its decision.
    pub cells: Vec<(u32, DecisionCell)>,
    /// The conditions of the job being declared.
    pub conditions: Vec<Decision>,
    pub id: u32,
    mistake: Option<Error>,
}

impl Declared {
    /// Gives it an identity that no earlier id has.
    pub fn renew(&mut self) {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        self.id = NEXT_ID.fetch_add(1, Relaxed);
    }

    /// How many jobs have been added. The one being declared has all but its closure.
    #[inline]
    pub fn len(&self) -> usize {
        self.closures.calls.len()
    }

    /// Forgets the last job if its builder was dropped.
    #[inline]
    pub fn drop_unfinished(&mut self) {
        if self.names.len() != self.len() {
            self.roll_back();
        }
    }

    #[cold]
    fn roll_back(&mut self) {
        let jobs = self.len();
        self.names.truncate(jobs);
        self.shape.traits.truncate(jobs);
        while self.shape.edges.pop_if(|&mut [_, after]| after as usize == jobs).is_some() {}
        while self.shape.uses.pop_if(|used| used.job as usize == jobs).is_some() {}
        self.cells.pop_if(|&mut (decider, _)| decider as usize == jobs);
        self.conditions.clear();
    }

    /// Makes the job being declared wait for each of `jobs`.
    #[inline]
    pub fn order_after(&mut self, jobs: impl IntoIterator<Item = JobId>) {
        let (graph, index, mut is_foreign) = (self.id, self.len() as u32, false);
        self.shape.edges.extend(jobs.into_iter().map(|job| {
            is_foreign |= (job.graph != graph) | (job.last >= index);
            [job.last.min(index), index]
        }));
        if is_foreign {
            self.note_foreign_id(Some(index));
        }
    }

    #[inline]
    pub fn id_of(&self, job: u32) -> JobId {
        JobId { graph: self.id, first: job, last: job }
    }

    #[inline]
    pub fn owns(&self, job: JobId) -> bool {
        job.graph == self.id && (job.last as usize) < self.len()
    }

    #[cold]
    pub fn note_foreign_id(&mut self, job: Option<u32>) {
        let job = job.map(|job| self.names[job as usize].clone());
        let text = match job {
            Some(_) => "is ordered against a job id from another graph",
            None => "an edge joins two job ids from another graph",
        };
        self.mistake.get_or_insert(Error::new(ErrorKind::InvalidGraph, text).in_job(job));
    }

    pub fn has_mistake(&self) -> bool {
        self.mistake.is_some()
    }

    /// Makes the newest job run only if `decision` is above `step`.
    pub fn guard_last(&mut self, decision: Decision, step: usize) {
        let cell_of = |job: u32| {
            let index = self.cells.binary_search_by_key(&job, |&(decider, _)| decider);
            index.ok().map(|index| self.cells[index].1)
        };
        let job = self.len() - 1;
        // A foreign decision has been noted as a mistake, so the graph will never run.
        let Some(cell) = cell_of(decision.job.last) else { return };
        let own = cell_of(job as u32);
        self.closures.guard(job, move || {
            let runs = cell.get().load(Relaxed) > step;
            // A decider that is itself skipped must say "no", rather than repeat its last answer.
            own.filter(|_| !runs).inspect(|own| own.get().store(0, Relaxed));
            runs
        });
    }

    /// Takes over the closures and the mistakes of `inner`, of which there are to be `copies`.
    pub fn take_on(&mut self, inner: &mut Self, copies: usize, name: &JobName) {
        self.drop_unfinished();
        self.closures.adopt(&mut inner.closures);
        let fits = Self::check_size(inner.size().saturating_add(1).saturating_mul(copies));
        if let Err(mistake) = inner.check().and(fits.map_err(|e| e.in_job(Some(name.clone())))) {
            self.mistake.get_or_insert(mistake);
        }
    }

    fn size(&self) -> usize {
        self.names.len().max(self.shape.edges.len()).max(self.shape.uses.len())
    }

    fn check_size(size: usize) -> Result<()> {
        let text = || format!("makes the graph exceed {MOST_JOBS} jobs, edges or accesses");
        (size <= MOST_JOBS).then_some(()).ok_or_else(|| Error::new(ErrorKind::InvalidGraph, text()))
    }

    /// Ends the declaration.
    pub fn check(&mut self) -> Result<()> {
        self.drop_unfinished();
        Self::check_size(self.size()).map_err(|error| error.in_job(self.names.last().cloned()))?;
        self.mistake.take().map_or(Ok(()), Err)
    }

    /// Gives back the memory that was set aside for more jobs.
    pub fn shrink(&mut self) {
        self.names.shrink_to_fit();
        self.closures.shrink();
        self.shape.traits.shrink_to_fit();
        self.shape.edges.shrink_to_fit();
        self.shape.uses.shrink_to_fit();
    }

    /// Forgets every job and keeps the memory.
    pub fn clear(&mut self) {
        self.closures.recycle();
        self.names.clear();
        self.shape.clear();
        self.cells.clear();
        self.conditions.clear();
        self.mistake = None;
    }
}
