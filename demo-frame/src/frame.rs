//! The whole frame: two modules, and the jobs between them. Its edges follow from what the jobs name.
//!
//! ```text
//! simulate  clock ── (pilot ── box2d) × 0 to 3 ─┬─ sharks ── steer ─┬─ swim ── rules ── particles
//!           grid ───────────────────────────────╯                   ╰─ animate
//! extract   camera ── cull water, agents, bodies, ground and particles; hud
//! render    sort, assets ── draw ── present         (beside the next frame's simulation)
//! ```

use std::time::Duration;

use engine_jobs::{FrameGraph, JobSystem, Pipeline, Result, Value, access};
use engine_jobs_hecs::WorldInput;

use crate::game::Game;
use crate::sim::Sim;
use crate::view::cull::{DrawnFish, DrawnShark};
use crate::view::hud::Hud;
use crate::view::sprite::Layer;
use crate::view::{Renderer, cull};

/// Compiles the frame, to run with two in flight.
pub fn pipeline(game: Game) -> Result<Pipeline<'static, Game>> {
    let mut graph = FrameGraph::new();
    let sim = Sim::graph(graph.share(access!(Game: &elapsed)));
    graph.mount("simulate", access!(Game: &mut sim), sim).add();
    let renderer = Renderer::graph(extract(&mut graph), graph.share(access!(Game: &scenery)));
    let render = graph.mount("render", access!(Game: &mut renderer), renderer).add();
    graph.compile()?.pipeline_cut_at(game, &[render])
}

/// Simulates one frame, and shows the one before.
pub fn step(jobs: &mut JobSystem, pipeline: &mut Pipeline<'static, Game>) -> Result<()> {
    if !pipeline.state().renderer.assets.have_arrived() {
        // A lone worker's background thread runs only when it is given a turn.
        jobs.pump(Duration::from_millis(2))?;
    }
    jobs.step(pipeline)
}

/// Copies what is on screen into layers, back to front, which lets the next frame's simulation start.
#[rustfmt::skip]
fn extract(graph: &mut FrameGraph<'static, Game>) -> [Value<Layer>; 6] {
    let agents = access!(Game: &sim.agents);
    graph.job("camera")
        .access(access!(Game: &sim.physics, &sim.clock, &pixels, &mut camera))
        .run(|_, (physics, clock, pixels, camera)| camera.follow(physics.submarine(), *pixels, clock.dt));
    [
        graph.job("cull water")
            .access(access!(Game: &scenery, &camera, &sim.clock))
            .produce(|_, (scenery, camera, clock), layer| scenery.cull_water(camera, clock, layer)),
        graph.job("cull agents")
            .access((agents.query::<DrawnFish>(), agents.query::<DrawnShark>(), access!(Game: &camera)))
            .produce(|_, (fish, sharks, camera), layer| cull::agents(fish, sharks, camera, layer)),
        graph.job("cull bodies")
            .access(access!(Game: &sim.physics, &camera, &sim.clock))
            .produce(|_, (physics, camera, clock), layer| cull::bodies(physics, camera, clock, layer)),
        graph.job("cull ground")
            .access(access!(Game: &scenery, &camera, &sim.clock))
            .produce(|_, (scenery, camera, clock), layer| scenery.cull_ground(camera, clock, layer)),
        graph.job("cull particles")
            .access(access!(Game: &sim.particles, &camera))
            .produce(|_, (particles, camera), layer| cull::particles(particles, camera, layer)),
        graph.job("hud")
            .access(access!(Game: &sim.helm, &sim.rules, &sim.physics, &sim.clock, &timeline, &camera))
            .produce(|_, (helm, rules, physics, clock, timeline, camera), layer| {
                let mut hud = Hud::begin(layer, camera);
                hud.score(&rules.score, physics.pulse, clock);
                hud.way_to_gate(clock);
                helm.is_none().then(|| hud.instructions());
                timeline.chart().inspect(|chart| hud.timeline(chart));
            }),
    ]
}
