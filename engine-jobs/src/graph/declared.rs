//! A graph's declarations, with their types and lifetimes erased.

use std::ptr;
use std::rc::Rc;

use super::closures::{Closures, Slot};
use super::shape::{Resource, Shape, Use};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::link::{Link, unique_id};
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

/// What a value stands for, in the terms of the graph that made it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Origin {
    pub graph: u64,
    pub resource: Resource,
}

/// Given the frame's state, or null if the graph is skipped, it brings a slot that points there up to date.
pub(super) type Finder = Rc<dyn Fn(*mut u8)>;

#[derive(Default)]
pub(super) struct Declared {
    pub names: Vec<JobName>,
    pub closures: Closures,
    pub shape: Shape,
    /// The jobs that decide or produce, in order, and where each leaves its result.
    pub slots: Vec<(u32, Slot)>,
    /// The conditions of the job being declared.
    pub conditions: Vec<Slot>,
    /// They run before each frame, since the state may have moved.
    pub prologue: Vec<Finder>,
    /// Jobs that read values of other graphs, in order. An outer graph has yet to supply those.
    pub imports: Vec<(u32, Origin)>,
    /// Each graph that has been added to this one, and the number that its first job has here.
    pub subgraphs: Vec<(u64, u32)>,
    /// A job for the main thread, if there is one. Then the closures may not be `Send`.
    pub local_job: Option<JobName>,
    /// A value holds all of it, so that it can never pass for another graph's. A job's id holds half.
    pub id: u64,
    /// The copy of this crate that is going to run it.
    pub host: Option<&'static Link>,
    mistake: Option<Error>,
}

impl Declared {
    /// Gives it an identity that no earlier id has.
    pub fn renew(&mut self) {
        (self.id, self.host) = (unique_id(), Some(Link::host()));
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
        self.slots.pop_if(|&mut (owner, _)| owner as usize == jobs);
        while self.imports.pop_if(|&mut (reader, _)| reader as usize == jobs).is_some() {}
        self.conditions.clear();
    }

    /// Makes the job being declared wait for each of `jobs`.
    #[inline]
    pub fn order_after(&mut self, jobs: impl IntoIterator<Item = JobId>) {
        let (graph, index, mut is_foreign) = (self.id as u32, self.len() as u32, false);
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
        JobId { graph: self.id as u32, first: job, last: job }
    }

    #[inline]
    pub fn owns(&self, job: JobId) -> bool {
        job.graph == self.id as u32 && (job.last as usize) < self.len()
    }

    #[cold]
    pub fn note_foreign_id(&mut self, job: Option<u32>) {
        let job = job.map(|job| self.names[job as usize].clone());
        let text = match job {
            Some(_) => "is ordered against a job id from another graph",
            None => "an edge joins two job ids from another graph",
        };
        self.note_mistake(Error::new(ErrorKind::InvalidGraph, text).in_job(job));
    }

    pub fn note_mistake(&mut self, mistake: Error) {
        self.mistake.get_or_insert(mistake);
    }

    /// Makes `job`, the newest to have any uses, a reader of a value.
    pub fn read_value(&mut self, job: u32, value: Origin) {
        let first_job = || self.subgraphs.iter().find(|&&(graph, _)| graph == value.graph);
        let resource = match value.resource {
            resource if value.graph == self.id => Some(resource),
            Resource::Private(owner) => {
                first_job().map(|(_, first)| Resource::Private(first + owner))
            }
            // A module's fields are known to be in place only while the module runs.
            _ => None,
        };
        match resource {
            Some(resource) => self.shape.uses.push(Use { job, resource, writes: false }),
            None => self.imports.push((job, value)),
        }
    }

    /// Where `decision` is left. A foreign one is noted as a mistake elsewhere.
    pub fn slot_of(&self, decision: Decision) -> Option<Slot> {
        self.slot_of_job(decision.job.last)
    }

    fn slot_of_job(&self, job: u32) -> Option<Slot> {
        let index = self.slots.binary_search_by_key(&job, |&(owner, _)| owner);
        index.ok().map(|index| self.slots[index].1)
    }

    pub fn has_mistake(&self) -> bool {
        self.mistake.is_some()
    }

    /// Makes the newest job run only if `condition` is above `step`.
    pub fn guard_last(&mut self, condition: Slot, step: usize) {
        let job = self.len() - 1;
        let own = self.slot_of_job(job as u32);
        self.closures.guard(job, move || {
            let runs = condition.get().addr() > step;
            // A job that is skipped must say "no", rather than repeat its last answer.
            own.filter(|_| !runs).inspect(|own| own.set(ptr::null_mut()));
            runs
        });
    }

    /// Takes over the closures, slots and values of `inner`.
    pub fn adopt(&mut self, inner: &mut Self) {
        self.closures.adopt(&mut inner.closures);
        self.local_job = self.local_job.take().or(inner.local_job.take());
    }

    /// Takes over the closures and the mistakes of `inner`, of which there are to be `copies`.
    pub fn take_on(&mut self, inner: &mut Self, copies: usize, name: &JobName) {
        self.drop_unfinished();
        self.adopt(inner);
        let fits = Self::check_size(inner.size().saturating_add(1).saturating_mul(copies));
        if let Err(mistake) = inner.check_part().and(fits.map_err(|e| e.in_job(Some(name.clone()))))
        {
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
    #[inline]
    pub fn check(&mut self) -> Result<()> {
        self.check_part()?;
        let text = "reads a value that is neither this graph's nor from a subgraph added before it";
        let stray = |&(job, _): &(u32, _)| {
            Err(Error::new(ErrorKind::InvalidGraph, text)
                .in_job(Some(self.names[job as usize].clone())))
        };
        self.imports.first().map_or(Ok(()), stray)
    }

    /// As `check`, for a graph that another is going to supply with values.
    pub fn check_part(&mut self) -> Result<()> {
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
        self.slots.clear();
        self.prologue.clear();
        self.imports.clear();
        self.subgraphs.clear();
        self.local_job = None;
        self.conditions.clear();
        self.mistake = None;
    }
}
