//! Inputs that other crates define, such as the queries of an ECS.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::marker::PhantomData;

use super::access::Fields;
use super::declare::FrameGraph;
use super::shape::{Resource, Use};
use super::value::sealed::Inputs;

/// A way to see into a field that [`access!`](crate::access) cannot. It orders the job by the types that
/// it reaches, as [`reads`](crate::JobBuilder::reads) and [`writes`](crate::JobBuilder::writes) do, and
/// gives the job only those. `engine-jobs-hecs` is built on it.
pub trait Lens: 'static {
    /// The type of the field.
    type Source: 'static;
    /// What the job receives.
    type View<'a>;

    /// Calls `each` with every type that a view reaches, and whether it writes that.
    fn types(each: impl FnMut(TypeId, bool));

    /// Makes the view for one run of a job.
    fn view(source: &Self::Source) -> Self::View<'_>;
}

/// An input of a job that is seen through the [`Lens`] `L`.
pub struct Through<L, I>(I, PhantomData<fn() -> L>);

impl<L, I> Through<L, I> {
    /// `input` gives a shared reference to the lens's source: it is an `access!` or a [`Value`](crate::Value).
    pub fn new(input: I) -> Self {
        Self(input, PhantomData)
    }
}

impl<L, I: Copy> Copy for Through<L, I> {}

impl<L, I: Copy> Clone for Through<L, I> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S, L: Lens, I: Inputs<S>> Inputs<S> for Through<L, I> {
    type Fields = Through<L, I::Fields>;

    fn declare(self, graph: &mut FrameGraph<'_, S>) -> Self::Fields {
        let (job, name) = (graph.declared.len() as u32, std::any::type_name::<L>());
        L::types(|id, writes| {
            graph.declared.shape.uses.push(Use { job, resource: Resource::Type(id, name), writes })
        });
        Through::new(self.0.declare(graph))
    }
}

impl<'a, L: Lens, F: Fields<'a, Refs = &'a L::Source>> Fields<'a> for Through<L, F> {
    type Refs = L::View<'a>;

    #[inline]
    unsafe fn borrow(self, state: *mut u8) -> Self::Refs {
        // SAFETY: the caller's promise.
        L::view(unsafe { self.0.borrow(state) })
    }
}
