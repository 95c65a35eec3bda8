//! The simulation. Lengths are in metres, times in seconds, and y points down.

pub mod agents;
mod box2d;
pub mod clock;
mod grid;
pub mod level;
pub mod particles;
pub mod physics;
pub mod rules;
mod state;
mod steering;

pub use box2d::Solver;
pub use state::Sim;

/// A point spread evenly over the unit disc.
pub fn in_disc(rng: &mut fastrand::Rng) -> glam::Vec2 {
    glam::Vec2::from_angle(rng.f32() * std::f32::consts::TAU) * rng.f32().sqrt()
}

/// A number spread evenly from `low` to `high`.
pub fn between(rng: &mut fastrand::Rng, low: f32, high: f32) -> f32 {
    low + (high - low) * rng.f32()
}
