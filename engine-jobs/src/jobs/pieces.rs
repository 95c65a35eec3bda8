//! Sharing out the pieces of a loop that has no result.
//!
//! Whoever holds several pieces queues the upper half of them, again and again, and runs the one that is
//! left. All those jobs are children of the loop's caller. So a thief has nothing to join: it does not
//! keep its thread for pieces that were stolen from it in turn, as it would with `join` (W11).
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;

use super::grain::Grain;
use crate::base::slots::Class;
use crate::base::spans::{self, Span};
use crate::context::Cx;
use crate::worker::{Job, JobRef, JoinGroup, Latch, Park, Worker};

/// It is given the span that the loop's children inherit.
type Body<'a> = dyn Fn(&Cx, Range<usize>, Option<&Span>) + Sync + 'a;

#[repr(C)]
struct Loop<'a> {
    /// Its latch counts pieces.
    group: JoinGroup,
    body: &'a Body<'a>,
    span: Option<Span>,
    items: Range<usize>,
    /// How many items each piece has, but for the last.
    grain: Grain,
    home: usize,
}

#[repr(C)]
struct Queued {
    job: Job,
    pieces: Range<usize>,
}

const CLASS: Class = Class::of::<Queued>();

/// Calls `body` on pieces of `items`, of a size that it learns.
#[inline]
pub(super) fn run<F: Fn(&Cx, Range<usize>, Option<&Span>) + Sync>(
    cx: &Cx,
    items: Range<usize>,
    body: F,
) {
    if !items.is_empty() {
        cx.0.attach();
        // Each closure gets its own copy of that function, so its address identifies the loop.
        let site = call::<F> as *const () as usize;
        let id = std::ptr::from_ref(&body).addr();
        Grain::with_learned(&cx.0, (site, id), items.len(), |grain| {
            run_at(cx, items, grain, &body)
        });
    }
}

fn call<F: Fn(&Cx, Range<usize>, Option<&Span>)>(body: &F, cx: &Cx, items: Range<usize>) {
    body(cx, items, None);
}

pub(super) fn run_at(cx: &Cx, items: Range<usize>, mut grain: Grain, body: &Body<'_>) {
    let (worker, span) = (&cx.0, spans::current());
    // Whole vectors and whole cache lines, where there is enough to round.
    if grain.items >= 32 {
        grain.items = grain.items.saturating_add(15) & !15;
    }
    let pieces = items.len().div_ceil(grain.items);
    let this =
        Loop { group: JoinGroup::new(cx.fiber()), body, span, items, grain, home: worker.index() };
    let mut done = 0;
    this.group.catch(worker, || worker.with_room(|| this.run(worker, 0..pieces, &mut done, false)));
    match pieces - done {
        0 => this.group.finish(worker),
        left => worker.join(&this.group, left as isize, None),
    }
}

impl Loop<'_> {
    /// Runs `pieces`, except for those that are stolen meanwhile. Each is added to `done` as it starts.
    #[inline(always)]
    fn run(&self, worker: &Worker, mut pieces: Range<usize>, done: &mut usize, is_misjudged: bool) {
        loop {
            // During a panic nothing is queued, since the caller could not switch to reach it (W5).
            while pieces.len() > 1
                && !std::thread::panicking()
                && let Some(slot) = worker.slots.take(CLASS)
            {
                let upper = pieces.start + pieces.len().div_ceil(2)..pieces.end;
                pieces.end = upper.start;
                // SAFETY: the slot is ours, the body is `Sync`, and `run_at` joins every piece (W3).
                let job = unsafe {
                    slot.cast().write(Queued {
                        job: Job::half(Self::run_queued, std::ptr::from_ref(self).cast()),
                        pieces: upper,
                    });
                    JobRef::new(slot.cast())
                };
                if self.grain.worth_sharing { worker.push(job) } else { worker.push_quietly(job) }
            }
            *done += pieces.len();
            self.run_body(Cx::of(worker), pieces, is_misjudged);
            let Some(next) = worker.take_back_child(&self.group, !self.grain.worth_sharing) else {
                return;
            };
            // SAFETY: all the group's children are ours.
            pieces = unsafe { Self::take(next, worker) };
        }
    }

    #[inline(always)]
    fn run_body(&self, cx: &Cx, pieces: Range<usize>, is_misjudged: bool) {
        let Range { start, end } = self.items;
        let item =
            |piece: usize| start.saturating_add(piece.saturating_mul(self.grain.items)).min(end);
        let items = item(pieces.start)..item(pieces.end);
        cx.0.counts().jobs.bump();
        match is_misjudged {
            true => run_at(
                cx,
                items.clone(),
                Grain::fine(items.len(), cx.0.pool().limits.workers),
                self.body,
            ),
            false => {
                let _part = cx.0.part(std::ptr::from_ref(self.body).addr(), items.clone());
                (self.body)(cx, items, self.span.as_ref());
            }
        }
    }

    /// # Safety
    /// `job` is a `Queued` that the caller has taken from a queue.
    #[inline]
    unsafe fn take(job: NonNull<Job>, worker: &Worker) -> Range<usize> {
        // SAFETY: the caller's promise.
        unsafe {
            let pieces = job.cast::<Queued>().as_ref().pieces.clone();
            worker.slots.give(CLASS, job.cast());
            pieces
        }
    }

    unsafe fn run_queued(job: NonNull<Job>, worker: &Worker) -> Option<Park> {
        // SAFETY: the group is the start of its loop, which lives until every piece is counted (W3). As
        // any child does, this one gives up one count after it has returned.
        unsafe {
            let this = &*job.as_ref().group().cast::<Self>();
            let (pieces, mut done) = (Self::take(job, worker), 0);
            // A short loop moves only when it has turned out not to be short.
            let is_misjudged = !this.grain.worth_sharing && worker.index() != this.home;
            let run = || this.run(worker, pieces, &mut done, is_misjudged);
            this.group.catch(worker, || spans::inside(this.span.as_ref(), run));
            if done > 1 {
                Latch::count_down(&this.group.latch, done - 1);
            }
        }
        None
    }
}
