//! Makes sprites of whatever moves and is on screen.

use std::f32::consts::TAU;

use engine_jobs_hecs::Matches;
use glam::{Affine2, Vec2, vec2};

use super::camera::Camera;
use super::sprite::{Color, Layer, Shape, rgb, stretched, turned};
use crate::sim::agents::{Charm, Fish, Position, SPECIES, Shark, Stroke};
use crate::sim::clock::Clock;
use crate::sim::level::{self, GATE_RADIUS, WHEEL_RADIUS};
use crate::sim::particles::{self, Particles};
use crate::sim::physics::{Kind, PULSE_RADIUS, Physics, Pose};

pub const GOLD: Color = rgb(0xffd166);
pub const MINT: Color = rgb(0x7dffd8);
pub const BLOOD: Color = rgb(0xff5470);
/// Each species seen edge on, and with the light on its side.
const SCALES: [[Color; 2]; SPECIES] = [
    [rgb(0x3aa9cf), rgb(0xc8f6ff)],
    [rgb(0x2f7be0), rgb(0x6fd0ff)],
    [rgb(0x8559d8), rgb(0xf09cf0)],
];
const PEARLS: [Color; 5] =
    [rgb(0xf58fb0), rgb(0xc86fc9), rgb(0xffc4a8), rgb(0x8f6fd8), rgb(0xf6e0ea)];

pub type DrawnFish = (&'static Position, &'static Stroke, &'static Fish, &'static Charm);
pub type DrawnShark = (&'static Position, &'static Stroke, &'static Shark);

pub fn agents(
    fish: Matches<'_, DrawnFish>,
    sharks: Matches<'_, DrawnShark>,
    camera: &Camera,
    layer: &mut Layer,
) {
    layer.begin(camera);
    let brightness = |charm: &Charm| charm.seconds_left.min(1.0);
    for (position, .., charm) in &mut fish.borrow() {
        if brightness(charm) > 0.0 {
            let halo = rgb(0xffa030).with_alpha(0.4 * brightness(charm));
            layer.add_at(Shape::Glow, position.0, 0.8, halo);
        }
    }
    for (position, stroke, fish, charm) in &mut fish.borrow() {
        // A school flashes as it turns.
        let glint = (stroke.heading.dot(vec2(0.6, -0.8)).abs() + fish.length - 0.6).clamp(0.0, 1.0);
        let [dull, bright] = SCALES[fish.species];
        let charmed = rgb(0xffb340).lerp_rect(rgb(0xfff6cf), glint);
        let color = dull.lerp_rect(bright, glint).lerp_rect(charmed, brightness(charm));
        let axis = stroke.heading * fish.length * 0.6 * (0.1 + charm.age).min(1.0);
        layer.add(Shape::Fish { bend: stroke.phase.sin() }, turned(position.0, axis), color);
    }
    for (position, stroke, shark) in &mut sharks.borrow() {
        let color = rgb(0x56739c).lerp_rect(rgb(0xb8d8f0), shark.scared.min(1.0));
        // It rolls through a turn, so that its back stays on top.
        let roll = (stroke.heading.x * 4.0).clamp(-1.0, 1.0);
        let roll = roll.abs().max(0.6).copysign(roll);
        let body = turned(position.0, stroke.heading * 2.3) * Affine2::from_scale(vec2(1.0, roll));
        let tail = turned(vec2(-0.66, 0.0), Vec2::from_angle(0.25 * stroke.phase.sin()));
        layer.add(Shape::Model("shark-tail"), body * tail, color);
        layer.add(Shape::Model("shark"), body, color);
    }
}

pub fn bodies(physics: &Physics, camera: &Camera, clock: &Clock, layer: &mut Layer) {
    layer.begin(camera);
    add_gate(clock, layer);
    // In reverse, so that the submarine is in front.
    for (index, prop) in physics.props.iter().enumerate().rev() {
        let Pose { position, rotation } = prop.pose(clock.blend());
        match prop.kind {
            Kind::Pearl { radius } => {
                layer.add_at(Shape::Disc, position, radius, PEARLS[index % PEARLS.len()]);
                let shine = Color::WHITE.with_alpha(0.7);
                layer.add_at(Shape::Disc, position - radius * 0.33, radius * 0.3, shine);
            }
            Kind::Wheel => {
                let place = turned(position, rotation * WHEEL_RADIUS);
                layer.add(Shape::Model("wheel"), place, Color::WHITE);
                layer.add_at(Shape::Glow, position, 1.6, MINT.with_alpha(0.6));
            }
            Kind::Submarine => add_submarine(position, physics, clock, layer),
        }
    }
    let spread = physics.pulse.age / 0.6;
    for (share, width) in [(1.0, 0.03), (0.8, 0.015)].into_iter().filter(|_| spread < 1.0) {
        let radius = 1.0 + PULSE_RADIUS * share * spread.sqrt();
        let color = MINT.with_alpha(0.8 * (1.0 - spread));
        layer.add_at(Shape::Arc { share: 1.0, width }, physics.pulse.centre, radius, color);
    }
}

fn add_submarine(position: Vec2, physics: &Physics, clock: &Clock, layer: &mut Layer) {
    let facing = physics.facing.abs().max(0.3).copysign(physics.facing);
    let pitch = physics.submarine_velocity().y * 0.07 + 0.04 * clock.phase(2.0).sin();
    let place = stretched(position, vec2(facing, 1.0) * 1.9) * Affine2::from_angle(pitch);
    let lamplight = rgb(0xfff0b8);
    layer.add_at(Shape::Glow, position, 5.0, lamplight.with_alpha(0.4));
    let beam = stretched(vec2(3.4, 0.0), vec2(2.6, 1.5));
    layer.add(Shape::Beam, place * beam, lamplight.with_alpha(0.65));
    let spin = Affine2::from_scale(vec2(1.0, 0.65 + 0.35 * clock.phase(25.0).sin()));
    layer.add(Shape::Model("propeller"), place * spin, Color::WHITE);
    layer.add(Shape::Model("submarine"), place, Color::WHITE);
    layer.add_at(Shape::Glow, place.transform_point2(vec2(0.82, 0.0)), 1.1, Color::WHITE);
}

fn add_gate(clock: &Clock, layer: &mut Layer) {
    let (centre, stay) = level::gate(clock.now);
    let radius = GATE_RADIUS * (0.02 + stay.min(1.0 - stay) * 40.0).min(1.0);
    layer.add_at(Shape::Glow, centre, radius * 2.6, MINT.with_alpha(0.55));
    layer.add_at(Shape::Glow, centre, radius * 0.9, Color::WHITE);
    // The outer ring runs down until the gate moves.
    let timer = Shape::Arc { share: 1.0 - stay, width: 0.07 };
    layer.add(timer, turned(centre, -Vec2::Y * radius), MINT);
    for (size, rate) in [(0.82, -1.5), (0.62, 2.5)] {
        for third in [0.0, 1.0, 2.0] {
            let axis = Vec2::from_angle(clock.phase(rate) + third * TAU / 3.0) * radius * size;
            let arc = Shape::Arc { share: 0.22, width: 0.06 };
            layer.add(arc, turned(centre, axis), Color::WHITE.with_alpha(0.8));
        }
    }
}

pub fn particles(particles: &Particles, camera: &Camera, layer: &mut Layer) {
    use particles::Kind::*;
    layer.begin(camera);
    for particle in particles.pool.iter().filter(|particle| particle.life > 0.0) {
        let life = particle.life;
        let (shape, color, alpha) = match particle.kind {
            Mote => (Shape::Disc, rgb(0xbfeaff), 2.0 * life * (1.0 - life)),
            Bubble => (Shape::Arc { share: 1.0, width: 0.3 }, rgb(0xcdf4ff), (2.0 * life).min(0.6)),
            Spark => (Shape::Glow, MINT.lerp_rect(Color::WHITE, life), (3.0 * life).min(1.0)),
            Blood => (Shape::Glow, BLOOD, life),
        };
        layer.add_at(shape, particle.position, particle.radius, color.with_alpha(alpha));
    }
}
