//! The frames that are simulated. They are cases of `versus`, so the same code runs them on real cores.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};
use clap::ValueEnum;
use engine_jobs_benches::cases::{Case, Kind};
use engine_jobs_benches::task::{Graph, PHASES, Phases, Task, WAITERS, lay_out, leak};
use engine_jobs_benches::work::Work;
use engine_jobs_tools::generate::{Recipe, Shape};
use engine_jobs_tools::workload::{Job, Workload};
use serde::{Deserialize, Serialize};

/// A generated frame.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize, ValueEnum)]
pub enum Family {
    /// 16 layers of 256 jobs, each with three random parents.
    Layered,
    /// A binary tree of 4,095 jobs, through `join`.
    Tree,
    /// 8 layers of 4 loops, each of 128 items.
    Loops,
    /// 256 jobs that meet at 16 events. rayon cannot wait, so it spawns a job for each part.
    Waits,
    /// 4,096 futures that one job spawns. rayon spawns closures.
    Futures,
    /// A game's stages of systems and loops at 60 Hz, 800 items in all.
    Paced,
}

/// Where a frame's shape comes from.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Source {
    /// It is generated.
    Family(Family),
    /// It is a workload file.
    File(PathBuf),
}

/// A shape, and the mean cost of its jobs and items. It is written `SOURCE:NANOSECONDS`.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Frame {
    /// The shape.
    pub source: Source,
    /// A file without this keeps its own costs.
    pub mean_ns: Option<f64>,
}

/// How a job's cost becomes its body.
pub trait Body {
    /// The size to give a body that is to take `cost_us`.
    fn rounds(&self, cost_us: f64) -> u64;
    /// Gives the bodies their final form.
    fn finish(&self, work: Work) -> Work;
}

impl Frame {
    /// Whether frames start at 60 Hz, and not back to back.
    pub fn is_paced(&self) -> bool {
        self.source == Source::Family(Family::Paced)
    }

    /// Its jobs and their order, none tied to a thread, since rayon cannot do that.
    pub fn workload(&self) -> Result<Workload> {
        let mut jobs = match &self.source {
            Source::Family(family) => family.jobs()?,
            Source::File(path) => Workload::load(path)?.jobs().to_vec(),
        };
        jobs.iter_mut().for_each(|job| job.main_thread = false);
        let items: u32 = jobs.iter().filter(|job| job.cost_us > 0.0).map(|job| job.items).sum();
        let workload = Workload::new(self.to_string(), jobs)?;
        let mean_ns = 1000.0 * workload.work_us() / f64::from(items);
        anyhow::ensure!(mean_ns > 0.0, "{self} has no work to time");
        workload.scaled(self.mean_ns.map_or(1.0, |wanted| wanted / mean_ns))
    }

    /// The case that engine-jobs runs or, if `is_rayon`, the nearest that rayon can.
    pub fn case(&self, is_rayon: bool, workers: usize, body: &impl Body) -> Result<Case> {
        let workload = self.workload()?;
        let (nodes, work) = lay_out(&workload, |job| body.rounds(job.cost_us));
        let (work, rounds) = (
            body.finish(work),
            body.rounds(workload.jobs()[1..].first().map_or(0.0, |job| job.cost_us)),
        );
        let (kind, task) = match self.source {
            Source::Family(Family::Tree) => (Kind::JoinTree, Task::JoinTree(leak(work))),
            Source::Family(Family::Waits) if !is_rayon => {
                (Kind::Suspend, Task::Suspend(leak(Phases::new(rounds).map(|it| body.finish(it)))))
            }
            Source::Family(Family::Futures) if !is_rayon => {
                let work = Work::new(vec![(rounds, Vec::new()); nodes.len() - 1]);
                (Kind::SpawnFutures, Task::SpawnFutures(leak(body.finish(work))))
            }
            _ => (Kind::Fresh, Task::Graph(Graph::fixed((nodes, work)))),
        };
        Ok(Case::new(self.to_string(), kind, workers, task))
    }
}

/// No schedule can beat the work divided among the cores, or the longest path.
pub fn bound_ns(workload: &Workload, cores: usize) -> f64 {
    let mut ends = Vec::new();
    for job in workload.jobs() {
        let start = job.after.iter().map(|&parent| ends[parent]).fold(0.0, f64::max);
        ends.push(start + job.cost_us * f64::from(job.items.div_ceil(cores as u32)));
    }
    1000.0 * ends.into_iter().fold(workload.work_us() / cores as f64, f64::max)
}

impl Family {
    fn jobs(self) -> Result<Vec<Job>> {
        let job = |index: usize, cost_us, after| Job::new(format!("job-{index}"), cost_us, after);
        let layers = |width: usize, layers: usize, items| {
            let mut rng = fastrand::Rng::with_seed(0);
            let layered = move |index: usize| {
                let above = (index / width).saturating_sub(1) * width..index / width * width;
                Job { items, ..job(index, 1.0, rng.choose_multiple(above, 3)) }
            };
            (0..width * layers).map(layered).collect()
        };
        // Each stage is an empty job, and then `width` that follow it.
        let stages = |width: usize, stages: usize| {
            let staged = |index: usize| match index % (width + 1) {
                0 => job(index, 0.0, (index.saturating_sub(width)..index).collect()),
                place => job(index, 1.0, vec![index - place]),
            };
            (0..(width + 1) * stages).map(staged).collect()
        };
        let generated = |recipe: Recipe| Ok(recipe.generate()?.jobs().to_vec());
        match self {
            Self::Layered => Ok(layers(256, 16, 1)),
            Self::Loops => Ok(layers(4, 8, 128)),
            Self::Waits => Ok(stages(WAITERS, PHASES)),
            Self::Futures => Ok(stages(4096, 1)),
            Self::Tree => generated(Recipe::uniform(Shape::Tree, 4095)),
            Self::Paced => generated(Recipe { spread: 0.5, ..Recipe::uniform(Shape::Game, 100) }),
        }
    }
}

impl FromStr for Frame {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let sized =
            text.rsplit_once(':').and_then(|(name, ns)| Some((name, ns.parse::<u32>().ok()?)));
        let name = sized.map_or(text, |(name, _)| name);
        let source = match name.ends_with(".json") {
            true => Source::File(name.into()),
            false => Source::Family(Family::from_str(name, false).ok().with_context(|| {
                format!("{name:?} is no `.json` file, nor one of layered, tree, loops, waits, futures and paced")
            })?),
        };
        Ok(Self { source, mean_ns: sized.map(|(_, ns)| ns.into()) })
    }
}

impl Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Family(family) => f.write_str(&format!("{family:?}").to_lowercase())?,
            Source::File(path) => path.file_stem().unwrap_or_default().display().fmt(f)?,
        }
        self.mean_ns.map_or(Ok(()), |ns| write!(f, ":{ns:.0}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_is_the_work_or_the_longest_path() -> Result<()> {
        let loops = "loops:500".parse::<Frame>()?.workload()?;
        assert_eq!(bound_ns(&loops, 4), 4096.0 * 500.0 / 4.0);
        assert_eq!(bound_ns(&loops, 1024), 8.0 * 500.0);
        Ok(())
    }
}
