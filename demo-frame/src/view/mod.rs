//! The picture: culling makes sprites, which are sorted into tiles, drawn and presented.

mod assets;
pub mod camera;
pub mod cull;
pub mod hud;
mod paint;
mod renderer;
pub mod scenery;
pub mod screen;
pub mod sprite;
mod tiles;
pub mod timeline;

pub use renderer::Renderer;
