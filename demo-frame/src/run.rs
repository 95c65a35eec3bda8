//! One run of the game, from its flags to its summary.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use engine_jobs::JobSystem;
use engine_jobs_tools::startup::{Startup, count_up_to};
use engine_jobs_tools::stats::FrameStats;
use serde_json::json;
use winit::event_loop::EventLoop;

use crate::game::Game;
use crate::view::timeline::Timeline;
use crate::view::{Renderer, screen};
use crate::{frame, window, zones};

const HEADLESS_FRAMES: usize = 600;

/// Lantern: light up fish with your submarine's lamp, and lead them to the ring
#[derive(Parser)]
#[command(version)]
pub struct Options {
    /// Open no window, and run frames back to back on the autopilot
    #[arg(long)]
    headless: bool,

    /// Frames to run [default: 600 if headless, or until the window is closed]
    #[arg(long, value_name = "N", value_parser = count_up_to(10_000_000))]
    frames: Option<usize>,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,

    /// Save the last frame
    #[arg(long, value_name = "FILE.png")]
    screenshot: Option<PathBuf>,

    /// Draw the workers' timeline even if headless
    #[arg(long)]
    timeline: bool,

    /// Run each frame's jobs in another legal order, drawn from this seed
    #[arg(long, value_name = "SEED")]
    shuffle: Option<u64>,

    #[command(flatten)]
    startup: Startup,
}

/// Plays the game, and prints a summary.
pub fn run(options: &Options) -> Result<()> {
    let display = if options.headless { None } else { open_display() };
    let frames =
        options.frames.unwrap_or(if display.is_some() { usize::MAX } else { HEADLESS_FRAMES });
    let timeline = Arc::new(Timeline::new(options.timeline || display.is_some()));
    let mut builder = JobSystem::builder().observer(timeline.clone());
    if let Some(seed) = options.shuffle {
        builder = builder.shuffle(seed);
    }
    let mut started = options.startup.start(builder, frames)?;
    let jobs = &mut started.jobs;
    let mut pipeline = frame::pipeline(Game::new(jobs, timeline))?;

    pipeline.state().renderer.screen.start_timing();
    match display {
        Some(display) => window::play(display, jobs, &mut pipeline, frames)?,
        None => (0..frames).try_for_each(|_| frame::step(jobs, &mut pipeline))?,
    }
    // What follows would pass for the slowest frame.
    started.save_recording()?;
    let jobs = &mut started.jobs;
    let game = jobs.drain(&mut pipeline)?;

    // A short run can end before its assets have arrived.
    let Renderer { assets, bins, picture, .. } = &mut game.renderer;
    jobs.enter(|cx| assets.receive(cx, true))??;
    if let Some(path) = &options.screenshot {
        jobs.enter(|cx| picture.draw(cx, bins, assets, &game.scenery))?;
        jobs.enter(|cx| screen::save_png(cx, picture, path))??;
    }
    print_summary(game, jobs.workers(), options.json)?;
    zones::report();
    started.finish()
}

fn open_display() -> Option<EventLoop<()>> {
    EventLoop::new()
        .inspect_err(|_| eprintln!("no display was found, so this run is headless"))
        .ok()
}

fn print_summary(game: &Game, workers: usize, as_json: bool) -> Result<()> {
    let times = &game.renderer.screen.frame_times;
    let (frames, stats) = (times.len(), FrameStats::of(times).context("no frames ran")?);
    let fps = frames as f64 / times.iter().sum::<Duration>().as_secs_f64();
    let [state, physics] = [game.sim.state_hash(game.camera.centre), game.sim.physics.state_hash()]
        .map(|h| format!("{h:016x}"));
    let saved = game.sim.rules.score.saved;
    let mut out = std::io::stdout();
    if as_json {
        let summary = json!({
            "frames": frames, "workers": workers, "frame_us": stats, "fps": fps,
            "saved": saved, "state_hash": state, "physics_hash": physics,
        });
        writeln!(out, "{summary}")?;
    } else {
        writeln!(out, "frames {frames}, workers {workers}: {fps:.1} a second, {stats}")?;
        writeln!(out, "fish saved {saved}, state hash {state}, physics hash {physics}")?;
    }
    Ok(())
}
