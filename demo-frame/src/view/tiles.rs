//! The picture cut into tiles, which are drawn in parallel.

use engine_jobs::Cx;
use glam::{UVec2, uvec2};
use vello_cpu::Pixmap;

use super::assets::Assets;
use super::paint;
use super::scenery::Scenery;
use super::sprite::{Layer, Sprite};

/// Smaller tiles share out more evenly, but more sprites straddle them and are drawn twice.
pub const TILE: UVec2 = uvec2(160, 80);

/// Something for each tile of a picture, row by row.
pub struct Tiles<T> {
    pub pixels: UVec2,
    pub tiles: Vec<T>,
}

pub type Bins = Tiles<Vec<Sprite>>;
pub type Picture = Tiles<Pixmap>;

impl<T> Tiles<T> {
    pub fn new() -> Self {
        Self { pixels: UVec2::ZERO, tiles: Vec::new() }
    }

    /// The columns and rows.
    pub fn counts(&self) -> UVec2 {
        (self.pixels + TILE - 1) / TILE
    }

    fn resize(&mut self, pixels: UVec2, new_tile: impl FnMut() -> T) {
        self.pixels = pixels;
        self.tiles.resize_with(self.counts().element_product() as usize, new_tile);
    }
}

impl Bins {
    /// Copies each sprite to every tile that it may touch.
    pub fn sort(&mut self, back_to_front: &[&Layer]) {
        self.resize(back_to_front[0].pixels.as_uvec2(), Vec::new);
        self.tiles.iter_mut().for_each(Vec::clear);
        let counts = self.counts();
        for sprite in back_to_front.iter().flat_map(|layer| &layer.sprites) {
            let [first, last] =
                sprite.bounds.map(|corner| (corner.as_uvec2() / TILE).min(counts - 1));
            for row in first.y..=last.y {
                for column in first.x..=last.x {
                    self.tiles[(row * counts.x + column) as usize].push(*sprite);
                }
            }
        }
    }
}

impl Picture {
    pub fn draw(&mut self, cx: &Cx, bins: &Bins, assets: &Assets, scenery: &Scenery) {
        self.resize(bins.pixels, || Pixmap::new(TILE.x as u16, TILE.y as u16));
        let columns = self.counts().x;
        cx.for_each_mut(&mut self.tiles, |cx, index, pixmap| {
            zone!("draw a tile");
            let origin = uvec2(index as u32 % columns, index as u32 / columns) * TILE;
            paint::tile(cx, pixmap, origin.as_vec2(), &bins.tiles[index], assets, scenery);
        });
    }
}
