//! What was declared about a graph, apart from its names and closures.

use std::any::TypeId;
use std::fmt;

/// Something that jobs read and write.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Resource {
    /// A path such as `bodies.position`; empty for the whole state.
    Field(&'static str),
    Type(TypeId, &'static str),
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field("") => f.write_str("self"),
            Self::Field(path) => path.split_whitespace().try_for_each(|part| f.write_str(part)),
            Self::Type(_, name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Use {
    pub job: u32,
    pub resource: Resource,
    pub writes: bool,
}

/// Two equal shapes can share a topology and a plan.
#[derive(Default, PartialEq)]
pub(super) struct Shape {
    /// For each job, whether it must run on the calling thread.
    pub tied: Vec<bool>,
    /// The declared edges, each as `[before, after]`.
    pub edges: Vec<[u32; 2]>,
    /// In the order of their jobs.
    pub uses: Vec<Use>,
}

impl Shape {
    pub fn len(&self) -> usize {
        self.tied.len()
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.tied.clone_from(&other.tied);
        self.edges.clone_from(&other.edges);
        self.uses.clone_from(&other.uses);
    }

    pub fn clear(&mut self) {
        self.tied.clear();
        self.edges.clear();
        self.uses.clear();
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
