//! The few services that the standard library does not wrap. Each platform gives the same names.

#[cfg(target_vendor = "apple")]
mod apple;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod linux;
#[cfg(not(any(windows, target_os = "linux", target_os = "android")))]
mod no_affinity;
#[cfg(not(any(windows, target_os = "linux", target_os = "android", target_vendor = "apple")))]
mod other;
#[cfg(any(test, target_vendor = "apple"))]
pub(crate) mod perf_levels;
#[cfg(any(test, target_os = "linux", target_os = "android"))]
pub(crate) mod sysfs;
#[cfg(windows)]
mod windows;

cfg_select! {
    any(target_os = "linux", target_os = "android") => {
        pub(crate) use linux::*;
    }
    windows => {
        pub(crate) use windows::*;
    }
    target_vendor = "apple" => {
        pub(crate) use {apple::*, no_affinity::*};
    }
    _ => {
        pub(crate) use {no_affinity::*, other::*};
    }
}

/// One hardware thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cpu {
    pub id: usize,
    /// The same for the hardware threads of one core.
    pub core: usize,
    /// The same for CPUs that share their last cache, as those of one die do.
    pub cache: Option<usize>,
    /// In any unit, so long as it is the same for all.
    pub speed: u64,
}

impl Cpu {
    /// Where the system does not say, each CPU counts as a core of its own, and all as equal.
    pub fn unknown(id: usize) -> Self {
        Self { id, core: id, cache: None, speed: 0 }
    }
}

/// How a worker is kept near its CPU when no hard pins are asked for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SoftPin {
    WhileAsleep,
    /// The scheduler takes a hint, through `prefer_cpu`.
    Hint,
    /// The vendor wants placement left to the system.
    Never,
}
