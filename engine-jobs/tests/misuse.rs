//! Programs that must not compile, each with the error that it must get.
#![allow(unsafe_code)]

use engine_jobs::{Cx, FiberMutex, FiberMutexGuard, Frame, FrameGraph, JobSystem, Task, Value};

#[test]
fn misuse_does_not_compile() {
    // Errors quote the standard library if its source is installed, unless the last flag is given. The
    // others are trybuild's own, which this variable replaces.
    let flags =
        "--verbose -Adead_code --diagnostic-width=140 -Ztranslate-remapped-path-to-local-path=no";
    // SAFETY: this is the process's only test, so no other thread reads the environment.
    unsafe {
        std::env::set_var("CARGO_ENCODED_RUSTFLAGS", flags.replace(' ', "\x1f"));
        std::env::set_var("RUSTC_BOOTSTRAP", "1");
    }
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}

/// Naming `item` is ambiguous, and fails the build, if the type has the trait.
macro_rules! assert_not {
    ($bound:ident: $($type:ty),+) => {
        const _: () = {
            trait Lacks<Marker> {
                fn item() {}
            }
            impl<T> Lacks<()> for T {}
            impl<T: $bound> Lacks<u8> for T {}
            $(let _ = <$type as Lacks<_>>::item;)+
        };
    };
}

assert_not!(Send: Cx, JobSystem, Frame<'_>, FrameGraph<'_>, Task<'_, u8>, FiberMutexGuard<'_, u8>);
assert_not!(Send: Value<std::cell::Cell<u8>>);
assert_not!(Sync: Cx, JobSystem, FiberMutex<std::rc::Rc<u8>>);
