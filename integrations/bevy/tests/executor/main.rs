//! The executor, against what Bevy's own do.

mod apps;
mod random;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use bevy_app::App;
use engine_jobs_bevy::EngineJobsPlugin;

/// Runs `test` on an app for each of these worker counts, and fails if it hangs.
fn with_apps(counts: &[usize], test: fn(App)) {
    for &workers in counts {
        let (alive, ended) = mpsc::channel::<()>();
        let running = std::thread::spawn(move || {
            let (_alive, mut app) = (alive, App::new());
            app.add_plugins(EngineJobsPlugin::with(move |builder| builder.workers(workers)));
            test(app);
        });
        let waited = ended.recv_timeout(Duration::from_secs(120));
        assert_ne!(waited, Err(RecvTimeoutError::Timeout), "hung with {workers} workers");
        running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}
