//! Times one Bevy app under one executor, on two threads.

mod components;
mod scenes;
#[path = "../timing.rs"]
mod timing;

use bevy::app::TaskPoolOptions;
use bevy::ecs::schedule::SingleThreadedExecutor;
use bevy::prelude::*;
use bevy::time::TimeUpdateStrategy;
use engine_jobs_bevy::EngineJobsPlugin;

fn main() {
    let (scene, contender, is_paced, frames) = timing::arguments();
    // By default one of two threads computes, beside the main one. `-2` gives the pool both.
    let mut task_pool_options = TaskPoolOptions::with_num_threads(2);
    if contender.ends_with("-2") {
        task_pool_options.compute.min_threads = 2;
    }
    let mut app = App::new();
    app.add_plugins(MinimalPlugins.set(TaskPoolPlugin { task_pool_options }));
    app.insert_resource(TimeUpdateStrategy::ManualDuration(Time::<Fixed>::default().timestep()));
    if contender == "ours" {
        app.add_plugins(EngineJobsPlugin::with(|builder| builder.workers(2)));
    }
    scenes::add(&mut app, &scene);
    app.finish();
    app.cleanup();
    if contender.starts_with("single") {
        for (_, schedule) in app.world_mut().resource_mut::<Schedules>().iter_mut() {
            schedule.set_executor(SingleThreadedExecutor::new());
        }
    }
    let times = timing::time(is_paced, frames, || app.update());
    timing::report(times, scenes::results(app.world_mut()));
}
