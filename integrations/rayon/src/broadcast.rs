//! Calling a closure once for each thread.

use std::marker::PhantomData;
use std::sync::{Arc, Barrier, PoisonError};

use crate::pool::{Pool, current_num_threads, current_thread_index, in_job, is_in_job};

/// Which of a broadcast's calls this is.
#[derive(Debug)]
pub struct BroadcastContext<'a>(usize, usize, PhantomData<&'a mut dyn Fn()>);

impl BroadcastContext<'_> {
    pub(crate) fn new(index: usize, threads: usize) -> Self {
        Self(index, threads, PhantomData)
    }

    /// Its index, which no other call has.
    pub fn index(&self) -> usize {
        self.0
    }

    /// How many calls there are.
    pub fn num_threads(&self) -> usize {
        self.1
    }
}

fn for_each_index<R: Send>(f: impl Fn(BroadcastContext<'_>) -> R + Sync) -> Vec<R> {
    in_job(|cx, _| {
        let (threads, f) = (current_num_threads(), &f);
        let mut results: Vec<_> = (0..threads).map(|_| None).collect();
        cx.scope(|s| {
            for (index, result) in results.iter_mut().enumerate() {
                s.spawn(move |_| *result = Some(f(BroadcastContext::new(index, threads))));
            }
        });
        results.into_iter().flatten().collect()
    })
}

/// Calls `f` once for each thread's index, and returns the results in that order.
///
/// In a job, a call goes to any worker that is free, since waiting for each would hold the job up behind
/// every other. From outside, each call runs on the thread that has its index.
pub fn broadcast<F: Fn(BroadcastContext<'_>) -> R + Sync, R: Send>(f: F) -> Vec<R> {
    if is_in_job() { for_each_index(f) } else { Pool::global().broadcast(f) }
}

/// Starts `f` once for each thread's index, on any thread, and returns at once.
pub fn spawn_broadcast<F: Fn(BroadcastContext<'_>) + Send + Sync + 'static>(f: F) {
    let threads = current_num_threads();
    for (index, f) in std::iter::repeat_n(Arc::new(f), threads).enumerate() {
        crate::spawn(move || f(BroadcastContext::new(index, threads)));
    }
}

impl Pool {
    pub(crate) fn broadcast<R: Send>(
        &self,
        f: impl Fn(BroadcastContext<'_>) -> R + Sync,
    ) -> Vec<R> {
        if self.is_current() {
            return for_each_index(f);
        }
        let _turn = self.meeting.lock().unwrap_or_else(PoisonError::into_inner);
        let all_here = Barrier::new(self.settings.threads);
        let on_this_thread = |context: BroadcastContext<'_>| {
            all_here.wait();
            let index = current_thread_index().expect("it is in a job");
            (index, f(BroadcastContext::new(index, context.num_threads())))
        };
        let mut results = self.install(|| for_each_index(on_this_thread));
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
