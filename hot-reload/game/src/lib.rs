//! Game code in a dynamic library. It declares the frame, and its jobs use the host's workers.
#![allow(unsafe_code)]

use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

use engine_jobs::{Cx, FiberCounter, FiberEvent, FiberMutex, FrameGraph, Link, Result, access};

/// The state, which the host keeps from one version of the library to the next.
#[derive(Default)]
pub struct World {
    /// Each goes up by one in a frame.
    pub ages: Vec<u64>,
    /// The host's jobs use it too.
    pub score: FiberMutex<u64>,
    /// The length of the last path that was found.
    pub path: u64,
    /// As a channel of the host's would, it keeps the last waker that it was given.
    pub listener: Option<Waker>,
    /// Makes a child job panic.
    pub has_bug: bool,
}

/// The type of [`attach`].
pub type Attach = extern "C" fn(&'static Link) -> bool;
/// The type of [`declare`].
pub type Declare = fn(&mut FrameGraph<'static, World>);

/// Returns false, having said why, if the host must not use this library.
#[unsafe(no_mangle)]
pub extern "C" fn attach(link: &'static Link) -> bool {
    link.attach().inspect_err(|error| eprintln!("{error}")).is_ok()
}

/// Adds the game's jobs to the host's frame.
#[unsafe(no_mangle)]
pub fn declare(graph: &mut FrameGraph<'static, World>) {
    graph.job("age").access(access!(World: &mut ages, &has_bug)).run(|cx, (ages, has_bug)| {
        cx.for_each_mut(ages, |_, _, age| *age += 1);
        meet(cx, || assert!(!has_bug, "a bug in the library"));
    });
    graph.job("score").access(access!(World: &score)).try_run(|cx, it| Ok(score(cx, it)?));
    graph.job("listen").access(access!(World: &mut listener)).run_async(async |listener| {
        *listener = Some(poll_fn(|task| Poll::Ready(task.waker().clone())).await);
        Ok(())
    });
    graph.job("path").access(access!(World: &mut path)).try_run(|cx, path| {
        let search = |cx: &Cx| cx.reduce(0..100, || 0, |_, step| step as u64, |a, b| a + b);
        *path = cx.handle().background("search").spawn(search).wait(cx)?;
        Ok(())
    });
}

/// Calls `f` in a child that another worker runs, if there is one.
fn meet(cx: &Cx, f: impl Fn() + Sync) {
    let (arrived, wanted) = (AtomicUsize::new(0), cx.workers().min(2));
    let arrive = || {
        arrived.fetch_add(1, Relaxed);
        while arrived.load(Relaxed) < wanted {
            std::thread::yield_now();
        }
    };
    Cx::with_current(|cx| cx.join(|_| arrive(), |_| (arrive(), f()))).expect("this is a job");
}

/// Scores 16, through children and futures that wait.
fn score(cx: &Cx, score: &FiberMutex<u64>) -> Result<()> {
    let (go, all, heard) = (FiberEvent::new(), FiberCounter::new(), AtomicUsize::new(0));
    cx.scope(|s| {
        for _ in 0..8 {
            s.spawn_counted(&all, |cx| {
                _ = go.wait(cx).and_then(|()| score.lock(cx)).map(|mut score| *score += 1);
            });
            s.spawn_future(async {
                go.wait_async().await;
                heard.fetch_add(1, Relaxed);
            });
        }
        cx.yield_now()?;
        go.set();
        all.wait(cx)
    })?;
    *score.lock(cx)? += heard.into_inner() as u64;
    Ok(())
}
