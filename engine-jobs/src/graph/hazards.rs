//! Turns reads and writes into edges.
//!
//! Paths form a tree, and using a node means using every leaf under it. At each leaf, a read
//! follows the last write, and a write follows the reads since then. So the number of edges grows
//! with the number of uses, not with its square.

use std::any::TypeId;
use std::collections::HashMap;

use super::shape::{Reason, Resource, Shape, Use};

const NONE: u32 = u32::MAX;
const WHOLE_STATE: u32 = 0;

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Field { parent: u32, name: &'static str },
    Type(TypeId),
    Private(u32),
}

#[derive(Clone, Copy)]
struct Node {
    first_child: u32,
    next_sibling: u32,
    /// Indexes `Shape::uses`.
    last_write: u32,
    /// Indexes `Hazards::reads`.
    last_read: u32,
}

const NEW_NODE: Node =
    Node { first_child: NONE, next_sibling: NONE, last_write: NONE, last_read: NONE };

/// Working memory, kept so that a graph declared every frame stops allocating.
#[derive(Default)]
pub(super) struct Hazards {
    keys: HashMap<Key, u32>,
    nodes: Vec<Node>,
    node_of_use: Vec<u32>,
    node_of_mount: Vec<u32>,
    /// Two uses by one job that cannot be borrowed together, if it found any.
    pub clash: Option<[Use; 2]>,
    /// A use, and the read of the same leaf before it.
    reads: Vec<(u32, u32)>,
}

impl Hazards {
    /// Calls `edge(before, after, reason)` for every edge, declared or implied; some repeat.
    pub fn for_each_edge(&mut self, shape: &Shape, mut edge: impl FnMut(u32, u32, Reason)) {
        for &[before, after] in &shape.edges {
            edge(before, after, Reason::Declared);
        }
        self.for_each_implied_edge(shape, edge);
    }

    /// These always lead from an earlier job to a later one.
    pub fn for_each_implied_edge(&mut self, shape: &Shape, mut edge: impl FnMut(u32, u32, Reason)) {
        self.keys.clear();
        self.nodes.clear();
        self.node_of_use.clear();
        self.reads.clear();
        self.nodes.push(NEW_NODE);
        self.node_of_mount.clear();
        for &(outer, path) in &shape.mounts {
            let node = self.node_for(Resource::Field(outer, path));
            self.node_of_mount.push(node);
        }
        let mut clash = None;
        for used in &shape.uses {
            let node = self.node_for(used.resource);
            self.node_of_use.push(node);
        }
        for (index, &second) in shape.uses.iter().enumerate() {
            self.touch(self.node_of_use[index], index as u32, second.writes, &mut |earlier| {
                let first: Use = shape.uses[earlier as usize];
                if first.job != second.job {
                    edge(first.job, second.job, Reason::Conflict { first, second });
                } else if let Resource::Field(..) = second.resource {
                    clash = Some([first, second]);
                }
            });
        }
        self.clash = clash;
    }

    fn node_for(&mut self, resource: Resource) -> u32 {
        match resource {
            Resource::Type(id, _) => self.intern(Key::Type(id)),
            Resource::Private(owner) => self.intern(Key::Private(owner)),
            Resource::Field(mount, path) => {
                let state =
                    mount.checked_sub(1).map_or(WHOLE_STATE, |i| self.node_of_mount[i as usize]);
                path.split_terminator('.').fold(state, |parent, name| {
                    // `r#x` and `x` are one field.
                    self.intern(Key::Field { parent, name: name.trim().trim_start_matches("r#") })
                })
            }
        }
    }

    fn intern(&mut self, key: Key) -> u32 {
        *self.keys.entry(key).or_insert_with_key(|key| {
            let (index, mut node) = (self.nodes.len() as u32, NEW_NODE);
            if let Key::Field { parent, .. } = *key {
                let first_child = &mut self.nodes[parent as usize].first_child;
                node.next_sibling = std::mem::replace(first_child, index);
            }
            self.nodes.push(node);
            index
        })
    }

    fn touch(&mut self, node: u32, used: u32, writes: bool, follow: &mut impl FnMut(u32)) {
        let mut child = self.nodes[node as usize].first_child;
        if child == NONE {
            return self.touch_leaf(node, used, writes, follow);
        }
        while child != NONE {
            self.touch(child, used, writes, follow);
            child = self.nodes[child as usize].next_sibling;
        }
    }

    fn touch_leaf(&mut self, leaf: u32, used: u32, writes: bool, follow: &mut impl FnMut(u32)) {
        let leaf = &mut self.nodes[leaf as usize];
        // Any reads in between already follow the last write.
        if leaf.last_write != NONE && !(writes && leaf.last_read != NONE) {
            follow(leaf.last_write);
        }
        if writes {
            while let Some(&(read, earlier)) = self.reads.get(leaf.last_read as usize) {
                follow(read);
                leaf.last_read = earlier;
            }
            leaf.last_write = used;
        } else {
            self.reads.push((used, leaf.last_read));
            leaf.last_read = self.reads.len() as u32 - 1;
        }
    }
}
