//! The apps that are raced.

use std::hint::black_box;

use avian3d::prelude::*;
use bevy::prelude::*;

use crate::timing::cube_at;

#[derive(Component)]
struct Moves;

#[derive(Component)]
struct Value<const N: usize>(f32);

#[derive(Resource, Default)]
struct Total<const N: usize>(f32);

#[derive(SystemSet, Clone, Debug, PartialEq, Eq, Hash)]
struct Stage(usize);

pub fn add(app: &mut App, scene: &str) {
    let (kind, size) = scene.split_once(':').expect("a scene is kind:size");
    let size = size.parse().expect("a scene's size is a number");
    match kind {
        "avian" => cubes(app, size),
        "tiny" => systems(app, size, 0),
        "5us" => systems(app, size, steps_in_5_us()),
        "transforms" => hierarchy(app, size),
        "components" => crate::components::add(app, size),
        _ => panic!("there is no scene called {kind}"),
    }
}

pub fn results(world: &mut World) -> Vec<f32> {
    let bytes = crate::components::results(world);
    let mut places = world.query::<&GlobalTransform>();
    let places = places.iter(world).flat_map(|it| it.translation().to_array());
    places.chain(bytes).chain(world.get_resource::<Total<0>>().map(|total| total.0)).collect()
}

fn cubes(app: &mut App, cubes: usize) {
    app.add_plugins((TransformPlugin, PhysicsPlugins::default()));
    let world = app.world_mut();
    world.spawn((
        RigidBody::Static,
        Collider::cuboid(400.0, 1.0, 400.0),
        Transform::from_xyz(0.0, -0.5, 0.0),
    ));
    for index in 0..cubes {
        let place = Transform::from_translation(cube_at(index, cubes).into());
        world.spawn((RigidBody::Dynamic, Collider::cuboid(1.0, 1.0, 1.0), SleepingDisabled, place));
    }
}

/// A tree in which each node has four children, and half the nodes move.
fn hierarchy(app: &mut App, nodes: usize) {
    let turn = |mut moving: Query<&mut Transform, With<Moves>>| {
        moving.iter_mut().for_each(|mut it| it.rotate_z(0.01))
    };
    app.add_plugins(TransformPlugin).add_systems(Update, turn);
    let (mut all, mut rng) = (Vec::new(), fastrand::Rng::with_seed(1));
    for index in 0..nodes {
        let mut node = app.world_mut().spawn(Transform::from_xyz(rng.f32(), rng.f32(), 0.0));
        if index > 0 {
            node.insert(ChildOf(all[(index - 1) / 4]));
        }
        if rng.bool() {
            node.insert(Moves);
        }
        all.push(node.id());
    }
}

#[inline(never)]
fn work(steps: u32) {
    (0..steps).fold(1.0f32, |value, _| black_box(value).sqrt() + 1.0);
}

fn steps_in_5_us() -> u32 {
    let time = |_| {
        let start = std::time::Instant::now();
        work(10_000);
        start.elapsed().as_secs_f64()
    };
    (10_000.0 * 5e-6 / (0..200).map(time).fold(f64::MAX, f64::min)) as u32
}

/// Systems in three ordered stages, with conflicts, conditions and commands.
fn systems(app: &mut App, count: usize, steps: u32) {
    fn add<const A: usize, const B: usize>(app: &mut App, index: usize, steps: u32) {
        app.init_resource::<Total<A>>().world_mut().spawn((Value::<A>(1.0), Value::<B>(2.0)));
        let sum = move |values: Query<&Value<B>>, mut total: ResMut<Total<A>>| {
            work(steps);
            total.0 = total.0 * 0.5 + values.iter().next().map_or(0.0, |value| value.0);
        };
        let step = move |mut values: Query<&mut Value<A>>| {
            work(steps);
            values.iter_mut().take(1).for_each(|mut value| value.0 += 1.0);
        };
        let spawn = move |mut commands: Commands| {
            work(steps);
            commands.spawn_empty().despawn();
        };
        let system = match index % 25 {
            0 => spawn.into_configs(),
            1..4 => sum.run_if(|time: Res<Time>| !time.delta().is_zero()),
            4..14 => sum.into_configs(),
            _ => step.into_configs(),
        };
        app.add_systems(Update, system.in_set(Stage(index % 3)));
    }
    let kinds = [
        add::<0, 1>,
        add::<1, 2>,
        add::<2, 3>,
        add::<3, 0>,
        add::<4, 5>,
        add::<5, 6>,
        add::<6, 7>,
        add::<7, 4>,
        add::<8, 9>,
        add::<9, 10>,
        add::<10, 11>,
        add::<11, 8>,
        add::<12, 13>,
        add::<13, 14>,
        add::<14, 15>,
        add::<15, 12>,
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    app.configure_sets(Update, (Stage(0), Stage(1), Stage(2)).chain());
    (0..count).for_each(|index| kinds[rng.usize(..kinds.len())](app, index, steps));
}
