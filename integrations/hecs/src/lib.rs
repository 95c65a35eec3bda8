//! Queries of [`hecs`] as inputs of a job. The job names its query once, and gets both its place in the
//! frame and the components from that, so it cannot declare one thing and do another.
//!
//! ```
//! use engine_jobs::{FrameGraph, JobSystem, access};
//! use engine_jobs_hecs::WorldInput;
//!
//! struct Position(f32);
//! struct Velocity(f32);
//! struct Game { world: hecs::World, dt: f32 }
//!
//! let mut graph = FrameGraph::<Game>::new();
//! let world = access!(Game: &world);
//! graph.job("move")
//!     .access((world.query::<(&mut Position, &Velocity)>(), access!(Game: &dt)))
//!     .run(|cx, (moving, dt)| moving.for_each(cx, |_, (p, v)| p.0 += v.0 * dt));
//! graph.job("check") // follows "move", since it reads what that job writes
//!     .access(world.query::<&Position>())
//!     .run(|_, positions| assert!(positions.borrow().iter().all(|p| p.0 == 1.0)));
//!
//! let mut game = Game { world: hecs::World::new(), dt: 0.5 };
//! game.world.spawn_batch((0..1000).map(|_| (Position(0.0), Velocity(2.0))));
//! JobSystem::new()?.run(&mut graph.compile()?, &mut game)?;
//! # Ok::<(), engine_jobs::Error>(())
//! ```

use std::any::TypeId;
use std::marker::PhantomData;

use engine_jobs::{Access, Cx, Lens, Through, Value};
use hecs::{Fetch, Query, QueryBorrow, World};

/// Enough entities that handing out a batch costs little beside running it.
const MOST_IN_A_BATCH: u32 = 1024;
const BATCHES_PER_WORKER: u32 = 16;

/// An input that gives a `&hecs::World`: an `access!` of that one field, or a `Value`.
pub trait WorldInput: Sized {
    /// Turns it into an input that gives [`Matches`]. The job is ordered as a reader or a writer of each
    /// component in `Q`, and after any earlier job that takes the whole world as `&mut`.
    fn query<Q: Query + 'static>(self) -> Through<Querying<Q>, Self> {
        Through::new(self)
    }
}

impl<S, A> WorldInput for Access<S, A> {}
impl WorldInput for Value<World> {}

/// The [`Lens`] of a query.
pub struct Querying<Q>(PhantomData<Q>);

impl<Q: Query + 'static> Lens for Querying<Q> {
    type Source = World;
    type View<'a> = Matches<'a, Q>;

    fn types(each: impl FnMut(TypeId, bool)) {
        Q::Fetch::for_each_borrow(each);
    }

    fn view(world: &World) -> Matches<'_, Q> {
        Matches::new(world)
    }
}

/// The entities of a world that match `Q`. It gives access to nothing else.
pub struct Matches<'a, Q> {
    world: &'a World,
    query: PhantomData<fn() -> Q>,
}

impl<'a, Q: Query> Matches<'a, Q> {
    /// For calling a job's function outside a frame, as a test does.
    pub fn new(world: &'a World) -> Self {
        Self { world, query: PhantomData }
    }

    /// The query as hecs has it, for a serial loop, batches of your own, or a view by entity.
    pub fn borrow(&self) -> QueryBorrow<'a, Q> {
        self.world.query()
    }

    /// Calls `body` for each entity, in parallel.
    pub fn for_each(&self, cx: &Cx, body: impl Fn(&Cx, Q::Item<'_>) + Sync)
    where
        for<'q> Q::Item<'q>: Send,
    {
        let mut query = self.borrow();
        let (len, batches) = (query.iter().len() as u32, BATCHES_PER_WORKER * cx.workers() as u32);
        let batches = query.iter_batched((len / batches).clamp(1, MOST_IN_A_BATCH));
        cx.for_each_in(batches, |cx, batch| batch.for_each(|item| body(cx, item)));
    }
}
