//! A headless Bevy app on our workers. Only the plugin is new to it.

use bevy_app::{App, Startup, Update};
use bevy_ecs::prelude::*;
use engine_jobs_bevy::EngineJobsPlugin;

#[derive(Component)]
struct Angle(f32);

#[derive(Component)]
struct Heat(f32);

fn launch(mut commands: Commands) {
    commands.spawn_batch((0..10_000).map(|_| (Angle(0.0), Heat(64.0))));
}

fn orbit(mut angles: Query<&mut Angle>) {
    angles.iter_mut().for_each(|mut angle| angle.0 += 0.25);
}

/// Runs beside `orbit`, since they share no component.
fn cool(mut heats: Query<&mut Heat>) {
    heats.iter_mut().for_each(|mut heat| heat.0 /= 2.0);
}

fn main() {
    let mut app = App::new();
    app.add_plugins(EngineJobsPlugin)
        .add_systems(Startup, launch)
        .add_systems(Update, (orbit, cool));
    (0..4).for_each(|_| app.update());

    let mut moons = app.world_mut().query::<(&Angle, &Heat)>();
    let settled =
        moons.iter(app.world()).filter(|(angle, heat)| (angle.0, heat.0) == (1.0, 4.0)).count();
    println!("{settled} moons have turned and cooled");
    assert_eq!(settled, 10_000);
}
