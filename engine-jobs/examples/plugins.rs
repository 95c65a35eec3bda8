//! Modules that know nothing of the game: one in a box, one that can be unloaded, and a shared clock.

use engine_jobs::{FrameGraph, JobSystem, Result, access};

struct Clock {
    dt: f32,
}

mod physics {
    use engine_jobs::{FrameGraph, Value, access};

    pub struct Physics {
        pub height: Vec<f32>,
    }

    /// The graph, and which bodies have hit the ground in this frame.
    pub(crate) fn graph(
        clock: Value<super::Clock>,
    ) -> (FrameGraph<'static, Physics>, Value<Vec<usize>>) {
        let mut graph = FrameGraph::new();
        graph.job("fall").access((clock, access!(Physics: &mut height))).run(
            |cx, (clock, height)| {
                cx.for_each_mut(height, |_, _, height| *height -= clock.dt);
            },
        );
        let collide = graph.job("collide").access(access!(Physics: &height));
        let hits = collide.produce(|_, height, hits: &mut Vec<usize>| {
            hits.clear();
            hits.extend((0..height.len()).filter(|&body| height[body] == 0.0));
        });
        (graph, hits)
    }
}

mod audio {
    use engine_jobs::{FrameGraph, Value, access};

    #[derive(Default)]
    pub struct Audio {
        pub thuds: Vec<usize>,
    }

    pub fn graph(hits: Value<Vec<usize>>) -> FrameGraph<'static, Audio> {
        let mut graph = FrameGraph::new();
        let play = graph.job("play").access((hits, access!(Audio: &mut thuds)));
        play.run(|_, (hits, thuds)| thuds.extend(hits));
        graph
    }
}

struct Game {
    clock: Clock,
    physics: Box<physics::Physics>,
    audio: Option<audio::Audio>,
}

fn main() -> Result<()> {
    let mut graph = FrameGraph::new();
    let (physics, hits) = physics::graph(graph.share(access!(Game: &clock)));
    graph.mount("physics", access!(Game: &mut physics), physics).add();
    graph.mount("audio", access!(Game: &mut audio), audio::graph(hits)).add();

    let (mut jobs, mut frame) = (JobSystem::new()?, graph.compile()?);
    let physics = Box::new(physics::Physics { height: vec![0.5, 1.5, 1.0] });
    let mut game = Game { clock: Clock { dt: 0.5 }, physics, audio: None };
    // The first body lands while there is no sound.
    jobs.run(&mut frame, &mut game)?;
    game.audio = Some(audio::Audio::default());
    jobs.run(&mut frame, &mut game)?;
    jobs.run(&mut frame, &mut game)?;

    let thuds = game.audio.map(|audio| audio.thuds).unwrap_or_default();
    println!("heard bodies {thuds:?} land");
    assert_eq!(thuds, [2, 1]);
    Ok(())
}
