//! Modules: graphs over a state of their own, which is a field of the game's.
#![allow(unsafe_code)]

use std::ptr;
use std::rc::Rc;

use super::access::{Access, Write};
use super::declare::FrameGraph;
use super::declared::Decision;
use super::shape::Resource;
use super::subgraph::SubgraphBuilder;
use super::value::field_at;
use crate::base::name::JobName;

/// A field that a graph over `M` can be mounted on: `M`, `Box<M>`, `Option<M>` or `Option<Box<M>>`.
#[diagnostic::on_unimplemented(
    message = "a graph over `{M}` cannot be mounted on a field of type `{Self}`",
    label = "the field must be a `{M}`, a `Box` of one, or an `Option` of either",
    note = "to run a graph for each element of a `Vec`, use `run_each`"
)]
pub trait Holds<M>: sealed::Holds<M> {}

mod sealed {
    pub trait Holds<M> {
        /// Given the field, it gives the module's state, or null. It borrows the field at most shared.
        /// There is none if the field is that state.
        const FIND: Option<unsafe fn(*mut u8) -> *mut u8>;
        const IS_OPTIONAL: bool = false;
    }
}

impl<M> Holds<M> for M {}
impl<M> Holds<M> for Box<M> {}
impl<M> Holds<M> for Option<M> {}
impl<M> Holds<M> for Option<Box<M>> {}

impl<M> sealed::Holds<M> for M {
    const FIND: Option<unsafe fn(*mut u8) -> *mut u8> = None;
}

impl<M> sealed::Holds<M> for Box<M> {
    const FIND: Option<unsafe fn(*mut u8) -> *mut u8> = Some(read_pointer);
}

impl<M> sealed::Holds<M> for Option<Box<M>> {
    const IS_OPTIONAL: bool = true;
    const FIND: Option<unsafe fn(*mut u8) -> *mut u8> = Some(read_pointer);
}

impl<M> sealed::Holds<M> for Option<M> {
    const IS_OPTIONAL: bool = true;
    const FIND: Option<unsafe fn(*mut u8) -> *mut u8> = Some(|field| {
        // SAFETY: the caller may read the field. The result keeps the field's right to write.
        let content = unsafe { &*field.cast::<Self>() }.as_ref();
        content.map_or(ptr::null_mut(), |content| field.with_addr(ptr::from_ref(content).addr()))
    });
}

/// # Safety
/// The caller may read the field, which is a box of a sized type or an `Option` of one. The standard
/// library promises that those are a pointer, and that `None` is null.
unsafe fn read_pointer(field: *mut u8) -> *mut u8 {
    // SAFETY: the caller's promise.
    unsafe { field.cast::<*mut u8>().read() }
}

impl<'env, S> FrameGraph<'env, S> {
    /// Starts adding `module`, a graph over the state in one field of this graph's, as a
    /// [subgraph](Self::subgraph). The field may be boxed, and in frames where an `Option` is `None` the
    /// module is skipped. Its jobs are ordered against the others by the fields that each one touches,
    /// except that a job which writes an `Option` as a whole waits for all of its module.
    ///
    /// ```
    /// # use engine_jobs::{FrameGraph, JobSystem, Value, access};
    /// struct Clock { dt: f32 }
    /// struct Physics { height: f32 }
    ///
    /// fn physics(clock: Value<Clock>) -> FrameGraph<'static, Physics> {
    ///     let mut graph = FrameGraph::new();
    ///     graph.job("fall").access((clock, access!(Physics: &mut height))).run(|_, (clock, height)| {
    ///         *height -= clock.dt;
    ///     });
    ///     graph
    /// }
    ///
    /// struct Game { clock: Clock, physics: Box<Physics> }
    ///
    /// let mut graph = FrameGraph::new();
    /// let clock = graph.share(access!(Game: &clock));
    /// graph.mount("physics", access!(Game: &mut physics), physics(clock)).add();
    ///
    /// let mut game = Game { clock: Clock { dt: 0.5 }, physics: Box::new(Physics { height: 2.0 }) };
    /// JobSystem::new()?.run(&mut graph.compile()?, &mut game)?;
    /// assert_eq!(game.physics.height, 1.5);
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn mount<M, F: Holds<M>>(
        &mut self,
        name: impl Into<JobName>,
        field: Access<S, Write<F>>,
        module: FrameGraph<'env, M>,
    ) -> SubgraphBuilder<'_, 'env, S> {
        let (name, mut inner) = (name.into(), module.declared);
        let (path, offset, find) = (field.paths[0].0, field.fields.0, F::FIND);
        inner.drop_unfinished();
        // The lookup and the prologue write to the module's slots, even if the subgraph is never added.
        // This can panic as it drops unused values, so it goes before either exists.
        self.declared.adopt(&mut inner);
        let prologue = std::mem::take(&mut inner.prologue);
        let locate = Rc::new(move |state| {
            let field = field_at(state, offset);
            // SAFETY: it is called with this graph's state, while nothing writes the field (G4).
            let module =
                find.filter(|_| !field.is_null()).map_or(field, |find| unsafe { find(field) });
            prologue.iter().for_each(|finder| finder(module));
            module
        });
        let lookup = find.map(|_| {
            // An earlier job may replace the field, so the module's state is looked for again in the frame.
            let (locate, job) =
                (locate.clone(), self.job(name.clone()).uses(Resource::Field(0, path), false));
            // SAFETY: it reads no more than where the state is, and no job counts the `Rc`s.
            unsafe { job.add_with_slot(move |_, state| locate(state)) }
        });
        for job in 0..inner.len() {
            // SAFETY: each gives the `M` in the field, and the subgraph is added at its path.
            unsafe {
                match lookup {
                    Some((_, slot)) => inner.closures.redirect(job, move |_| slot.get()),
                    None => inner.closures.redirect(job, move |state| state.wrapping_add(offset)),
                }
            }
        }
        self.declared.prologue.push(Rc::new(move |state| {
            let module = locate(state);
            lookup.inspect(|(_, slot)| slot.set(module));
        }));
        let subgraph = SubgraphBuilder::new(self, name, inner, path, F::IS_OPTIONAL);
        lookup.into_iter().fold(subgraph, |subgraph, (job, _)| subgraph.run_if(Decision { job }))
    }
}
