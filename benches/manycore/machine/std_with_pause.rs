//! The standard library, with a `spin_loop` that the machine can see. The simulated build gives this to
//! every crate as its `std`.
#![crate_type = "rlib"]

pub use std::*;

pub mod hint {
    pub use std::hint::*;

    unsafe extern "C" {
        #[link_name = "machine_pause"]
        pub safe fn spin_loop();
    }
}
