//! Stopping work early: with a tree of tokens, and with a deadline for the frame.

use std::thread;
use std::time::{Duration, Instant};

use engine_jobs::{BoxError, CancelToken, ErrorKind, FiberEvent, FrameGraph, JobSystem};

fn main() -> Result<(), BoxError> {
    let mut jobs = JobSystem::new()?;
    let chunk_arrived = FiberEvent::new();

    let mut graph = FrameGraph::new();
    let stream = graph.job("stream").try_run(|cx| Ok(chunk_arrived.wait(cx)?));
    graph.job("populate").after(stream).run(|_| assert!(chunk_arrived.try_wait()));
    let mut frame = graph.compile()?;

    // Another thread leaves the level. That ends the wait, and "populate" never starts.
    let game = CancelToken::new();
    let (level, music) = (game.child(), game.child());
    let left = thread::scope(|s| {
        s.spawn(|| level.cancel());
        jobs.cancellable().token(&level).run(&mut frame, &mut ()).unwrap_err()
    });
    println!("left the level: {left}");
    assert_eq!(left.kind(), ErrorKind::Cancelled);
    assert!(!game.is_cancelled() && !music.is_cancelled());

    // Quitting reaches every token below. Here one covers just a part of a job.
    game.cancel();
    let fade = jobs.enter(|cx| cx.with_token(&music, |cx| cx.sleep(Duration::from_secs(3600))))?;
    assert_eq!(fade.unwrap_err().kind(), ErrorKind::Cancelled);

    let deadline = Instant::now() + Duration::from_millis(16);
    let late = jobs.cancellable().deadline(deadline).run(&mut frame, &mut ()).unwrap_err();
    println!("missed the deadline: {late}");
    assert_eq!(late.kind(), ErrorKind::Cancelled);

    // A cancelled frame can be run again.
    chunk_arrived.set();
    Ok(jobs.run(&mut frame, &mut ())?)
}
