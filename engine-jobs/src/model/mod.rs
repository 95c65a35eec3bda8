//! Scenarios for the model checkers, which `tools/check-models` runs.
//!
//! Besides its own assertions, each fails on a hang, a livelock, a race on `Tracked` data, and the
//! use of a freed atomic.
#![allow(unsafe_code)]

mod background;
mod blocks;
mod frames;
mod futures;
mod guests;
mod joins;
mod litmus;
mod random_graphs;
mod sleep;
mod support;
mod waits;
