//! Values that jobs hand to each other, and that a graph shares with its modules.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ptr;
use std::rc::Rc;

use super::access::{Access, Fields, Read};
use super::closures::Slot;
use super::declare::{Admits, FrameGraph, JobBuilder};
use super::declared::Origin;
use super::shape::{Resource, Use};
use crate::context::Cx;

/// Something that jobs can read, wherever it is kept: the result of a job, from
/// [`produce`](JobBuilder::produce), or a field of the state, from [`share`](FrameGraph::share).
///
/// A job that names it in [`access`](JobBuilder::access) gets a `&T`, and is ordered as a reader of it.
/// In a frame where the producer is skipped, so are its readers.
///
/// ```
/// # use engine_jobs::{FrameGraph, JobSystem, access};
/// struct World { height: Vec<f32>, drawn: usize }
///
/// let mut graph = FrameGraph::<World>::new();
/// let visible = graph.job("cull").access(access!(World: &height)).produce(|_, height, ids: &mut Vec<usize>| {
///     ids.clear();
///     ids.extend((0..height.len()).filter(|&id| height[id] > 0.0));
/// });
/// graph.job("draw").access((visible, access!(World: &mut drawn))).run(|_, (ids, drawn)| *drawn = ids.len());
///
/// let mut world = World { height: vec![1.0, -1.0, 2.0], drawn: 0 };
/// JobSystem::new()?.run(&mut graph.compile()?, &mut world)?;
/// assert_eq!(world.drawn, 2);
/// # Ok::<(), engine_jobs::Error>(())
/// ```
pub struct Value<T> {
    origin: Origin,
    place: InSlot<T>,
}

#[doc(hidden)]
pub struct InSlot<T>(Slot, PhantomData<*mut T>);

// SAFETY: the bound is that of the reference which it stands for.
unsafe impl<T: Sync> Send for InSlot<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for InSlot<T> {}

impl<T> Copy for InSlot<T> {}

impl<T> Clone for InSlot<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Value<T> {}

impl<T> Clone for Value<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> fmt::Debug for Value<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value<{}>", std::any::type_name::<T>())
    }
}

impl<'a, T> Fields<'a> for InSlot<T> {
    type Refs = &'a T;

    #[inline]
    unsafe fn borrow(self, _: *mut u8) -> &'a T {
        // SAFETY: the caller's promise. A graph with a stray value does not compile, and a reader is
        // skipped while the slot is empty (G4).
        unsafe { &*self.0.get().cast() }
    }
}

/// What a job can name in [`access`](JobBuilder::access): an [`access!`](crate::access), a [`Value`], an array
/// of those, or a tuple of up to eight. It receives them in the same shape.
pub trait Inputs<S>: sealed::Inputs<S> {}

impl<S, I: sealed::Inputs<S>> Inputs<S> for I {}

pub(super) mod sealed {
    #[diagnostic::on_unimplemented(
        message = "a job of a graph over `{S}` cannot access `{Self}`",
        label = "expected `access!({S}: ...)`, a `Value`, or a tuple of those",
        note = "to give a module a part of the game's state, pass it the `Value` from `graph.share(...)`"
    )]
    pub trait Inputs<S> {
        type Fields;

        /// Adds its uses to the job that `graph` is declaring.
        fn declare(self, graph: &mut super::FrameGraph<'_, S>) -> Self::Fields;
    }
}

impl<S, A> sealed::Inputs<S> for Access<S, A> {
    type Fields = A;

    #[inline]
    fn declare(self, graph: &mut FrameGraph<'_, S>) -> A {
        let job = graph.declared.len() as u32;
        let used = |&(path, writes)| Use { job, resource: Resource::Field(0, path), writes };
        graph.declared.shape.uses.extend(self.paths.iter().map(used));
        self.fields
    }
}

impl<S, T> sealed::Inputs<S> for Value<T> {
    type Fields = InSlot<T>;

    fn declare(self, graph: &mut FrameGraph<'_, S>) -> InSlot<T> {
        let declared = &mut graph.declared;
        declared.read_value(declared.len() as u32, self.origin);
        declared.conditions.push(self.place.0);
        self.place
    }
}

impl<S, I: Inputs<S>, const N: usize> sealed::Inputs<S> for [I; N] {
    type Fields = [I::Fields; N];

    fn declare(self, graph: &mut FrameGraph<'_, S>) -> Self::Fields {
        self.map(|input| input.declare(graph))
    }
}

macro_rules! tuples {
    ($last:ident) => {};
    ($first:ident $($rest:ident)+) => {
        impl<S, $first: Inputs<S>, $($rest: Inputs<S>),+> sealed::Inputs<S> for ($first, $($rest),+) {
            type Fields = ($first::Fields, $($rest::Fields),+);

            #[inline]
            #[allow(non_snake_case)]
            fn declare(self, graph: &mut FrameGraph<'_, S>) -> Self::Fields {
                let ($first, $($rest),+) = self;
                ($first.declare(graph), $($rest.declare(graph)),+)
            }
        }
        tuples!($($rest)+);
    };
}

tuples!(A B C D E F G H);

impl<S> FrameGraph<'_, S> {
    /// Lends one field to modules, which know nothing of `S`: `graph.share(access!(Game: &clock))`. Jobs of
    /// this graph, and of any that is added to it, can then read it. See [`Self::mount`].
    pub fn share<T>(&mut self, field: Access<S, Read<T>>) -> Value<T> {
        let (declared, offset) = (&mut self.declared, field.fields.0);
        let slot = declared.closures.new_slot();
        declared.prologue.push(Rc::new(move |state| slot.set(field_at(state, offset))));
        let origin = Origin { graph: declared.id, resource: Resource::Field(0, field.paths[0].0) };
        Value { origin, place: InSlot(slot, PhantomData) }
    }
}

/// Null if the state is.
#[inline]
pub(super) fn field_at(state: *mut u8, offset: usize) -> *mut u8 {
    if state.is_null() { ptr::null_mut() } else { state.wrapping_add(offset) }
}

impl<S, On, A> JobBuilder<'_, '_, S, On, A> {
    /// # Safety
    /// As for `add`, for `job` and for a `T`.
    unsafe fn add_producer<T: Default + 'static>(
        self,
        mut job: impl FnMut(&Cx, *mut u8, &mut T),
    ) -> Value<T> {
        let (graph, storage) =
            (self.graph.declared.id, self.graph.declared.closures.new_value::<T>());
        // SAFETY: the caller's promise. The job is the only writer of the value, and follows its readers.
        let (job, slot) = unsafe {
            self.add_with_slot(move |cx, state| {
                job(cx, state, &mut *storage);
                storage.cast()
            })
        };
        let origin = Origin { graph, resource: Resource::Private(job.first) };
        Value { origin, place: InSlot(slot, PhantomData) }
    }
}

impl<'graph, 'env, S, On> JobBuilder<'graph, 'env, S, On> {
    /// Gives this job fields of the state, [`Value`]s, or a tuple of both. It is ordered after the earlier
    /// jobs that it conflicts with. See [`access!`](crate::access).
    #[inline]
    pub fn access<I: Inputs<S>>(
        self,
        inputs: I,
    ) -> JobBuilder<'graph, 'env, S, On, Access<S, I::Fields>> {
        let fields = inputs.declare(self.graph);
        self.with_fields(Access::declared(fields))
    }

    /// As `run`, for a job that fills in a [`Value`] for later jobs. The value starts as its default, and
    /// then holds what an earlier frame left, so clear it or assign to it.
    pub fn produce<T: Default + 'static, F>(self, mut job: F) -> Value<T>
    where
        F: FnMut(&Cx, &mut T) + 'env,
        On: Admits<F> + Admits<T>,
    {
        // SAFETY: the bounds above.
        unsafe { self.add_producer(move |cx, _, value| job(cx, value)) }
    }
}

impl<'env, S, On, A: for<'a> Fields<'a>> JobBuilder<'_, 'env, S, On, Access<S, A>> {
    /// As `run`, for a job that fills in a [`Value`] for later jobs. The value starts as its default, and
    /// then holds what an earlier frame left, so clear it or assign to it.
    pub fn produce<T: Default + 'static, F>(self, mut job: F) -> Value<T>
    where
        F: for<'a> FnMut(&Cx, <A as Fields<'a>>::Refs, &mut T) + 'env,
        On: Admits<F> + Admits<A> + Admits<T>,
    {
        let fields = self.fields.fields;
        // SAFETY: the bounds above; the fields are free for this job while it runs (G1).
        unsafe { self.add_producer(move |cx, state, value| job(cx, fields.borrow(state), value)) }
    }
}
