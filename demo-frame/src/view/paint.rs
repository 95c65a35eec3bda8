//! Hands each kind of sprite to the rasteriser.

use std::f64::consts::TAU;
use std::sync::Arc;

use engine_jobs::{Cx, PerWorker};
use vello_cpu::kurbo::{Affine, BezPath, Circle, CircleSegment, Point, Rect, Shape as _, Vec2};
use vello_cpu::peniko::{ImageQuality, ImageSampler};
use vello_cpu::{
    Image, ImageSource, Pixmap, RasterizerSettings, RenderContext, Resources, TargetInit, Tint,
    TintMode,
};

use super::assets::{Asset, Assets, BACKDROP, BEAM, GLOW, IMAGES, Models};
use super::scenery::Scenery;
use super::sprite::{Color, Shape, Sprite, rgb};
use super::tiles::TILE;

/// Shows until the backdrop has arrived.
const OPEN_WATER: Color = rgb(0x062654);
const UNIT_SQUARE: Rect = Rect::new(-1.0, -1.0, 1.0, 1.0);
/// How far a curve may be from the true one, in pixels.
const TOLERANCE: f64 = 0.1;

/// What a worker keeps from tile to tile.
struct Kit {
    context: RenderContext,
    path: BezPath,
    /// The rasteriser clones an image's `Arc` for every span that it fills. With one shared copy,
    /// the cores would fight over that count.
    images: [Option<Arc<Pixmap>>; IMAGES],
}

static KITS: PerWorker<Kit> = PerWorker::new(|| Kit {
    context: RenderContext::new(TILE.x as u16, TILE.y as u16),
    path: BezPath::new(),
    images: Default::default(),
});

/// Draws `sprites` on the tile whose top left corner is at `origin` on screen.
pub fn tile(
    cx: &Cx,
    pixmap: &mut Pixmap,
    origin: glam::Vec2,
    sprites: &[Sprite],
    assets: &Assets,
    scenery: &Scenery,
) {
    KITS.with(cx, |Kit { context, path, images }| {
        for (own, shared) in images.iter_mut().zip(&assets.images).filter(|(own, _)| own.is_none())
        {
            *own = shared.get().cloned().map(Arc::new);
        }
        context.reset();
        let mut painter = Painter { context, path, images, origin, assets, scenery };
        sprites.iter().for_each(|sprite| painter.paint(sprite));
        context.flush();
        let target_init = TargetInit::Clear(OPEN_WATER);
        let settings = RasterizerSettings { target_init, ..RasterizerSettings::default() };
        context.render_with(pixmap, &mut Resources::new(), settings);
    });
}

struct Painter<'a> {
    context: &'a mut RenderContext,
    path: &'a mut BezPath,
    images: &'a [Option<Arc<Pixmap>>],
    origin: glam::Vec2,
    assets: &'a Assets,
    scenery: &'a Scenery,
}

impl Painter<'_> {
    fn paint(&mut self, &Sprite { shape, mut place, color, .. }: &Sprite) {
        place.translation -= self.origin;
        let tolerance = || TOLERANCE / f64::from(place.x_axis.length().max(1.0));
        let (assets, transform) = (self.assets, Affine::new(place.to_cols_array().map(f64::from)));
        self.context.set_transform(transform);
        self.context.set_paint(color);
        match shape {
            Shape::Backdrop => self.image(BACKDROP, None),
            Shape::Glow => self.image(GLOW, Some(color)),
            Shape::Beam => self.image(BEAM, Some(color)),
            Shape::Square => self.context.fill_rect(&UNIT_SQUARE),
            Shape::Disc => self.fill(|path| {
                path.extend(Circle::new(Point::ZERO, 1.0).path_elements(tolerance()));
            }),
            Shape::Arc { share, width } => self.fill(|path| {
                let (inner, sweep) = (1.0 - f64::from(width), f64::from(share) * TAU);
                let arc = CircleSegment::new(Point::ZERO, 1.0, inner, 0.0, sweep);
                path.extend(arc.path_elements(tolerance()));
            }),
            Shape::Fish { bend } => self.fill(|path| outline_fish(path, bend.into())),
            Shape::Kelp { phase } => self.fill(|path| outline_kelp(path, phase.into())),
            Shape::Model(name) => {
                self.model(&assets.models, name, transform.pre_scale(0.01), color)
            }
            Shape::Glyph(letter) => {
                let (name, transform) = (&mut [0; 4], transform.pre_scale(1.0 / 60.0));
                self.model(&assets.font, letter.encode_utf8(name), transform, color);
            }
            Shape::Patch(index, _) => self.context.fill_path(&self.scenery.patches[index]),
        }
    }

    fn fill(&mut self, outline: impl FnOnce(&mut BezPath)) {
        self.path.truncate(0);
        outline(self.path);
        self.context.fill_path(self.path);
    }

    fn image(&mut self, image: usize, tint: Option<Color>) {
        let Some(image) = &self.images[image] else { return };
        let (width, height) = (f64::from(image.width()), f64::from(image.height()));
        let fit = Affine::new([2.0 / width, 0.0, 0.0, 2.0 / height, -1.0, -1.0]);
        // The images are smooth, and filtering them would take a third of the frame.
        let sampler = ImageSampler { quality: ImageQuality::Low, ..ImageSampler::default() };
        self.context.set_paint(Image { image: ImageSource::Pixmap(image.clone()), sampler });
        self.context.set_paint_transform(fit);
        self.context.set_tint(tint.map(|color| Tint { color, mode: TintMode::AlphaMask }));
        self.context.fill_rect(&UNIT_SQUARE);
    }

    fn model(&mut self, models: &Asset<Models>, name: &str, transform: Affine, tint: Color) {
        self.context.set_transform(transform);
        for part in models.get().and_then(|models| models.get(name)).into_iter().flatten() {
            self.context.set_paint(part.color.unwrap_or(tint));
            self.context.fill_path(&part.path);
        }
    }
}

fn outline_fish(path: &mut BezPath, bend: f64) {
    let (waist, tail) = (0.1 * bend, 0.26 * bend);
    path.move_to((1.0, 0.0));
    path.quad_to((0.5, -0.56), (-0.55, waist - 0.05));
    path.line_to((-1.0, tail - 0.3));
    path.line_to((-0.86, tail));
    path.line_to((-1.0, tail + 0.3));
    path.line_to((-0.55, waist + 0.05));
    path.quad_to((0.5, 0.56), (1.0, 0.0));
}

/// A stalk with leaves on alternate sides, up which a wave travels.
fn outline_kelp(path: &mut BezPath, phase: f64) {
    const LEAVES: u8 = 14;
    let stalk = |leaf: u8| {
        let up = f64::from(leaf) / f64::from(LEAVES);
        Point::new(0.09 * up * (phase - 4.0 * up).sin(), -0.88 * up)
    };
    for leaf in 1..=LEAVES {
        let (below, node) = (stalk(leaf - 1), stalk(leaf));
        let side = if leaf % 2 == 0 { 1.0 } else { -1.0 };
        let blade = (node - below) * 1.4 + Vec2::new(0.055 * side, 0.0);
        let (middle, bulge, stem) =
            (node + blade * 0.5, blade.turn_90() * 0.3, Vec2::new(0.005, 0.0));
        path.move_to(below - stem);
        path.line_to(node - stem);
        path.quad_to(middle - bulge, node + blade);
        path.quad_to(middle + bulge, node + stem);
        path.line_to(below + stem);
    }
}
