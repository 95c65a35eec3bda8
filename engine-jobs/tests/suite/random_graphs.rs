//! Seeded random graphs whose jobs now and then wait, fork, turn slow or fail.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use engine_jobs::{BoxError, Cx, FiberEvent, FrameGraph, JobSystem};
use fastrand::Rng;

use crate::support::*;

const FRAMES: u64 = 40;

struct Node {
    before: Vec<usize>,
    main_thread: bool,
    usual_cost: Duration,
    /// Relaxed, so that only the scheduler orders it.
    done_in: AtomicU64,
    runs: AtomicU64,
    ended: FiberEvent,
}

struct Model {
    seed: u64,
    nodes: Vec<Node>,
    frame: AtomicU64,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (reach, most_edges) = (1 << rng.usize(..9), rng.usize(1..5));
        let (costly, tied) = (rng.u8(..100), rng.u8(..10));
        let node = |index: usize| Node {
            before: (0..rng.usize(..=most_edges).min(index))
                .map(|_| rng.usize(index.saturating_sub(reach)..index))
                .collect(),
            main_thread: rng.u8(..100) < tied,
            usual_cost: Duration::from_nanos(if rng.u8(..200) < costly {
                rng.u64(..3000)
            } else {
                0
            }),
            done_in: AtomicU64::new(0),
            runs: AtomicU64::new(0),
            ended: FiberEvent::new(),
        };
        let count = Rng::with_seed(!seed).usize(1..400);
        Self { seed, nodes: (0..count).map(node).collect(), frame: AtomicU64::new(0) }
    }

    fn dice(&self, job: usize) -> Rng {
        Rng::with_seed(self.seed << 32 | self.frame.load(Relaxed) << 16 | job as u64)
    }

    /// One frame in eight has failures; of the others, half have surprises.
    fn fails(&self, job: usize) -> bool {
        self.frame.load(Relaxed) % 8 == 7 && self.dice(job).u8(..40) == 0
    }

    fn job(&self, cx: &Cx, index: usize) -> Result<(), BoxError> {
        let (node, frame, mut dice) =
            (&self.nodes[index], self.frame.load(Relaxed), self.dice(index));
        node.runs.fetch_add(1, Relaxed);
        assert!(node.before.iter().all(|&job| self.nodes[job].done_in.load(Relaxed) == frame));
        assert!(!node.main_thread || cx.worker() == 0);
        if self.fails(index) {
            return Err("planned".into());
        }
        if !node.usual_cost.is_zero() {
            burn(node.usual_cost);
        }
        match dice.u8(..100) {
            _ if frame % 8 < 4 || frame % 8 == 7 => {}
            0 => burn(Duration::from_micros(dice.u64(..300))),
            1 => cx.yield_now()?,
            2 => cx.sleep(Duration::from_micros(dice.u64(..100)))?,
            3 => cx.for_each(0..dice.usize(..50), |_, _| burn(Duration::from_micros(1))),
            // A dependency that the graph does not know of.
            4..8 if index > 0 => self.nodes[dice.usize(..index)].ended.wait(cx)?,
            _ => {}
        }
        node.done_in.store(frame, Relaxed);
        node.ended.set();
        Ok(())
    }
}

fn check_seed(jobs: &mut JobSystem, seed: u64) {
    let model = &Model::new(seed);
    let mut declared: Vec<_> = (0..model.nodes.len()).collect();
    if seed.is_multiple_of(2) {
        Rng::with_seed(seed).shuffle(&mut declared);
    }
    let (mut graph, mut ids) = (FrameGraph::new(), vec![None; declared.len()]);
    for index in declared {
        let (job, body) = (graph.job(format!("job {index}")), move |cx: &Cx| model.job(cx, index));
        let tied = model.nodes[index].main_thread;
        ids[index] = Some(if tied { job.main_thread().try_run(body) } else { job.try_run(body) });
    }
    for (node, id) in model.nodes.iter().zip(&ids) {
        node.before.iter().for_each(|&job| graph.edge(ids[job].unwrap(), id.unwrap()));
    }
    let mut frame = graph.compile().unwrap();
    for number in 1..=FRAMES {
        model.frame.store(number, Relaxed);
        let result = jobs.run(&mut frame, &mut ());
        let mut succeeded = Vec::new();
        for (index, node) in model.nodes.iter().enumerate() {
            let due = node.before.iter().all(|&job| succeeded[job]);
            let runs = node.runs.swap(0, Relaxed);
            assert_eq!(
                runs,
                u64::from(due),
                "seed {seed}, frame {number}, job {index}: {result:?}"
            );
            succeeded.push(due && !model.fails(index));
            node.ended.reset();
        }
        match result {
            Ok(()) => assert!(!succeeded.contains(&false), "seed {seed}, frame {number}"),
            Err(error) => assert!(error.to_string().ends_with("planned"), "seed {seed}: {error}"),
        }
    }
}

/// `SEEDS=5000` makes a longer run.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(60, |count| count.parse().unwrap())
}

check!(fn each_job_runs_once_and_in_order(jobs in ANY) {
    seeds().for_each(|seed| check_seed(jobs, seed));
});

check!(fn the_same_holds_for_workers_that_never_spin(builder: Builder in SEVERAL) {
    let mut jobs = builder.idle(engine_jobs::Idle::Sleep).build().unwrap();
    seeds().step_by(3).for_each(|seed| check_seed(&mut jobs, seed));
});

check!(fn the_same_holds_when_shuffled_beside_background_work(builder: Builder in ANY) {
    let mut jobs = builder.shuffle(9).build().unwrap();
    let _ = jobs.background("busy").spawn(|cx| while cx.sleep(ms(1) / 5).is_ok() {
        cx.for_each(0..20, |_, _| burn(ms(1) / 500));
    });
    seeds().step_by(5).for_each(|seed| check_seed(&mut jobs, seed));
});

/// The machine's cores limit the plans that run, so those for more workers are checked on paper.
#[test]
fn a_plan_for_any_number_of_workers_keeps_every_edge() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (count, workers, most_nanos) =
            (rng.usize(1..300), rng.usize(2..=64), 10 << (seed % 12));
        let parents = |job| Vec::from_iter((0..usize::min(job, 5)).map(|_| rng.usize(..job)));
        let parents = Vec::from_iter((0..count).map(parents));
        let nanos = Vec::from_iter((0..count).map(|_| rng.u64(1..most_nanos)));
        let (mut graph, mut ids) = (engine_jobs::FrameGraph::<()>::new(), Vec::new());
        for parents in &parents {
            ids.push(graph.job("job").after_all(parents.iter().map(|&job| ids[job])).run(|_| {}));
        }
        let cost = |job: usize| std::time::Duration::from_nanos(nanos[job]);
        let plan = graph.compile().unwrap().plan(workers, cost);

        // For each batch, the jobs that have ended when it starts.
        let (mut ended, mut placed) = (vec![vec![false; count]; plan.len()], 0);
        for (index, batch) in plan.iter().enumerate() {
            let mut known = std::mem::take(&mut ended[index]);
            for job in batch.jobs.iter().map(|&job| job as usize) {
                assert!(parents[job].iter().all(|&parent| known[parent]), "seed {seed}, job {job}");
                (known[job], placed) = (true, placed + 1);
            }
            for &follower in &batch.followers {
                ended[follower as usize]
                    .iter_mut()
                    .zip(&known)
                    .for_each(|(it, known)| *it |= known);
            }
        }
        assert_eq!(placed, count, "seed {seed}");
    }
}
