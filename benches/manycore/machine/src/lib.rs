//! A simulated machine with many cores, for a program that is compiled with ThreadSanitizer's hooks.
//!
//! Each thread becomes a coroutine with a core and a clock of its own, and the one that is furthest
//! behind runs. The hooks advance its clock for each memory access, by more if the cache line is on
//! another core. Nothing depends on the real clock, so a run repeats exactly.
//!
//! All of it rests on one invariant, M1: only one real thread ever runs the program's code.
//!
//! Its functions are never inlined, since they would get the hooks of their caller.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod cache;
mod costs;
mod hooks;
mod os;
mod threads;

use costs::NANOSECOND;
use threads::THREADS;

/// Gives the machine its cores, and the time that a cache line takes from one to another.
#[inline(never)]
pub fn configure(cores: usize, transfer_nanos: u64) {
    os::CORES.set(cores);
    cache::CACHES.transfer.set(transfer_nanos * NANOSECOND);
}

/// Keeps the calling thread's core busy.
#[inline(never)]
pub fn work(nanos: u64) {
    THREADS.spend(nanos * NANOSECOND);
}

/// What has held the cores up.
pub struct Delays {
    /// Nanoseconds of waiting for cache lines, by the offset in the executable of the code that waited.
    pub stalls: Vec<(u64, u64)>,
    /// How often a thread was woken.
    pub wakes: u64,
    /// How often all running threads were interrupted, by `membarrier`.
    pub barriers: u64,
}

/// Gives the delays since the last call.
#[inline(never)]
pub fn take_delays() -> Delays {
    let stalls = cache::CACHES.take_stalls();
    Delays { stalls, wakes: os::WAKES.take(), barriers: os::BARRIERS.take() }
}
