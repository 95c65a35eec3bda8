//! The game's state: one plain struct, with a field for each module.

use std::sync::Arc;

use engine_jobs::JobSystem;
use glam::UVec2;

use crate::sim::Sim;
use crate::sim::clock::STEP;
use crate::view::Renderer;
use crate::view::camera::{Camera, DEFAULT_PIXELS};
use crate::view::scenery::Scenery;
use crate::view::timeline::Timeline;

pub struct Game {
    /// The seconds since the last frame, and the window's size. The main loop hands them in.
    pub elapsed: f32,
    pub pixels: UVec2,
    pub sim: Sim,
    pub camera: Camera,
    pub scenery: Scenery,
    pub timeline: Arc<Timeline>,
    pub renderer: Renderer,
}

impl Game {
    pub fn new(jobs: &JobSystem, timeline: Arc<Timeline>) -> Self {
        let (renderer, sim) = (Renderer::new(jobs), Sim::new(jobs.workers()));
        let (camera, scenery) = (Camera::new(), Scenery::new());
        Self { elapsed: STEP, pixels: DEFAULT_PIXELS, sim, camera, scenery, timeline, renderer }
    }
}
