//! Frames in flight.

use std::sync::Arc;

use super::declared::JobId;
use super::frame::Frame;
use super::shape::Traits;
use super::stages::Stager;
use crate::base::atomic::{AtomicU8, Relaxed};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::event::Event;
use crate::base::frame_scratch::{FRAMES_KEPT, Timeline};
use crate::context::Cx;

/// The stages are first chosen after this many frames, when the costs are known.
const FIRST_REVIEW: u32 = 5;
const FRAMES_BETWEEN_REVIEWS: u32 = 128;

/// What the jobs read, which changes only between steps.
struct Signals {
    stages: Box<[AtomicU8]>,
    /// Bit `s` says that stage `s` has a frame to work on.
    occupied: AtomicU8,
}

/// A [`Frame`] and its state, with several frames in flight: say, the simulation of one beside the
/// rendering of the one before.
///
/// The jobs are cut into stages by their measured costs, and each
/// [`JobSystem::step`](crate::JobSystem::step) moves every frame in flight on by one stage. Across
/// frames, jobs are ordered by the same [`access!`](crate::access) and type declarations as within
/// one, so the state ends up as if the frames had run one by one. Nothing runs between steps.
///
/// Jobs must meet only through what they declare: one that waits for another's signal may be put in
/// an earlier stage, and then stalls. Dropping a pipeline abandons the frames in flight.
///
/// ```
/// # use engine_jobs::{FrameGraph, JobSystem, access};
/// struct World { time: u32, snapshot: u32, shown: Vec<u32> }
///
/// let mut graph = FrameGraph::<World>::new();
/// graph.job("simulate").access(access!(World: &mut time)).run(|_, time| *time += 1);
/// graph.job("extract").access(access!(World: &time, &mut snapshot)).run(|_, (t, s)| *s = *t);
/// graph.job("render").access(access!(World: &snapshot, &mut shown)).run(|_, (s, all)| all.push(*s));
///
/// let mut jobs = JobSystem::new()?;
/// let mut pipeline = graph.compile()?.pipeline(World { time: 0, snapshot: 0, shown: vec![] }, 2)?;
/// for _ in 0..10 {
///     jobs.step(&mut pipeline)?;
/// }
/// assert_eq!(jobs.drain(&mut pipeline)?.shown, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
/// # Ok::<(), engine_jobs::Error>(())
/// ```
pub struct Pipeline<'env, S> {
    /// Its shape is that of one step.
    frame: Frame<'env, S>,
    state: S,
    stager: Stager,
    stages: Vec<u8>,
    traits: Vec<Traits>,
    signals: Arc<Signals>,
    /// Bit `s` says that a frame has done stage `s - 1` and awaits the next.
    waiting: u8,
    frames_started: u64,
    depth: usize,
    scratch: Option<Arc<Timeline>>,
    /// The user chose the stages, so they are never reviewed.
    is_cut_by_hand: bool,
    steps_to_review: u32,
    reviewed_plans: u64,
}

impl<'env, S> Frame<'env, S> {
    /// Takes `state` in, to run with up to `depth` frames in flight: from 1 to 4.
    pub fn pipeline(mut self, state: S, depth: usize) -> Result<Pipeline<'env, S>> {
        if !(1..=FRAMES_KEPT).contains(&depth) {
            let text =
                format!("a pipeline's depth is {depth}, but must be from 1 to {FRAMES_KEPT}");
            return Err(Error::new(ErrorKind::InvalidSetting, text));
        }
        let jobs = self.declared.names.len();
        let stager = Stager::new(&self.declared.shape, self.schedule.topology(), depth as u8);
        let stages = (0..jobs).map(|_| AtomicU8::new(0)).collect();
        let signals = Arc::new(Signals { stages, occupied: AtomicU8::new(0) });
        for job in 0..jobs {
            let signals = signals.clone();
            let has_a_frame = move || {
                signals.occupied.load(Relaxed) >> signals.stages[job].load(Relaxed) & 1 == 1
            };
            self.declared.closures.guard(job, has_a_frame);
        }
        let traits = self.declared.shape.traits.clone();
        self.declared.shape.uses.clear();
        self.declared.shape.edges.reserve(stager.edge_count());
        self.schedule.reserve_edges(stager.edge_count());
        let mut pipeline = Pipeline {
            frame: self,
            state,
            stager,
            stages: vec![0; jobs],
            traits,
            signals,
            waiting: 0,
            frames_started: 0,
            depth,
            scratch: None,
            is_cut_by_hand: false,
            steps_to_review: FIRST_REVIEW,
            reviewed_plans: 0,
        };
        pipeline.apply_stages()?;
        Ok(pipeline)
    }

    /// As [`Self::pipeline`], but with stages that you choose and that never change. Each of `firsts`,
    /// up to three, begins a stage, which takes in every job that follows it. All other jobs run in
    /// the step that starts their frame, so they can be handed input through [`Pipeline::state`].
    ///
    /// ```
    /// # use engine_jobs::{FrameGraph, JobSystem, access};
    /// #[derive(Default)]
    /// struct World { stick: i32, position: i32, shown: Vec<i32> }
    ///
    /// let mut graph = FrameGraph::<World>::new();
    /// graph.job("move").access(access!(World: &stick, &mut position)).run(|_, (s, p)| *p += s);
    /// let render = graph.job("render")
    ///     .access(access!(World: &position, &mut shown))
    ///     .run(|_, (p, shown)| shown.push(*p));
    ///
    /// let mut jobs = JobSystem::new()?;
    /// let mut pipeline = graph.compile()?.pipeline_cut_at(World::default(), &[render])?;
    /// for stick in [1, 2, 3] {
    ///     pipeline.state().stick = stick;
    ///     jobs.step(&mut pipeline)?;
    /// }
    /// assert_eq!(pipeline.state().shown, [1, 3]); // the third frame is still in flight
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn pipeline_cut_at(self, state: S, firsts: &[JobId]) -> Result<Pipeline<'env, S>> {
        if !firsts.iter().all(|&job| self.declared.owns(job)) {
            let text = "a pipeline is cut at a job id from another graph";
            return Err(Error::new(ErrorKind::InvalidGraph, text));
        }
        let mut pipeline = self.pipeline(state, firsts.len() + 1)?;
        let names = &pipeline.frame.declared.names;
        let stages = pipeline.stager.cut_at(firsts.iter().map(|job| job.first..job.last + 1));
        pipeline.stages = stages.map_err(|jobs| {
            let [job, other] = jobs.map(|job| &names[job as usize]);
            let text =
                format!("conflicts with {other:?}, which the cuts put two or more stages later");
            Error::new(ErrorKind::InvalidGraph, text).in_job(Some(job.clone()))
        })?;
        pipeline.is_cut_by_hand = true;
        pipeline.apply_stages()?;
        Ok(pipeline)
    }
}

impl<S> Pipeline<'_, S> {
    /// How many frames have started and not ended.
    pub fn frames_in_flight(&self) -> usize {
        self.waiting.count_ones() as usize
    }

    /// The state as it is. [Drain](crate::JobSystem::drain) first to have every frame ended.
    pub fn into_state(self) -> S {
        self.state
    }

    /// The state between two steps, say to hand in input. What the later stages write is then still
    /// that of older frames, and they will see any change to what they read.
    pub fn state(&mut self) -> &mut S {
        &mut self.state
    }

    /// Makes the frame's graph that of one step. No frame may be in flight.
    fn apply_stages(&mut self) -> Result<()> {
        let declared = &mut self.frame.declared;
        declared.shape.edges.clear();
        for (job, (&stage, &traits)) in (0..).zip(self.stages.iter().zip(&self.traits)) {
            let before = self.stager.before_in_step(&self.stages, job);
            declared.shape.edges.extend(before.map(|before| [before, job]));
            declared.shape.traits[job as usize] = traits.in_stage(stage);
            self.signals.stages[job as usize].store(stage, Relaxed);
        }
        self.frame.schedule.rebuild(declared)
    }

    /// Starts a frame, if `starts_a_frame`, and moves each on by a stage. `cx` is the root job of a
    /// call.
    pub(crate) fn advance(&mut self, cx: &Cx, starts_a_frame: bool) -> Result<()> {
        if starts_a_frame && !self.is_cut_by_hand {
            self.review_stages(cx)?;
        }
        let (worker, oldest) = (&cx.0, self.oldest_in_flight());
        if starts_a_frame {
            worker.tell(|| Event::FlightStarted(self.frames_started));
            self.frames_started += 1;
        }
        let scratch = &worker.pool().memory.frame_scratch;
        scratch.start_step(&mut self.scratch, self.depth, starts_a_frame);
        let occupied = std::mem::take(&mut self.waiting) | u8::from(starts_a_frame);
        self.signals.occupied.store(occupied, Relaxed);
        let result = self.frame.run(cx, &mut self.state, false);
        let last_stage = self.stages.iter().copied().max().unwrap_or(0);
        // After a failure, later stages must not build on jobs that were skipped.
        self.waiting = if result.is_ok() { occupied << 1 & ((2 << last_stage) - 1) } else { 0 };
        scratch.end_step(self.waiting != 0);
        (oldest..self.oldest_in_flight())
            .for_each(|frame| worker.tell(|| Event::FlightEnded(frame)));
        result
    }

    fn oldest_in_flight(&self) -> u64 {
        self.frames_started - self.frames_in_flight() as u64
    }

    fn review_stages(&mut self, cx: &Cx) -> Result<()> {
        self.steps_to_review = self.steps_to_review.saturating_sub(1);
        let schedule = &self.frame.schedule;
        if self.steps_to_review > 0 || self.reviewed_plans == schedule.plans_made() {
            return Ok(());
        }
        (self.steps_to_review, self.reviewed_plans) =
            (FRAMES_BETWEEN_REVIEWS, schedule.plans_made());
        if self.stager.improve(&self.stages, schedule.costs(), cx.workers()) {
            while self.waiting != 0 {
                self.advance(cx, false)?;
            }
            self.stages.copy_from_slice(self.stager.best());
            self.apply_stages()?;
        }
        Ok(())
    }
}
