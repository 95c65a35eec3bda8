//! Seeded random use of every feature at once, checked against a model.
//!
//! A seed fixes one session: a system's settings, its graphs, and what each job does in each frame.
//! It does not fix the threads' timing, so a failure may need repeating to show again.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `STRESS_FRAMES` | Start sessions until this many frames have run | 30,000 |
//! | `STRESS_FROM` | The first seed | 0 |
//! | `STRESS_SEED` | Repeat only this seed | |
//! | `TEST_PATIENCE` | The seconds without a frame that count as a hang | 120 |
//!
//! The checks on memory are of the whole process, so this program has only one test.

mod background;
mod composed;
mod declare;
mod exclusive;
mod families;
mod memory;
mod model;
mod pairing;
mod session;
mod setting;
mod shape;
mod turn;
mod waits;
mod watch;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use setting::Setting;

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.replace('_', "").parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[test]
fn every_feature_at_once_agrees_with_the_model() {
    let wanted = variable("STRESS_FRAMES").unwrap_or(30_000);
    let (only, first) = (variable("STRESS_SEED"), variable("STRESS_FROM").unwrap_or(0));
    watch::start(variable("TEST_PATIENCE").unwrap_or(120));
    let mut memory = memory::Gauge::default();
    let mut totals = BTreeMap::<_, (u64, Duration)>::new();
    let (mut seeds, mut tenths) = (first.., 0);
    while watch::frames() < wanted {
        let seed = only.or_else(|| seeds.next()).unwrap();
        let (setting, before, start) = (Setting::new(seed), watch::frames(), Instant::now());
        watch::begin(seed);
        setting.machine.run(|| session::play(&setting));
        let total = totals.entry((setting.machine, setting.workers)).or_default();
        *total = (total.0 + watch::frames() - before, total.1 + start.elapsed());
        memory.check(tenths == 0);
        if tenths < watch::frames() * 10 / wanted {
            tenths = watch::frames() * 10 / wanted;
            println!("{:>9} frames, up to seed {seed}: {memory}", watch::frames());
        }
    }
    for ((machine, workers), (frames, time)) in totals {
        println!("{frames:>9} frames in {time:>7.1?} on {workers:>2} workers, {machine:?}");
    }
    println!("{}", watch::sightings());
}
