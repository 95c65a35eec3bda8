//! A recorded frame as a workload, with a job for each task, or two if it has both loops and other work.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use super::tasks::Task;
use super::{Analysis, Turn};
use crate::simulate::Model;
use crate::units::micros;
use crate::workload::{Job, MAX_COST_US, MAX_ITEMS, Workload};

/// What a task does outside its loops is a job of its own from this many nanoseconds, and one part in this
/// many of the task.
const LEAST_SERIAL: u64 = 5_000;
const SERIAL_SHARE: u64 = 200;

/// Numbers the names that repeat.
#[derive(Default)]
struct UniqueNames {
    taken: HashSet<String>,
    last_number: HashMap<String, usize>,
}

impl UniqueNames {
    fn take(&mut self, name: &str) -> String {
        let mut unique = name.to_string();
        while !self.taken.insert(unique.clone()) {
            let number = self.last_number.entry(name.into()).or_insert(1);
            *number += 1;
            unique = format!("{name} #{number}");
        }
        unique
    }
}

impl Analysis<'_> {
    /// The frame, to simulate or replay. It fails if the frame ran no job.
    pub fn model(&self, frame: usize) -> Result<Model> {
        Ok(self.model_and_places(frame)?.0)
    }

    /// Also gives each task's index in the model, by its root.
    pub(crate) fn model_and_places(&self, frame: usize) -> Result<(Model, HashMap<u32, usize>)> {
        let mut tasks = self.tasks(frame);
        // Keeping only the edges that go forward in this order leaves no cycle.
        tasks.sort_by_key(|task| self.job(task.root).end);
        let (mut jobs, mut waits_us, mut places) = (Vec::new(), Vec::new(), HashMap::new());
        let (mut place_of_node, mut unique) = (HashMap::new(), UniqueNames::default());
        let (names, most_items) =
            (self.names(&tasks, &mut unique), (MAX_ITEMS / 2 / tasks.len().max(1) as u32).max(1));
        for (task, name) in tasks.iter().zip(names) {
            let node = self.node(task.root).filter(|(index, _)| !place_of_node.contains_key(index));
            let declared = node
                .iter()
                .flat_map(|(_, node)| &node.after)
                .filter_map(|node| place_of_node.get(node));
            let signallers = self.signallers(task.root).filter_map(|root| places.get(&root));
            let (after, is_tied) = (
                declared.chain(signallers).copied().collect(),
                node.is_some_and(|(_, it)| it.tied_to == Some(0)),
            );
            let job = |name, work: u64, items: u32, after| {
                let items = items.clamp(1, most_items);
                Job {
                    items,
                    ..Job::new(name, (micros(work) / f64::from(items)).min(MAX_COST_US), after)
                }
            };
            let (loops, items) = (&task.loops, self.items(task));
            let loop_items = (loops.work as f64 / loops.span).round() as u32;
            let whole = task.work.saturating_add(loops.work);
            if loop_items <= 1 {
                // In a workload a tie would keep the items on one thread.
                jobs.push(Job {
                    main_thread: is_tied && items == 1,
                    ..job(name, whole, items, after)
                });
            } else if task.work < LEAST_SERIAL.max(whole / SERIAL_SHARE) {
                jobs.push(job(name, whole, loop_items, after));
            } else {
                let before = unique.take(&format!("{name} (outside its loops)"));
                jobs.push(Job {
                    main_thread: is_tied && items == 1,
                    ..job(before, task.work, items, after)
                });
                jobs.push(job(name, loops.work, loop_items, vec![jobs.len() - 1]));
            }
            waits_us.resize(jobs.len() - 1, 0.0);
            waits_us.push(micros(task.waited));
            places.insert(task.root, jobs.len() - 1);
            place_of_node.extend(node.map(|(index, _)| (index, jobs.len() - 1)));
        }
        let name = format!("frame {}", self.frame(frame).number);
        Ok((Model { workload: Workload::new(&name, jobs).context(name)?, waits_us }, places))
    }

    /// Numbered in the order declared, so that a name means the same job in every frame.
    fn names(&self, tasks: &[Task], unique: &mut UniqueNames) -> Vec<String> {
        let mut declared: Vec<_> = (0..tasks.len()).collect();
        declared.sort_by_key(|&place| self.node(tasks[place].root).map(|(index, _)| index));
        let mut names = vec![String::new(); tasks.len()];
        declared
            .into_iter()
            .for_each(|place| names[place] = unique.take(self.name(tasks[place].root)));
        names
    }

    /// The tasks whose signals `root` waited for, where an edge is closer to that than nothing is:
    /// the wait was longer than the overlap that an edge would take away.
    fn signallers(&self, root: u32) -> impl Iterator<Item = u32> {
        let job = self.job(root);
        Turn::all(job).filter_map(move |turn| {
            let (wait, by) = (turn.wait?, self.root(self.in_frame_of(root, turn.readied_by)?));
            let overlap = wait.suspended - job.start + self.job(by).end.saturating_sub(turn.ready);
            (turn.waited() > overlap).then_some(by)
        })
    }
}
