//! Sharing out the pieces of a loop that has no result.
//!
//! Whoever holds several pieces queues the upper half of them, again and again, and runs the one that is
//! left. All those jobs are children of the loop's caller. So a thief has nothing to join: it does not
//! keep its thread for pieces that were stolen from it in turn, as it would with `join` (W11).
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;

use super::grain::Grain;
use super::split::{Blocks, Split};
use crate::base::slots::Class;
use crate::base::spans::{self, Span};
use crate::context::Cx;
use crate::worker::{Job, JobRef, JoinGroup, Latch, Park, Worker};

/// It runs at least one of the blocks, and is given the span that the loop's children inherit.
type Body<'a> = dyn Fn(&Cx, &Blocks<'_>, Option<&Span>) + Sync + 'a;

#[repr(C)]
struct Loop<'a> {
    /// Its latch counts pieces.
    group: JoinGroup,
    body: &'a Body<'a>,
    span: Option<Span>,
    items: Range<usize>,
    /// How many items each piece has, but for the last.
    grain: usize,
    splits: bool,
}

#[repr(C)]
struct Queued {
    job: Job,
    pieces: Range<usize>,
}

const CLASS: Class = Class::of::<Queued>();

/// A piece of so many items is light work for each, so a few that turn out long could dwarf the rest. One of
/// more is vectorised, and blocks would slow it by several percent.
const WORTH_SPLITTING: Range<usize> = 32..4096;

/// Calls `body` on pieces of `items`, of a size that it learns. If it `is_by_item`, more blocks cost it little.
#[inline]
pub(super) fn run<F: Fn(&Cx, &Blocks<'_>, Option<&Span>) + Sync>(
    cx: &Cx,
    items: Range<usize>,
    is_by_item: bool,
    body: F,
) {
    if !items.is_empty() {
        cx.0.attach();
        // Each closure gets its own copy of that function, so its address identifies the loop.
        let site = call::<F> as *const () as usize;
        let id = std::ptr::from_ref(&body).addr();
        Grain::with_learned(&cx.0, (site, id), items.len(), |grain| {
            match grain.worth_sharing || grain.items == items.len() {
                true => {
                    let splits = is_by_item && grain.worth_sharing && !cx.fiber().is_observed.get();
                    run_at(cx, items, (grain.items, splits), &body)
                }
                false => run_splittable(cx, items, grain.items, &body),
            }
        });
    }
}

fn call<F: Fn(&Cx, &Blocks<'_>, Option<&Span>)>(body: &F, cx: &Cx, items: Range<usize>) {
    body(cx, &Blocks::one(items), None);
}

#[inline]
fn run_piece(cx: &Cx, items: Range<usize>, body: &Body<'_>, span: Option<&Span>) {
    cx.0.counts().jobs.bump();
    let _part = cx.0.part(std::ptr::from_ref(body).addr(), items.clone());
    body(cx, &Blocks::one(items), span);
}

/// Runs `items` here, unless they turn out long. Observers are told of each block, so for them one is a whole
/// piece of `grain` items.
fn run_splittable(cx: &Cx, items: Range<usize>, grain: usize, body: &Body<'_>) {
    let (split, span, home) = (Split::new(&items), spans::current(), cx.worker());
    if std::thread::panicking() {
        // W5.
        return run_piece(cx, items, body, span.as_ref());
    }
    let first = |cx: &Cx| {
        let is_observed = cx.fiber().is_observed.get();
        let blocks = Blocks::up_to(&split, items, if is_observed { grain } else { 1 });
        if is_observed {
            blocks.for_each(|block| run_piece(cx, block, body, span.as_ref()));
        }
        while !blocks.is_empty() {
            body(cx, &blocks, span.as_ref());
        }
        cx.0.counts().jobs.bump();
    };
    cx.fork(false, false, first, |cx| {
        let rest = split.take_rest(|| cx.worker() != home);
        if !rest.is_empty() {
            let fine = Grain::fine(rest.len(), cx.0.pool().limits.workers);
            spans::inside(span.as_ref(), || run_at(cx, rest, (fine.items, false), body));
        }
    });
}

/// Calls `body` on pieces of about `grain` items. If it `splits`, even a running one can be shared.
pub(super) fn run_at(
    cx: &Cx,
    items: Range<usize>,
    (grain, splits): (usize, bool),
    body: &Body<'_>,
) {
    let (worker, span) = (&cx.0, spans::current());
    // Whole vectors and whole cache lines, where there is enough to round.
    let grain = if grain >= 32 { grain.saturating_add(15) & !15 } else { grain };
    let pieces = items.len().div_ceil(grain);
    let this = Loop { group: JoinGroup::new(cx.fiber()), body, span, items, grain, splits };
    let mut done = 0;
    this.group.catch(worker, || worker.with_room(|| this.run(worker, 0..pieces, &mut done)));
    match pieces - done {
        0 => this.group.finish(worker),
        left => worker.join(&this.group, left as isize, None),
    }
}

impl Loop<'_> {
    /// Runs `pieces`, except for those that are stolen meanwhile. Each is added to `done` as it starts.
    #[inline(always)]
    fn run(&self, worker: &Worker, mut pieces: Range<usize>, done: &mut usize) {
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
                worker.push(job);
            }
            *done += pieces.len();
            let (cx, items) = (Cx::of(worker), self.items_of(pieces));
            match self.splits && WORTH_SPLITTING.contains(&items.len()) {
                true => run_splittable(cx, items, self.grain, self.body),
                false => run_piece(cx, items, self.body, self.span.as_ref()),
            }
            let Some(next) = worker.take_back_child(&self.group) else { return };
            // SAFETY: all the group's children are ours.
            pieces = unsafe { Self::take(next, worker) };
        }
    }

    #[inline(always)]
    fn items_of(&self, pieces: Range<usize>) -> Range<usize> {
        let Range { start, end } = self.items;
        let item = |piece: usize| start.saturating_add(piece.saturating_mul(self.grain)).min(end);
        item(pieces.start)..item(pieces.end)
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
            let run = || this.run(worker, pieces, &mut done);
            this.group.catch(worker, || spans::inside(this.span.as_ref(), run));
            if done > 1 {
                Latch::count_down(&this.group.latch, done - 1);
            }
        }
        None
    }
}
