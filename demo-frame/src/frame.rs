//! The frame. No edge is written here: each follows from the fields that the jobs name.
//!
//! ```text
//! input ─┬─ steer ── integrate ─┬─ follow ── cull ── draw ── present
//! grid ──┘                      └─ audio
//! ```

use engine_jobs::{FrameGraph, access};
use glam::Vec2;

use crate::world::{DT, World, player_at};
use crate::{audio, flock, render};

pub fn declare() -> FrameGraph<'static, World> {
    let mut graph = FrameGraph::<World>::new();

    graph.job("input").main_thread().access(access!(World: &mut tick, &mut player)).run(
        |_, (tick, player)| {
            *tick += 1;
            *player = player_at(*tick);
        },
    );

    graph
        .job("grid")
        .access(access!(World: &boids.position, &boids.velocity, &mut grid))
        .run(|_, (position, velocity, grid)| grid.rebuild(position, velocity));

    graph
        .job("steer")
        .access(access!(World: &grid, &rocks, &player, &boids.position, &mut boids.velocity))
        .run(|cx, (grid, rocks, player, position, velocity)| {
            cx.for_each_mut(velocity, |_, i, velocity| {
                *velocity = flock::steer(position[i], *velocity, grid, rocks, *player);
            });
        });

    graph.job("integrate").access(access!(World: &boids.velocity, &mut boids.position)).run(
        |cx, (velocity, position)| {
            cx.for_each_chunk_mut(position, |_, first, chunk| {
                chunk.iter_mut().zip(&velocity[first..]).for_each(|(p, v)| *p += *v * DT);
            });
        },
    );

    graph
        .job("audio")
        .access(access!(World: &boids.position, &rocks, &player, &mut loudness))
        .try_run(|cx, (position, rocks, player, loudness)| {
            Ok(audio::listen(cx, position, rocks, *player, loudness)?)
        });

    // A float sum, yet the same on any number of workers.
    graph.job("follow").access(access!(World: &boids.position, &player, &mut camera)).run(
        |cx, (position, player, camera)| {
            let sum = cx.reduce(0..position.len(), || Vec2::ZERO, |_, i| position[i], |a, b| a + b);
            *camera = camera.lerp(player.midpoint(sum / position.len() as f32), 0.1);
        },
    );

    graph
        .job("cull")
        .access(access!(World: &boids.position, &rocks, &player, &camera, &mut tiles))
        .run(|_, (position, rocks, player, camera, tiles)| {
            render::cull(position, rocks, *player, *camera, tiles);
        });

    graph
        .job("draw")
        .access(access!(World: &mut tiles))
        .run(|cx, tiles| cx.for_each_mut(tiles, |_, _, tile| tile.draw()));

    graph
        .job("present")
        .main_thread()
        .access(access!(World: &tiles, &mut screen))
        .run(|_, (tiles, screen)| render::present(tiles, screen));

    graph
}
