//! What readers of a recording may take for granted.

use super::{Cause, Details, Job, Kind, Loop, Node, Part, Recording};

/// Three days. It keeps sums of times from overflowing.
const LATEST: u64 = 1 << 48;

fn ensure(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.into()) }
}

impl Recording {
    pub(crate) fn check(&self) -> Result<(), String> {
        ensure((1..=1024).contains(&self.workers), "the number of workers is out of range")?;
        let end = self.frames.last().ok_or("it has no frames")?.end;
        let times = self.frames.iter().flat_map(|frame| [frame.start, frame.end]);
        ensure(times.is_sorted() && end < LATEST, "its frames are out of order")?;
        let mut graphs = self.frames.iter().filter_map(|frame| frame.graph);
        ensure(graphs.all(|graph| (graph as usize) < self.graphs.len()), "a graph is missing")?;
        self.graphs.iter().try_for_each(|nodes| self.check_graph(nodes))?;
        ensure(self.jobs.is_sorted_by_key(|job| job.start), "its jobs are out of order")?;
        for (index, job) in self.jobs.iter().enumerate() {
            self.check_job(index, job, end).map_err(|fault| format!("job {index} {fault}"))?;
        }
        self.details.iter().try_for_each(|details| self.check_details(details, end))?;
        let mut steals = self.steals.iter();
        let is_known = |worker| worker < self.threads();
        ensure(
            steals.all(|steal| steal.at <= end && is_known(steal.thief) && is_known(steal.victim)),
            "a steal is out of range",
        )
    }

    fn check_details(&self, Details { loops, pauses }: &Details, last: u64) -> Result<(), String> {
        let fits =
            |job: u32, start, end| (job as usize) < self.jobs.len() && start <= end && end <= last;
        let part_fits = |it: &Part| {
            fits(it.job, it.start, it.end)
                && it.items > 0
                && it.first.checked_add(it.items).is_some()
        };
        let loop_fits =
            |it: &Loop| fits(it.job, it.start, it.end) && it.parts.iter().all(part_fits);
        ensure(loops.iter().all(loop_fits), "a loop is out of range")?;
        ensure(
            pauses.iter().all(|it| fits(it.job, it.start, it.end) && it.lost <= it.end - it.start),
            "a pause is out of range",
        )
    }

    fn check_graph(&self, nodes: &[Node]) -> Result<(), String> {
        let mut followers = vec![0usize; nodes.len()];
        for node in nodes {
            ensure(node.tied_to < Some(self.workers), "a node is tied to an unknown worker")?;
            ensure(node.after.is_sorted_by(|a, b| a < b), "a node's edges are out of order")?;
            for &before in &node.after {
                *followers.get_mut(before as usize).ok_or("an edge leads out of its graph")? += 1;
            }
        }
        let mut last: Vec<_> = (0..nodes.len()).filter(|&node| followers[node] == 0).collect();
        while let Some(node) = last.pop() {
            for before in nodes[node].after.iter().map(|&before| before as usize) {
                followers[before] -= 1;
                last.extend((followers[before] == 0).then_some(before));
            }
        }
        ensure(followers.iter().all(|&left| left == 0), "a graph has a cycle")
    }

    fn check_job(&self, index: usize, job: &Job, end: u64) -> Result<(), String> {
        let is_label = |label: u32| (label as usize) < self.labels.len();
        let is_cause = |cause| !matches!(cause, Cause::Job(by) if by as usize >= self.jobs.len());
        let refers_well =
            |label, worker, by| is_label(label) && worker < self.threads() && is_cause(by);
        let mut waits = job.waits.iter();
        ensure(
            refers_well(job.name, job.worker, job.readied_by)
                && waits.all(|wait| refers_well(wait.awaited, wait.worker, wait.signalled_by)),
            "refers to an unknown label, worker or job",
        )?;
        let frame = job.frame.map(|frame| self.frames.get(frame as usize).ok_or("has no frame"));
        let frame = frame.transpose()?;
        let (first, last) = frame.map_or((0, end), |frame| (frame.start, frame.end));
        let waits = job.waits.iter().flat_map(|w| [w.suspended, w.signalled, w.resumed]);
        let times = [first, job.ready, job.start].into_iter().chain(waits).chain([job.end, last]);
        ensure(times.is_sorted(), "has its times out of order")?;
        let graph = frame.and_then(|frame| frame.graph).map(|graph| &self.graphs[graph as usize]);
        let fits = match job.kind {
            Kind::Node(node) => graph.is_some_and(|nodes| (node as usize) < nodes.len()),
            Kind::Child(parent) => {
                (parent as usize) < index && self.jobs[parent as usize].frame == job.frame
            }
            Kind::Background => frame.is_none(),
            Kind::Enter => frame.is_some(),
        };
        let mut workers = job.waits.iter().map(|wait| wait.worker).chain([job.worker]);
        let is_on_workers = frame.is_none() || workers.all(|worker| worker < self.workers);
        ensure(fits && is_on_workers, "has no place in its frame")
    }
}
