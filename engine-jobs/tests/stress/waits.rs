//! Things that a job or a future does by itself. Each ends without another job having to start.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use engine_jobs::{Cx, FiberCounter, ThisThread};
use futures_lite::future::yield_now;

use crate::setting::Budget;
use crate::turn::{OnDrop, Outcome, PERMITS, Turn};

pub fn any(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    match turn.dice.u8(..100) {
        0..20 if !turn.rules.locked => with_mutex(cx, turn),
        20..35 if !turn.rules.locked => with_permit(cx, turn),
        35..50 if !turn.rules.locked => past_turnstile(cx, turn),
        50..60 => {
            let future = drift(turn.child());
            turn.waited(cx.block_on(future))?
        }
        60..68 => use_scratch(cx, turn),
        68..71 => {
            let (duration, start) = (turn.briefly(), Instant::now());
            turn.waited(cx.sleep(duration))?;
            assert!(start.elapsed() >= duration, "a sleep ended early");
            Ok(())
        }
        71..74 => {
            let never = &turn.shared.never;
            assert!(turn.timed(|timeout| never.wait_timeout(cx, timeout))?.is_none());
            Ok(())
        }
        74 | 75 => {
            let fence = outside_fence(turn);
            turn.waited(fence.wait(cx))?;
            assert_eq!(fence.count(), 0);
            Ok(())
        }
        77 => {
            let fence = outside_fence(turn);
            let sealed = |cx: &Cx| cx.yield_now().and_then(|()| fence.wait(cx));
            turn.waited(if turn.rules.depth.is_multiple_of(2) {
                fence.wait(&ThisThread)
            } else {
                Cx::with_current(sealed).unwrap()
            })
        }
        #[cfg(feature = "io")]
        76 if turn.dice.u8(..4) == 0 => {
            let mut written = 0;
            cx.blocking(|| written = 7);
            assert_eq!(written, 7);
            Ok(())
        }
        _ => turn.waited(cx.yield_now()),
    }
}

/// A counter that a plain thread is about to bring to zero.
fn outside_fence(turn: &Turn<'_>) -> Arc<FiberCounter> {
    let fence = Arc::new(FiberCounter::new());
    let ticket = fence.owned_ticket();
    turn.shared.outside.send(Box::new(|| drop(ticket))).unwrap();
    fence
}

/// Counts the caller in until the result is dropped.
#[track_caller]
fn admit(inside: &AtomicU32, most: usize) -> impl Drop {
    assert!((inside.fetch_add(1, Relaxed) as usize) < most, "too many were let through");
    OnDrop(|| _ = inside.fetch_sub(1, Relaxed))
}

fn while_holding(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let mut inner = turn.child();
    inner.rules.locked = true;
    if turn.dice.bool() { inner.act(cx) } else { turn.waited(cx.yield_now()) }
}

fn with_mutex(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let shared = turn.shared;
    let guard = match turn.dice.u8(..4) {
        0 => shared.mutex.try_lock(cx),
        1 => turn.timed(|timeout| shared.mutex.lock_timeout(cx, timeout))?,
        _ => Some(turn.waited(shared.mutex.lock(cx))?),
    };
    let Some(mut count) = guard else { return Ok(()) };
    let before = std::hint::black_box(*count);
    while_holding(cx, turn)?;
    *count = before + 1;
    assert_eq!(shared.times_locked.fetch_add(1, Relaxed), before, "a mutex had two holders");
    Ok(())
}

fn with_permit(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let shared = turn.shared;
    let permit = match turn.dice.u8(..4) {
        0 => shared.permits.try_acquire(),
        1 => turn.timed(|timeout| shared.permits.acquire_timeout(cx, timeout))?,
        _ => Some(turn.waited(shared.permits.acquire(cx))?),
    };
    let Some(_permit) = permit else { return Ok(()) };
    let _inside = admit(&shared.with_permit, PERMITS);
    while_holding(cx, turn)
}

fn past_turnstile(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let shared = turn.shared;
    let passed = match turn.dice.u8(..4) {
        0 => shared.turnstile.try_wait(),
        1 => turn.timed(|timeout| shared.turnstile.wait_timeout(cx, timeout))?.is_some(),
        _ => turn.waited(shared.turnstile.wait(cx)).map(|()| true)?,
    };
    if !passed {
        return Ok(());
    }
    let _pass_on = OnDrop(|| shared.turnstile.set());
    let _inside = admit(&shared.past_turnstile, 1);
    while_holding(cx, turn)
}

fn use_scratch(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let (mark, len) = (turn.dice.u64(..), turn.dice.usize(..100));
    let slice = cx.frame_slice(std::iter::repeat_n(mark, len));
    assert_eq!(slice.is_err(), cx.worker() >= turn.shared.workers || turn.rules.is_guest);
    cx.scratch(|arena| {
        let marks = arena.alloc_slice_fill_copy(len, mark);
        turn.waited(cx.yield_now())?;
        assert!(marks.iter().all(|&kept| kept == mark), "a job's scratch was overwritten");
        assert!(
            slice.iter().all(|slice| slice.get(cx) == Some(marks)),
            "a frame's scratch was lost"
        );
        Ok(())
    })
}

/// The same for a future, which may be dropped at any `await`.
pub async fn drift(mut turn: Turn<'_>) -> Outcome {
    let shared = turn.shared;
    // A future that holds a lock needs a fiber to be polled on, and the lock's waiters may have all.
    let may_lock = !turn.rules.locked && shared.budget != Budget::FewFibers;
    for _ in 0..turn.dice.u8(..3) {
        match turn.dice.u8(..40) {
            0..8 if may_lock => {
                let _permit = shared.permits.acquire_async().await;
                let _inside = admit(&shared.with_permit, PERMITS);
                yield_now().await;
            }
            8..16 if may_lock => {
                shared.turnstile.wait_async().await;
                let _pass_on = OnDrop(|| shared.turnstile.set());
                let _inside = admit(&shared.past_turnstile, 1);
                yield_now().await;
            }
            16 => {
                let fence = outside_fence(&turn);
                fence.wait_async().await;
                assert_eq!(fence.count(), 0);
            }
            17..21 => turn.maybe_fail()?,
            _ => yield_now().await,
        }
    }
    Ok(())
}
