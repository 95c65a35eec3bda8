//! A software renderer. The screen is cut into tiles, so that they can be drawn side by side.

use glam::Vec2;

use crate::world::Disc;

pub const WIDTH: usize = 640;
pub const HEIGHT: usize = 384;

const TILE: usize = 32;
const COLUMNS: usize = WIDTH / TILE;
const ROWS: usize = HEIGHT / TILE;
const SCREEN: Vec2 = Vec2::new(WIDTH as f32, HEIGHT as f32);

const WATER: u32 = 0x10_20_38;
const ROCK: u32 = 0x60_68_70;
const BOID: u32 = 0xE8_E0_B0;
const PLAYER: u32 = 0xF0_50_40;

pub struct Tile {
    /// What touches this tile, back to front, in the tile's own coordinates.
    sprites: Vec<(Disc, u32)>,
    pixels: [[u32; TILE]; TILE],
}

pub fn tiles() -> Vec<Tile> {
    let tile = |_| Tile { sprites: Vec::with_capacity(128), pixels: [[WATER; TILE]; TILE] };
    (0..COLUMNS * ROWS).map(tile).collect()
}

/// Drops what the camera cannot see, and hands the rest to the tiles that it touches.
pub fn cull(boids: &[Vec2], rocks: &[Disc], player: Vec2, camera: Vec2, tiles: &mut [Tile]) {
    tiles.iter_mut().for_each(|tile| tile.sprites.clear());
    let rocks = rocks.iter().map(|&rock| (rock, ROCK));
    let boids = boids.iter().map(|&centre| (Disc { centre, radius: 2.0 }, BOID));
    let player = (Disc { centre: player, radius: 6.0 }, PLAYER);
    for (Disc { centre, radius }, colour) in rocks.chain(boids).chain([player]) {
        let centre = centre - camera + SCREEN / 2.0;
        for (column, row) in cells_under(Disc { centre, radius }, TILE, COLUMNS, ROWS) {
            let centre = centre - Vec2::new(column as f32, row as f32) * TILE as f32;
            tiles[row * COLUMNS + column].sprites.push((Disc { centre, radius }, colour));
        }
    }
}

impl Tile {
    pub fn draw(&mut self) {
        self.pixels = [[WATER; TILE]; TILE];
        for &(disc, colour) in &self.sprites {
            for (x, y) in cells_under(disc, 1, TILE, TILE) {
                // The last pixel of the radius fades, which smooths the edge.
                let depth = disc.radius - disc.centre.distance(Vec2::new(x as f32, y as f32) + 0.5);
                self.pixels[y][x] = blend(self.pixels[y][x], colour, depth.clamp(0.0, 1.0));
            }
        }
    }
}

/// Copies the tiles into rows of `0x00RRGGBB` pixels, as a window takes them.
pub fn present(tiles: &[Tile], screen: &mut [u32]) {
    for (y, line) in screen.chunks_exact_mut(WIDTH).enumerate() {
        for (span, tile) in line.chunks_exact_mut(TILE).zip(&tiles[y / TILE * COLUMNS..]) {
            span.copy_from_slice(&tile.pixels[y % TILE]);
        }
    }
}

/// The cells that the disc's bounding box touches, in a grid of squares of side `size`.
fn cells_under(
    disc: Disc,
    size: usize,
    columns: usize,
    rows: usize,
) -> impl Iterator<Item = (usize, usize)> {
    let span = move |centre: f32, cells: usize| {
        let (low, high) =
            ((centre - disc.radius) / size as f32, (centre + disc.radius) / size as f32);
        low as usize..((high + 1.0) as usize).min(cells)
    };
    span(disc.centre.y, rows).flat_map(move |y| span(disc.centre.x, columns).map(move |x| (x, y)))
}

fn blend(under: u32, over: u32, cover: f32) -> u32 {
    let (under, over, cover) = (under.to_le_bytes(), over.to_le_bytes(), (cover * 256.0) as u32);
    let mix = |at: usize| (u32::from(under[at]) * (256 - cover) + u32::from(over[at]) * cover) >> 8;
    u32::from_le_bytes(std::array::from_fn(|at| mix(at) as u8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sprite_on_a_tile_corner_is_drawn_whole_and_a_distant_one_is_culled() {
        let (mut tiles, mut screen) = (tiles(), vec![0; WIDTH * HEIGHT]);
        cull(&[Vec2::splat(-900.0)], &[], Vec2::ZERO, Vec2::ZERO, &mut tiles);
        assert_eq!(tiles.iter().map(|tile| tile.sprites.len()).sum::<usize>(), 4);
        tiles.iter_mut().for_each(Tile::draw);
        present(&tiles, &mut screen);
        let centre = HEIGHT / 2 * WIDTH + WIDTH / 2;
        assert_eq!([0, 1, WIDTH, WIDTH + 1].map(|back| screen[centre - back]), [PLAYER; 4]);
        assert_eq!(screen[centre + 7], WATER);
    }
}
