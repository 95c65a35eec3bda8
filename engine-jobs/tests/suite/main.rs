//! The library through its public API, at several worker counts and under a time limit.
#![forbid(unsafe_code)]

mod access;
mod budgets;
mod cancel;
mod failures;
mod fork_join;
mod graph;
mod hidden_work;
mod primitives;
mod random_graphs;
mod stalls;
mod support;
