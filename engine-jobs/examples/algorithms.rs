//! The loops that a game would otherwise write by hand: over an ECS's batches, into command
//! buffers, a filter and a sort. The frame comes out the same on any number of workers.

use engine_jobs::{BoxError, FrameGraph, JobSystem, PerWorker, access};

const FAR: f32 = 400.0;

#[derive(Clone, Copy, PartialEq)]
struct Unit {
    id: u32,
    depth: f32,
    health: u32,
}

#[derive(Default)]
struct World {
    /// One list for each kind of unit, as an ECS keeps them.
    tables: Vec<Vec<Unit>>,
    deaths: PerWorker<Vec<Unit>>,
    corpses: Vec<Unit>,
    draw_list: Vec<Unit>,
}

fn play(workers: usize) -> Result<World, BoxError> {
    let mut graph = FrameGraph::<World>::new();
    graph.job("damage").access(access!(World: &mut tables, &deaths)).run(|cx, (tables, deaths)| {
        let batches = tables.iter_mut().flat_map(|table| table.chunks_mut(256));
        cx.for_each_in(batches, |cx, batch| {
            for unit in batch.iter_mut().filter(|unit| unit.health > 0) {
                unit.health -= 1;
                if unit.health == 0 {
                    deaths.with(cx, |deaths| deaths.push(*unit));
                }
            }
        });
    });
    let bury = graph.job("bury").access(access!(World: &mut deaths, &mut corpses));
    bury.run(|cx, (deaths, corpses)| {
        let old = corpses.len();
        deaths.iter_mut().for_each(|deaths| corpses.append(deaths));
        // Which buffer a death went to is chance, so the ids decide the order.
        cx.sort_unstable_by(&mut corpses[old..], |a, b| a.id.cmp(&b.id));
    });
    let draw = graph.job("draw").access(access!(World: &corpses, &mut draw_list));
    draw.run(|cx, (corpses, draw_list)| {
        let visible = |index: usize| Some(corpses[index]).filter(|corpse| corpse.depth < FAR);
        cx.filter_map_into(0..corpses.len(), draw_list, |_, index| visible(index));
        cx.sort_unstable_by(draw_list, |a, b| b.depth.total_cmp(&a.depth));
    });

    let unit = |id| Unit { id, depth: (id * 37 % 1000) as f32, health: 1 + id % 8 };
    let tables = [0..30_000, 30_000..39_000, 39_000..40_000].map(|ids| ids.map(unit).collect());
    let mut world = World { tables: tables.into(), ..World::default() };
    let (mut jobs, mut frame) = (JobSystem::builder().workers(workers).build()?, graph.compile()?);
    for _ in 0..4 {
        jobs.run(&mut frame, &mut world)?;
    }
    Ok(world)
}

fn main() -> Result<(), BoxError> {
    let (world, alone) = (play(4)?, play(1)?);
    println!("{} corpses, {} in view", world.corpses.len(), world.draw_list.len());
    assert_eq!(world.corpses.len(), 20_000);
    assert_eq!(world.draw_list.len(), world.corpses.iter().filter(|it| it.depth < FAR).count());
    assert!(world.draw_list.is_sorted_by(|a, b| a.depth >= b.depth));
    // Many are at one depth, and even those are drawn in the same order.
    assert!(world.corpses == alone.corpses && world.draw_list == alone.draw_list);
    Ok(())
}
