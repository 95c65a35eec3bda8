//! Programs that must not compile, each with the error that it must get.

use engine_jobs::{Cx, FiberMutex, FiberMutexGuard, Frame, FrameGraph, JobSystem, Task, Value};

#[test]
fn misuse_does_not_compile() {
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
