//! Words for the mistakes that [`access!`](crate::access) meets most. The compiler refuses them anyway,
//! but names neither the field nor the remedy.

use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

/// A field that a path leads through.
pub struct Step<T>(PhantomData<T>);

impl<T> Step<T> {
    /// The function only names the type.
    pub fn to<S>(_: PhantomData<*mut S>, _: fn(&mut S) -> *mut T) -> Self {
        Self(PhantomData)
    }
}

pub trait Pointer {}

impl<T: ?Sized> Pointer for Box<T> {}
impl<T: ?Sized> Pointer for Rc<T> {}
impl<T: ?Sized> Pointer for Arc<T> {}
impl<T: ?Sized> Pointer for &T {}
impl<T: ?Sized> Pointer for &mut T {}

/// Nothing implements it.
#[diagnostic::on_unimplemented(
    message = "a path in `access!` cannot lead through `{Self}`",
    label = "end the path at that field",
    note = "to use the parts of a `Box` separately, declare a graph over its content and `mount` it there"
)]
pub trait Inline {}

impl<T: Pointer> Step<T> {
    /// An inherent method goes before that of [`PlainStep`], wherever it applies.
    pub fn check(self)
    where
        T: Inline,
    {
    }
}

/// Lets a path lead through any other type.
pub trait PlainStep: Sized {
    /// Does nothing.
    fn check(self) {}
}

impl<T> PlainStep for Step<T> {}

/// Panics, and so fails the build, if a written path is also named in another way.
pub const fn refuse_overlaps(paths: &[(&str, bool)]) {
    let mut pair = 0;
    while pair < paths.len() * paths.len() {
        let (i, j) = (pair / paths.len(), pair % paths.len());
        let ((outer, writes), (inner, inner_writes)) = (paths[i], paths[j]);
        if i != j && (writes || inner_writes) && contains(outer.as_bytes(), inner.as_bytes()) {
            let outer = if outer.is_empty() { "self" } else { outer };
            fail(&[
                "`access!` names `",
                outer,
                "`, or a part of it, twice; name it once, as `&mut ",
                outer,
                "`",
            ]);
        }
        pair += 1;
    }
}

const fn contains(outer: &[u8], inner: &[u8]) -> bool {
    match (outer, inner) {
        ([], _) => true,
        ([a], [b] | [b, b'.', ..]) => *a == *b,
        ([a, outer @ ..], [b, inner @ ..]) => {
            !outer.is_empty() && *a == *b && contains(outer, inner)
        }
        _ => false,
    }
}

/// A panic in a constant takes one string, and no formatting.
const fn fail(mut parts: &[&str]) -> ! {
    let (mut text, mut len) = ([0; 1024], 0);
    while let [part, rest @ ..] = parts {
        text.split_at_mut(len).1.split_at_mut(part.len()).0.copy_from_slice(part.as_bytes());
        (parts, len) = (rest, len + part.len());
    }
    match str::from_utf8(text.split_at(len).0) {
        Ok(text) => panic!("{}", text),
        Err(_) => unreachable!(),
    }
}
