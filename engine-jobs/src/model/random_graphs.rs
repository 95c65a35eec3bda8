//! The whole scheduler on small random graphs: each job runs once, in order, and no frame hangs.

use std::fmt;
use std::panic::resume_unwind;
use std::time::Duration;

use fastrand::Rng;

use super::support::*;
use crate::{
    BoxError, Builder, CancelToken, Cx, ErrorKind, FiberCounter, FiberEvent, FiberMutex,
    FrameGraph, JobId,
};

const FRAMES: usize = 5;

/// What a job does in one frame.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Deed {
    Nothing,
    TakeTime(u64),
    /// For an earlier job, which it need not depend on.
    Wait(usize),
    Scope(usize),
    Futures,
    Group,
    Lock,
    Yield,
    Fail,
    Panic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Plain,
    Tied,
    Future,
}

struct Node {
    kind: Kind,
    before: Vec<usize>,
    deed: Tracked<Deed>,
    starts: Tracked<usize>,
    has_succeeded: Tracked<bool>,
    started: FiberEvent,
}

struct World {
    nodes: Vec<Node>,
    lock: FiberMutex<Tracked<usize>>,
}

impl World {
    fn new(rng: &mut Rng) -> Self {
        let node = |job| Node {
            kind: [Kind::Tied, Kind::Future].get(rng.usize(..10)).copied().unwrap_or(Kind::Plain),
            before: (0..job).filter(|_| rng.u8(..3) == 0).collect(),
            deed: Tracked::new(Deed::Nothing),
            starts: Tracked::new(0),
            has_succeeded: Tracked::new(false),
            started: FiberEvent::new(),
        };
        let nodes = (0..Model::rng().usize(2..=7)).map(node).collect();
        Self { nodes, lock: FiberMutex::default() }
    }

    /// Chooses the next frame's deeds, and returns which jobs must run unless it is cancelled.
    fn prepare(&self, rng: &mut Rng, is_calm: bool) -> Vec<bool> {
        let (mut runs, mut has_panic) = (Vec::<bool>::new(), false);
        for (job, node) in self.nodes.iter().enumerate() {
            let deed = match rng.u8(..18) {
                _ if is_calm => Deed::Nothing,
                0..4 if job > 0 => Some(rng.usize(..job))
                    .filter(|&other| runs[other])
                    .map_or(Deed::Yield, Deed::Wait),
                4 => Deed::Fail,
                _ if node.kind == Kind::Future => Deed::Nothing,
                5..7 => Deed::TakeTime(rng.u64(1..400)),
                7..9 => Deed::Scope(rng.usize(1..=4)),
                9 => Deed::Futures,
                10 => Deed::Group,
                11 => Deed::Lock,
                // One at most, since a model's threads share the real thread's panic flag.
                12 if !std::mem::replace(&mut has_panic, true) => Deed::Panic,
                _ => Deed::Nothing,
            };
            node.deed.set(deed);
            node.starts.set(0);
            node.has_succeeded.set(false);
            node.started.reset();
            runs.push(node.before.iter().all(|&other| runs[other] && !self.nodes[other].fails()));
        }
        runs
    }

    fn start(&self, node: &Node) -> Deed {
        assert!(node.before.iter().all(|&other| self.nodes[other].has_succeeded.get()));
        node.starts.bump();
        node.started.set();
        node.deed.get()
    }

    fn run(&self, cx: &Cx, node: &Node) -> Result<(), BoxError> {
        match self.start(node) {
            Deed::Nothing => {}
            Deed::TakeTime(micros) => pass_time(Duration::from_micros(micros)),
            Deed::Wait(other) => self.nodes[other].started.wait(cx)?,
            Deed::Scope(children) => counted_children(cx, children)?,
            Deed::Futures => {
                let event = FiberEvent::new();
                cx.scope(|s| {
                    (0..2).for_each(|_| s.spawn_future(event.wait_async()));
                    s.spawn(|_| event.set());
                });
                cx.check_cancelled()?;
            }
            Deed::Group => {
                let stopped = cx.group(|group| {
                    group.spawn(|_| Err("stop".into()));
                    group.spawn(|cx| Ok(FiberEvent::new().wait(cx)?));
                });
                assert!(stopped.is_err());
            }
            Deed::Lock => {
                let count = self.lock.lock(cx)?;
                cx.yield_now()?;
                count.bump();
            }
            Deed::Yield => cx.yield_now()?,
            Deed::Fail => return Err("planned".into()),
            Deed::Panic => _ = cx.join(|_| (), |_| -> () { resume_unwind(Box::new("planned")) }),
        }
        node.has_succeeded.set(true);
        Ok(())
    }

    async fn run_async(&self, node: &Node) -> Result<(), BoxError> {
        match self.start(node) {
            Deed::Wait(other) => self.nodes[other].started.wait_async().await,
            Deed::Fail => return Err("planned".into()),
            _ => {}
        }
        node.has_succeeded.set(true);
        Ok(())
    }

    fn declare(&self) -> FrameGraph<'_> {
        let (mut graph, mut ids) = (FrameGraph::new(), Vec::<JobId>::new());
        for node in &self.nodes {
            let job = graph.job("job").after_all(node.before.iter().map(|&other| ids[other]));
            ids.push(match node.kind {
                Kind::Plain => job.try_run(move |cx| self.run(cx, node)),
                Kind::Future => job.run_async(move || self.run_async(node)),
                Kind::Tied => job.main_thread().try_run(move |cx| {
                    assert_eq!(cx.worker(), 0);
                    self.run(cx, node)
                }),
            });
        }
        graph
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = self.nodes.iter().map(|n| (n.kind, &n.before, n.deed.get(), n.starts.get()));
        f.debug_list().entries(nodes).finish()
    }
}

impl Node {
    fn fails(&self) -> bool {
        matches!(self.deed.get(), Deed::Fail | Deed::Panic)
    }
}

fn counted_children(cx: &Cx, count: usize) -> crate::Result<()> {
    let (counter, runs) = (FiberCounter::new(), [(); 4].map(|()| Tracked::new(0)));
    let all_ran = || assert!(runs[..count].iter().all(|run| run.get() == 1));
    let waited = cx.scope(|s| {
        runs[..count].iter().for_each(|run| s.spawn_counted(&counter, |_| run.bump()));
        counter.wait(cx).map(|()| all_ran())
    });
    all_ran();
    waited
}

fn run_frames(builder: Builder, rng: &mut Rng) {
    let world = World::new(rng);
    let (mut frame, mut jobs) = (world.declare().compile().unwrap(), builder.build().unwrap());
    // Calm frames get the jobs batched. One frame at most is cancelled, as that takes a thread.
    let (calm_frames, cancelled_frame) = (rng.usize(..3), rng.usize(..2 * FRAMES));
    for number in 0..FRAMES {
        let (runs, token) = (world.prepare(rng, number < calm_frames), CancelToken::new());
        let is_cancelled = number == cancelled_frame;
        let result = match is_cancelled {
            true => beside(
                || token.cancel(),
                || jobs.cancellable().token(&token).run(&mut frame, &mut ()),
            ),
            false => jobs.run(&mut frame, &mut ()),
        };
        let mut all_succeeded = true;
        for (node, runs) in world.nodes.iter().zip(runs) {
            let (starts, has_succeeded) = (node.starts.get(), node.has_succeeded.get());
            let is_due = starts == usize::from(runs) || is_cancelled && starts == 0;
            assert!(is_due, "{starts} starts in frame {number}, {result:?}, of {world:?}");
            assert!(is_cancelled || has_succeeded == (runs && !node.fails()));
            all_succeeded &= has_succeeded;
        }
        assert_eq!(result.is_ok(), all_succeeded);
        assert!(is_cancelled || result.err().is_none_or(|e| e.kind() != ErrorKind::Cancelled));
    }
}

check!(planned, SHORT_TIMERS, shuttle(2500));
fn planned() {
    let rng = &mut Model::rng();
    run_frames(builder([1, 2, 2, 3, 3][rng.usize(..5)]), rng);
}

// A shuffled frame hides nothing, so it must get by with no watcher.
check!(shuffled, NO_TIMERS, shuttle(1000));
fn shuffled() {
    let rng = &mut Model::rng();
    run_frames(builder(rng.usize(2..=3)).shuffle(rng.u64(..)), rng);
}
