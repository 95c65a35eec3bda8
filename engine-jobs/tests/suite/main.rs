//! The library through its public API, at several worker counts and under a time limit.

mod access;
mod algorithms;
mod background;
mod budgets;
mod cancel;
mod compose;
mod cut_pipeline;
mod failures;
mod foreign;
mod forgetting;
mod fork_join;
mod futures;
mod game_loop;
mod graph;
mod hidden_work;
mod lost_work;
mod nested;
mod odd_uses;
mod ordinary_code;
mod pipeline;
mod primitives;
mod random_graphs;
mod sealed;
mod stalls;
mod support;
mod varying;
