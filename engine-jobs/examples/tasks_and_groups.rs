//! Children with results: a task returns a value, and a group collects errors.

use engine_jobs::{BoxError, Cx, JobSystem};

fn path_length(from: (i32, i32), to: (i32, i32)) -> u32 {
    from.0.abs_diff(to.0) + from.1.abs_diff(to.1)
}

fn load(file: &str) -> Result<(), BoxError> {
    if file.ends_with(".mesh") { Ok(()) } else { Err(format!("{file} is not a mesh").into()) }
}

fn nearest_exit(cx: &Cx, player: (i32, i32)) -> engine_jobs::Result<u32> {
    cx.scope(|s| {
        let north = s.spawn_task(move |_| path_length(player, (0, 40)))?;
        let east = s.spawn_task(move |_| path_length(player, (25, 0)))?;
        Ok(north.join()?.min(east.join()?))
    })
}

fn main() -> Result<(), BoxError> {
    let mut jobs = JobSystem::new()?;

    let steps = jobs.enter(|cx| nearest_exit(cx, (5, 5)))??;
    println!("the nearest exit is {steps} steps away");
    assert_eq!(steps, 25);

    // In the game, the first bad file cancels the rest of the load.
    let files = ["hero.mesh", "notes.txt", "sword.mesh", "theme.ogg"];
    let level = jobs.enter(|cx| {
        cx.group(|group| {
            for file in files {
                group.spawn(move |_| load(file));
            }
        })
    })?;
    let first = level.unwrap_err();
    println!("load: {first}");
    assert!(first.to_string().contains("is not a mesh"));

    // In the editor, every file is tried and every error shown.
    let checked = jobs.enter(|cx| {
        cx.group_all(|group| {
            for file in files {
                group.spawn(move |_| load(file));
            }
        })
    })?;
    let errors = checked.unwrap_err();
    errors.iter().for_each(|error| println!("check: {error}"));
    assert_eq!(errors.len(), 2);
    Ok(())
}
