//! What there is to draw, in a form that needs nothing more from the simulation.

use glam::{Affine2, UVec2, Vec2, vec2};
pub use vello_cpu::peniko::Color;

use super::camera::Camera;

/// `0xRRGGBB` as an opaque colour.
pub const fn rgb(hex: u32) -> Color {
    let [_, r, g, b] = hex.to_be_bytes();
    Color::from_rgb8(r, g, b)
}

/// Each shape fits the square from -1 to 1 unless it says otherwise, and faces right.
#[derive(Clone, Copy)]
pub enum Shape {
    Backdrop,
    Glow,
    Beam,
    Square,
    Disc,
    /// A share of the circle, clockwise from the right, whose width is a share of the radius.
    Arc {
        share: f32,
        width: f32,
    },
    Fish {
        bend: f32,
    },
    /// Rooted at the origin, and growing up.
    Kelp {
        phase: f32,
    },
    Model(&'static str),
    /// Has its top left corner at the origin, and is 1 high.
    Glyph(char),
    /// An index into the scenery's patches, which lie within these corners.
    Patch(usize, [Vec2; 2]),
}

impl Shape {
    fn corners(&self) -> [Vec2; 2] {
        match *self {
            Self::Fish { .. } => [vec2(-1.0, -0.6), vec2(1.0, 0.6)],
            Self::Kelp { .. } => [vec2(-0.2, -1.0), vec2(0.2, 0.0)],
            Self::Glyph(_) => [vec2(-0.15, -0.1), vec2(0.8, 1.25)],
            Self::Patch(_, corners) => corners,
            _ => [-Vec2::ONE, Vec2::ONE],
        }
    }
}

#[derive(Clone, Copy)]
pub struct Sprite {
    pub shape: Shape,
    /// From the shape's space to pixels.
    pub place: Affine2,
    pub color: Color,
    /// The top left and bottom right corners of a box around it, in pixels.
    pub bounds: [Vec2; 2],
}

/// The visible sprites of one job, back to front.
#[derive(Default)]
pub struct Layer {
    pub sprites: Vec<Sprite>,
    view: Affine2,
    pub pixels: Vec2,
}

impl Layer {
    /// Empties the layer, to be filled with sprites placed in metres.
    pub fn begin(&mut self, camera: &Camera) {
        self.begin_with(camera.view(), camera.pixels);
    }

    pub fn begin_with(&mut self, view: Affine2, pixels: UVec2) {
        self.sprites.clear();
        (self.view, self.pixels) = (view, pixels.as_vec2());
    }

    /// Adds a sprite, unless it is off screen.
    pub fn add(&mut self, shape: Shape, place: Affine2, color: Color) {
        let (place, [low, high]) = (self.view * place, shape.corners());
        let (centre, half) = (place.transform_point2(low.midpoint(high)), (high - low) / 2.0);
        let reach = place.matrix2.abs() * half;
        let bounds = [centre - reach, centre + reach];
        if bounds[0].cmplt(self.pixels).all() && bounds[1].cmpgt(Vec2::ZERO).all() {
            self.sprites.push(Sprite { shape, place, color, bounds });
        }
    }

    /// Adds an upright sprite.
    pub fn add_at(&mut self, shape: Shape, centre: Vec2, radius: f32, color: Color) {
        self.add(shape, turned(centre, Vec2::X * radius), color);
    }
}

/// Places a shape at `centre`, turned and scaled so that its x axis becomes `axis`.
pub fn turned(centre: Vec2, axis: Vec2) -> Affine2 {
    Affine2::from_cols(axis, axis.perp(), centre)
}

/// Places a shape at `centre`, upright and scaled by `scale`.
pub fn stretched(centre: Vec2, scale: Vec2) -> Affine2 {
    Affine2::from_cols(Vec2::X * scale.x, Vec2::Y * scale.y, centre)
}
