//! A graph for each element of a list.
#![allow(unsafe_code)]

use super::access::{Access, Fields, Write};
use super::closures::Exit;
use super::declare::{AnyWorker, FrameGraph, JobBuilder};
use super::declared::{Declared, JobId, Origin};
use super::frame::Frame;
use super::shape::{Resource, Use};
use crate::base::error::{Error, ErrorKind, Result};
use crate::context::Cx;

/// What the graph of an element reads outside the element.
#[derive(PartialEq)]
enum Shared {
    Value(Origin),
    Type(Resource),
}

fn shared_by(declared: &Declared) -> impl Iterator<Item = Shared> {
    let types =
        declared.shape.uses.iter().filter(|used| matches!(used.resource, Resource::Type(..)));
    let values = declared.imports.iter().map(|&(_, value)| Shared::Value(value));
    values.chain(types.map(|used| Shared::Type(used.resource)))
}

fn compile_element<E>(graph: FrameGraph<'_, E>) -> Result<Frame<'_, E, AnyWorker>> {
    let mut declared = graph.declared;
    declared.check_part()?;
    let writes_a_type = |used: &&Use| used.writes && matches!(used.resource, Resource::Type(..));
    if let Some(&Use { job, resource, .. }) = declared.shape.uses.iter().find(writes_a_type) {
        let text = format!("writes `{resource}`, which all the elements would do at once");
        let name = declared.names[job as usize].clone();
        return Err(Error::new(ErrorKind::InvalidGraph, text).in_job(Some(name)));
    }
    // SAFETY: they are those of `graph`.
    unsafe { Frame::new(declared) }?.into_send()
}

struct Elements<'env, E, F> {
    declare: F,
    /// Those of the first graph, which the job has been ordered by.
    shared: Vec<Shared>,
    /// For each place in the list, a frame and how it last went.
    frames: Vec<(Frame<'env, E, AnyWorker>, Option<Error>)>,
}

/// The start of a slice whose items go to one job each.
struct Items<E>(*mut E);

// SAFETY: as above.
unsafe impl<E: Send> Sync for Items<E> {}

impl<'env, E: Send, F: FnMut() -> FrameGraph<'env, E>> Elements<'env, E, F> {
    fn run(&mut self, cx: &Cx, elements: &mut [E]) -> Result<()> {
        while self.frames.len() < elements.len() {
            let frame = compile_element((self.declare)())?;
            if !shared_by(&frame.declared).all(|shared| self.shared.contains(&shared)) {
                let text =
                    "declares a graph that reads a value or type which its first graph did not";
                return Err(Error::new(ErrorKind::InvalidGraph, text));
            }
            self.frames.push((frame, None));
        }
        let (frames, items) = (&mut self.frames[..elements.len()], &Items(elements.as_mut_ptr()));
        cx.for_each_mut(frames, |cx, index, (frame, error)| {
            // SAFETY: each index comes up once, while the slice is borrowed.
            *error = cx.run(frame, unsafe { &mut *items.at(index) }).err();
        });
        let errors = frames.iter_mut().filter_map(|(_, error)| error.take());
        errors.min_by_key(|error| error.kind() == ErrorKind::Cancelled).map_or(Ok(()), Err)
    }
}

impl<E> Items<E> {
    fn at(&self, index: usize) -> *mut E {
        self.0.wrapping_add(index)
    }
}

impl<'env, S, List: Send> JobBuilder<'_, 'env, S, AnyWorker, Access<S, Write<List>>> {
    /// Adds a job that runs a graph over each element of its field, such as a `Vec`, all side by side.
    ///
    /// `declare` is called once now, and again whenever the list is longer than it has ever been. Its jobs
    /// may read [`Value`](crate::Value)s of this graph. None may be for the main thread. If some elements
    /// fail, the others still run, and the job fails with the error of the first.
    ///
    /// ```
    /// # use engine_jobs::{FrameGraph, JobSystem, access};
    /// struct Camera { reach: f32, drawn: usize }
    /// struct World { distance: Vec<f32>, cameras: Vec<Camera> }
    ///
    /// let mut graph = FrameGraph::<World>::new();
    /// let distance = graph.share(access!(World: &distance));
    /// graph.job("cameras").access(access!(World: &mut cameras)).run_each(move || {
    ///     let mut graph = FrameGraph::<Camera>::new();
    ///     let seen = graph.job("cull").access((distance, access!(Camera: &reach))).produce(
    ///         |_, (distance, reach), seen| *seen = distance.iter().filter(|&d| d < reach).count(),
    ///     );
    ///     graph.job("draw").access((seen, access!(Camera: &mut drawn))).run(|_, (seen, drawn)| *drawn = *seen);
    ///     graph
    /// });
    ///
    /// let cameras = [1.5, 9.0].map(|reach| Camera { reach, drawn: 0 }).into();
    /// let mut world = World { distance: vec![1.0, 2.0, 3.0], cameras };
    /// JobSystem::new()?.run(&mut graph.compile()?, &mut world)?;
    /// assert_eq!((world.cameras[0].drawn, world.cameras[1].drawn), (1, 3));
    /// # Ok::<(), engine_jobs::Error>(())
    /// ```
    pub fn run_each<E: Send, F>(self, mut declare: F) -> JobId
    where
        List: AsMut<[E]>,
        F: FnMut() -> FrameGraph<'env, E> + Send + 'env,
    {
        let (job, list, first) = (self.index(), self.fields.fields, compile_element(declare()));
        let declared = &mut self.graph.declared;
        let first = first.map_err(|mistake| declared.note_mistake(mistake)).ok();
        let shared: Vec<_> = first.iter().flat_map(|first| shared_by(&first.declared)).collect();
        for shared in &shared {
            match *shared {
                Shared::Value(value) => declared.read_value(job, value),
                Shared::Type(resource) => {
                    declared.shape.uses.push(Use { job, resource, writes: false })
                }
            }
        }
        let frames = first.into_iter().map(|frame| (frame, None)).collect();
        let mut elements = Elements { declare, shared, frames };
        // SAFETY: the bounds above. The field, and all that the elements share, is free for the job (G1).
        unsafe {
            self.add(move |cx, state| {
                let result = elements.run(cx, list.borrow(state).as_mut());
                result.err().map(|error| Exit::Failed(Box::new(error)))
            })
        }
    }
}
