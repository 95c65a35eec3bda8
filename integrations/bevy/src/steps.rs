//! A schedule as a list of steps, each with the earlier ones that it must follow.

use std::any::TypeId;
use std::collections::{HashMap, VecDeque};

use bevy_ecs::schedule::{ApplyDeferred, FixedBitSet, SystemWithAccess};
use bevy_ecs::system::{System, SystemAccess};

use crate::pass::{Condition, Findings, SystemFacts, address_of};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    /// Evaluates the conditions of this set, just before its first system.
    Set(usize),
    Shared,
    Exclusive,
    SyncPoint,
}

pub(crate) struct Step {
    pub action: Action,
    /// Its index in the schedule.
    pub system: usize,
    pub name: String,
    pub conditions: Vec<Condition>,
    /// The sets whose conditions must have held.
    pub sets: Vec<usize>,
    /// Whether it must run on the thread that runs the schedule.
    pub is_local: bool,
    /// Whether it may leave commands behind.
    pub defers: bool,
    pub after: Vec<usize>,
}

fn is_sync_point(system: &SystemWithAccess) -> bool {
    system.system_type() == TypeId::of::<ApplyDeferred>()
}

/// For each system, its place in the findings. Only a sync point that a later pass has added has none.
fn identify(
    systems: &[SystemWithAccess],
    findings: &Findings,
) -> Result<Vec<Option<usize>>, &'static str> {
    let mut by_address = HashMap::<_, VecDeque<_>>::new();
    for (place, facts) in findings.systems.iter().enumerate() {
        by_address.entry(facts.address).or_default().push_back(place);
    }
    // Systems of size zero share an address, and so are told apart only by their order.
    let is_plain = |&place: &usize| {
        findings.systems[place].conditions.len() + findings.systems[place].sets.len() == 0
    };
    let is_in_order =
        systems.iter().map(address_of).eq(findings.systems.iter().map(|facts| facts.address));
    let is_clear = |system: &SystemWithAccess| match by_address.get(&address_of(system)) {
        Some(places) => places.len() == 1 || is_sync_point(system) && places.iter().all(is_plain),
        None => is_sync_point(system),
    };
    if !is_in_order && !systems.iter().all(is_clear) {
        return Err(
            "it has a sync point with conditions beside weak edges, or a later pass adds systems to it",
        );
    }
    Ok(systems.iter().map(|system| by_address.get_mut(&address_of(system))?.pop_front()).collect())
}

/// In the order that Bevy's single-threaded executor takes them.
pub(crate) fn of(
    systems: &[SystemWithAccess],
    findings: &Findings,
) -> Result<Vec<Step>, &'static str> {
    let unknown =
        SystemFacts { address: 0, conditions: Vec::new(), after: Vec::new(), sets: Vec::new() };
    let (mut step_of_system, mut step_of_set) =
        (vec![None; findings.systems.len()], vec![None; findings.sets.len()]);
    let mut steps = Vec::new();
    for (index, place) in identify(systems, findings)?.into_iter().enumerate() {
        let (system, facts) =
            (&systems[index], place.map_or(&unknown, |place| &findings.systems[place]));
        // A weak edge may run backwards, and is then left out.
        let declared: Vec<_> =
            facts.after.iter().filter_map(|&before| step_of_system[before]).collect();
        let name = system.name().shortname().to_string();
        let step = |action, name, conditions: &[Condition]| Step {
            action,
            system: index,
            name,
            conditions: conditions.to_vec(),
            sets: Vec::new(),
            is_local: conditions.iter().any(|condition| !condition.is_send()),
            defers: false,
            after: declared.clone(),
        };
        for &set in &facts.sets {
            step_of_set[set].get_or_insert_with(|| {
                steps.push(step(
                    Action::Set(set),
                    format!("conditions of a set with {name}"),
                    &findings.sets[set],
                ));
                steps.len() - 1
            });
        }
        let action = match system.access().is_exclusive() {
            _ if is_sync_point(system) => Action::SyncPoint,
            true => Action::Exclusive,
            false => Action::Shared,
        };
        let mut step = step(action, name, &facts.conditions);
        step.is_local |= action != Action::Shared || !system.is_send();
        step.defers = action == Action::Exclusive || system.has_deferred();
        step.sets.clone_from(&facts.sets);
        step.after.extend(facts.sets.iter().filter_map(|&set| step_of_set[set]));
        place.inspect(|&place| step_of_system[place] = Some(steps.len()));
        steps.push(step);
    }
    order_conflicts(&mut steps, systems);
    Ok(steps)
}

fn accesses<'a>(
    step: &'a Step,
    systems: &'a [SystemWithAccess],
) -> impl Iterator<Item = &'a SystemAccess> {
    let own = (step.action == Action::Shared).then(|| systems[step.system].access());
    step.conditions.iter().map(|condition| &*condition.access).chain(own)
}

/// Adds an edge for each conflict, and leaves out the edges that others imply.
fn order_conflicts(steps: &mut [Step], systems: &[SystemWithAccess]) {
    let is_barrier = |step: &Step| matches!(step.action, Action::Exclusive | Action::SyncPoint);
    let conflict = |a: &Step, b: &Step| {
        // Commands take ids for new entities at once, so their order decides those ids.
        is_barrier(a)
            || is_barrier(b)
            || a.defers && b.defers
            || accesses(a, systems).any(|a| accesses(b, systems).any(|b| !a.is_compatible(b)))
    };
    let mut ancestors: Vec<FixedBitSet> = Vec::with_capacity(steps.len());
    for index in 0..steps.len() {
        let (mut implied, mut after) = (FixedBitSet::with_capacity(index), Vec::new());
        for earlier in (0..index).rev() {
            let step = &steps[index];
            if !implied[earlier]
                && (step.after.contains(&earlier) || conflict(&steps[earlier], step))
            {
                implied.union_with(&ancestors[earlier]);
                after.push(earlier);
            }
        }
        after.iter().for_each(|&earlier| implied.insert(earlier));
        ancestors.push(implied);
        steps[index].after = after;
    }
}
