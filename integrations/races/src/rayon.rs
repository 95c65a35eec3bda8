//! Times a frame of rapier and hecs systems on two threads, while images are decoded in the background.

mod timing;

use std::hint::black_box;
use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use engine_jobs::{FrameGraph, JobSystem, access};
use engine_jobs_hecs::WorldInput;
use image::{ImageFormat, RgbImage};
use rapier3d::prelude::*;
use rayon::prelude::*;

const SPARKS: usize = 50_000;
/// A decode starts this often, unless the last is still going.
const FRAMES_PER_DECODE: usize = 10;

struct Place(Vector);
struct Drift(Vector);
struct Heat(f32);
struct Shown(Vector);

struct Game {
    physics: PhysicsWorld,
    world: hecs::World,
}

fn game(cubes: usize) -> Game {
    let (mut physics, mut world) = (PhysicsWorld::new(), hecs::World::new());
    physics.insert(
        RigidBodyBuilder::fixed().translation(-Vector::Y * 0.5),
        ColliderBuilder::cuboid(200.0, 0.5, 200.0),
    );
    for index in 0..cubes {
        let body = RigidBodyBuilder::dynamic()
            .translation(timing::cube_at(index, cubes).into())
            .can_sleep(false);
        world.spawn((
            physics.insert(body, ColliderBuilder::cuboid(0.5, 0.5, 0.5)).0,
            Shown(Vector::ZERO),
        ));
    }
    world.spawn_batch(
        (0..SPARKS).map(|it| {
            (Place(Vector::ZERO), Drift(Vector::splat(it as f32 * 1e-3)), Heat(it as f32))
        }),
    );
    Game { physics, world }
}

fn drift((place, drift): (&mut Place, &Drift)) {
    place.0 += (drift.0 - place.0).normalize_or_zero() * 0.01;
}

fn cool(heat: &mut Heat) {
    heat.0 = heat.0.sin() + heat.0 * 0.9;
}

fn show(bodies: &RigidBodySet, (body, shown): (&RigidBodyHandle, &mut Shown)) {
    shown.0 = bodies[*body].translation();
}

fn on_rayon<Q: hecs::Query>(world: &hecs::World, f: impl Fn(Q::Item<'_>) + Sync)
where
    for<'a> Q::Item<'a>: Send,
{
    world.query::<Q>().iter_batched(1024).par_bridge().for_each(|batch| batch.for_each(&f));
}

/// Calls `start` with a decode whenever one is due.
fn decoder(start: impl Fn(Box<dyn FnOnce() + Send>)) -> impl FnMut() {
    let (mut png, mut rng) = (Cursor::new(Vec::new()), fastrand::Rng::with_seed(1));
    let image = RgbImage::from_fn(2048, 2048, |x, y| [x as u8, y as u8, rng.u8(..16)].into());
    image.write_to(&mut png, ImageFormat::Png).expect("a vector takes any image");
    let (png, decoding, mut frame) = (Arc::new(png.into_inner()), Arc::new(AtomicUsize::new(0)), 0);
    move || {
        frame += 1;
        if frame % FRAMES_PER_DECODE == 0 && decoding.swap(1, Relaxed) == 0 {
            let (png, decoding) = (png.clone(), decoding.clone());
            start(Box::new(move || {
                black_box(image::load_from_memory(&png).expect("it is a PNG"));
                decoding.store(0, Relaxed);
            }));
        }
    }
}

fn ours(game: &mut Game, is_paced: bool, frames: usize) -> engine_jobs::Result<[f64; 2]> {
    let (mut graph, world) = (FrameGraph::<Game>::new(), access!(Game: &world));
    graph.job("physics").access(access!(Game: &mut physics)).run(|_, physics| physics.step());
    graph
        .job("drift")
        .access(world.query::<(&mut Place, &Drift)>())
        .run(|cx, all| all.for_each(cx, |_, it| drift(it)));
    graph
        .job("cool")
        .access(world.query::<&mut Heat>())
        .run(|cx, all| all.for_each(cx, |_, it| cool(it)));
    let shown = (world.query::<(&RigidBodyHandle, &mut Shown)>(), access!(Game: &physics.bodies));
    graph
        .job("show")
        .access(shown)
        .run(|cx, (all, bodies)| all.for_each(cx, |_, it| show(bodies, it)));
    let (mut jobs, mut frame) =
        (JobSystem::builder().workers(2).stack_size(2 << 20).build()?, graph.compile()?);
    let handle = jobs.handle();
    let mut decode = decoder(|decode| drop(handle.background("decode").spawn(|_| decode())));
    Ok(timing::time(is_paced, frames, || {
        decode();
        jobs.run(&mut frame, game).expect("the frame runs");
    }))
}

/// The decode has a thread of its own, or else goes to rayon's pool.
fn plain(
    Game { physics, world }: &mut Game,
    has_thread: bool,
    is_paced: bool,
    frames: usize,
) -> [f64; 2] {
    rayon::ThreadPoolBuilder::new().num_threads(2).build_global().expect("it is the first");
    let mut decode =
        decoder(
            |decode| {
                if has_thread { drop(std::thread::spawn(decode)) } else { rayon::spawn(decode) }
            },
        );
    timing::time(is_paced, frames, || {
        decode();
        let bodies = || {
            physics.step();
            let bodies = &physics.bodies;
            on_rayon::<(&RigidBodyHandle, &mut Shown)>(world, |it| show(bodies, it));
        };
        let sparks = || {
            rayon::join(
                || on_rayon::<(&mut Place, &Drift)>(world, drift),
                || on_rayon::<&mut Heat>(world, cool),
            )
        };
        rayon::join(bodies, sparks);
    })
}

fn main() -> engine_jobs::Result<()> {
    let (cubes, contender, is_paced, frames) = timing::arguments();
    let mut game = game(cubes.parse().expect("the scene is a number of cubes"));
    let times = match contender.as_str() {
        "ours" => ours(&mut game, is_paced, frames)?,
        _ => plain(&mut game, contender == "rayon-thread", is_paced, frames),
    };
    let mut results: Vec<_> =
        game.world.query_mut::<&Shown>().into_iter().flat_map(|it| it.0.to_array()).collect();
    results.extend(
        game.world
            .query_mut::<(&Place, &Heat)>()
            .into_iter()
            .flat_map(|(place, heat)| [place.0.x, heat.0]),
    );
    timing::report(times, results);
    Ok(())
}
