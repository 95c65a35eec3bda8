//! What only one chain of calls on a thread may hold, held across forks whose children never wait.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use engine_jobs::{Cx, Scope};
use fastrand::Rng;

use crate::turn::{Turn, burn};

pub fn any(cx: &Cx, turn: &mut Turn<'_>) {
    thread_local!(static BUFFER: RefCell<u64> = const { RefCell::new(0) });
    let (shared, seed, pause) = (turn.shared, turn.dice.u64(..), turn.briefly());
    let work = || {
        let open = AtomicUsize::new(0);
        fork(cx, seed, 0, &open, pause);
        assert_eq!(open.into_inner(), 0, "a fork returned before its children had ended");
    };
    match turn.dice.u8(..3) {
        0 => {
            let mut count = shared.thread_lock.lock().unwrap();
            let before = *count;
            work();
            *count = before + 1;
        }
        1 => _ = shared.lazy_cells[turn.dice.usize(..shared.lazy_cells.len())].get_or_init(work),
        _ => BUFFER.with_borrow_mut(|buffer| {
            *buffer = seed;
            work();
            assert_eq!(*buffer, seed);
        }),
    }
}

/// `open` counts the children that have been promised and have not ended.
fn fork(cx: &Cx, seed: u64, depth: u8, open: &AtomicUsize, pause: Duration) {
    let mut dice = Rng::with_seed(seed);
    let (seed, way) = (dice.u64(..), dice.u8(..6));
    if depth == 3 || way == 5 {
        return burn(pause);
    }
    let count = if way == 0 { 2 } else { dice.usize(1..5) };
    open.fetch_add(count, Relaxed);
    let child = |cx: &Cx, index: usize| {
        fork(cx, seed ^ index as u64, depth + 1, open, pause);
        open.fetch_sub(1, Relaxed);
    };
    match way {
        0 => _ = cx.join(|cx| child(cx, 0), |cx| child(cx, 1)),
        1 => cx.for_each(0..count, child),
        2 => cx.scope(|s| (0..count).for_each(|index| s.spawn(move |cx| child(cx, index)))),
        3 => cx.scope(|s| relay(s, count, &child)),
        _ => Cx::with_current(|cx| cx.for_each(0..count, child)).unwrap(),
    }
}

/// Each child spawns the next into the same scope.
fn relay<'scope>(
    s: &'scope Scope<'scope, '_>,
    left: usize,
    child: &'scope (impl Fn(&Cx, usize) + Sync),
) {
    if left > 0 {
        s.spawn(move |cx| (relay(s, left - 1, child), child(cx, left)).1);
    }
}
