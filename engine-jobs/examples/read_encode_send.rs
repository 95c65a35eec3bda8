//! Two pipelines each read a file, encode it as base64 and send it over loopback TCP, while a 60 Hz
//! loop goes on. Needs the feature `io`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use async_io::{Async, Timer};
use base64::prelude::{BASE64_STANDARD, Engine};
use engine_jobs::{BackgroundJob, BoxError, Cx, JobSystem};
use futures_lite::{AsyncReadExt, AsyncWriteExt, FutureExt};

const FRAME: Duration = Duration::from_nanos(1_000_000_000 / 60);
const PUMP_BUDGET: Duration = Duration::from_millis(4);
/// Bytes encoded in one turn. A multiple of three, so that only the last piece is padded.
const PIECE: usize = 3 * 1024;

/// Sends the file at `path` to `peer`, and returns its length. `timeout` limits the sending.
fn read_encode_send(
    cx: &Cx,
    path: &Path,
    buffer: &mut [u8],
    peer: SocketAddr,
    timeout: Duration,
) -> Result<usize, BoxError> {
    let length = cx.blocking(|| read_into(path, buffer))?;
    let text = encode(cx, &buffer[..length])?;
    let give_up = async {
        Timer::after(timeout).await;
        Err(io::ErrorKind::TimedOut.into())
    };
    cx.block_on(send(text.as_bytes(), peer).or(give_up))??;
    Ok(length)
}

fn read_into(path: &Path, buffer: &mut [u8]) -> io::Result<usize> {
    let mut file = File::open(path)?;
    let length = io::copy(&mut (&mut file).take(buffer.len() as u64), &mut &mut *buffer)?;
    // Only reading on tells a file that fills the buffer from one that overflows it.
    match io::copy(&mut file.take(1), &mut io::sink())? {
        0 => Ok(length as usize),
        _ => Err(io::ErrorKind::FileTooLarge.into()),
    }
}

fn encode(cx: &Cx, bytes: &[u8]) -> engine_jobs::Result<String> {
    let mut text = String::with_capacity(bytes.len().div_ceil(3) * 4);
    for piece in bytes.chunks(PIECE) {
        BASE64_STANDARD.encode_string(piece, &mut text);
        cx.yield_now()?;
    }
    Ok(text)
}

async fn send(text: &[u8], peer: SocketAddr) -> io::Result<()> {
    let mut stream = Async::<TcpStream>::connect(peer).await?;
    stream.write_all(text).await?;
    stream.get_ref().shutdown(Shutdown::Write)?;
    // A write succeeds once the kernel has the bytes, so wait for the peer's one-byte receipt.
    stream.read_exact(&mut [0]).await
}

type Transfer = BackgroundJob<Result<usize, BoxError>>;

/// The job outlives this call, so it owns the buffer that it lends to the pipeline.
fn start(
    jobs: &JobSystem,
    path: &Path,
    room: usize,
    peer: SocketAddr,
    limit: Duration,
) -> Transfer {
    let (path, mut buffer) = (path.to_owned(), vec![0; room]);
    jobs.background("transfer")
        .spawn(move |cx| read_encode_send(cx, &path, &mut buffer, peer, limit))
}

/// Pumps at 60 Hz until `is_done`. Returns the frames that ran, and those that were missed.
fn game_loop(jobs: &mut JobSystem, is_done: impl Fn() -> bool) -> engine_jobs::Result<(u32, u32)> {
    let (mut frames, mut missed, mut next) = (0, 0, Instant::now());
    while !is_done() {
        jobs.pump(PUMP_BUDGET)?;
        frames += 1;
        next += FRAME;
        while next < Instant::now() {
            missed += 1;
            next += FRAME;
        }
        thread::sleep(next.saturating_duration_since(Instant::now()));
    }
    Ok((frames, missed))
}

/// A thread that serves one connection, on a loopback port of its own.
struct Listener {
    address: SocketAddr,
    thread: JoinHandle<Result<(), BoxError>>,
}

impl Listener {
    fn new(
        serve: impl FnOnce(TcpStream) -> Result<(), BoxError> + Send + 'static,
    ) -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = socket.local_addr()?;
        Ok(Self { address, thread: thread::spawn(move || serve(socket.accept()?.0)) })
    }

    /// One that gives a receipt only if what it gets decodes to `bytes`.
    fn expecting(bytes: Vec<u8>) -> io::Result<Self> {
        Self::new(move |mut stream| {
            if BASE64_STANDARD.decode(io::read_to_string(&stream)?)? != bytes {
                return Err("the listener got other bytes than the file's".into());
            }
            Ok(stream.write_all(b"+")?)
        })
    }

    fn join(self) -> Result<(), BoxError> {
        self.thread.join().map_err(|_| "the listener panicked")?
    }
}

/// A temporary file of random bytes.
struct Asset {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Asset {
    fn new(length: usize) -> io::Result<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("engine-jobs-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed));
        let (path, mut bytes) = (std::env::temp_dir().join(name), vec![0; length]);
        fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
        File::create_new(&path)?.write_all(&bytes)?;
        Ok(Self { path, bytes })
    }
}

impl Drop for Asset {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Sends a file of each length at once, through buffers of `room` bytes.
fn send_files(jobs: &mut JobSystem, lengths: &[usize], room: usize) -> Result<(), BoxError> {
    let assets: Vec<_> = lengths.iter().map(|&n| Asset::new(n)).collect::<Result<_, _>>()?;
    let mut running = Vec::new();
    for asset in &assets {
        let listener = Listener::expecting(asset.bytes.clone())?;
        let limit = Duration::from_secs(600);
        running.push((start(jobs, &asset.path, room, listener.address, limit), listener));
    }
    let (frames, missed) = game_loop(jobs, || running.iter().all(|(job, _)| job.is_finished()))?;
    for (transfer, listener) in running {
        let length = transfer.try_take().ok_or("a transfer has not finished")???;
        listener.join()?;
        println!("sent {length} bytes, and the listener found them right");
    }
    println!("{frames} frames at 60 Hz, {missed} missed");
    Ok(())
}

fn main() -> Result<(), BoxError> {
    // The reactor's thread starts at its first use. Started by a job, it would inherit a pin.
    async_io::block_on(Timer::after(Duration::ZERO));
    send_files(&mut JobSystem::new()?, &[3_000_001, 4 << 20], 4 << 20)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, RecvTimeoutError};

    use super::*;

    const TIME_LIMIT: Duration = Duration::from_secs(120);
    /// Longer than a test may last.
    const NEVER: Duration = Duration::from_secs(3600);

    fn at_each_worker_count(test: fn(JobSystem) -> Result<(), BoxError>) {
        for workers in [1, 2, 8] {
            let (alive, ended) = mpsc::channel::<()>();
            let running = thread::spawn(move || {
                let _alive = alive;
                test(JobSystem::builder().workers(workers).build()?)
            });
            let waited = ended.recv_timeout(TIME_LIMIT);
            assert_ne!(waited, Err(RecvTimeoutError::Timeout), "hung with {workers} workers");
            running.join().unwrap().unwrap_or_else(|error| panic!("{workers} workers: {error}"));
        }
    }

    fn failure(jobs: &mut JobSystem, transfer: &Transfer) -> io::ErrorKind {
        game_loop(jobs, || transfer.is_finished()).unwrap();
        let error = transfer.try_take().unwrap().unwrap().unwrap_err();
        error.downcast::<io::Error>().unwrap().kind()
    }

    fn failure_before_connecting(jobs: &mut JobSystem, path: &Path, room: usize) -> io::ErrorKind {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let transfer = start(jobs, path, room, socket.local_addr().unwrap(), NEVER);
        let kind = failure(jobs, &transfer);
        socket.set_nonblocking(true).unwrap();
        assert_eq!(socket.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
        kind
    }

    #[test]
    fn two_files_arrive() {
        at_each_worker_count(|mut jobs| send_files(&mut jobs, &[100_000, 200_000], 1 << 18));
    }

    #[test]
    fn a_file_may_fill_the_buffer() {
        at_each_worker_count(|mut jobs| send_files(&mut jobs, &[4096], 4096));
    }

    #[test]
    fn a_file_may_be_empty() {
        at_each_worker_count(|mut jobs| send_files(&mut jobs, &[0], 4096));
    }

    #[test]
    fn a_missing_file_fails() {
        at_each_worker_count(|mut jobs| {
            let removed = Asset::new(1)?.path.clone();
            let kind = failure_before_connecting(&mut jobs, &removed, 4096);
            assert_eq!(kind, io::ErrorKind::NotFound);
            Ok(())
        });
    }

    #[test]
    fn a_file_one_byte_too_large_fails() {
        at_each_worker_count(|mut jobs| {
            let kind = failure_before_connecting(&mut jobs, &Asset::new(4097)?.path, 4096);
            assert_eq!(kind, io::ErrorKind::FileTooLarge);
            Ok(())
        });
    }

    #[test]
    fn a_peer_that_closes_early_fails_the_transfer() {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        use io::ErrorKind::{NotConnected, UnexpectedEof};
        at_each_worker_count(|mut jobs| {
            let asset = Asset::new(100_000)?;
            let peer = Listener::new(|mut stream| Ok(stream.read_exact(&mut [0; 16])?))?;
            let transfer = start(&jobs, &asset.path, 100_000, peer.address, NEVER);
            let kind = failure(&mut jobs, &transfer);
            let closed =
                [BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, UnexpectedEof];
            assert!(closed.contains(&kind), "{kind}");
            peer.join()
        });
    }

    #[test]
    fn a_peer_that_never_answers_times_out() {
        at_each_worker_count(|mut jobs| {
            let (asset, silent) = (Asset::new(100)?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
            let transfer = start(&jobs, &asset.path, 100, silent.local_addr()?, FRAME);
            assert_eq!(failure(&mut jobs, &transfer), io::ErrorKind::TimedOut);
            Ok(())
        });
    }

    #[test]
    fn shutting_down_midway_cancels_the_transfer() {
        at_each_worker_count(|mut jobs| {
            let (asset, (hand_over, handed)) = (Asset::new(100_000)?, mpsc::channel());
            let peer = Listener::new(move |mut stream| {
                stream.read_exact(&mut [0])?;
                Ok(hand_over.send(stream)?)
            })?;
            let transfer = start(&jobs, &asset.path, 100_000, peer.address, NEVER);
            game_loop(&mut jobs, || peer.thread.is_finished())?;
            let _held_open = handed.recv()?;
            assert!(!transfer.is_finished());

            drop(jobs);
            let error = transfer.try_take().unwrap()?.unwrap_err();
            let kind = error.downcast::<engine_jobs::Error>()?.kind();
            assert_eq!(kind, engine_jobs::ErrorKind::Cancelled);
            peer.join()
        });
    }
}
