//! A build pass that notes what an executor is not shown: a schedule's edges, sets and conditions.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bevy_ecs::change_detection::{CheckChangeTicks, Tick};
use bevy_ecs::schedule::graph::DiGraph;
use bevy_ecs::schedule::{
    BoxedCondition, ConditionWithAccess, FlattenedDependencies, NodeId, ScheduleBuildError,
    ScheduleBuildPass, ScheduleGraph, SystemKey, SystemSetKey, SystemWithAccess,
};
use bevy_ecs::system::{ReadOnlySystem, RunSystemError, System, SystemAccess, SystemStateFlags};
use bevy_ecs::world::unsafe_world_cell::UnsafeWorldCell;
use bevy_ecs::world::{DeferredWorld, World};
use bevy_platform::hash::FixedHasher;
use bevy_utils::prelude::DebugName;
use indexmap::IndexSet;

/// A condition that the schedule and our executor both hold. The schedule moves its own from place to place.
#[derive(Clone)]
pub(crate) struct Condition {
    inner: Arc<Mutex<BoxedCondition>>,
    pub access: Arc<SystemAccess>,
}

pub(crate) struct SystemFacts {
    /// The pass and the executor share no ids, but a boxed system stays where it is.
    pub address: usize,
    pub conditions: Vec<Condition>,
    /// These index the systems, and the sets that have conditions.
    pub after: Vec<usize>,
    pub sets: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Findings {
    /// In the order that the schedule is going to have, unless weak edges change that.
    pub systems: Vec<SystemFacts>,
    pub sets: Vec<Vec<Condition>>,
}

#[derive(Default)]
pub(crate) struct Pass {
    findings: Arc<Mutex<Findings>>,
    members: HashMap<SystemSetKey, Vec<SystemKey>>,
    /// The conditions that have been shared so far. Any that are added later come after them.
    shared: HashMap<NodeId, Vec<Condition>>,
}

pub(crate) fn address_of(system: &SystemWithAccess) -> usize {
    std::ptr::from_ref(&**system.system()).addr()
}

impl Pass {
    pub fn findings(&self) -> Arc<Mutex<Findings>> {
        self.findings.clone()
    }
}

fn share(
    conditions: Option<&mut Vec<ConditionWithAccess>>,
    known: Option<Vec<Condition>>,
) -> Vec<Condition> {
    let (Some(conditions), mut known) = (conditions, known.unwrap_or_default()) else {
        return Vec::new();
    };
    let is_shared =
        |it: &&ConditionWithAccess| it.system_type() == std::any::TypeId::of::<Condition>();
    known.truncate(conditions.iter().take_while(is_shared).count());
    for ConditionWithAccess { condition, access } in conditions.split_off(known.len()) {
        let shared = Condition { inner: Arc::new(condition.into()), access: access.clone().into() };
        conditions.push(ConditionWithAccess { condition: Box::new(shared.clone()), access });
        known.push(shared);
    }
    known
}

impl ScheduleBuildPass for Pass {
    type EdgeOptions = ();

    fn add_dependency(&mut self, _: NodeId, _: NodeId, _: Option<&()>) {}

    fn collapse_set(
        &mut self,
        set: SystemSetKey,
        systems: &IndexSet<SystemKey, FixedHasher>,
        _: &DiGraph<NodeId>,
    ) -> impl Iterator<Item = (NodeId, NodeId)> {
        self.members.insert(set, systems.iter().copied().collect());
        std::iter::empty()
    }

    fn build(
        &mut self,
        _: &mut World,
        graph: &mut ScheduleGraph,
        mut flattened: FlattenedDependencies<'_>,
    ) -> Result<(), ScheduleBuildError> {
        let (order, edges) =
            flattened.toposort_and_graph().map_err(ScheduleBuildError::FlatDependencySort)?;
        let place: HashMap<_, _> = order.iter().copied().zip(0..).collect();
        let (mut known, mut findings) = (std::mem::take(&mut self.shared), Findings::default());
        let mut conditions_of = |node, conditions: Option<&mut _>| {
            let conditions = share(conditions, known.remove(&node));
            self.shared.insert(node, conditions.clone());
            conditions
        };
        for &key in order {
            let conditions =
                conditions_of(NodeId::System(key), graph.systems.get_conditions_mut(key));
            let address = address_of(&graph.systems[key]);
            findings.systems.push(SystemFacts {
                address,
                conditions,
                after: Vec::new(),
                sets: Vec::new(),
            });
        }
        for (before, after) in edges.all_edges() {
            findings.systems[place[&after]].after.push(place[&before]);
        }
        let sets: Vec<_> = graph.system_sets.iter().map(|(set, ..)| set).collect();
        for set in sets {
            let conditions =
                conditions_of(NodeId::Set(set), graph.system_sets.get_conditions_mut(set));
            if !conditions.is_empty() {
                for member in self.members.get(&set).into_iter().flatten() {
                    findings.systems[place[member]].sets.push(findings.sets.len());
                }
                findings.sets.push(conditions);
            }
        }
        self.members.clear();
        *self.findings.lock().unwrap_or_else(PoisonError::into_inner) = findings;
        Ok(())
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("engine-jobs")
    }
}

impl Condition {
    /// A condition that has panicked is run again in the next frame, as it is by Bevy.
    pub fn lock(&self) -> MutexGuard<'_, BoxedCondition> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl System for Condition {
    type In = ();
    type Out = bool;

    fn name(&self) -> DebugName {
        self.lock().name()
    }

    fn flags(&self) -> SystemStateFlags {
        self.lock().flags()
    }

    unsafe fn run_unsafe(
        &mut self,
        (): (),
        world: UnsafeWorldCell<'_>,
    ) -> Result<bool, RunSystemError> {
        // SAFETY: the caller's promise, since it has the access of the condition inside.
        unsafe { self.lock().run_unsafe((), world) }
    }

    fn apply_deferred(&mut self, world: &mut World) {
        self.lock().apply_deferred(world);
    }

    fn queue_deferred(&mut self, world: DeferredWorld<'_>) {
        self.lock().queue_deferred(world);
    }

    fn initialize(&mut self, world: &mut World) -> SystemAccess {
        self.lock().initialize(world)
    }

    fn check_change_tick(&mut self, check: CheckChangeTicks) {
        self.lock().check_change_tick(check);
    }

    fn get_last_run(&self) -> Tick {
        self.lock().get_last_run()
    }

    fn set_last_run(&mut self, last_run: Tick) {
        self.lock().set_last_run(last_run);
    }
}

// SAFETY: the condition inside is read-only.
unsafe impl ReadOnlySystem for Condition {}
