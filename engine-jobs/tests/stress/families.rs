//! Things that a job does with children, who go on to do random things of their own.

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use engine_jobs::{CancelToken, Cx, ErrorKind, FiberCounter, FiberEvent, Group};

use crate::composed;
use crate::setting::Budget;
use crate::turn::{Claim, Fate, OnDrop, Outcome, Planned, Turn};
use crate::waits::drift;

const MOST_CHILDREN: usize = 4;
/// More than a starved system has fibers, its workers' spares included.
const CROWD: usize = 300;

pub fn any(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    if turn.shared.crowd_is_due.swap(false, Relaxed) {
        return meet(cx, turn, CROWD);
    }
    match turn.dice.u8(..23) {
        20 | 21 => composed::frame(cx, turn),
        22 => composed::algorithms(cx, turn),
        0..4 => scope(cx, turn),
        4 => meet(cx, turn, MOST_CHILDREN),
        5..8 => join(cx, turn),
        8..11 => a_loop(cx, turn),
        11..14 => group(cx, turn),
        14 => hand_over(cx, turn),
        15 => cancel_by_token(cx, turn),
        16 => {
            let (deadline, inner) = (Instant::now() + turn.briefly(), turn.child().cancellable());
            let _ = cx.with_deadline(deadline, |cx| inner.act(cx));
            Ok(())
        }
        17 => {
            let (mut inner, value) = (turn.child(), turn.dice.u64(..));
            inner.rules.local = Some(value);
            cx.with_local(&value, |cx| join(cx, &mut inner))
        }
        18 => {
            let inner = turn.child();
            turn.waited(cx.with_large_stack(|cx| inner.act(cx)))?
        }
        _ => catch_unwind(AssertUnwindSafe(|| scope(cx, turn))).unwrap_or_else(|payload| {
            match payload.downcast::<engine_jobs::Error>() {
                Ok(error) => _ = turn.excuse(*error),
                Err(payload) => assert!(payload.is::<Planned>() && turn.rules.rough),
            }
            Ok(())
        }),
    }
}

/// Checks as it is dropped, so also when a panic passes, that every child has ended.
struct Children {
    fates: [Fate; MOST_CHILDREN],
    must_start: bool,
}

impl Children {
    fn new(must_start: bool) -> Self {
        Self { fates: Default::default(), must_start }
    }

    fn claim(&self, index: usize) -> Claim<&Fate> {
        Fate::issue(&self.fates[index])
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.fates.iter().for_each(|fate| fate.check_ended(self.must_start));
    }
}

fn scope(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let undisturbed =
        !(turn.rules.cancellable || turn.rules.rough || turn.shared.may_lack_fibers());
    let (closures, optional) = (Children::new(true), Children::new(undisturbed));
    let (counter, mut counted) = (FiberCounter::new(), Vec::new());
    let futures_ended = AtomicU32::new(0);
    let outcome = cx.scope(|s| {
        for index in 0..turn.dice.usize(..=MOST_CHILDREN) {
            let (child, kind) = (turn.child(), turn.dice.u8(..7));
            if kind == 0 {
                let future = optional.claim(index).run_async(drift(child));
                s.spawn_future(async { _ = (future.await, futures_ended.fetch_add(1, Relaxed)) });
                continue;
            }
            // A task is dropped if there is no room for its result.
            let is_task = kind == 1 && turn.shared.budget != Budget::FewSlots;
            let claim = closures.claim(index);
            let job = move |cx: &Cx| _ = claim.run(|| child.act(cx));
            match kind {
                _ if is_task => {
                    let task = s.spawn_task(move |cx| (job(cx), Box::new(index)).1).unwrap();
                    if turn.dice.bool() {
                        let value = task.join();
                        assert!(value.as_ref().map_or(!undisturbed, |value| **value == index));
                    }
                }
                2 => s.try_spawn(job).unwrap_or_else(|job| s.spawn(job)),
                3 => {
                    let ballast = [index as u8; 300];
                    s.spawn(move |cx| {
                        (assert_eq!(black_box(ballast), [index as u8; 300]), job(cx)).1
                    });
                }
                4 | 5 => (counted.push(index), s.spawn_counted(&counter, job)).1,
                _ => s.spawn(job),
            }
        }
        if turn.dice.bool() {
            turn.waited(counter.wait(cx))?;
            counted.iter().for_each(|&index| closures.fates[index].check_ended(true));
        }
        turn.child().act(cx)
    });
    turn.waited(cx.check_cancelled())?;
    let futures = optional.fates.iter().filter(|fate| fate.is_issued()).count();
    assert_eq!(futures_ended.into_inner() as usize, futures, "a future was lost in silence");
    outcome
}

fn join(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let (children, mut written) = (Children::new(true), [0; 2]);
    let side = |index, child: Turn<'_>, claim: Claim<&Fate>, out: &mut usize, cx: &Cx| {
        *out = index;
        claim.run(|| child.act(cx))
    };
    let ([a, b], [left, right]) = (&mut written, [turn.child(), turn.child()]);
    let claims = (children.claim(0), children.claim(1));
    let both = cx.join(|cx| side(1, left, claims.0, a, cx), |cx| side(2, right, claims.1, b, cx));
    assert_eq!(written, [1, 2]);
    both.0.and(both.1)
}

fn a_loop(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let len = if turn.dice.u8(..8) == 0 { turn.dice.usize(..200) } else { turn.dice.usize(..6) };
    let (Turn { shared, rules, .. }, seed) = (turn.child(), turn.dice.u64(..));
    let item = |cx: &Cx, index: usize| {
        let mut dice = fastrand::Rng::with_seed(seed ^ index as u64);
        if dice.usize(..len) < 2 {
            let _ = Turn { shared, rules, dice }.act(cx);
        }
    };
    let mut visits = vec![0; len];
    match turn.dice.u8(..3) {
        0 => cx.for_each_mut(&mut visits, |cx, i, visit| (item(cx, i), *visit += i + 1).1),
        1 => cx.for_each_chunk_mut(&mut visits, |cx, first, chunk| {
            chunk.iter_mut().zip(first..).for_each(|(visit, i)| (item(cx, i), *visit += i + 1).1);
        }),
        _ => {
            let visit = |cx: &Cx, i| (item(cx, i), vec![i + 1]).1;
            visits = cx.reduce(0..len, Vec::new, visit, |a, b| [a, b].concat());
        }
    }
    assert!(visits.into_iter().eq(1..=len), "a loop did not visit each item once");
    Ok(())
}

fn group(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let (members, count) = (Children::new(false), turn.dice.usize(..=MOST_CHILDREN));
    let (gathers, cancels) = (turn.dice.bool(), turn.dice.u8(..4) == 0);
    let undisturbed =
        !(turn.rules.cancellable || turn.rules.rough || turn.shared.may_lack_fibers());
    let refuser = turn.dice.usize(..3 * MOST_CHILDREN);
    fn add<'a>(g: &Group<'a, '_>, mut member: Turn<'a>, claim: Claim<&'a Fate>, refuses: bool) {
        match member.dice.u8(..3) {
            _ if refuses => g.spawn(|_| claim.run(|| Err("planned".into()))),
            0 => g.spawn_future(claim.run_async(drift(member))),
            _ => g.spawn(|cx| claim.run(|| member.act(cx))),
        }
    }
    let mut turns: Vec<_> = (0..count).map(|_| turn.child().cancellable()).collect();
    macro_rules! body {
        () => {
            |g| {
                for (index, member) in turns.drain(..).enumerate() {
                    add(g, member, members.claim(index), index == refuser);
                }
                if cancels {
                    g.cancel();
                }
            }
        };
    }
    let errors = match gathers {
        true => cx.group_all(body!()).map_or_else(|errors| errors.len(), |()| 0),
        false => usize::from(cx.group(body!()).is_err()),
    };
    let failed = members.fates.iter().filter(|f| f.is_issued() && !f.has_succeeded()).count();
    assert_eq!(errors, if gathers { failed } else { failed.min(1) }, "a group's result is wrong");
    if undisturbed && !cancels && (gathers || refuser >= count) {
        assert_eq!(failed, usize::from(refuser < count), "a member was dropped for no reason");
    }
    Ok(())
}

/// Each of `count` items waits until all have started, so each needs a fiber.
fn meet(cx: &Cx, turn: &mut Turn<'_>, count: usize) -> Outcome {
    let (arrivals, turn) = (FiberCounter::new(), &*turn);
    arrivals.add(count);
    cx.for_each(0..count, |cx, _| {
        arrivals.done();
        assert!(turn.waited(arrivals.wait(cx)).is_err() || arrivals.count() == 0);
    });
    assert_eq!(arrivals.count(), 0);
    Ok(())
}

/// A child waits for its parent, who first waits for another child. Running the former on top of
/// the parent would hang.
fn hand_over(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let (first, go) = (FiberCounter::new(), FiberEvent::new());
    let (children, [early, late]) = (Children::new(true), [turn.child(), turn.child()]);
    cx.scope(|s| {
        let _release = OnDrop(|| go.set());
        s.spawn_counted(&first, |cx| _ = children.claim(0).run(|| early.act(cx)));
        s.spawn(|cx| {
            let _ = children.claim(1).run(|| {
                late.waited(go.wait(cx))?;
                assert!(go.try_wait());
                late.act(cx)
            });
        });
        turn.waited(first.wait(cx))
    })
}

fn cancel_by_token(cx: &Cx, turn: &mut Turn<'_>) -> Outcome {
    let (token, mut victim) = (CancelToken::new(), turn.child().cancellable());
    let (watched, stuck) = (token.child(), Children::new(false));
    let never = &turn.shared.never;
    let wait_in_vain = |cx: &Cx| {
        let _ = victim.child().act(cx);
        let error = cx.scope(|s| {
            let future = stuck.claim(0).run_async(async { (never.wait_async().await, Ok(())).1 });
            s.spawn_future(async { _ = future.await });
            never.wait(cx).unwrap_err()
        });
        if cx.check_cancelled().is_err() {
            assert_eq!(cx.yield_now().unwrap_err().kind(), ErrorKind::Cancelled);
        }
        victim.excuse(error);
    };
    if turn.dice.u8(..8) == 0 {
        let token = token.clone();
        turn.shared.outside.send(Box::new(move || token.cancel())).unwrap();
    }
    cx.join(|cx| cx.with_token(&watched, wait_in_vain), |_| token.cancel());
    Ok(())
}
