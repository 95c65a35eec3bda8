//! Loads game code from a dynamic library, runs a few frames, unloads it, and starts again.
//!
//! ```sh
//! cargo build -p hot-reload-game -p hot-reload-host
//! target/debug/hot-reload-host target/debug/libhot_reload_game.so
//! ```
//!
//! Build both in one command, so that they get the same build of engine-jobs.
#![allow(unsafe_code)]

use std::path::Path;

use anyhow::{Context, Result, ensure};
use engine_jobs::{FrameGraph, JobSystem, Link, Recorder, access};
use hot_reload_game::{Attach, Declare, World};
use libloading::Library;

const LOADS: u64 = 100;
const FRAMES: u64 = 5;

fn play(jobs: &mut JobSystem, world: &mut World, path: &Path) -> Result<()> {
    // SAFETY: it is the game's library, whose functions have these types. Everything that came from it,
    // the frame and any error included, is dropped before it is.
    let (library, attach, declare) = unsafe {
        let library = Library::new(path)?;
        let functions = (*library.get::<Attach>("attach")?, *library.get::<Declare>("declare")?);
        (library, functions.0, functions.1)
    };
    ensure!(attach(Link::host()), "the library cannot be used");

    let mut graph = FrameGraph::new();
    declare(&mut graph);
    graph.job("bonus").access(access!(World: &score)).try_run(|cx, score| {
        *score.lock(cx)? += 1;
        Ok(())
    });
    let mut frame = graph.compile()?;
    for _ in 0..FRAMES {
        if let Err(error) = jobs.run(&mut frame, world) {
            println!("{error}");
        }
        world.has_bug = false;
    }
    drop(frame);
    Ok(library.close()?)
}

/// Linux keeps a library that has left a thread-local's destructor behind, and would never load the new one.
fn is_loaded(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    std::fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains(&*name))
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().context("usage: hot-reload-host LIBRARY [WORKERS]")?;
    let (path, recorder) = (Path::new(&path), Recorder::builder().build());
    let mut builder = JobSystem::builder().observer(recorder.clone());
    if let Some(workers) = arguments.next() {
        builder = builder.workers(workers.parse()?);
    }
    let (mut jobs, mut world) =
        (builder.build()?, World { ages: vec![0; 50_000], ..World::default() });
    for load in 1..=LOADS {
        // A panic is left for the last, since printing one makes the standard library stay loaded.
        world.has_bug = load == LOADS;
        play(&mut jobs, &mut world, path)?;
        ensure!(load == LOADS || !is_loaded(path), "the library was not unloaded");
        world.listener.take().context("no waker was kept")?.wake();
        ensure!(load % 25 != 1 || recorder.snapshot()?.labels.iter().any(|label| label == "score"));
    }
    println!("age {}, score {}, path {}", world.ages[0], world.score.get_mut(), world.path);
    Ok(())
}
