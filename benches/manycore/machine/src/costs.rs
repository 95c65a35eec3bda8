//! What things cost on the machine, in picoseconds. `manycore --calibrate` tests these on real cores.

pub const NANOSECOND: u64 = 1000;
const MICROSECOND: u64 = 1000 * NANOSECOND;

/// A load or store that hits the cache, with its share of the instructions that no hook sees.
pub const ACCESS: u64 = 300;
pub const CALL: u64 = NANOSECOND;
/// What a locked instruction or a full fence adds.
pub const LOCKED: u64 = 3 * NANOSECOND;
pub const PAUSE: u64 = 20 * NANOSECOND;
pub const CLOCK_READ: u64 = 25 * NANOSECOND;
/// So many misses overlap, unless they are atomic: those mostly decide what happens next.
pub const OVERLAPPING_MISSES: u64 = 4;

pub const SYSTEM_CALL: u64 = 300 * NANOSECOND;
pub const FALLING_ASLEEP: u64 = MICROSECOND;
/// What the waker pays, and how much later the sleeper runs.
pub const WAKING: u64 = 2 * MICROSECOND;
pub const WAKE_DELAY: u64 = 20 * MICROSECOND;
/// What the caller of `membarrier` pays, and what each running thread loses to it.
pub const BARRIER: u64 = 2 * MICROSECOND;
pub const INTERRUPT: u64 = MICROSECOND;

/// How far a thread may run ahead of the others. More is faster to simulate, and less exact.
pub const LEAD: u64 = 15 * NANOSECOND;
