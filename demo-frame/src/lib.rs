//! Lantern, a small game on engine-jobs: light up fish with a submarine's lamp, and lead them past
//! the sharks.
//!
//! Start with `frame.rs`, which puts the whole frame together.

#[macro_use]
mod zones;

mod frame;
mod game;
mod run;
mod sim;
mod view;
mod window;

pub use run::{Options, run};
pub use sim::Solver;
pub use sim::physics::{PEARLS, Physics};
