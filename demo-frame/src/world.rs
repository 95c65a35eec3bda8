//! The game's state: a plain struct that knows nothing of jobs.

use std::f32::consts::TAU;
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use glam::Vec2;

use crate::grid::Grid;
use crate::render::{self, Tile};

pub const FRAME_RATE: usize = 60;
/// The step is fixed, so that a run does not depend on how fast it goes.
pub const DT: f32 = 1.0 / FRAME_RATE as f32;
/// The side of the square arena. One unit is one pixel.
pub const ARENA: f32 = 1024.0;

const CENTRE: Vec2 = Vec2::splat(ARENA / 2.0);
const BOIDS: usize = 4000;
const ROCKS: usize = 24;

pub struct World {
    pub tick: u32,
    pub player: Vec2,
    pub camera: Vec2,
    pub rocks: Vec<Disc>,
    pub boids: Boids,
    pub grid: Grid,
    /// The flock's volume in the left and right ear.
    pub loudness: Vec2,
    pub tiles: Vec<Tile>,
    pub screen: Vec<u32>,
}

pub struct Boids {
    pub position: Vec<Vec2>,
    pub velocity: Vec<Vec2>,
}

#[derive(Clone, Copy)]
pub struct Disc {
    pub centre: Vec2,
    pub radius: f32,
}

impl World {
    pub fn new() -> Self {
        let mut rng = Rng::with_seed(1);
        let point = |rng: &mut Rng| Vec2::new(rng.f32(), rng.f32()) * ARENA;
        let rock = |rng: &mut Rng| Disc { centre: point(rng), radius: 10.0 + 20.0 * rng.f32() };
        Self {
            tick: 0,
            player: player_at(0),
            camera: CENTRE,
            rocks: (0..ROCKS).map(|_| rock(&mut rng)).collect(),
            boids: Boids {
                position: (0..BOIDS).map(|_| point(&mut rng)).collect(),
                velocity: (0..BOIDS).map(|_| Vec2::from_angle(rng.f32() * TAU) * 50.0).collect(),
            },
            grid: Grid::default(),
            loudness: Vec2::ZERO,
            tiles: render::tiles(),
            screen: vec![0; render::WIDTH * render::HEIGHT],
        }
    }

    /// Covers what every job produces, so that a job run out of order changes it.
    pub fn state_hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let Boids { position, velocity } = &self.boids;
        for vector in position.iter().chain(velocity).chain([&self.camera, &self.loudness]) {
            vector.to_array().map(f32::to_bits).hash(&mut hasher);
        }
        self.screen.hash(&mut hasher);
        hasher.finish()
    }
}

/// Scripted input: the player circles the arena.
pub fn player_at(tick: u32) -> Vec2 {
    CENTRE + Vec2::from_angle(tick as f32 * DT * 0.5) * ARENA / 4.0
}
