//! A job waits in the middle of its work: for its own children, and for a driver's thread.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use engine_jobs::{BoxError, CounterTicket, FiberCounter, FrameGraph, JobSystem};

struct Upload {
    bytes: usize,
    /// Dropping it tells the job that this upload is over, however the driver's code ends.
    _ticket: CounterTicket<Arc<FiberCounter>>,
}

fn main() -> Result<(), BoxError> {
    let (to_driver, uploads) = mpsc::channel::<Upload>();
    let on_gpu = Arc::new(AtomicUsize::new(0));
    let driver = thread::spawn({
        let on_gpu = on_gpu.clone();
        move || {
            for upload in uploads {
                on_gpu.fetch_add(upload.bytes, Relaxed);
            }
        }
    });

    // Both are back at zero after each frame, ready for the next.
    let (skinned, in_flight) = (FiberCounter::new(), Arc::new(FiberCounter::new()));
    let mut graph = FrameGraph::new();
    graph.job("upload meshes").try_run(move |cx| {
        let mut meshes = [[0u8; 256]; 4];
        cx.scope(|s| {
            for mesh in &mut meshes {
                s.spawn_counted(&skinned, |_| mesh.fill(1));
            }
            skinned.wait(cx)
        })?;
        for mesh in &meshes {
            to_driver.send(Upload { bytes: mesh.len(), _ticket: in_flight.owned_ticket() })?;
        }
        // Only this job waits. Its worker goes on with others.
        Ok(in_flight.wait(cx)?)
    });

    let (mut jobs, mut frame) = (JobSystem::new()?, graph.compile()?);
    for number in 1..=3 {
        jobs.run(&mut frame, &mut ())?;
        println!("frame {number}: {} bytes uploaded", on_gpu.load(Relaxed));
        assert_eq!(on_gpu.load(Relaxed), number * 1024);
    }

    drop(frame); // It owns the sender, so this ends the driver's loop.
    driver.join().expect("the driver does not panic");
    Ok(())
}
