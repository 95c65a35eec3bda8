//! Names the source lines at which cores wait longest for cache lines.

use std::collections::BTreeMap;
use std::path::Path;

use addr2line::Loader;
use anyhow::{Result, anyhow};
use engine_jobs_manycore::Outcome;

use crate::race::Cell;

pub struct SourceLines(Loader);

impl SourceLines {
    pub fn of(executable: &Path) -> Result<Self> {
        Loader::new(executable).map(Self).map_err(|error| anyhow!("no debug information: {error}"))
    }

    /// The innermost line outside the standard library, and the line that it was inlined at.
    fn name(&self, offset: u64) -> Option<String> {
        let mut frames = self.0.find_frames(offset).ok()?;
        let places = std::iter::from_fn(|| frames.next().ok()?).filter_map(|frame| frame.location);
        let lines = places.filter_map(|place| {
            let file = place.file.filter(|file| !file.contains("/library/"))?;
            let package = file[..file.rfind("/src/")?].rfind('/').map_or(0, |slash| slash + 1);
            Some(format!("{}:{}", &file[package..], place.line?))
        });
        lines.take(2).reduce(|inner, outer| format!("{inner} in {outer}"))
    }

    /// The `count` worst lines of engine-jobs's run, each with its share of all the cores' time.
    pub fn worst(&self, cell: &Cell, count: usize) -> Vec<String> {
        let mut totals = BTreeMap::new();
        for &(offset, nanos) in &cell.ours.stalls {
            *totals.entry(self.name(offset).unwrap_or("unknown".to_owned())).or_insert(0.0) +=
                nanos;
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_by(|a, b| b.1.total_cmp(&a.1));
        let all = cell.ours.frame_ns * cell.cores as f64;
        let line = |(name, nanos): &(String, f64)| format!("{:10.1}%  {name}", 100.0 * nanos / all);
        let Outcome { wakes, barriers, .. } = cell.ours;
        let calls =
            format!("{wakes:11.1}  wakes in a frame, and {barriers:.1} calls of membarrier");
        totals.iter().take(count).map(line).chain((count > 0).then_some(calls)).collect()
    }
}
