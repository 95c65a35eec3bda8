//! Synthetic frames.

use std::f64::consts::TAU;
use std::ops::Range;

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;

use crate::workload::{Job, Workload};

/// How the jobs of a synthetic frame depend on each other.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Shape {
    /// One root, independent jobs, one sink
    Wide,
    /// As many layers as jobs in a layer; each job follows three of the layer before
    Layered,
    /// Every job follows the one before
    Chain,
    /// A binary tree; every job follows its parent
    Tree,
    /// Every job follows up to four earlier ones
    Random,
    /// Input and present on the main thread; between them, stages of systems, some of them loops
    Game,
}

/// What to generate. The same recipe always gives the same frame.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// The graph's shape.
    pub shape: Shape,
    /// The number of jobs.
    pub jobs: usize,
    /// The mean cost of a job, or of one item of a loop.
    pub cost_us: f64,
    /// Costs are log-normal with this sigma, so 0 makes them equal.
    pub spread: f64,
    /// Seeds edges and costs.
    pub seed: u64,
}

const STAGES: [&str; 7] = ["script", "ai", "animate", "physics", "cull", "record", "submit"];

impl Recipe {
    /// A frame of jobs that all cost one microsecond.
    pub fn uniform(shape: Shape, jobs: usize) -> Self {
        Self { shape, jobs, cost_us: 1.0, spread: 0.0, seed: 0 }
    }

    /// Makes the frame.
    pub fn generate(&self) -> Result<Workload> {
        let mut rng = Rng::with_seed(self.seed);
        let mut jobs: Vec<_> = (0..self.jobs).map(|index| self.job(index, &mut rng)).collect();
        if self.shape == Shape::Game {
            join_loose_ends(&mut jobs);
        }
        // Costs are drawn last, so that a change of spread keeps the edges.
        jobs.iter_mut().for_each(|job| job.cost_us = self.cost(&mut rng));
        Workload::new(format!("{:?}-{}", self.shape, self.jobs).to_lowercase(), jobs)
    }

    fn job(&self, index: usize, rng: &mut Rng) -> Job {
        let after = match self.shape {
            Shape::Game => return game_job(index, self.jobs, rng),
            _ if index == 0 => Vec::new(),
            Shape::Wide if index > 1 && index == self.jobs - 1 => (1..index).collect(),
            Shape::Wide => vec![0],
            Shape::Layered => pick(layer_before(index, self.jobs.isqrt()), 3, rng),
            Shape::Chain => vec![index - 1],
            Shape::Tree => vec![(index - 1) / 2],
            Shape::Random => pick(0..index, rng.usize(0..=4), rng),
        };
        Job::new(format!("job-{index}"), 0.0, after)
    }

    fn cost(&self, rng: &mut Rng) -> f64 {
        // Box-Muller. The shift by half the variance keeps the mean at `cost_us`.
        let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
        let cost = self.cost_us * (self.spread * normal - self.spread.powi(2) / 2.0).exp();
        (cost * 1e4).round() / 1e4
    }
}

fn layer_before(index: usize, width: usize) -> Range<usize> {
    let end = index / width * width;
    end.saturating_sub(width)..end
}

/// `count` different values, or as many as there are.
fn pick(from: Range<usize>, count: usize, rng: &mut Rng) -> Vec<usize> {
    let mut picked = Vec::new();
    while picked.len() < count.min(from.len()) {
        let value = rng.usize(from.clone());
        if !picked.contains(&value) {
            picked.push(value);
        }
    }
    picked
}

fn game_job(index: usize, jobs: usize, rng: &mut Rng) -> Job {
    if index == 0 || index == jobs - 1 {
        let name = if index == 0 { "input" } else { "present" };
        return Job { main_thread: true, ..Job::new(name, 0.0, Vec::new()) };
    }
    let width = (jobs - 2).div_ceil(STAGES.len());
    let (stage, place) = ((index - 1) / width, (index - 1) % width);
    let previous = layer_before(index - 1, width);
    let mut after = match stage {
        0 => vec![0],
        _ => pick(previous.start + 1..previous.end + 1, rng.usize(1..=2), rng),
    };
    // Systems that write the same data form short chains within a stage.
    if place > 0 && rng.bool() {
        after.push(index - 1);
    }
    let main_thread = stage == STAGES.len() - 1;
    let items = if !main_thread && rng.u32(0..4) == 0 { rng.u32(2..=64) } else { 1 };
    Job { items, main_thread, ..Job::new(format!("{}-{place}", STAGES[stage]), 0.0, after) }
}

/// Makes the last job follow every job that nothing else follows.
fn join_loose_ends(jobs: &mut [Job]) {
    let Some((last, others)) = jobs.split_last_mut() else { return };
    let mut loose = vec![true; others.len()];
    others.iter().flat_map(|job| &job.after).for_each(|&parent| loose[parent] = false);
    last.after = (0..others.len()).filter(|&job| loose[job]).collect();
}
