//! Modules and values in unusual orders, and after panics.

use std::panic::{AssertUnwindSafe, catch_unwind};

use engine_jobs::{FrameGraph, GraphCache, access};

use crate::support::{ANY, check};

#[derive(Default)]
struct Level {
    time: u32,
}

#[derive(Default)]
struct Game {
    level: Option<Box<Level>>,
    shown: Vec<u32>,
}

check! {
    fn a_frame_in_flight_ends_a_module_that_it_unloads(jobs in ANY) {
        struct Gpu;
        let (mut graph, mut module) = (FrameGraph::new(), FrameGraph::new());
        let extract = module.job("extract").access(access!(Level: &time));
        let time = extract.produce(|_, time, copy: &mut u32| *copy = *time);
        let draw = module.job("draw").access(time).reads::<Gpu>();
        let drawn = draw.produce(|_, time, drawn: &mut u32| *drawn = *time);
        let late = graph.job("acquire").writes::<Gpu>().run(|_| {});
        graph.mount("level", access!(Game: &mut level), module).add();
        graph.job("show").access((drawn, access!(Game: &mut shown))).run(|_, (n, all)| all.push(*n));
        graph.job("unload").access(access!(Game: &mut level)).run(|_, level| *level = None);
        let game = Game { level: Some(Box::new(Level { time: 7 })), shown: vec![] };
        let mut pipeline = graph.compile().unwrap().pipeline_cut_at(game, &[late]).unwrap();
        jobs.step(&mut pipeline).unwrap();
        assert_eq!(jobs.drain(&mut pipeline).unwrap().shown, [7]);
    }
}

check! {
    fn a_mount_that_panics_leaves_no_job_behind(jobs in &[1]) {
        #[derive(Default)]
        struct Fragile;
        impl Drop for Fragile {
            fn drop(&mut self) {
                panic!("dropped");
            }
        }
        let (mut cache, mut game) = (GraphCache::new(), Game::default());
        jobs.run_declared(&mut cache, &mut game, |graph| {
            graph.job("once").produce(|_, _: &mut Fragile| {});
        })
        .unwrap();
        jobs.run_declared(&mut cache, &mut game, |graph| {
            let mut module = FrameGraph::new();
            module.share(access!(Level: &time));
            // It drops the value that the cache has kept.
            let mount = || graph.mount("level", access!(Game: &mut level), module).add();
            catch_unwind(AssertUnwindSafe(mount)).unwrap_err();
            // Such a job would write to the slots of the module, which is gone.
            assert!(!graph.to_dot().contains("level"));
        })
        .unwrap();
    }
}
