//! The executor: it compiles a schedule's steps into frames, and runs those.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bevy_ecs::error::ErrorHandler;
use bevy_ecs::schedule::{
    FixedBitSet, InternedScheduleLabel, MainThreadExecutor, SystemExecutor, SystemSchedule,
    SystemWithAccess, default_executor,
};
use bevy_ecs::system::System;
use bevy_ecs::world::World;
use engine_jobs::{AnyWorker, Cx, ErrorKind, Frame, FrameGraph, JobId, access};

use crate::pass::Findings;
use crate::run::{Flags, Run};
use crate::steps::{self, Action, Step};
use crate::workers::{Workers, with_running_job};

type AdoptNew = Box<dyn Fn(&mut World) + Send + Sync>;

pub(crate) struct Executor {
    workers: Workers,
    label: InternedScheduleLabel,
    findings: Arc<Mutex<Findings>>,
    /// Takes over the world's schedules that are new.
    adopt_new: AdoptNew,
    applies_final_deferred: bool,
    form: Option<Form>,
}

enum Form {
    Ours(Box<Compiled>),
    Bevys(Box<dyn SystemExecutor>),
}

struct Compiled {
    steps: Arc<[Step]>,
    flags: Arc<Flags>,
    /// For a thread that is one of the workers, and for any other. Each is made when first needed.
    whole: Option<Frame<'static, Run>>,
    /// Each is a stretch of steps for the workers, or else one local step.
    parts: Option<Vec<Option<Frame<'static, Run, AnyWorker>>>>,
}

// SAFETY: the frames' closures hold only steps, which are `Send`.
unsafe impl Send for Compiled {}
// SAFETY: nothing uses it through a shared reference.
unsafe impl Sync for Compiled {}

fn declare(steps: &Arc<[Step]>, range: Range<usize>) -> FrameGraph<'static, Run> {
    let (mut graph, mut ids) = (FrameGraph::new(), Vec::<JobId>::new());
    for index in range.clone() {
        let (step, steps) = (&steps[index], steps.clone());
        let after =
            step.after.iter().filter_map(|before| Some(ids[before.checked_sub(range.start)?]));
        let job = graph.job(step.name.clone()).after_all(after).access(access!(Run: &self));
        // SAFETY: the edges cover every conflict, and earlier steps outside the range have ended. A job for
        // the main thread runs on the one that runs the frame.
        let run = move |_: &Cx, run: &Run| unsafe { run.step(&steps[index]) };
        ids.push(if step.is_local { job.main_thread().run(run) } else { job.run(run) });
    }
    graph
}

impl Compiled {
    fn whole(&mut self) -> &mut Frame<'static, Run> {
        let compile = || declare(&self.steps, 0..self.steps.len()).compile();
        self.whole.get_or_insert_with(|| compile().expect("its edges all lead forwards"))
    }

    fn run(&mut self, workers: &Workers, run: &mut Run) -> engine_jobs::Result<()> {
        if self.steps.is_empty() {
            return Ok(());
        }
        with_running_job(|cx| cx.run(self.whole(), run)).unwrap_or_else(|| match workers.system() {
            Some(system) => system.borrow_mut().run(self.whole(), run),
            None => self.run_as_guest(workers, run),
        })
    }

    fn run_as_guest(&mut self, workers: &Workers, run: &mut Run) -> engine_jobs::Result<()> {
        let (steps, mut start) = (&self.steps, 0);
        let part = |stretch: &[Step]| {
            let range = start..start + stretch.len();
            start = range.end;
            (!stretch[0].is_local)
                .then(|| declare(steps, range).compile_send().expect("no step is local"))
        };
        let stretches = steps.chunk_by(|a, b| !a.is_local && !b.is_local);
        let parts = self.parts.get_or_insert_with(|| stretches.clone().map(part).collect());
        for (part, stretch) in parts.iter_mut().zip(stretches) {
            match part
                .as_mut()
                .map(|frame| workers.handle().enter(|cx| cx.run(frame, run)))
                .transpose()
            {
                Ok(Some(result)) => result?,
                Err(error) if error.kind() != ErrorKind::Cancelled => return Err(error),
                // A schedule can outlive its app, and so its workers.
                // SAFETY: the steps run one by one, on the thread that runs the schedule.
                _ => stretch.iter().for_each(|step| unsafe { run.step(step) }),
            }
        }
        Ok(())
    }
}

impl Executor {
    pub fn new(
        workers: Workers,
        label: InternedScheduleLabel,
        findings: Arc<Mutex<Findings>>,
        adopt_new: AdoptNew,
    ) -> Self {
        Self { workers, label, findings, adopt_new, applies_final_deferred: true, form: None }
    }

    fn compile(
        &self,
        systems: &[SystemWithAccess],
        world: &World,
    ) -> Result<Compiled, &'static str> {
        let steps =
            steps::of(systems, &self.findings.lock().unwrap_or_else(PoisonError::into_inner))?;
        let is_non_send =
            |step: &Step| step.action == Action::Shared && !systems[step.system].is_send();
        let is_away = with_running_job(|_| ()).is_none() && self.workers.system().is_none();
        if is_away
            && world.contains_resource::<MainThreadExecutor>()
            && steps.iter().any(is_non_send)
        {
            return Err("it runs on a second thread, and has non-send systems for the main one");
        }
        Ok(Compiled {
            flags: Flags::new(&steps, systems.len()),
            steps: steps.into(),
            whole: None,
            parts: None,
        })
    }
}

impl SystemExecutor for Executor {
    fn init(&mut self, _: &SystemSchedule) {
        self.form = None;
    }

    fn run(
        &mut self,
        schedule: &mut SystemSchedule,
        world: &mut World,
        skipped: Option<&FixedBitSet>,
        handler: ErrorHandler,
    ) {
        if with_running_job(|_| ()).is_none() {
            (self.adopt_new)(world);
        }
        // SAFETY: the systems are run, but never added, removed or reordered.
        let systems = unsafe { schedule.systems_mut() };
        let compiled = self.form.is_none().then(|| self.compile(systems, world));
        let form = self.form.get_or_insert_with(|| match compiled.expect("there was no form") {
            Ok(compiled) => Form::Ours(Box::new(compiled)),
            Err(reason) => {
                log::warn!("the schedule {:?} stays on Bevy's executor: {reason}", self.label);
                let mut executor = default_executor();
                executor.init(schedule);
                Form::Bevys(executor)
            }
        });
        let compiled = match form {
            Form::Ours(compiled) => compiled,
            Form::Bevys(executor) => {
                executor.set_apply_final_deferred(self.applies_final_deferred);
                return executor.run(schedule, world, skipped, handler);
            }
        };
        // SAFETY: as above.
        let (systems, flags) = (unsafe { schedule.systems_mut() }, compiled.flags.clone());
        Run::with((systems, world), (skipped, &flags), handler, |run| {
            if let Err(error) = compiled.run(&self.workers, run) {
                panic!("the schedule {:?} could not run: {error}", self.label);
            }
            if self.applies_final_deferred {
                // SAFETY: every step has ended.
                unsafe { run.apply_deferred() };
            }
        });
    }

    fn set_apply_final_deferred(&mut self, applies: bool) {
        self.applies_final_deferred = applies;
    }
}
