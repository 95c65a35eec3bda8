//! A graph declared anew in each frame, with a job for each camera, and drawn with Graphviz:
//!
//! `cargo run -p engine-jobs --example redeclared_graph | dot -Tsvg -o frame.svg`

use engine_jobs::{BoxError, GraphCache, JobSystem, access};

struct World {
    monsters: Vec<i32>,
}

fn main() -> Result<(), BoxError> {
    let (mut jobs, mut cache) = (JobSystem::new()?, GraphCache::new());
    let mut world = World { monsters: (0..100).collect() };
    let mut dot = String::new();

    // A second player joins in the third frame. Until then the shape repeats, so the plan is kept.
    for players in [1, 1, 2] {
        let mut visible = vec![0; players];
        jobs.run_declared(&mut cache, &mut world, |graph| {
            graph
                .job("move")
                .access(access!(World: &mut monsters))
                .run(|cx, monsters| cx.for_each_mut(monsters, |_, _, x| *x += 1));
            let present = graph.job("present").main_thread().run(|_| {});
            for (camera, count) in (0..).zip(&mut visible) {
                let view = camera * 50..camera * 50 + 50;
                let cull =
                    graph.job("cull").access(access!(World: &monsters)).run(move |_, monsters| {
                        *count = monsters.iter().filter(|x| view.contains(*x)).count();
                    });
                graph.edge(cull, present);
            }
            dot = graph.to_dot();
        })?;
        println!("// visible: {visible:?}");
        assert_eq!(visible[0], 50 - world.monsters[0] as usize);
    }

    print!("{dot}");
    assert_eq!(dot.matches("\"cull\"").count(), 2);
    Ok(())
}
