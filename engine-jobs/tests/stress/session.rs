//! One system's life: episodes of frames, with background work throughout, and then a shutdown.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use engine_jobs::{
    CancelToken, Cancellable, ErrorKind, FrameGraph, GraphCache, JobSystem, ThisThread, access,
};
use fastrand::Rng;

use crate::background::Errands;
use crate::declare::{Cast, Mood, World, declare};
use crate::model::{self, Terms};
use crate::pairing::Pairing;
use crate::setting::{Budget, Setting};
use crate::shape::{MOST_REPEATS, Node, random_nodes};
use crate::turn::{Planned, Rules, Shared, Turn};
use crate::watch::{self, Sighting};

/// Far above what any frame needs. A pool that lost one item in many frames would pass them.
const MOST_FIBERS: usize = 1500;
const MOST_SLOTS_A_WORKER: usize = 2000;

struct Session<'a> {
    jobs: JobSystem,
    cast: &'a Cast<'a>,
    dice: Rng,
    errands: Errands,
    cache: GraphCache,
    liveliness: u8,
}

pub fn play(setting: &Setting) {
    let (outside, calls) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
    let driver = thread::spawn(|| calls.into_iter().for_each(|call| call()));
    let (shared, mut dice) = (Shared::new(setting, outside), Rng::with_seed(!setting.seed));
    shared.crowd_is_due.store(setting.has_a_crowd, Relaxed);
    let mut builder = setting.builder(&mut dice);
    let pairing = Arc::new(Pairing::new(2 * setting.workers, dice.bool()));
    if dice.u8(..4) == 0 {
        builder = builder.observer(pairing.clone());
    }
    let jobs = builder.build().unwrap();
    watch::follow(Some(jobs.handle()));
    let (cast, (errands, cache)) = (&Cast::new(&shared), Default::default());
    let mut session = Session { jobs, cast, dice, errands, cache, liveliness: 0 };
    let mut left = setting.frames;
    while left > 0 {
        let frames = session.dice.u64(1..=left.min(400));
        session.episode(frames);
        left -= frames;
    }
    session.shut_down();
    watch::follow(None);
    pairing.check_all_has_ended();
    Arc::into_inner(shared).expect("a closure was never dropped").check_nothing_was_lost();
    driver.join().unwrap();
}

impl Session<'_> {
    fn episode(&mut self, frames: u64) {
        self.liveliness = *self.dice.choice(&[0, 1, 1, 2, 4, 16]).unwrap();
        if self.cast.shared.budget == Budget::Starved {
            self.liveliness = 16;
        }
        match self.dice.u8(..13) {
            10 | 11 => self.mounted_and_nested(frames),
            12 => self.beside_a_guest(frames),
            0..5 => self.compiled(frames),
            5 | 6 => self.redeclared(frames),
            7 | 8 => self.pipelined(frames),
            _ => (0..frames).for_each(|_| self.entered()),
        }
    }

    fn shape(&mut self, costly_one_in: u8) -> Vec<Node> {
        let most = if self.dice.u8(..16) == 0 { 40 } else { 9 };
        let (count, costly) = (self.dice.usize(..most), self.dice.u8(..costly_one_in) == 0);
        random_nodes(&mut self.dice, count, false, costly)
    }

    /// Most frames are quiet, so that the lively ones take the plan by surprise.
    fn pick_mood(&mut self, allow_secrets: bool) -> Mood {
        let (rough, cancellable) = (self.dice.u8(..16) == 0, self.dice.u8(..16) == 0);
        let liveliness = if rough || self.dice.u8(..32) == 0 { 16 } else { self.liveliness };
        let is_sure = !(rough || cancellable || self.cast.shared.may_lack_fibers());
        let secrets = allow_secrets && is_sure && self.dice.u8(..16) == 0;
        let mood = Mood { rough, cancellable, liveliness, secrets };
        self.cast.set_mood(mood);
        mood
    }

    fn terms(&self, mood: Mood) -> Terms {
        let shared = self.cast.shared;
        Terms {
            may_skip: mood.cancellable || shared.budget == Budget::Starved,
            may_fail: mood.rough || shared.may_lack_fibers(),
        }
    }

    /// Makes one call into the system, with whatever a game does in between. Gives `None` if it failed.
    fn frame<R>(
        &mut self,
        mood: Mood,
        call: impl FnOnce(Cancellable<'_>) -> engine_jobs::Result<R>,
    ) -> Option<R> {
        match self.dice.u16(..1000) {
            0..10 => self.errands.stir(&self.jobs.handle(), self.cast.shared, self.dice.fork()),
            10..30 => _ = self.jobs.pump(Duration::from_micros(self.dice.u64(..20))).unwrap(),
            // Long enough for the workers to fall asleep.
            30 => thread::sleep(Duration::from_micros(self.dice.u64(..400))),
            _ => {}
        }
        let token = mood.cancellable.then(CancelToken::new);
        let (mut terms, soon) =
            (self.jobs.cancellable(), Duration::from_nanos(self.dice.u64(..20_000)));
        match &token {
            Some(token) if self.dice.bool() => {
                terms = terms.token(token);
                let token = token.clone();
                self.cast.shared.outside.send(Box::new(move || token.cancel())).unwrap();
            }
            Some(_) => terms = terms.deadline(Instant::now() + soon),
            None => {}
        }
        let result = call(terms);
        watch::count_frame();
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        watch::note(Sighting::FailedFrame);
        let starved = self.cast.shared.may_lack_fibers();
        let has_reason = match error.kind() {
            ErrorKind::Panicked | ErrorKind::Failed => mood.rough,
            ErrorKind::Cancelled => mood.rough || mood.cancellable || starved,
            kind => kind == ErrorKind::OverBudget && starved,
        };
        assert!(has_reason, "a frame failed for no reason: {error}");
        None
    }

    fn checked_frame(
        &mut self,
        nodes: &[Node],
        world: &mut World,
        run: impl FnOnce(Cancellable<'_>, &mut World) -> engine_jobs::Result<()>,
    ) {
        let (mood, mut expected) = (self.pick_mood(true), world.fields());
        let succeeded = self.frame(mood, |call| run(call, world)).is_some();
        settle(nodes);
        model::check_frame(nodes, &mut expected, self.terms(mood), succeeded);
        model::check_no_call_is_left(nodes);
        assert_eq!(world.fields(), expected, "the state is not what the jobs made it");
    }

    fn compiled(&mut self, frames: u64) {
        let (nodes, mut graph, mut world) = (self.shape(16), FrameGraph::new(), World::default());
        declare(&mut graph, self.cast, &nodes);
        let mut frame = graph.compile().unwrap();
        for _ in 0..frames {
            self.checked_frame(&nodes, &mut world, |call, world| call.run(&mut frame, world));
        }
    }

    fn mounted_and_nested(&mut self, frames: u64) {
        let (nodes, mut module, mut world) = (self.shape(16), FrameGraph::new(), World::default());
        declare(&mut module, self.cast, &nodes);
        let mut graph = FrameGraph::new();
        graph.mount("world", access!((u8, Box<World>): &mut 1), module).add();
        let mut frame = graph.compile().unwrap();
        for _ in 0..frames {
            self.checked_frame(&nodes, &mut world, |call, world| {
                let mut outer = (0, Box::new(std::mem::take(world)));
                let result = call.enter(|cx| cx.run(&mut frame, &mut outer));
                *world = *outer.1;
                result.flatten()
            });
        }
    }

    fn beside_a_guest(&mut self, frames: u64) {
        let (handle, shared, mut dice) = (self.jobs.handle(), self.cast.shared, self.dice.fork());
        let (rules, visits) = (
            Rules { is_guest: true, ..Rules::default() },
            if shared.may_lack_fibers() { 0 } else { frames / 4 },
        );
        thread::scope(|s| {
            let guest = s.spawn(move || {
                for _ in 0..visits {
                    let turn = Turn { shared, rules, dice: dice.fork() };
                    handle.enter(|cx| turn.act(cx)).unwrap().unwrap();
                }
            });
            self.compiled(frames);
            // It may be waiting for a background job that is for the main thread.
            while !guest.is_finished() {
                self.jobs.pump(Duration::from_micros(100)).unwrap();
            }
        });
    }

    fn redeclared(&mut self, frames: u64) {
        let (shapes, mut world, mut current) =
            ([self.shape(16), self.shape(16)], World::default(), 0);
        let (mut cache, cast) = (std::mem::take(&mut self.cache), self.cast);
        for _ in 0..frames {
            current ^= usize::from(self.dice.u8(..20) == 0);
            self.checked_frame(&shapes[current], &mut world, |call, world| {
                call.run_declared(&mut cache, world, |graph| declare(graph, cast, &shapes[current]))
            });
        }
        self.cache = cache;
    }

    fn pipelined(&mut self, mut frames: u64) {
        let (nodes, mut graph) = (self.shape(3), FrameGraph::new());
        declare(&mut graph, self.cast, &nodes);
        let depth = self.dice.usize(1..=4);
        let mut pipeline = graph.compile().unwrap().pipeline(World::default(), depth).unwrap();
        loop {
            let (mood, mut expected) = (self.pick_mood(false), pipeline.state().fields());
            let (steps, mut succeeded) = (self.dice.u64(1..=frames.min(30)), true);
            for _ in 0..steps {
                succeeded &= self.frame(mood, |call| call.step(&mut pipeline)).is_some();
                assert!(pipeline.frames_in_flight() < depth);
                if pipeline.frames_in_flight() > 0 {
                    watch::note(Sighting::OverlappedStep);
                }
            }
            frames -= steps;
            if frames == 0 {
                // The pipeline is dropped with its frames in flight.
                return;
            }
            succeeded &= self.jobs.drain(&mut pipeline).is_ok();
            settle(&nodes);
            if succeeded {
                let terms = Terms { may_skip: false, may_fail: false };
                (0..steps).for_each(|_| model::check_frame(&nodes, &mut expected, terms, true));
                model::check_no_call_is_left(&nodes);
                assert_eq!(pipeline.state().fields(), expected, "a pipeline changed the outcome");
            } else {
                // Where the frames in flight were abandoned is not promised.
                let Terms { may_skip, may_fail } = self.terms(mood);
                assert!(may_skip || may_fail, "a pipeline failed for no reason");
                Node::visit(&nodes, &mut |node| {
                    let calls = node.log.lock().unwrap().drain(..).count();
                    assert!(calls <= steps as usize * MOST_REPEATS, "a job ran too often");
                });
            }
        }
    }

    fn entered(&mut self) {
        let mood = self.pick_mood(false);
        let turn = Turn { shared: self.cast.shared, rules: mood.rules(), dice: self.dice.fork() };
        let outcome = self.frame(mood, |call| call.enter(|cx| turn.act(cx)));
        let Terms { may_skip, may_fail } = self.terms(mood);
        assert!(matches!(outcome, Some(Ok(()))) || may_skip || may_fail, "{outcome:?}");
    }

    fn shut_down(self) {
        let Self { jobs, mut errands, mut dice, cast, .. } = self;
        let (stats, handle) = (jobs.stats(), jobs.handle());
        let most_slots = MOST_SLOTS_A_WORKER * jobs.workers();
        assert!(stats.peak_fibers < MOST_FIBERS && stats.peak_jobs < most_slots, "{stats:?}");
        errands.stir(&handle, cast.shared, dice.fork());
        let by_panic = dice.u8(..4) == 0;
        let _ = panic::catch_unwind(AssertUnwindSafe(move || {
            let _jobs = jobs;
            if by_panic {
                panic::resume_unwind(Box::new(Planned));
            }
        }));
        errands.check_after_shutdown();
    }
}

/// Waits for the fences that a failed frame has left closed, and gets ready for the next.
fn settle(nodes: &[Node]) {
    for node in nodes {
        node.fence.wait(&ThisThread).unwrap();
        node.ended.reset();
    }
}
