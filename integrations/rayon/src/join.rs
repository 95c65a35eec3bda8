//! Forking into two, on which all of rayon's iterators and sorts are built.

use std::marker::PhantomData;

use crate::pool::in_job;

/// What a closure of [`join_context`] is told.
#[derive(Debug)]
pub struct FnContext(bool, PhantomData<*mut ()>);

impl FnContext {
    /// Whether it runs on another thread than the one that passed it in.
    #[inline]
    pub fn migrated(&self) -> bool {
        self.0
    }
}

/// Runs both closures, perhaps in parallel.
#[inline]
pub fn join<A, B, RA, RB>(a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA + Send,
    B: FnOnce() -> RB + Send,
    RA: Send,
    RB: Send,
{
    join_context(|_| a(), |_| b())
}

/// As [`join`], and each is told whether it has been stolen.
#[inline]
pub fn join_context<A, B, RA, RB>(a: A, b: B) -> (RA, RB)
where
    A: FnOnce(FnContext) -> RA + Send,
    B: FnOnce(FnContext) -> RB + Send,
    RA: Send,
    RB: Send,
{
    in_job(|cx, has_moved| {
        let home = cx.worker();
        cx.join(
            move |_| a(FnContext(has_moved, PhantomData)),
            move |cx| b(FnContext(has_moved || cx.worker() != home, PhantomData)),
        )
    })
}
