//! Keeping `tracing`'s spans with their jobs. It holds the entered spans for each thread, which jobs
//! share. Without the feature, or without a subscriber, each function here is one test at most.

pub(crate) use imp::*;

#[cfg(feature = "tracing")]
mod imp {
    pub use tracing::Span;
    use tracing::instrument::Instrument;
    use tracing::level_filters::LevelFilter;

    #[inline(always)]
    pub fn are_on() -> bool {
        LevelFilter::current() != LevelFilter::OFF
    }

    /// The span that a child should inherit.
    #[inline(always)]
    pub fn current() -> Option<Span> {
        are_on().then(Span::current).filter(|span| !span.is_none())
    }

    pub fn instrument<F: Future>(span: Span, future: F) -> impl Future<Output = F::Output> {
        future.instrument(span)
    }

    /// Leaves all of this thread's spans during `f`, which must not unwind.
    #[inline]
    pub fn outside(f: impl FnOnce()) {
        let mut f = Some(f);
        match are_on() {
            true => leave(None, &mut || f.take().into_iter().for_each(|f| f())),
            false => f.into_iter().for_each(|f| f()),
        }
    }

    /// One call for each span, so that nothing is allocated.
    fn leave(depth: Option<u8>, f: &mut dyn FnMut()) {
        // The limit is for a subscriber that does not track exits.
        let depth = depth.map_or(Some(0), |depth| depth.checked_add(1));
        let Some(span) = depth.and_then(|_| current()) else { return f() };
        span.with_subscriber(|(id, subscriber)| subscriber.exit(id));
        leave(depth, f);
        span.with_subscriber(|(id, subscriber)| subscriber.enter(id));
    }
}

#[cfg(not(feature = "tracing"))]
mod imp {
    #[derive(Clone)]
    pub enum Span {}

    impl Span {
        pub fn enter(&self) -> Self {
            match *self {}
        }
    }

    pub fn are_on() -> bool {
        false
    }

    pub fn current() -> Option<Span> {
        None
    }

    pub fn instrument<F: Future>(_: Span, future: F) -> F {
        future
    }

    pub fn outside(f: impl FnOnce()) {
        f();
    }
}

#[inline(always)]
pub(crate) fn inside<R>(span: Option<&Span>, f: impl FnOnce() -> R) -> R {
    let _entered = span.map(Span::enter);
    f()
}
