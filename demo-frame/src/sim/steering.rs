//! Where each agent wants to go.

use engine_jobs::{BoxError, Cx, FiberCounter};
use engine_jobs_hecs::Matches;
use glam::{Vec2, vec2};
use hecs::Batch;

use super::agents::{Charm, Fish, Position, Shark, Velocity};
use super::clock::Clock;
use super::grid::{Grid, SIGHT};
use super::level;
use super::physics::{Hit, PULSE_RADIUS, Physics};

/// How many fish one job steers.
const BATCH: usize = 128;
/// A ray reaches as far as the agent swims in this time.
const LOOK_AHEAD: f32 = 0.55;
const ELBOW_ROOM: f32 = 0.58;
/// In a crowd, a fish heeds about this many from each row of cells.
const MOST_HEEDED: usize = 16;
const FEAR_RADIUS: f32 = 3.6;
const GATE_PULL_RADIUS: f32 = 6.5;

pub type Steered = (&'static Position, &'static mut Velocity, &'static Fish, &'static Charm);
pub type Hunting = (&'static Position, &'static mut Velocity, &'static mut Shark);

/// What an agent can sense.
pub struct Senses<'a> {
    pub grid: &'a Grid,
    pub physics: &'a Physics,
    pub clock: &'a Clock,
}

pub fn steer_fish(
    cx: &Cx,
    fish: Matches<'_, Steered>,
    senses: &Senses<'_>,
) -> Result<(), BoxError> {
    let mut query = fish.borrow();
    cx.group(|group| {
        for batch in query.iter_batched(BATCH as u32) {
            group.spawn(|cx| Ok(steer_batch(cx, batch, senses)?));
        }
    })?;
    Ok(())
}

/// Kicks off the rays, flocks while they are cast, and then waits for them.
fn steer_batch(cx: &Cx, batch: Batch<'_, Steered>, senses: &Senses<'_>) -> engine_jobs::Result<()> {
    zone!("steer a batch");
    cx.scratch(|arena| {
        let mut school = engine_jobs::bumpalo::collections::Vec::with_capacity_in(BATCH, arena);
        school.extend(batch);
        let rays = school.iter().map(|(at, velocity, ..)| (at.0, velocity.0 * LOOK_AHEAD));
        let rays = &*arena.alloc_slice_fill_iter(rays);
        let hits = arena.alloc_slice_fill_with(rays.len(), |_| None);

        let cast = FiberCounter::new();
        cx.scope(|s| {
            s.spawn_counted(&cast, |_| {
                zone!("cast rays");
                for (hit, &(from, along)) in hits.iter_mut().zip(rays) {
                    *hit = senses.physics.cast_ray(from, along);
                }
            });
            for (position, velocity, fish, charm) in &mut school {
                velocity.0 = senses.fish_velocity(position.0, velocity.0, fish, charm);
            }
            cast.wait(cx)
        })?;

        for ((_, velocity, ..), hit) in school.iter_mut().zip(hits) {
            velocity.0 = avoid(velocity.0, hit.as_ref(), senses.clock.dt);
        }
        Ok(())
    })
}

/// Sharks cruise, and go for the glowing school around the submarine when it is near.
pub fn steer_sharks(sharks: Matches<'_, Hunting>, physics: &Physics, dt: f32) {
    for (position, Velocity(velocity), shark) in &mut sharks.borrow() {
        shark.scared = (shark.scared - dt).max(0.0);
        if physics.pulse.age < 0.4 && position.0.distance(physics.pulse.centre) < PULSE_RADIUS {
            shark.scared = 4.0;
        }
        let to_prey = physics.submarine() - position.0;
        let (urge, speed) = match to_prey.length() {
            _ if shark.scared > 0.0 => (-to_prey.normalize_or_zero() * 12.0, 8.0),
            4.0..18.0 => (to_prey.normalize() * 4.5, 5.5),
            _ => (vec2(0.0, (13.0 - position.0.y) * 0.08 - velocity.y * 0.5), 3.6),
        };
        let wanted = keep_speed(*velocity + urge * dt, speed, dt);
        let hit = physics.cast_ray(position.0, wanted * 2.0 * LOOK_AHEAD);
        *velocity = avoid(wanted, hit.as_ref(), dt * 0.5);
    }
}

impl Senses<'_> {
    fn fish_velocity(&self, at: Vec2, velocity: Vec2, fish: &Fish, charm: &Charm) -> Vec2 {
        let is_charmed = charm.seconds_left > 0.0;
        let (mut urge, together) = self.flock(at, velocity, fish.species);
        let speed = if is_charmed { 5.0 + 4.0 * fish.length } else { 2.9 };
        if is_charmed {
            urge = urge * 2.0 + self.follow(at, velocity, fish);
        } else {
            // Fish like to swim level, and each species at its own depth.
            let depth = 8.0 + 6.0 * fish.species as f32;
            let swell = (at.x * 0.17 + self.clock.phase(0.3) + depth).sin() * 5.0;
            urge += together;
            urge.y += (depth + swell - at.y) * 0.22 - velocity.y * 0.35;
        }
        for &shark in &self.grid.sharks {
            let away = at - shark;
            if away.length_squared() < FEAR_RADIUS * FEAR_RADIUS {
                let fear = if is_charmed { 3.0 } else { 22.0 };
                urge += away.normalize_or_zero() * (FEAR_RADIUS - away.length()) * fear;
            }
        }
        keep_speed(velocity + urge * self.clock.dt, speed, self.clock.dt)
    }

    /// The urges to keep apart from all, and to swim with and towards one's own kind.
    fn flock(&self, at: Vec2, velocity: Vec2, species: usize) -> (Vec2, Vec2) {
        let (mut apart, mut along, mut towards, mut kin) =
            (Vec2::ZERO, Vec2::ZERO, Vec2::ZERO, 0.0);
        for row in self.grid.around(at) {
            for other in row.iter().step_by(row.len() / MOST_HEEDED + 1) {
                let offset = other.position - at;
                let squared = offset.length_squared();
                let is_kin = other.species == species;
                let room = if is_kin { ELBOW_ROOM } else { 1.6 * ELBOW_ROOM };
                apart -= offset * (room * room / (squared + 0.01) - 1.0).max(0.0);
                let weight = f32::from(is_kin & (squared < SIGHT * SIGHT));
                along += (other.velocity - velocity) * weight;
                towards += offset * weight;
                kin += weight;
            }
        }
        (apart * 13.0, (along * 5.0 + towards * 4.0) / kin.max(1.0))
    }

    /// Circle the submarine, or dive into the gate if that is near.
    fn follow(&self, at: Vec2, velocity: Vec2, fish: &Fish) -> Vec2 {
        let to_gate = level::gate(self.clock.now).0 - at;
        if to_gate.length() < GATE_PULL_RADIUS {
            let inwards = to_gate.normalize_or_zero();
            return (inwards * 6.0 + inwards.perp() * 4.0 - velocity) * 5.0;
        }
        let to_lamp = self.physics.submarine() - at;
        let (inwards, orbit) = (to_lamp.normalize_or_zero(), 11.0 * fish.length - 1.4);
        let closing = (to_lamp.length() - orbit).clamp(-2.0, 3.0) * 3.0;
        let wanted =
            inwards * closing + inwards.perp() * 5.5 + self.physics.submarine_velocity() * 0.6;
        (wanted - velocity) * 3.5
    }
}

fn keep_speed(velocity: Vec2, speed: f32, dt: f32) -> Vec2 {
    velocity.lerp(velocity.normalize_or(Vec2::X) * speed, 3.0 * dt).clamp_length_max(12.0)
}

/// Turns along the surface ahead, the more sharply the nearer it is.
fn avoid(velocity: Vec2, hit: Option<&Hit>, dt: f32) -> Vec2 {
    let Some(hit) = hit else { return velocity };
    let along = velocity.reject_from_normalized(hit.normal).normalize_or(hit.normal.perp());
    let clear = (along + hit.normal * 0.5).normalize_or(along) * velocity.length();
    velocity.lerp(clear, (4.0 * dt / hit.fraction.max(0.01)).min(1.0))
}
