//! A copy of the agents, sorted by place, in which steering finds neighbours.

use engine_jobs_hecs::Matches;
use glam::Vec2;

use super::agents::{Fish, Position, Sharks, Velocity};
use super::level::SIZE;

/// How far a fish sees, which is also the side of a cell.
pub const SIGHT: f32 = 1.0;
const COLUMNS: usize = (SIZE.x / SIGHT) as usize;
const ROWS: usize = (SIZE.y / SIGHT) as usize;

#[derive(Clone, Copy, Default)]
pub struct Neighbour {
    pub position: Vec2,
    pub velocity: Vec2,
    pub species: usize,
}

#[derive(Default)]
pub struct Grid {
    /// Where each cell starts in `fish`, and then where the last one ends.
    starts: Vec<u32>,
    fish: Vec<Neighbour>,
    pub sharks: Vec<Vec2>,
}

pub type Gridded = (&'static Position, &'static Velocity, &'static Fish);

impl Grid {
    /// A counting sort.
    pub fn rebuild(&mut self, fish: Matches<'_, Gridded>, sharks: Matches<'_, Sharks>) {
        let mut fish = fish.borrow();
        let cell = |position: &Position| {
            let (column, row) = cell_of(position.0);
            row * COLUMNS + column
        };
        self.starts.clear();
        self.starts.resize(COLUMNS * ROWS + 1, 0);
        fish.iter().for_each(|(position, ..)| self.starts[cell(position)] += 1);
        let mut total = 0;
        for start in &mut self.starts {
            total += *start;
            *start = total;
        }
        self.fish.resize(total as usize, Neighbour::default());
        for (position, velocity, &Fish { species, .. }) in &mut fish {
            let start = &mut self.starts[cell(position)];
            *start -= 1;
            self.fish[*start as usize] =
                Neighbour { position: position.0, velocity: velocity.0, species };
        }
        self.sharks.clear();
        self.sharks.extend(sharks.borrow().iter().map(|(at, _)| at.0));
    }

    /// The fish in the nine cells around `position`, a row at a time.
    pub fn around(&self, position: Vec2) -> impl Iterator<Item = &[Neighbour]> {
        let (column, row) = cell_of(position);
        let (left, right) = (column.saturating_sub(1), (column + 2).min(COLUMNS));
        (row.saturating_sub(1)..(row + 2).min(ROWS)).map(move |row| {
            let start = |column: usize| self.starts[row * COLUMNS + column] as usize;
            &self.fish[start(left)..start(right)]
        })
    }
}

fn cell_of(position: Vec2) -> (usize, usize) {
    let cell = position / SIGHT;
    ((cell.x as usize).min(COLUMNS - 1), (cell.y as usize).min(ROWS - 1))
}
