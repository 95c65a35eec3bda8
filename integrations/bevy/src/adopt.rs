//! Moving a schedule from Bevy's executor to ours.

use std::mem::{replace, swap};

use bevy_ecs::prelude::*;
use bevy_ecs::schedule::{InternedSystemSet, ScheduleGraph};

use crate::executor::Executor;
use crate::pass::Pass;
use crate::workers::Workers;

/// Marks a schedule that has been adopted. Adding it also has the schedule built again.
#[derive(SystemSet, Clone, Debug, PartialEq, Eq, Hash)]
struct Adopted;

#[derive(Resource)]
struct Applied;

impl Workers {
    /// Has `schedule` run on these workers. The plugin does this for every schedule in a world's
    /// [`Schedules`]; call it for one that you keep elsewhere.
    pub fn adopt(&self, schedule: &mut Schedule) {
        static ADOPTED: std::sync::LazyLock<InternedSystemSet> =
            std::sync::LazyLock::new(|| Adopted.intern());
        if schedule.graph().system_sets.get_key(*ADOPTED).is_some() {
            return;
        }
        let applies_final_deferred = probe_final_deferred(schedule);
        let (pass, workers) = (Pass::default(), self.clone());
        let adopt_new = move |world: &mut World| workers.adopt_all(world);
        let executor =
            Executor::new(self.clone(), schedule.label(), pass.findings(), Box::new(adopt_new));
        schedule.add_build_pass(pass).set_executor(executor).configure_sets(Adopted);
        schedule.set_apply_final_deferred(applies_final_deferred);
    }

    pub(crate) fn adopt_all(&self, world: &mut World) {
        if let Some(mut schedules) = world.get_resource_mut::<Schedules>() {
            schedules
                .bypass_change_detection()
                .iter_mut()
                .for_each(|(_, schedule)| self.adopt(schedule));
        }
    }
}

/// Whether its executor applies commands at the end, which goes with the executor and cannot be read. So
/// this lets it run one command, in place of its own systems. That works only until it has first been built.
fn probe_final_deferred(schedule: &mut Schedule) -> bool {
    let systems = &schedule.graph().systems;
    if systems.iter().count() < systems.len() {
        return true;
    }
    let (mut probe, mut world) = (replace(schedule, Schedule::new(schedule.label())), World::new());
    *schedule.graph_mut() = ScheduleGraph::new();
    swap(schedule.graph_mut(), probe.graph_mut());
    probe.add_systems(|mut commands: Commands| commands.insert_resource(Applied)).run(&mut world);
    world.contains_resource::<Applied>()
}
