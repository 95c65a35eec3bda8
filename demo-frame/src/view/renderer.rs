//! Rendering as a module. It reads nothing of the simulation, and so can run beside the next frame's.

use engine_jobs::{FrameGraph, JobSystem, Value, access};

use super::assets::Assets;
use super::scenery::Scenery;
use super::screen::Screen;
use super::sprite::Layer;
use super::tiles::{Bins, Picture};

pub struct Renderer {
    pub assets: Assets,
    pub bins: Bins,
    pub picture: Picture,
    pub screen: Screen,
}

impl Renderer {
    pub fn new(jobs: &JobSystem) -> Self {
        let (assets, screen) = (Assets::start_loading(jobs), Screen::default());
        Self { assets, bins: Bins::new(), picture: Picture::new(), screen }
    }

    #[rustfmt::skip]
    pub fn graph(layers: [Value<Layer>; 6], scenery: Value<Scenery>) -> FrameGraph<'static, Self> {
        let mut graph = FrameGraph::new();
        graph.job("sort")
            .access((layers, access!(Renderer: &mut bins)))
            .run(|_, (layers, bins)| bins.sort(&layers));
        graph.job("assets")
            .access(access!(Renderer: &mut assets))
            .try_run(|cx, assets| Ok(assets.receive(cx, false)?));
        graph.job("draw")
            .access((scenery, access!(Renderer: &bins, &assets, &mut picture)))
            .run(|cx, (scenery, (bins, assets, picture))| picture.draw(cx, bins, assets, scenery));
        graph.job("present").main_thread()
            .access(access!(Renderer: &picture, &mut screen))
            .try_run(|cx, (picture, screen)| Ok(screen.present(cx, picture)?));
        graph
    }
}
