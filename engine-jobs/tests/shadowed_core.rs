//! `access!` in a crate that has its own `::core`, which gives wrong offsets.
#![allow(unused, missing_docs)]

extern crate self as core;

pub mod mem {
    macro_rules! offset_of {
        ($($tokens:tt)*) => {
            0
        };
    }
    pub(crate) use offset_of;
}

pub use std::{marker, prelude, stringify};

use engine_jobs::{FrameGraph, JobSystem, access};

#[test]
fn the_macro_does_not_use_the_callers_core() {
    let (mut graph, mut state) = (FrameGraph::<(u64, u64)>::new(), (0, 0));
    graph
        .job("write")
        .access(access!((u64, u64): &mut 0, &mut 1))
        .run(|_, (a, b)| (*a, *b) = (1, 2));
    JobSystem::new().unwrap().run(&mut graph.compile().unwrap(), &mut state).unwrap();
    assert_eq!(state, (1, 2));
}
