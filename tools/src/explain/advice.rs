//! Tries the likeliest changes in the simulator, and keeps those that pay.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde::Serialize;

use super::{Explanation, Verdict};
use crate::analysis::{Analysis, BETWEEN_CALLS};
use crate::floor::key;
use crate::simulate::{Change, DEFAULT_PIECES, Model, Overheads, Simulator};

/// How many changes of each sort are tried, and how many in all are kept.
const MOST: usize = 3;
/// A smaller share of the frame is within the simulator's error.
const LEAST_GAIN: f64 = 0.03;
const MOST_WORKERS: usize = 64;

/// Something that would shorten the frame.
#[derive(Debug, Serialize)]
pub struct Advice {
    /// What to do.
    pub action: String,
    /// The same as data, if it changes the frame's jobs.
    #[serde(flatten)]
    pub change: Option<Change>,
    /// What the simulator predicts that it saves.
    pub gain_us: f64,
}

pub(super) fn find(analysis: &Analysis, frame: usize, about: &Explanation) -> Result<Vec<Advice>> {
    let (model, places) = analysis.model_and_places(frame)?;
    let (simulator, workers) = (Simulator::new(&model, Overheads::USUAL)?, about.workers as usize);
    let unchanged_us = simulator.frame_us(workers);
    let mut advice = Vec::new();
    for change in candidates(analysis, about, &model, &places) {
        // A split can take a frame over the limit on items.
        let Ok(changed) = model.changed(&change) else { continue };
        let gain_us = unchanged_us - Simulator::new(&changed, Overheads::USUAL)?.frame_us(workers);
        advice.push(Advice { action: change.to_string(), change: Some(change), gain_us });
    }
    let mut suggest = |action, gain_us| advice.push(Advice { action, change: None, gain_us });
    if about.verdict == Verdict::SchedulerDelay {
        let action = "leave each worker a core: look for other busy threads and programs";
        suggest(action.into(), about.frame_us - unchanged_us);
    } else if workers == 1
        || (matches!(about.verdict, Verdict::TooMuchWork | Verdict::Ordinary)
            && workers < MOST_WORKERS)
    {
        let more = 2 * workers;
        suggest(format!("run on {more} workers"), unchanged_us - simulator.frame_us(more));
    }
    advice.retain(|advice| advice.gain_us > LEAST_GAIN * about.frame_us);
    advice.sort_by(|a, b| b.gain_us.total_cmp(&a.gain_us));
    advice.truncate(MOST);
    Ok(advice)
}

fn candidates(
    analysis: &Analysis,
    about: &Explanation,
    model: &Model,
    places: &HashMap<u32, usize>,
) -> Vec<Change> {
    // A change cannot gain more than the time that it touches.
    let (path, least_us) = (&about.critical_path, LEAST_GAIN * about.frame_us);
    let job = |root: u32| &model.workload.jobs()[places[&root]];
    let name = |root: u32| job(root).name.clone();
    // The simulator takes a nested frame as part of the job that runs it.
    let links = || {
        path.iter().filter(|link| places.contains_key(&link.owner) && link.name != BETWEEN_CALLS)
    };
    let running = links().filter(|link| job(link.owner).items < DEFAULT_PIECES);
    let splits = best(running.map(|link| (link.owner, link.running_us)), least_us, MOST);
    let waits = best(links().map(|link| (link.owner, link.waiting_us)), least_us, MOST);

    // Without an edge, the parts of the path on either side of it can overlap.
    let end_us = path.last().map_or(0.0, |link| link.start_us + link.running_us + link.queued_us);
    let edges = path.array_windows().filter_map(|[before, after]| {
        let ((index, _), (_, node)) = (analysis.node(before.owner)?, analysis.node(after.owner)?);
        node.after
            .binary_search(&index)
            .ok()
            .filter(|_| ![before.name, after.name].contains(&BETWEEN_CALLS))?;
        Some(((before.owner, after.owner), after.start_us.min(end_us - after.start_us)))
    });

    let split = |root| Change::Split { job: name(root), pieces: DEFAULT_PIECES };
    let drop_edge = |(before, after)| Change::DropEdge { before: name(before), after: name(after) };
    let drop_wait = |root| Change::DropWait { job: name(root) };
    splits
        .map(split)
        .chain(waits.map(drop_wait))
        .chain(best(edges, least_us, 2).map(drop_edge))
        .collect()
}

/// The `count` things with the largest sums of scores, if those are above `least`.
fn best<T: Ord>(
    scores: impl Iterator<Item = (T, f64)>,
    least: f64,
    count: usize,
) -> impl Iterator<Item = T> {
    let mut sums = BTreeMap::<T, f64>::new();
    for (thing, score) in scores {
        *sums.entry(thing).or_default() += score;
    }
    let mut sums: Vec<_> = sums.into_iter().filter(|&(_, sum)| sum > least).collect();
    sums.sort_by_key(|&(_, sum)| Reverse(key(sum)));
    sums.into_iter().take(count).map(|(thing, _)| thing)
}
