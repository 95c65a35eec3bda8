//! What both races share: their arguments, their frame loop and their one line of output.

use std::time::{Duration, Instant};

const WARM_UP: usize = 30;
const PERIOD: Duration = Duration::from_nanos(16_666_667);

/// The scene, the contender, `paced` or `back-to-back`, and the number of frames.
pub fn arguments() -> (String, String, bool, usize) {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [scene, contender, pacing, frames] = &arguments[..] else {
        panic!(
            "expected a scene, a contender, a pacing and a number of frames; `integrations/check` passes them"
        );
    };
    (
        scene.clone(),
        contender.clone(),
        pacing == "paced",
        frames.parse().expect("a number of frames"),
    )
}

/// Times `frames` calls, and returns the median and the 99th percentile in microseconds.
pub fn time(is_paced: bool, frames: usize, mut frame: impl FnMut()) -> [f64; 2] {
    let mut due = Instant::now();
    let timed = |index| {
        if is_paced && index >= WARM_UP / 2 {
            due = (due + PERIOD).max(Instant::now());
            std::thread::sleep(due - Instant::now());
        }
        let start = Instant::now();
        frame();
        start.elapsed().as_secs_f64() * 1e6
    };
    let mut times = (0..WARM_UP + frames).map(timed).collect::<Vec<_>>().split_off(WARM_UP);
    times.sort_by(f64::total_cmp);
    [times[frames / 2], times[(frames * 99).div_ceil(100) - 1]]
}

/// Prints the times, and a hash of the results that does not depend on their order.
pub fn report([median, p99]: [f64; 2], results: impl IntoIterator<Item = f32>) {
    let mix =
        |value: f32| u64::from(value.to_bits()).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29);
    println!("{median:.2} {p99:.2} {:x}", results.into_iter().map(mix).fold(0, u64::wrapping_add));
}

/// Where the cube with this index starts: in short stacks that lean a little.
pub fn cube_at(index: usize, cubes: usize) -> [f32; 3] {
    let side = (cubes / 5).isqrt().max(1);
    let (x, z, y) =
        ((index % side) as f32, (index / side % side) as f32, (index / side / side) as f32);
    [x * 1.5 + y * 0.1, 0.5 + y * 1.01, z * 1.5]
}
