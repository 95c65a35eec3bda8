//! Finds a boid's neighbours without looking at the whole flock.

use glam::Vec2;

use crate::world::ARENA;

/// How far a boid sees, and so the side of a cell.
pub const SIGHT: f32 = 16.0;

const SIDE: usize = (ARENA / SIGHT) as usize;

/// A boid as it was when the frame began.
#[derive(Clone, Copy, Default)]
pub struct Neighbour {
    pub position: Vec2,
    pub velocity: Vec2,
}

/// A copy of the flock, sorted by cell.
#[derive(Default)]
pub struct Grid {
    /// Where each cell begins in `boids`, and where the last one ends.
    starts: Vec<usize>,
    boids: Vec<Neighbour>,
}

impl Grid {
    /// A counting sort, which allocates only in the first frame.
    pub fn rebuild(&mut self, position: &[Vec2], velocity: &[Vec2]) {
        let cell = |point: Vec2| band(point.y) * SIDE + band(point.x);
        self.starts.clear();
        self.starts.resize(SIDE * SIDE + 1, 0);
        self.boids.resize(position.len(), Neighbour::default());
        position.iter().for_each(|&point| self.starts[cell(point)] += 1);
        for index in 1..self.starts.len() {
            self.starts[index] += self.starts[index - 1];
        }
        for (&position, &velocity) in position.iter().zip(velocity) {
            let start = &mut self.starts[cell(position)];
            *start -= 1;
            self.boids[*start] = Neighbour { position, velocity };
        }
    }

    /// The boids within [`SIGHT`] of `point`.
    pub fn near(&self, point: Vec2) -> impl Iterator<Item = &Neighbour> {
        let (left, right) = (band(point.x - SIGHT), band(point.x + SIGHT));
        (band(point.y - SIGHT)..=band(point.y + SIGHT))
            .flat_map(move |row| {
                &self.boids[self.starts[row * SIDE + left]..self.starts[row * SIDE + right + 1]]
            })
            .filter(move |boid| boid.position.distance_squared(point) < SIGHT * SIGHT)
    }
}

/// The row or column of a coordinate. Boids outside the arena count as being at its edge.
fn band(coordinate: f32) -> usize {
    ((coordinate / SIGHT) as usize).min(SIDE - 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::world::World;

    #[test]
    fn the_grid_finds_what_a_full_search_finds() {
        let World { boids, mut grid, .. } = World::new();
        grid.rebuild(&boids.position, &boids.velocity);
        for &point in boids.position[..100].iter().chain(&[Vec2::splat(-3.0), Vec2::splat(ARENA)]) {
            let in_sight = |other: &&Vec2| other.distance_squared(point) < SIGHT * SIGHT;
            assert_eq!(grid.near(point).count(), boids.position.iter().filter(in_sight).count());
        }
    }
}
