//! Runs a Bevy app's schedules as compiled frame graphs of [`engine_jobs`].
//!
//! ```
//! # use bevy_app::{App, Update};
//! # use engine_jobs_bevy::EngineJobsPlugin;
//! let mut app = App::new();
//! app.add_plugins(EngineJobsPlugin).add_systems(Update, || println!("on our workers"));
//! app.update();
//! ```
//!
//! Systems that conflict always run in the schedule's sorted order, so the results are those of Bevy's
//! single-threaded executor, on any number of workers.

mod adopt;
mod executor;
mod pass;
mod run;
mod steps;
mod workers;

use std::sync::Mutex;

use bevy_app::{App, Plugin};
use engine_jobs::{Builder, JobSystem};
use workers::Owner;
pub use workers::Workers;

/// Systems are written for a thread's stack.
const STACK_SIZE: usize = 2 << 20;

/// Starts a job system, and moves every schedule of the app and its sub-apps onto it.
pub struct EngineJobsPlugin;

impl EngineJobsPlugin {
    /// The same, with other settings for the system: `|builder| builder.workers(4)`.
    pub fn with(settings: impl FnOnce(Builder) -> Builder + Send + 'static) -> impl Plugin {
        WithSettings(Mutex::new(Some(settings)))
    }
}

impl Plugin for EngineJobsPlugin {
    fn build(&self, app: &mut App) {
        app.add_plugins(Self::with(|builder| builder));
    }
}

struct WithSettings<F>(Mutex<Option<F>>);

impl<F: FnOnce(Builder) -> Builder + Send + 'static> Plugin for WithSettings<F> {
    fn build(&self, app: &mut App) {
        let settings = self.0.lock().unwrap().take().expect("a plugin is built once");
        let system = settings(JobSystem::builder().stack_size(STACK_SIZE)).build();
        let (owner, workers) =
            Owner::of(system.unwrap_or_else(|error| panic!("engine-jobs: {error}")));
        // It adopts the others as it first runs, and any that are added later.
        if let Some(main) = app.get_schedule_mut(bevy_app::Main) {
            workers.adopt(main);
        }
        app.insert_non_send(owner).insert_resource(workers);
    }

    /// By now the sub-apps exist, and none has moved to another thread.
    fn finish(&self, app: &mut App) {
        let workers = app.world().resource::<Workers>().clone();
        app.sub_apps_mut().iter_mut().for_each(|app| workers.adopt_all(app.world_mut()));
    }
}
