//! Jobs that outlive frames.

use std::sync::Arc;

use engine_jobs::{BackgroundJob, Cx, ErrorKind, Handle, Priority};
use fastrand::Rng;

use crate::setting::Budget;
use crate::turn::{Fate, Outcome, Rules, Shared, Turn};
use crate::waits::drift;

pub struct Errand {
    pub job: BackgroundJob<Outcome>,
    fate: Arc<Fate>,
    rough: bool,
    /// It ends only by being cancelled.
    pub endless: bool,
}

impl Errand {
    pub fn start(handle: &Handle, mut turn: Turn<'_>, endless: bool) -> Self {
        let priority = [Priority::Low, Priority::Normal, Priority::High][turn.dice.usize(..3)];
        let mut builder = handle.background("errand").priority(priority);
        let is_for_main_thread = turn.dice.u8(..5) == 0;
        if is_for_main_thread {
            builder = builder.main_thread();
        }
        let rules = Rules {
            cancellable: true,
            background: true,
            is_guest: false,
            local: None,
            ..turn.rules
        };
        let (shared, dice, fate) = (turn.shared.clone(), turn.dice.fork(), Arc::<Fate>::default());
        let claim = Fate::issue(fate.clone());
        let job = if turn.dice.bool() || endless && (is_for_main_thread || shared.may_lack_fibers())
        {
            builder.spawn_future(claim.run_async(async move {
                drift(Turn { shared: &shared, rules, dice }).await?;
                if endless {
                    shared.never.wait_async().await;
                }
                Ok(())
            }))
        } else {
            builder.spawn(move |cx| {
                claim.run(|| {
                    let mut turn = Turn { shared: &shared, rules, dice };
                    for _ in 0..if endless { 20 } else { 1 } {
                        turn.child().act(cx)?;
                    }
                    if endless { turn.waited(shared.never.wait(cx)) } else { Ok(()) }
                })
            })
        };
        Self { job, fate, rough: rules.rough, endless }
    }

    /// Checks the result of a job that has ended.
    #[track_caller]
    pub fn check(&self, result: engine_jobs::Result<Outcome>, may_be_cancelled: bool) {
        self.fate.check_ended(!may_be_cancelled);
        assert_eq!(matches!(result, Ok(Ok(()))), self.fate.has_succeeded(), "{result:?}");
        match result.as_ref().map_err(|error| error.kind()) {
            Ok(Ok(())) => assert!(!self.endless),
            Ok(Err(_)) => assert!(self.rough || may_be_cancelled, "{result:?}"),
            Err(ErrorKind::Panicked) => assert!(self.rough && self.fate.has_started()),
            Err(kind) => {
                let is_given_up = matches!(kind, ErrorKind::Cancelled | ErrorKind::OverBudget);
                assert!(is_given_up && (may_be_cancelled || self.rough), "{result:?}");
            }
        }
    }
}

pub fn start_and_wait(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let errand = Errand::start(&cx.handle(), turn.child(), false);
    let result = match turn.dice.bool() {
        true => errand.job.wait(cx),
        false => cx.block_on(errand.job.wait_async()).flatten(),
    };
    match result {
        // This may be the wait's error or the job's, so the job may still be running.
        Err(error) if error.kind() != ErrorKind::Panicked => {
            errand.job.cancel();
            return Err(turn.excuse(error));
        }
        // A shutdown cancels it, but can only come while a background job waits.
        result => errand.check(result, turn.rules.background || turn.shared.may_lack_fibers()),
    }
    Ok(())
}

/// The jobs that the game loop has started, each with whether it has been cancelled.
#[derive(Default)]
pub struct Errands(Vec<(Errand, bool)>);

impl Errands {
    /// Starts or cancels a job, and checks those that have ended.
    pub fn stir(&mut self, handle: &Handle, shared: &Arc<Shared>, mut dice: Rng) {
        if self.0.len() < 4 && shared.budget != Budget::Starved {
            let rules = Rules { rough: dice.u8(..4) == 0, ..Rules::default() };
            let endless = dice.u8(..3) == 0;
            let turn = Turn { shared, rules, dice: dice.fork() };
            self.0.push((Errand::start(handle, turn, endless), false));
        }
        if let Some((errand, cancelled)) = self.0.get_mut(dice.usize(..8)) {
            errand.job.cancel();
            *cancelled = true;
        }
        self.0.retain(|(errand, cancelled)| {
            let check = |result| errand.check(result, *cancelled || shared.may_lack_fibers());
            errand.job.try_take().map(check).is_none()
        });
    }

    pub fn check_after_shutdown(self) {
        for (errand, _) in self.0 {
            errand.check(errand.job.try_take().expect("a job outlived its system"), true);
        }
    }
}
