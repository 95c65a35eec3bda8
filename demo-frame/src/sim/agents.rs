//! The fish and the sharks: their components, and the systems that move and animate them.

use std::f32::consts::TAU;

use engine_jobs::Cx;
use engine_jobs_hecs::Matches;
use glam::{Vec2, vec2};
use hecs::World;

use super::level::{self, SIZE};
use super::{between, in_disc};

const SCHOOLS: usize = 30;
const FISH_IN_A_SCHOOL: usize = 200;
pub const SPECIES: usize = 3;
const SHARKS: usize = 4;

pub struct Position(pub Vec2);
pub struct Velocity(pub Vec2);

/// The state of the swimming animation.
pub struct Stroke {
    pub phase: f32,
    /// Follows the velocity, but smoothly.
    pub heading: Vec2,
}

pub struct Fish {
    pub species: usize,
    pub length: f32,
}

/// What the rules have done to a fish.
#[derive(Default)]
pub struct Charm {
    /// Above zero, the fish glows and follows the submarine.
    pub seconds_left: f32,
    /// Seconds since it hatched.
    pub age: f32,
}

#[derive(Default)]
pub struct Shark {
    /// Seconds for which it still flees from a pulse.
    pub scared: f32,
}

pub fn spawn() -> World {
    let (mut agents, mut rng) = (World::new(), fastrand::Rng::with_seed(5));
    let swimmer = |position, heading: Vec2, phase| {
        (Position(position), Velocity(heading * 3.0), Stroke { phase, heading })
    };
    for school in 0..SCHOOLS {
        let across = (school as f32 + 0.5) / SCHOOLS as f32;
        let centre = vec2(5.0 + across * (SIZE.x - 10.0), between(&mut rng, 4.0, 23.0));
        let heading = in_disc(&mut rng).normalize_or(Vec2::X);
        for _ in 0..FISH_IN_A_SCHOOL {
            let at = centre + in_disc(&mut rng) * vec2(4.5, 2.5);
            let (position, velocity, stroke) = swimmer(at, heading, rng.f32() * TAU);
            let fish = Fish { species: school % SPECIES, length: between(&mut rng, 0.36, 0.6) };
            agents.spawn((position, velocity, stroke, fish, Charm { seconds_left: 0.0, age: 1.0 }));
        }
    }
    for shark in 0..SHARKS {
        let at = vec2(SIZE.x * (shark as f32 + 0.3) / SHARKS as f32, between(&mut rng, 3.0, 12.0));
        let (position, velocity, stroke) = swimmer(at, Vec2::X, rng.f32() * TAU);
        agents.spawn((position, velocity, stroke, Shark::default()));
    }
    agents
}

pub type Sharks = (&'static Position, &'static Shark);
pub type Swimming = (&'static mut Position, &'static Velocity);
pub type Animated = (&'static mut Stroke, &'static Velocity, Option<&'static Fish>);

pub fn swim(cx: &Cx, agents: Matches<'_, Swimming>, dt: f32) {
    agents.for_each(cx, |_, (Position(position), velocity)| {
        *position = (*position + velocity.0 * dt).clamp(Vec2::splat(0.1), SIZE - 0.1);
        if position.y > level::SHALLOWEST_BED {
            position.y = position.y.min(level::bed(position.x) - 0.1);
        }
    });
}

pub fn animate(cx: &Cx, agents: Matches<'_, Animated>, dt: f32) {
    agents.for_each(cx, |_, (stroke, velocity, fish)| {
        let beats_per_metre = fish.map_or(1.3, |fish| 2.2 / fish.length);
        stroke.phase = (stroke.phase + velocity.0.length() * beats_per_metre * dt) % TAU;
        stroke.heading = (stroke.heading + velocity.0 * 4.0 * dt).normalize_or(Vec2::X);
    });
}
