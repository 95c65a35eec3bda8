//! A frame's jobs, summed up by task, and which tasks are parallel inside.

use std::collections::HashMap;

use engine_jobs::recording::{Cause, Kind};

use super::loops::Parallel;
use super::{Analysis, Turn};

/// No loop is taken to have more items than this, or items of fewer nanoseconds.
const MOST_ITEMS: u64 = 1024;
const SHORTEST_ITEM: u64 = 1_000;

/// For a graph and a node of it, the most items that the task has shown in any frame.
pub(super) type MostItems = HashMap<(Option<u32>, Option<u32>), u32>;

pub(super) struct Task {
    pub root: u32,
    pub loops: Parallel,
    /// Outside those loops: the running time of all its jobs, of the longest, and of the shortest child.
    pub work: u64,
    pub longest: u64,
    shortest_child: Option<u64>,
    /// The longest that one of its jobs waited for something outside the frame.
    pub waited: u64,
}

impl Analysis<'_> {
    /// In the order of their roots.
    pub(super) fn tasks(&self, frame: usize) -> Vec<Task> {
        let mut tasks = Vec::new();
        for &index in &self.jobs_in[frame] {
            let (job, root) = (self.job(index), self.root(index));
            let work: u64 = Turn::all(job).map(|turn| turn.end - turn.start).sum();
            let is_outside = |turn: &Turn| self.in_frame_of(index, turn.readied_by).is_none();
            let waited = Turn::all(job).filter(is_outside).map(|turn| turn.waited()).sum();
            if root == index {
                let loops = self.parallel(root);
                let work = work
                    .saturating_sub(loops.times.iter().map(|span| self.running(root, span)).sum());
                tasks.push(Task { root, loops, work, longest: work, shortest_child: None, waited });
                continue;
            }
            let place = tasks.partition_point(|task| task.root < root);
            let task = &mut tasks[place];
            let begun = task.loops.times.partition_point(|span| span.start <= job.start);
            if task.loops.times[..begun].last().is_some_and(|span| job.end <= span.end) {
                continue;
            }
            task.work = task.work.saturating_add(work);
            task.longest = task.longest.max(work);
            task.shortest_child = Some(task.shortest_child.map_or(work, |least| least.min(work)));
            task.waited = task.waited.max(match (job.kind, job.readied_by) {
                // Each poll of a spawned future is a job, so its wait lies between two of them.
                (Kind::Child(parent), Cause::Outside) => {
                    job.ready.saturating_sub(self.job(parent).start)
                }
                _ => waited,
            });
        }
        tasks
    }

    /// Into how many equal items the task divides outside its loops, as far as its children show.
    ///
    /// A `join` shows only when a half of it is stolen, so other frames of its graph count too.
    pub(super) fn items(&self, task: &Task) -> u32 {
        let ever = self.items_ever(task.root);
        match task.shortest_child {
            Some(_) => ever.min(items_of(task, self.indivisible(task))),
            None => ever.min(items_of(task, 0)),
        }
    }

    /// Whether the task with this root mostly runs loops, or has run in parts in any frame.
    pub(crate) fn is_loop(&self, root: u32) -> bool {
        let Parallel { work, span, .. } = self.parallel(root);
        let length = self.job(root).end - self.job(root).start;
        self.items_ever(root) > 1 || work as f64 - span > length as f64 / 2.0
    }

    fn items_ever(&self, root: u32) -> u32 {
        let loops = self.most_items.get_or_init(|| {
            let mut loops = MostItems::new();
            for task in (0..self.jobs_in.len()).flat_map(|frame| self.tasks(frame)) {
                if let Some(shortest) = task.shortest_child {
                    let most = loops.entry(self.site(task.root)).or_default();
                    *most = items_of(&task, shortest.max(self.indivisible(&task))).max(*most);
                }
            }
            loops
        });
        loops.get(&self.site(root)).copied().unwrap_or(1)
    }

    fn site(&self, root: u32) -> (Option<u32>, Option<u32>) {
        let graph = self.job(root).frame.and_then(|frame| self.frame(frame as usize).graph);
        (graph, self.node(root).map(|(node, _)| node))
    }

    /// What a task kept to itself while workers were idle cannot be divided.
    fn indivisible(&self, task: &Task) -> u64 {
        let root = self.job(task.root);
        match self.recording.workers {
            1 => task.longest,
            _ => self.timeline.spare(&(root.start..root.end)).min(task.longest),
        }
    }
}

fn items_of(task: &Task, item: u64) -> u32 {
    let item = item.max(SHORTEST_ITEM);
    (task.work.saturating_add(item / 2) / item).clamp(1, MOST_ITEMS) as u32
}
