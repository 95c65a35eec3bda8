//! What the player hears: a ray to each boid, which rocks can block.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use engine_jobs::{Cx, Error, FiberCounter};
use glam::Vec2;

use crate::world::Disc;

const RAYS_PER_JOB: usize = 250;
/// The distance at which a boid is half as loud.
const FALLOFF: f32 = 100.0;
/// Levels are summed as integers, so that the order in which jobs end does not matter.
const FULL_LEVEL: f32 = 4096.0;

/// Casts the rays as jobs, waits for them in the middle of this one, and mixes the result.
pub fn listen(
    cx: &Cx,
    sources: &[Vec2],
    rocks: &[Disc],
    listener: Vec2,
    loudness: &mut Vec2,
) -> Result<(), Error> {
    let rays = FiberCounter::new();
    let ears = &[AtomicU32::new(0), AtomicU32::new(0)];
    cx.scope(|s| {
        for batch in sources.chunks(RAYS_PER_JOB) {
            s.spawn_counted(&rays, move |_| {
                let heard: Vec2 = batch.iter().map(|&from| hear(from, listener, rocks)).sum();
                for (ear, level) in ears.iter().zip(heard.to_array()) {
                    ear.fetch_add((level * FULL_LEVEL) as u32, Relaxed);
                }
            });
        }
        // If rays are still out, only this fiber waits; its thread goes on with other jobs.
        rays.wait(cx)?;
        let heard = Vec2::from(ears.each_ref().map(|ear| ear.load(Relaxed) as f32 / FULL_LEVEL));
        *loudness = loudness.lerp(heard, 0.2);
        Ok(())
    })
}

/// One source's level in the left and right ear.
fn hear(source: Vec2, listener: Vec2, rocks: &[Disc]) -> Vec2 {
    let ray = source - listener;
    if rocks.iter().any(|rock| blocks(rock, listener, ray)) {
        return Vec2::ZERO;
    }
    let right = (ray.normalize_or_zero().x + 1.0) / 2.0;
    Vec2::new(1.0 - right, right) / (1.0 + ray.length_squared() / (FALLOFF * FALLOFF))
}

fn blocks(rock: &Disc, origin: Vec2, ray: Vec2) -> bool {
    let along = (rock.centre - origin).dot(ray) / ray.length_squared().max(f32::EPSILON);
    let nearest = origin + ray * along.clamp(0.0, 1.0);
    nearest.distance_squared(rock.centre) < rock.radius * rock.radius
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rock_in_between_silences_a_source() {
        let heard =
            |x| hear(Vec2::X * FALLOFF, Vec2::ZERO, &[Disc { centre: Vec2::X * x, radius: 5.0 }]);
        assert_eq!(heard(50.0), Vec2::ZERO);
        assert!(heard(150.0).abs_diff_eq(Vec2::new(0.0, 0.5), 1e-6));
    }
}
