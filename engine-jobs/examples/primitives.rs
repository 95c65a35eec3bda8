//! Loading a level with events, a semaphore and a mutex, with timeouts and sleeps.

use std::time::Duration;

use engine_jobs::{
    BoxError, ErrorKind, FiberAutoResetEvent, FiberEvent, FiberMutex, FiberSemaphore, FrameGraph,
    JobSystem,
};

const ASSETS: [&str; 4] = ["castle", "dragon", "knight", "moat"];
const MILLISECOND: Duration = Duration::from_millis(1);

fn main() -> Result<(), BoxError> {
    let mounted = FiberEvent::new();
    let progress = FiberAutoResetEvent::new();
    let disk = FiberSemaphore::new(2);
    let loaded = FiberMutex::new(Vec::new());
    let server_replied = FiberEvent::new();

    let mut graph = FrameGraph::new();
    graph.job("mount").try_run(|cx| {
        cx.sleep(MILLISECOND)?; // The worker is free meanwhile.
        mounted.set();
        Ok(())
    });
    for asset in ASSETS {
        let (mounted, progress, disk, loaded) = (&mounted, &progress, &disk, &loaded);
        graph.job(asset).try_run(move |cx| {
            mounted.wait(cx)?;
            let _reading = disk.acquire(cx)?; // Two reads at a time.
            cx.sleep(MILLISECOND)?;
            loaded.lock(cx)?.push(asset);
            progress.set();
            Ok(())
        });
    }
    graph.job("loading screen").main_thread().try_run(|cx| {
        let mut shown = 0;
        while shown < ASSETS.len() {
            progress.wait(cx)?;
            shown = loaded.lock_timeout(cx, Duration::from_secs(60))?.len();
            println!("loaded {shown} of {}", ASSETS.len());
        }
        Ok(())
    });
    graph.job("news").run(|cx| {
        let silence = server_replied.wait_timeout(cx, 5 * MILLISECOND).unwrap_err();
        assert_eq!(silence.kind(), ErrorKind::TimedOut);
        println!("{silence}; playing offline");
    });
    JobSystem::new()?.run(&mut graph.compile()?, &mut ())?;

    let mut loaded = loaded.into_inner();
    loaded.sort_unstable();
    assert_eq!((&loaded[..], disk.available()), (&ASSETS[..], 2));
    Ok(())
}
