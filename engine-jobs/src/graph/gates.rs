//! Jobs that are futures, while they are pending.
//!
//! Such a job is like a suspended one without the stack: it stays claimed, its batch stays where it
//! was, and its waker opens a gate, which posts a ticket that polls it again.
#![allow(unsafe_code)]

use std::panic::{self, AssertUnwindSafe, Location};

use super::closures::{CallSite, Exit};
use super::run::{Run, Stop, WorkerRun};
use crate::base::atomic::{AtomicU8, Relaxed};
use crate::base::error::{Error, discard};
use crate::base::event::{Event, Ready};
use crate::base::name::JobName;
use crate::base::threading::Mutex;
use crate::context::Cx;
use crate::worker::{Awaited, Fiber, Gate, Named, Placement, Rule, WaitQueue};

const OPEN: u8 = 0;
/// Closed on a batch that was following the plan, or on a job that was claimed by itself.
const HOLDS_A_BATCH: u8 = 1;
const HOLDS_A_JOB: u8 = 2;
const FORCED: u8 = 4;

/// Changes only under the lock of [`Gatekeeper::refusal`].
#[derive(Default)]
pub(super) struct GateSlot {
    gate: Gate,
    state: AtomicU8,
}

pub(super) struct Gatekeeper {
    /// Set when the frame gives up on its gates, with the error for the first of them.
    refusal: Mutex<Option<Option<Error>>>,
    sinks_left: WaitQueue,
}

impl Gatekeeper {
    pub fn new(sinks: usize) -> Self {
        Self { refusal: Mutex::new(None), sinks_left: WaitQueue::new(sinks) }
    }

    pub fn note_sink(&self) {
        self.sinks_left.signal(Rule::Zero, |sinks| sinks.checked_sub(1));
    }
}

struct FirstClosedGate<'a>(&'a Run<'a>);

impl Named for FirstClosedGate<'_> {
    fn name(&self) -> JobName {
        let gates = self.0.progress.gates.iter().zip(&self.0.shape.gates);
        let mut closed = gates.filter(|(slot, _)| slot.state.load(Relaxed) != OPEN);
        closed.next().map_or("frame".into(), |(_, &job)| self.0.names[job as usize].clone())
    }
}

impl Run<'_> {
    /// Waits for the frame on its gates' behalf, so that a cancellation, a deadline, a failure and
    /// the stall report all reach them as they reach any wait.
    pub fn keep_gates(&self, fiber: &Fiber) {
        let keeper = &self.gatekeeper;
        let wait = || {
            fiber.wait_on(&keeper.sinks_left, Rule::Zero, Awaited::Gate, None, Location::caller())
        };
        let Err(error) = self.as_job(fiber, &FirstClosedGate(self), wait) else { return };
        let mut refusal = keeper.refusal.lock();
        *refusal = Some(Some(error));
        for slot in &self.progress.gates {
            // SAFETY: it was closed, and its ticket cannot be served without the lock.
            if slot.state.load(Relaxed) != OPEN && unsafe { slot.gate.force() } {
                slot.state.fetch_or(FORCED, Relaxed);
            }
        }
    }

    /// Has the job at `position` polled again when `bell` rings; `in_batch` if its batch is to go on
    /// after it.
    pub fn close_gate(
        &self,
        visit: &mut WorkerRun<'_>,
        position: usize,
        bell: &'static WaitQueue,
        in_batch: bool,
    ) {
        let job = self.plan.order[position];
        let index = self.shape.gates.binary_search(&job).expect("only a future is pending");
        let (slot, worker) = (&self.progress.gates[index], visit.fiber.worker());
        let placement = match in_batch {
            true => self.plan.batches[self.plan.batch_of[job as usize] as usize].placement,
            false => Placement {
                worker: worker.index() as u16,
                tied: self.homes[job as usize].is_some(),
            },
        };
        if bell.value() > 0 {
            // It has woken itself, to let others go first, but a gate's ticket outranks them all.
            let _ = self.as_job(visit.fiber, self.name_at(position), || {
                visit.fiber.yield_now(Location::caller())
            });
        }
        let refusal = self.gatekeeper.refusal.lock();
        let holds = if in_batch { HOLDS_A_BATCH } else { HOLDS_A_JOB };
        slot.state.store(holds | if refusal.is_some() { FORCED } else { 0 }, Relaxed);
        // SAFETY: a job is pending once at a time, and the frame waits for it.
        if refusal.is_some() || !unsafe { slot.gate.close(worker, bell, placement, (index, job)) } {
            worker.tell(|| Event::Ready { what: Ready::Node(job), by: None });
            worker.pool().post(placement, index);
        }
    }

    /// Drops the future, if the job at `position` is one, while its fields are still its own (G3).
    ///
    /// # Safety
    /// The job is the caller's to run, here and now (G1).
    pub unsafe fn abandon(&self, fiber: &Fiber, position: usize) {
        let job = self.plan.order[position];
        if self.shape.gates.binary_search(&job).is_ok() {
            let mut site =
                CallSite { cx: Cx::of(fiber), state: self.state, exit: Some(Exit::Abandon) };
            // SAFETY: the caller's promise.
            let call = || unsafe { self.calls[job as usize].run(&mut site) };
            self.as_job(fiber, self.name_at(position), || {
                discard(panic::catch_unwind(AssertUnwindSafe(call)))
            });
        }
    }

    pub fn pass_gate(&self, visit: &mut WorkerRun<'_>, index: usize) {
        let (state, failure) = {
            let mut refusal = self.gatekeeper.refusal.lock();
            let state = self.progress.gates[index].state.swap(OPEN, Relaxed);
            let error = || refusal.as_mut().and_then(Option::take).unwrap_or_else(Error::cancelled);
            (state & !FORCED, (state & FORCED != 0).then(error))
        };
        let job = self.shape.gates[index] as usize;
        let (batch, position) =
            (self.plan.batch_of[job] as usize, self.plan.position_of[job] as usize);
        match (state, failure) {
            // SAFETY: it is still claimed, and the ticket came to a thread that it may run on.
            (HOLDS_A_JOB, None) => unsafe { self.run_claimed(visit, position) },
            (HOLDS_A_JOB, failure) => self.report(visit, position, failure),
            (_, None) => self.run_batch(visit, batch, position),
            (_, Some(error)) => {
                self.leave_plan(
                    visit,
                    batch,
                    Stop { position, exit: Some(Exit::Failed(Box::new(error))) },
                );
            }
        }
    }
}
