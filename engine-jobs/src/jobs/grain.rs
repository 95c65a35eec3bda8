//! How finely to split a loop, learned from how long the same loop took before.

use std::cell::Cell;

use crate::base::event::Event;
use crate::base::threading::now;
use crate::worker::Worker;

/// A loop shorter than this, in nanoseconds, is over before another worker could help.
const WORTH_SHARING: f32 = 1500.0;
/// How long a piece of a shared loop should take. Stealing a shorter one loses more to cache misses,
/// in this frame and the next, than it evens out.
const PIECE: f32 = 5000.0;
const MOST_PIECES_PER_WORKER: usize = 128;
/// A short loop is still split, so that others can take over if it turns out long.
const PIECES_OF_A_SHORT_LOOP: usize = 3;
/// Reading the clock costs more than a short loop's whole overhead, so do it rarely.
const CALLS_BETWEEN_TIMINGS: u8 = 31;

#[derive(Clone, Copy)]
struct Memory {
    site: usize,
    nanos_per_item: f32,
    untimed_calls_left: u8,
}

const SITES: usize = 256;

thread_local! {
    static MEMORY: [Cell<Memory>; SITES] = const {
        [const { Cell::new(Memory { site: 0, nanos_per_item: 0.0, untimed_calls_left: 0 }) }; SITES]
    };
}

#[derive(Clone, Copy)]
pub(super) struct Grain {
    /// The most items in one piece.
    pub items: usize,
    pub worth_sharing: bool,
}

impl Grain {
    /// For a loop of which nothing is known.
    pub fn fine(len: usize, workers: usize) -> Self {
        Self { items: len.div_ceil(MOST_PIECES_PER_WORKER * workers), worth_sharing: true }
    }

    /// Calls `run` with a grain for `len` items of the loop at `site`. Observers know this run as `id`.
    #[inline]
    pub fn with_learned<R>(
        worker: &Worker,
        (site, id): (usize, usize),
        len: usize,
        run: impl FnOnce(Self) -> R,
    ) -> R {
        let observed = worker.bracket(|| [Event::LoopStarted { id, items: len }, Event::LoopEnded]);
        // A profiler is to see what each part costs, so even one worker then splits the loop.
        let workers = worker.pool().limits.workers.max(1 + usize::from(observed.is_some()));
        let slot = site.wrapping_mul(0x9E37_79B9) >> 16 & (SITES - 1);
        let known = Some(MEMORY.with(|memory| memory[slot].get())).filter(|m| m.site == site);
        let remember = |memory| MEMORY.with(|memories| memories[slot].set(memory));
        let grain = match known.map(|known| known.nanos_per_item * len as f32) {
            _ if workers == 1 => Self { items: len, worth_sharing: false },
            None => Self::fine(len, workers),
            Some(nanos) if nanos < WORTH_SHARING => {
                Self { items: len.div_ceil(PIECES_OF_A_SHORT_LOOP), worth_sharing: false }
            }
            Some(nanos) => {
                let per_worker = ((nanos / PIECE) as usize).clamp(1, MOST_PIECES_PER_WORKER);
                Self { items: len.div_ceil(per_worker * workers), worth_sharing: true }
            }
        };
        let start = match known {
            _ if workers == 1 => None,
            Some(known) if !grain.worth_sharing && known.untimed_calls_left > 0 => {
                remember(Memory { untimed_calls_left: known.untimed_calls_left - 1, ..known });
                None
            }
            _ => Some(now()),
        };
        let result = run(grain);
        if let Some(start) = start {
            // Splitting too finely costs little and too coarsely a lot, so forget slowly.
            let floor = known.map_or(0.0, |known| known.nanos_per_item * 0.75);
            let nanos_per_item = ((now() - start).as_nanos() as f32 / len as f32).max(floor);
            remember(Memory { site, nanos_per_item, untimed_calls_left: CALLS_BETWEEN_TIMINGS });
        }
        result
    }
}
