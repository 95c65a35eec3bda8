//! A job system for game engines. Declare each frame as a graph of jobs over your own structs, and
//! it runs on fibers, with one worker for each core.
//!
//! ```
//! use engine_jobs::{FiberCounter, FrameGraph, JobSystem, access};
//!
//! struct World { dt: f32, position: Vec<f32>, velocity: Vec<f32>, visible: usize, heard: usize }
//!
//! let mut graph = FrameGraph::<World>::new();
//! graph.job("integrate")
//!     .access(access!(World: &dt, &velocity, &mut position))
//!     .run(|cx, (dt, velocity, position)| {
//!         cx.for_each_mut(position, |_, i, p| *p += velocity[i] * dt);
//!     });
//! // Both of these follow "integrate", since they read what it writes, and run side by side.
//! let cull = graph.job("cull")
//!     .access(access!(World: &position, &mut visible))
//!     .run(|_, (position, visible)| *visible = position.iter().filter(|&&p| p < 10.0).count());
//! graph.job("audio")
//!     .access(access!(World: &position, &mut heard))
//!     .try_run(|cx, (position, heard)| {
//!         let rays = FiberCounter::new();
//!         cx.scope(|s| {
//!             s.spawn_counted(&rays, |_| *heard = position.len());
//!             rays.wait(cx) // suspends this job; its thread goes on with others
//!         })?;
//!         Ok(())
//!     });
//! graph.job("present").after(cull).main_thread().run(|_| {});
//!
//! let (mut jobs, mut frame) = (JobSystem::new()?, graph.compile()?);
//! let (position, velocity) = (vec![0.0; 100], vec![1.0; 100]);
//! let mut world = World { dt: 0.5, position, velocity, visible: 0, heard: 0 };
//! for _ in 0..4 {
//!     jobs.run(&mut frame, &mut world)?;
//! }
//! assert_eq!((world.position[0], world.visible, world.heard), (2.0, 100, 100));
//! # Ok::<(), engine_jobs::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | start workers and run frames | [`JobSystem`], [`Builder`] |
//! | declare a frame | [`FrameGraph`], [`access!`] |
//! | compose it from modules, lists and other frames | [`FrameGraph::mount`], [`Value`], [`JobBuilder::run_each`], [`Cx::run`] |
//! | vary it, and overlap frames | [`Decision`], [`SubgraphBuilder`], [`Pipeline`] |
//! | work across frames | [`BackgroundJob`], [`Handle`] |
//! | fork, join and loop inside a job | [`Cx`], [`Scope`], [`Group`], [`PerWorker`] |
//! | run a C library's tasks | [`foreign`] |
//! | run game code from a dynamic library | [`Link`] |
//! | wait | [`FiberCounter`], [`FiberEvent`], [`FiberAutoResetEvent`], [`FiberSemaphore`], [`FiberMutex`] |
//! | stop early | [`CancelToken`], [`JobSystem::cancellable`] |
//! | find out what happened | [`Error`], [`Report`], [`Stats`], [`Observer`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `tracing`, on by default | spans that stay with their jobs |
//! | `recorder` | `Recorder`, which saves the last frames for `frametool` |
//! | `tracy` | zones, plots and frame marks in the Tracy profiler; it needs a C++ compiler |
//! | `io` | `Cx::blocking`, which runs a blocking call off the workers |
//! | `rayon` | `Cx::par_for_each` and others, for rayon's indexed iterators |
//!
//! A thread's lock, such as a `std::sync::Mutex`, may be held across a join or a loop, but not across a
//! wait. `docs/waiting.md` has the rules.

mod background;
mod base;
mod context;
mod graph;
mod jobs;
#[cfg(all(test, engine_jobs_model))]
mod model;
mod observers;
mod sync;
mod system;
mod worker;

pub use background::{BackgroundBuilder, BackgroundJob, Pumped};
pub use base::backtrace::Backtrace;
pub use base::error::{BoxError, Error, ErrorKind, Result};
pub use base::event::{Event, GraphView, Observer, Origin, Ready, RunId};
pub use base::link::Link;
pub use base::name::JobName;
/// The arena crate behind [`Cx::scratch`].
pub use bumpalo;
pub use context::Cx;
pub use graph::access::{Access, Fields};
pub use graph::{
    Admits, AnyWorker, AsyncJob, Decision, Frame, FrameGraph, GraphCache, Holds, Inputs,
    JobBuilder, JobId, Lens, MainThread, Pipeline, PlannedBatch, Priority, SubgraphBuilder,
    Through, Value,
};
pub use jobs::*;
pub use observers::profiler_connected;
#[cfg(feature = "recorder")]
pub use observers::recorder::{Recorder, RecorderBuilder, Saving, recording};
pub use sync::{
    CounterTicket, FiberAutoResetEvent, FiberCounter, FiberEvent, FiberMutex, FiberMutexGuard,
    FiberSemaphore, Permit, ThisThread, Waiter,
};
pub use system::{Builder, Cancellable, Handle, JobState, JobSystem, Report, Stats, ThreadSpec};
pub use worker::Idle;

/// What [`access!`] expands to.
#[doc(hidden)]
pub mod __private {
    pub use core::marker::PhantomData;
    pub use core::mem::offset_of;
    pub use core::primitive::{bool, str};
    pub use core::stringify;

    pub use crate::graph::access::{Read, Write, declare_access};
    pub use crate::graph::path_checks::{PlainStep, Step, refuse_overlaps};
}
