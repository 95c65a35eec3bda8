//! How one boid steers.

use glam::Vec2;

use crate::grid::{Grid, SIGHT};
use crate::world::{ARENA, DT, Disc};

const SEPARATION: f32 = 400.0;
const ALIGNMENT: f32 = 2.0;
const COHESION: f32 = 3.0;
const AVOIDANCE: f32 = 30.0;
const FEAR_RADIUS: f32 = 60.0;
const MIN_SPEED: f32 = 30.0;
const MAX_SPEED: f32 = 90.0;

/// A boid's next velocity: with its neighbours, and away from rocks, walls and the player.
pub fn steer(position: Vec2, velocity: Vec2, grid: &Grid, rocks: &[Disc], player: Vec2) -> Vec2 {
    let (mut apart, mut together, mut count) = (Vec2::ZERO, Vec2::ZERO, 0.0_f32);
    for other in grid.near(position) {
        let offset = other.position - position;
        apart -= offset / (offset.length_squared() + 1.0);
        together += (other.velocity - velocity) * ALIGNMENT + offset * COHESION;
        count += 1.0;
    }
    let threat = Disc { centre: player, radius: FEAR_RADIUS };
    let obstacles: Vec2 = rocks.iter().chain([&threat]).map(|disc| push_out(position, disc)).sum();
    let walls = position.clamp(Vec2::splat(SIGHT), Vec2::splat(ARENA - SIGHT)) - position;

    let force = apart * SEPARATION + together / count.max(1.0) + (obstacles + walls) * AVOIDANCE;
    let wanted = velocity + force * DT;
    wanted.normalize_or(Vec2::X) * wanted.length().clamp(MIN_SPEED, MAX_SPEED)
}

/// The shortest move that takes `position` out of sight of `disc`.
fn push_out(position: Vec2, disc: &Disc) -> Vec2 {
    let (away, reach) = (position - disc.centre, disc.radius + SIGHT);
    if away.length_squared() >= reach * reach {
        return Vec2::ZERO;
    }
    away.normalize_or_zero() * (reach - away.length())
}
