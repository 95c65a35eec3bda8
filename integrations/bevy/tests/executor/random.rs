//! Random schedules give the same world on our executor as on Bevy's single-threaded one.

use std::hint::black_box;

use bevy_ecs::prelude::*;
use bevy_ecs::schedule::{ScheduleConfigs, SingleThreadedExecutor};
use bevy_ecs::system::ScheduleSystem;
use engine_jobs_bevy::Workers;
use fastrand::Rng;

#[derive(Resource, Default)]
struct Sum<const N: usize>(u64);

#[derive(Component)]
struct Part<const N: usize>(u64);

struct OnThisThread(std::rc::Rc<()>, u64);

#[derive(SystemSet, Clone, Debug, PartialEq, Eq, Hash)]
enum Set {
    /// Of one system.
    Own(usize),
    Group(usize),
}

/// The order of two writes shows in the result.
fn mix(into: &mut u64, value: u64) {
    *into = (into.rotate_left(23) ^ value).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 1;
}

fn pause(seed: u64) {
    (0..seed % 8 * 200).for_each(|step| _ = black_box(step));
}

fn system<const A: usize, const B: usize>(kind: u8, seed: u64) -> ScheduleConfigs<ScheduleSystem> {
    match kind {
        0..3 => (move |from: Res<Sum<A>>, mut to: ResMut<Sum<B>>| {
            pause(seed);
            mix(&mut to.0, from.0 ^ seed ^ u64::from(from.is_changed()));
        })
        .into_configs(),
        3..6 => (move |from: Res<Sum<A>>, mut parts: Query<&mut Part<B>>| {
            pause(seed);
            parts
                .iter_mut()
                .filter(|part| part.0 % 3 == 0)
                .for_each(|mut part| mix(&mut part.0, from.0));
        })
        .into_configs(),
        6..8 => (move |parts: Query<(Entity, &Part<A>), Changed<Part<A>>>,
                       mut to: ResMut<Sum<B>>| {
            parts.iter().for_each(|(entity, part)| mix(&mut to.0, part.0 ^ entity.to_bits()));
        })
        .into_configs(),
        8 | 9 => (move |mut commands: Commands,
                        parts: Query<(Entity, &Part<A>)>,
                        mut runs: Local<u64>| {
            pause(seed);
            *runs += 1;
            commands.spawn((Part::<A>(seed ^ *runs), Part::<B>(*runs)));
            parts
                .iter()
                .filter(|(_, part)| part.0 % 7 == 0)
                .for_each(|(it, _)| commands.entity(it).try_despawn());
        })
        .into_configs(),
        10 => (move |world: &mut World| {
            let count = world.query::<&Part<A>>().iter(world).count();
            mix(&mut world.resource_mut::<Sum<B>>().0, count as u64);
        })
        .into_configs(),
        11 => (|mut local: NonSendMut<OnThisThread>, from: Res<Sum<A>>| mix(&mut local.1, from.0))
            .into_configs(),
        12 => (|_: Single<&Part<A>>, mut to: ResMut<Sum<B>>| to.0 += 1).into_configs(),
        _ => ApplyDeferred.into_configs(),
    }
}

fn condition(rng: &mut Rng) -> impl SystemCondition<()> + use<> {
    let period = rng.u64(2..5);
    IntoSystem::into_system(move |sum: Res<Sum<0>>, mut calls: Local<u64>| {
        *calls += 1;
        !(sum.0 + *calls).is_multiple_of(period)
    })
}

/// Edges lead only to earlier systems, and groups are stretches of them, so there is no cycle.
fn grow(schedule: &mut Schedule, rng: &mut Rng, systems: std::ops::Range<usize>) {
    for index in systems {
        let make = [
            system::<0, 1>,
            system::<1, 2>,
            system::<2, 3>,
            system::<3, 0>,
            system::<4, 5>,
            system::<5, 4>,
        ];
        let mut system = make[rng.usize(..6)](rng.u8(..14), rng.u64(..)).in_set(Set::Own(index));
        for _ in 0..rng.u8(..3).min(index as u8) {
            system = system.after(Set::Own(rng.usize(..index)));
        }
        if rng.u8(..4) == 0 {
            system = system.run_if(condition(rng));
        }
        schedule.add_systems(if rng.bool() {
            system.in_set(Set::Group(index / 4))
        } else {
            system
        });
        match rng.u8(..12) {
            0 => _ = schedule.configure_sets(Set::Group(index / 4).run_if(condition(rng))),
            1 => _ = schedule.configure_sets(Set::Own(index).run_if(condition(rng))),
            _ => {}
        }
    }
}

fn outcome(seed: u64, prepare: impl Fn(&mut Schedule)) -> Vec<u64> {
    let (mut rng, mut world, mut schedule) =
        (Rng::with_seed(seed), World::new(), Schedule::default());
    macro_rules! each {
        ($step:ident) => {
            $step!(0);
            $step!(1);
            $step!(2);
            $step!(3);
            $step!(4);
            $step!(5);
        };
    }
    macro_rules! start {
        ($n:literal) => {
            world.init_resource::<Sum<$n>>();
            world.spawn_batch((0..$n).map(Part::<$n>));
        };
    }
    each!(start);
    world.insert_non_send(OnThisThread(().into(), 0));
    prepare(&mut schedule);
    let first = rng.usize(..30);
    for systems in [0..first, first..first + 5] {
        grow(&mut schedule, &mut rng, systems);
        (0..12).for_each(|_| schedule.run(&mut world));
    }
    let OnThisThread(_alive, local) = world.non_send();
    let mut state = vec![*local];
    macro_rules! read {
        ($n:literal) => {
            state.push(world.resource::<Sum<$n>>().0);
            state.extend(
                world
                    .query::<(Entity, &Part<$n>)>()
                    .iter(&world)
                    .flat_map(|(it, part)| [it.to_bits(), part.0]),
            );
        };
    }
    each!(read);
    state
}

#[test]
fn random_schedules_give_the_world_that_one_thread_does() {
    crate::with_apps(&[1, 2, 3, 8], |app| {
        let workers = app.world().resource::<Workers>();
        let check = |seed| {
            // Adopting adds a set, and the order that Bevy gives unordered systems depends on their number.
            let expected = outcome(seed, |schedule| {
                schedule
                    .set_executor(SingleThreadedExecutor::new())
                    .configure_sets(Set::Own(usize::MAX));
            });
            assert_eq!(outcome(seed, |schedule| workers.adopt(schedule)), expected, "seed {seed}");
        };
        (0..150).for_each(check);
        // From a thread that is not a worker.
        std::thread::scope(|s| s.spawn(|| (150..200).for_each(check)).join().unwrap());
    });
}
