//! Behaviour that takes a whole process to show: crashes, limits, affinity and clean shutdown.
//! Each test runs itself again as a child.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
mod affinity;
mod child;
mod crashes;
mod endings;
#[cfg(unix)]
mod forks;
#[cfg(unix)]
mod handler;
#[cfg(target_os = "linux")]
mod memory;
mod stalls;
#[cfg(target_os = "linux")]
mod threads;
mod tracy_copies;
