//! [`access!`](crate::access): which fields of the game's state a job reads and writes.
#![allow(unsafe_code)]

use std::marker::PhantomData;

/// Declares the fields of the frame's state that a job reads (`&`) and writes (`&mut`).
///
/// The job receives them in the same order: one field by itself, several (up to 16) as a tuple.
/// Two jobs conflict if one writes a field that the other uses, or a part or parent of it, and
/// conflicting jobs run in the order that they were declared. `self` stands for the whole state.
///
/// ```
/// # use engine_jobs::{FrameGraph, access};
/// struct Bodies { position: Vec<f32>, velocity: Vec<f32> }
/// struct World { dt: f32, bodies: Bodies }
///
/// let mut graph = FrameGraph::<World>::new();
/// graph.job("integrate")
///     .access(access!(World: &dt, &bodies.velocity, &mut bodies.position))
///     .run(|cx, (dt, velocity, position)| {
///         cx.for_each_mut(position, |_, i, p| *p += velocity[i] * dt);
///     });
/// graph.job("save").access(access!(World: &self)).run(|_, world| println!("{}", world.dt));
/// ```
///
/// A path must lead through plain struct or tuple fields: not through a `Box`, a reference, any
/// other `Deref`, a union or a packed struct. To reach into a `Box` or an `Option`,
/// [mount](crate::FrameGraph::mount) a graph on it. (A union's field is refused as needing `unsafe`, so
/// inside your own `unsafe` block or function it is your job not to name one.)
#[macro_export]
macro_rules! access {
    ($state:ty : $($fields:tt)+) => { $crate::__access!($state; []; $($fields)+) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __access {
    ($state:ty; [$($done:tt)*]; &mut self $(, $($rest:tt)*)?) => {
        $crate::__access!($state; [$($done)* (Write)]; $($($rest)*)?)
    };
    ($state:ty; [$($done:tt)*]; &self $(, $($rest:tt)*)?) => {
        $crate::__access!($state; [$($done)* (Read)]; $($($rest)*)?)
    };
    ($state:ty; [$($done:tt)*]; &mut $($field:tt).+ $(, $($rest:tt)*)?) => {
        $crate::__access!($state; [$($done)* (Write $($field)+)]; $($($rest)*)?)
    };
    ($state:ty; [$($done:tt)*]; & $($field:tt).+ $(, $($rest:tt)*)?) => {
        $crate::__access!($state; [$($done)* (Read $($field)+)]; $($($rest)*)?)
    };
    (@borrow Write $place:expr) => { &mut $place };
    (@borrow Read $place:expr) => { &$place };
    (@offset $state:ty;) => { 0 };
    (@steps $state:ident [$($done:tt)*] $($last:tt)?) => {};
    (@steps $state:ident [$($done:tt)*] $next:tt $($rest:tt)+) => {
        $crate::__private::Step::to($state, |state| &raw mut (*state) $(.$done)* .$next).check();
        $crate::__access!(@steps $state [$($done)* $next] $($rest)+);
    };
    // It follows no `Deref`.
    (@offset $state:ty; $($field:tt)+) => { $crate::__private::offset_of!($state, $($field).+) };
    ($state:ty; [$(($kind:ident $($field:tt)*))+];) => {{
        // The borrow checker refuses overlaps, union fields and packed fields here.
        let _ = |state: &mut $state| {
            let _all_at_once = ($($crate::__access!(@borrow $kind (*state) $(.$field)*),)+);
        };
        // One value, so that lifetimes left out of `$state` are the same ones in every use.
        let state = $crate::__private::PhantomData::<*mut $state>;
        // These only put mistakes into words.
        const PATHS: &[(&$crate::__private::str, $crate::__private::bool)] =
            &[$(($crate::__private::stringify!($($field).*), $crate::__private::$kind::<()>::WRITES)),+];
        const _: () = $crate::__private::refuse_overlaps(PATHS);
        #[allow(unused_imports)]
        use $crate::__private::PlainStep as _;
        $($crate::__access!(@steps state [] $($field)*);)+
        // A raw pointer neither coerces nor varies, so each field keeps its exact type.
        let fields = ($($crate::__private::$kind::at(
            state,
            |state| &raw mut (*state) $(.$field)*,
            $crate::__access!(@offset $state; $($field)*),
        )),+);
        // SAFETY: the offsets, types and paths all come from the same checked list.
        unsafe { $crate::__private::declare_access(state, fields, PATHS) }
    }};
}

/// The fields that one job uses, made by [`access!`](crate::access).
pub struct Access<S, A> {
    pub(super) fields: A,
    /// Each field's path, and whether it is written.
    pub(super) paths: &'static [(&'static str, bool)],
    state: PhantomData<*mut S>,
}

impl<S, A> Access<S, A> {
    /// For fields whose uses have been declared already.
    pub(super) fn declared(fields: A) -> Self {
        Self { fields, paths: &[], state: PhantomData }
    }
}

impl<S, A: Copy> Copy for Access<S, A> {}

impl<S, A: Copy> Clone for Access<S, A> {
    fn clone(&self) -> Self {
        *self
    }
}

/// # Safety
/// `fields` give the offsets and exact types of parts of `S` that can be borrowed together, and
/// `paths` name the same parts.
#[doc(hidden)]
pub unsafe fn declare_access<S, A>(
    state: PhantomData<*mut S>,
    fields: A,
    paths: &'static [(&'static str, bool)],
) -> Access<S, A> {
    Access { fields, paths, state }
}

/// What a list of fields becomes for one run of a job. The second parameter only tells the compiler
/// that the fields outlive `'a`, so that a state which borrows still works.
pub trait Fields<'a, Outlives = &'a Self>: Copy {
    /// The references that the job receives.
    type Refs;

    /// # Safety
    /// The fields are part of `state`, and nothing conflicts with them during `'a`.
    #[doc(hidden)]
    unsafe fn borrow(self, state: *mut u8) -> Self::Refs;
}

macro_rules! field {
    ($kind:ident, $writes:literal, $sendable:ident, $($mut:tt)?) => {
        #[doc(hidden)]
        pub struct $kind<T>(pub(super) usize, PhantomData<*mut T>);

        // SAFETY: the bound is that of the reference which it stands for.
        unsafe impl<T: $sendable> Send for $kind<T> {}

        impl<T> $kind<T> {
            pub const WRITES: bool = $writes;

            pub fn at<S>(_: PhantomData<*mut S>, _: fn(&mut S) -> *mut T, offset: usize) -> Self {
                Self(offset, PhantomData)
            }
        }

        impl<T> Copy for $kind<T> {}

        impl<T> Clone for $kind<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<'a, T> Fields<'a> for $kind<T> {
            type Refs = &'a $($mut)? T;

            #[inline]
            unsafe fn borrow(self, state: *mut u8) -> Self::Refs {
                // SAFETY: the caller's promise.
                unsafe { &$($mut)? *state.add(self.0).cast() }
            }
        }
    };
}

field!(Read, false, Sync,);
field!(Write, true, Send, mut);

impl<'a, F: Fields<'a>, const N: usize> Fields<'a> for [F; N] {
    type Refs = [F::Refs; N];

    #[inline]
    unsafe fn borrow(self, state: *mut u8) -> Self::Refs {
        // SAFETY: the caller's promise.
        self.map(|fields| unsafe { fields.borrow(state) })
    }
}

macro_rules! tuples {
    ($last:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<'a, $first: Fields<'a>, $($rest: Fields<'a>),+> Fields<'a> for ($first, $($rest),+) {
            type Refs = ($first::Refs, $($rest::Refs),+);

            #[inline]
            #[allow(non_snake_case)]
            unsafe fn borrow(self, state: *mut u8) -> Self::Refs {
                let ($first, $($rest),+) = self;
                // SAFETY: the caller's promise.
                unsafe { ($first.borrow(state), $($rest.borrow(state)),+) }
            }
        }
        tuples!($($rest)+);
    };
}

tuples!(A B C D E F G H I J K L M N O P);
