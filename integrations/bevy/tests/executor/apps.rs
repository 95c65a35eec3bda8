//! Whole apps: threads, nesting, late schedules, errors and names.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use bevy_app::{App, Update};
use bevy_ecs::error::{ErrorContext, FallbackErrorHandler};
use bevy_ecs::prelude::*;
use bevy_ecs::schedule::{MainThreadExecutor, ScheduleLabel};
use bevy_ecs::system::NonSendMarker;
use engine_jobs::{Cx, Recorder};
use engine_jobs_bevy::{EngineJobsPlugin, Workers};

use crate::with_apps;

const ANY: &[usize] = &[1, 2, 3, 8];

#[derive(Resource, Default)]
struct Count(usize);

#[derive(ScheduleLabel, Clone, Debug, PartialEq, Eq, Hash)]
struct Inner;

fn is_in_a_job() -> bool {
    Cx::with_current(|_| ()).is_some()
}

fn count_jobs(mut count: ResMut<Count>) {
    count.0 += usize::from(is_in_a_job());
}

#[test]
fn systems_that_do_not_conflict_run_side_by_side() {
    fn meet(arrived: Res<Arrived>) {
        arrived.0.fetch_add(1, Relaxed);
        while !arrived.0.load(Relaxed).is_multiple_of(2) {
            thread::yield_now();
        }
    }
    #[derive(Resource, Default)]
    struct Arrived(AtomicUsize);
    with_apps(&[2, 3, 8], |mut app| {
        app.init_resource::<Arrived>().add_systems(Update, (meet, meet));
        (0..20).for_each(|_| app.update());
        assert_eq!(app.world().resource::<Arrived>().0.load(Relaxed), 40);
    });
}

#[test]
fn nested_schedules_and_those_added_later_run_on_the_workers() {
    with_apps(ANY, |mut app| {
        let home = thread::current().id();
        let nest = move |world: &mut World| {
            assert_eq!(thread::current().id(), home);
            (0..3).for_each(|_| _ = world.try_run_schedule(Inner));
        };
        app.init_resource::<Count>().add_systems(Update, nest);
        app.update();
        let non_send = move |_: NonSendMarker| assert_eq!(thread::current().id(), home);
        // Bevy's multi-threaded executor would run it outside any job.
        app.add_systems(Inner, (count_jobs, non_send, || assert!(is_in_a_job())));
        (0..10).for_each(|_| app.update());
        assert_eq!(app.world().resource::<Count>().0, 30);
    });
}

#[test]
fn a_schedule_keeps_its_commands_if_it_was_set_to() {
    with_apps(&[2], |mut app| {
        let mut schedule = Schedule::new(Inner);
        schedule
            .set_apply_final_deferred(false)
            .add_systems(|mut commands: Commands| commands.init_resource::<Count>());
        app.world().resource::<Workers>().adopt(&mut schedule);
        schedule.run(app.world_mut());
        assert!(!app.world().contains_resource::<Count>());
        schedule.apply_deferred(app.world_mut());
        assert!(app.world().contains_resource::<Count>());
    });
}

#[test]
fn a_second_thread_runs_schedules_beside_the_first_and_after_it() {
    with_apps(ANY, |mut app| {
        let (mut schedule, mut world) = (Schedule::new(Inner), World::new());
        app.world().resource::<Workers>().adopt(schedule.add_systems(count_jobs));
        world.init_resource::<Count>();
        app.init_resource::<Count>().add_systems(Update, count_jobs);
        thread::scope(|s| {
            let second = s.spawn(|| (0..200).for_each(|_| schedule.run(&mut world)));
            while !second.is_finished() {
                app.update();
            }
        });
        assert_eq!(world.resource::<Count>().0, 200);
        drop(app);
        schedule.add_systems(|mut count: ResMut<Count>| count.0 += 1000).run(&mut world);
        assert_eq!(world.resource::<Count>().0, 1200);
    });
}

#[test]
fn non_send_systems_of_a_render_thread_stay_on_bevys_executor() {
    with_apps(&[2], |app| {
        let workers = app.world().resource::<Workers>().clone();
        let render = move || {
            let (mut schedule, mut world) = (Schedule::new(Inner), World::new());
            world.insert_resource(MainThreadExecutor::new());
            world.init_resource::<Count>();
            let count_all = |mut count: ResMut<Count>, _: NonSendMarker| count.0 += 10;
            workers.adopt(schedule.add_systems((count_jobs, count_all)));
            schedule.run(&mut world);
            world.resource::<Count>().0
        };
        assert_eq!(thread::spawn(render).join().unwrap(), 10);
    });
}

#[test]
fn errors_and_panics_go_to_bevys_handler() {
    static HEARD: Mutex<Vec<String>> = Mutex::new(Vec::new());
    fn fails() -> Result {
        Err("no".into())
    }
    fn panics() {
        std::panic::resume_unwind(Box::new("no"));
    }
    fn undecided() -> bool {
        std::panic::resume_unwind(Box::new("no"));
    }
    with_apps(ANY, |mut app| {
        app.init_resource::<Count>()
            .add_systems(Update, (fails, panics, count_jobs.run_if(undecided), count_jobs).chain());
        let note = |_, context: ErrorContext| {
            HEARD.lock().unwrap().push(context.name().shortname().to_string())
        };
        app.insert_resource(FallbackErrorHandler(note));
        app.update();
        assert_eq!(std::mem::take(&mut *HEARD.lock().unwrap()), ["fails", "panics", "undecided"]);
        assert_eq!(app.world().resource::<Count>().0, 1);

        app.insert_resource(FallbackErrorHandler(|_, _| std::panic::resume_unwind(Box::new(7))));
        let payload = catch_unwind(AssertUnwindSafe(|| app.update())).unwrap_err();
        assert_eq!((payload.downcast_ref(), app.world().resource::<Count>().0), (Some(&7), 1));
    });
}

#[test]
fn an_update_is_one_recorded_frame_with_each_system_by_name() {
    let (recorder, mut app) = (Recorder::builder().build(), App::new());
    let observer = recorder.clone();
    app.add_plugins(EngineJobsPlugin::with(|builder| builder.observer(observer)));
    app.init_resource::<Count>().add_systems(Update, count_jobs);
    (0..5).for_each(|_| app.update());
    let recording = recorder.snapshot().unwrap();
    let runs =
        recording.jobs.iter().filter(|job| recording.labels[job.name as usize] == "count_jobs");
    assert!(runs.map(|job| job.frame).eq((0..5).map(Some)) && recording.frames.len() == 5);
}
