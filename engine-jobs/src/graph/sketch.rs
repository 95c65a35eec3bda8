//! A rough plan, for a graph that may be gone before a good one has paid for itself.
//!
//! Jobs are sorted by their depth in the graph, and each depth is cut into equal shares. That takes
//! two passes over the edges, and about a tenth of the planner's time.

use super::adjacency::{Adjacency, refill};
use super::links::BatchEdges;
use super::plan::{Plan, YieldPolicy};
use super::planner::{LONGEST_BATCH, Problem, USUAL_BATCH};
use crate::worker::Placement;

/// A share of fewer nanoseconds than this is not worth handing to another worker.
const SHORTEST_SHARE: u64 = 1000;

#[derive(Default)]
pub(super) struct Sketcher {
    depths: Vec<u32>,
    by_depth: Adjacency,
}

/// The plan so far, whose open batch is for `placement`.
struct Sheet<'a> {
    problem: Problem<'a>,
    plan: &'a mut Plan,
    links: &'a mut BatchEdges,
    placement: Placement,
}

impl Sheet<'_> {
    fn close(&mut self) {
        if !self.plan.open_batch().is_empty() {
            self.links.close_batch(
                self.problem.topology,
                self.plan,
                self.placement,
                YieldPolicy::default(),
            );
        }
    }

    /// Cuts `jobs`, which do not depend on each other and take `nanos` in all, into `shares`.
    /// Each worker gets a run of them, so that what one share has too much, its next makes up for.
    fn share_out(&mut self, mut jobs: &[u32], nanos: u64, shares: u64) {
        let (workers, mut taken) = (shares.min(self.problem.workers as u64), 0);
        for share in 0..shares {
            let (start, end) = (taken, nanos - nanos / shares * (shares - 1 - share));
            let fits = |&&job: &&u32| {
                let cost = self.problem.nanos(job);
                let fits = taken == start || taken + cost / 2 <= end;
                taken += if fits { cost } else { 0 };
                fits
            };
            let ours;
            (ours, jobs) = jobs.split_at(jobs.iter().take_while(fits).count());
            self.placement = Placement { worker: (share * workers / shares) as u16, tied: false };
            self.plan.place_all(ours);
            self.close();
        }
    }
}

impl Sketcher {
    /// Makes `plan`, which has been reset, one of `problem`.
    pub fn sketch(&mut self, problem: Problem<'_>, plan: &mut Plan, links: &mut BatchEdges) {
        self.sort_by_depth(problem);
        let (workers, is_plain) = (problem.workers as u64, problem.is_plain());
        let mut sheet = Sheet { problem, plan, links, placement: Placement::default() };
        let mut open_nanos = 0;
        for depth in 0..self.by_depth.nodes() {
            let mut jobs = self.by_depth.of_mut(depth);
            if !is_plain {
                // Nothing may be held back behind a job that waits, or that only one worker can run.
                let is_loner = |job: u32| {
                    problem.homes[job as usize].is_some() || problem.costs[job as usize].waits
                };
                jobs.sort_unstable_by_key(|&job| (!is_loner(job), job));
                let loners;
                (loners, jobs) = jobs.split_at_mut(jobs.partition_point(|&job| is_loner(job)));
                for &mut job in loners {
                    sheet.close();
                    let home = problem.homes[job as usize];
                    sheet.placement = Placement { worker: home.unwrap_or(0), tied: home.is_some() };
                    sheet.plan.place(job);
                    sheet.close();
                    sheet.placement = Placement::default();
                }
            }
            let nanos: u64 = jobs.iter().map(|&job| problem.nanos(job)).sum();
            let shares = (workers * nanos.div_ceil(workers * LONGEST_BATCH))
                .min(nanos / SHORTEST_SHARE)
                .min(jobs.len() as u64);
            if shares > 1 || open_nanos + nanos > USUAL_BATCH {
                sheet.close();
                open_nanos = 0;
            }
            if shares > 1 {
                sheet.share_out(jobs, nanos, shares);
            } else {
                sheet.plan.place_all(jobs);
                open_nanos += nanos;
            }
        }
        sheet.close();
        plan.link(links.edges());
    }

    pub fn reserve(&mut self, jobs: usize) {
        refill(&mut self.depths, jobs, 0);
        self.by_depth.reserve(jobs, jobs);
    }

    fn sort_by_depth(&mut self, problem: Problem<'_>) {
        self.reserve(problem.costs.len());
        let (depths, mut deepest) = (&mut self.depths[..], 0);
        for &job in &problem.topology.order {
            let before = problem.topology.before.of(job).iter();
            let depth = before.fold(0, |depth, &earlier| depth.max(depths[earlier as usize] + 1));
            depths[job as usize] = depth;
            deepest = deepest.max(depth);
        }
        let places = depths.iter().zip(0..).map(|(&depth, job)| [depth, job]);
        self.by_depth.rebuild(deepest as usize + 1, places);
    }
}
