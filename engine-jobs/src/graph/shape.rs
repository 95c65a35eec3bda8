//! What was declared about a graph, apart from its names and closures.

use std::any::TypeId;
use std::fmt;

/// Zero for the graph's own state, and otherwise one more than a place in [`Shape::mounts`].
pub(super) type Mount = u32;

/// Something that jobs read and write.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Resource {
    /// A path such as `bodies.position`, in the state of a mount; empty for all of that.
    Field(Mount, &'static str),
    Type(TypeId, &'static str),
    /// Something of the library's own, such as a decision, known by the job that it belongs to.
    Private(u32),
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(_, "") => f.write_str("self"),
            Self::Field(_, path) => path.split_whitespace().try_for_each(|part| f.write_str(part)),
            Self::Type(_, name) => f.write_str(name),
            Self::Private(_) => f.write_str("a value, decision or subgraph"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Use {
    pub job: u32,
    pub resource: Resource,
    pub writes: bool,
}

/// Which of several ready jobs goes first. A job that a more urgent one waits for is as urgent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// After the others.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Before the others.
    High,
}

/// Where a job may run: one of the two constants, or a worker's name in `Shape::worker_names`.
#[derive(Clone, Copy, PartialEq)]
pub struct Tie(u16);

impl Tie {
    pub const NONE: Self = Self(0);
    pub const CALLER: Self = Self(1);

    pub fn name_index(self) -> Option<usize> {
        usize::from(self.0).checked_sub(2)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Traits {
    pub tie: Tie,
    /// The higher goes first. Under 16.
    pub priority: u8,
}

impl Traits {
    pub const USUAL: Self = Self { tie: Tie::NONE, priority: Priority::Normal as u8 };

    /// In a pipeline, an older frame goes before any priority of a newer one.
    pub fn in_stage(self, stage: u8) -> Self {
        Self { priority: self.priority + stage * (Priority::High as u8 + 1), ..self }
    }
}

/// Two equal shapes can share a topology and a plan.
#[derive(Default, PartialEq)]
pub(super) struct Shape {
    /// For each job.
    pub traits: Vec<Traits>,
    pub worker_names: Vec<&'static str>,
    /// The jobs that are futures, gates among them, in order.
    pub gates: Vec<u32>,
    /// The declared edges, each as `[before, after]`.
    pub edges: Vec<[u32; 2]>,
    /// In the order of their jobs.
    pub uses: Vec<Use>,
    /// For each subgraph, where its state is within that of an earlier mount.
    pub mounts: Vec<(Mount, &'static str)>,
}

impl Shape {
    pub fn len(&self) -> usize {
        self.traits.len()
    }

    pub fn tie_to(&mut self, name: &'static str) -> Tie {
        let known = self.worker_names.iter().position(|&known| known == name);
        let index = known.unwrap_or_else(|| {
            self.worker_names.push(name);
            self.worker_names.len() - 1
        });
        Tie(u16::try_from(index + 2).unwrap_or(u16::MAX))
    }

    pub fn worker_name(&self, tie: Tie) -> Option<&'static str> {
        Some(self.worker_names[tie.name_index()?])
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.traits.clone_from(&other.traits);
        self.worker_names.clone_from(&other.worker_names);
        self.gates.clone_from(&other.gates);
        self.edges.clone_from(&other.edges);
        self.uses.clone_from(&other.uses);
        self.mounts.clone_from(&other.mounts);
    }

    pub fn clear(&mut self) {
        self.traits.clear();
        self.worker_names.clear();
        self.gates.clear();
        self.edges.clear();
        self.uses.clear();
        self.mounts.clear();
    }
}

/// Why one job comes before another.
#[derive(Clone, Copy)]
pub(super) enum Reason {
    Declared,
    Conflict { first: Use, second: Use },
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Conflict { first, second } = self else {
            return f.write_str("declared with `after` or `edge`");
        };
        let verb = |used: &Use| if used.writes { "write" } else { "read" };
        write!(f, "a {} of `{}`, then ", verb(first), first.resource)?;
        write!(f, "a {} of `{}`", verb(second), second.resource)
    }
}
