//! What the scheduler tells Tracy: the one place that uses it. Without the feature `tracy`,
//! everything here is empty.

pub(crate) use profiler::*;

/// The kinds of zone.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Job,
    Switch,
    Steal,
    Wait,
}

/// Whether a Tracy viewer is attached. Always false without the feature `tracy`.
#[inline]
pub fn profiler_connected() -> bool {
    #[cfg(feature = "tracy")]
    return tracy_client::Client::is_connected();
    #[cfg(not(feature = "tracy"))]
    false
}

#[cfg(feature = "tracy")]
#[allow(unsafe_code)]
mod profiler {
    use std::ffi::{CStr, CString};

    use parking_lot::Mutex;
    use tracy_client::{Client, sys};

    use super::Event;

    /// Tracy slows to a crawl with many thousands of tracks. Fibers past this go untraced.
    const MOST_TRACKS_PER_WORKER: usize = 256;

    struct Location(sys::___tracy_source_location_data);

    // SAFETY: it only points to static text.
    unsafe impl Sync for Location {}

    const fn location(name: &'static CStr, color: u32) -> Location {
        let (name, file) = (name.as_ptr(), c"engine-jobs".as_ptr());
        Location(sys::___tracy_source_location_data { name, function: name, file, line: 0, color })
    }

    /// Indexed by `Event`. Jobs share one location, since a capture holds at most 32,767.
    static LOCATIONS: [Location; 4] = [
        location(c"job", 0),
        location(c"switch", 0x808080),
        location(c"steal", 0xd08020),
        location(c"wait", 0xa03030),
    ];

    pub fn start_thread(name: Option<&str>) {
        let client = Client::start();
        if let Some(name) = name {
            client.set_thread_name(name);
        }
    }

    pub fn mark_frame() {
        tracy_client::frame_mark();
    }

    pub struct Zone(sys::___tracy_c_zone_context);

    impl Zone {
        /// `None` unless a viewer is attached.
        #[inline]
        pub fn open(event: Event) -> Option<Self> {
            // SAFETY: the client is started and the location is static.
            let begin =
                || unsafe { sys::___tracy_emit_zone_begin(&LOCATIONS[event as usize].0, 1) };
            super::profiler_connected().then(|| Self(begin()))
        }

        pub fn rename(&self, name: &str) {
            let name = &name[..name.floor_char_boundary(1024)];
            // SAFETY: the zone is open, and Tracy copies the text, which is within its limit.
            unsafe { sys::___tracy_emit_zone_name(self.0, name.as_ptr().cast(), name.len()) };
        }
    }

    impl Drop for Zone {
        fn drop(&mut self) {
            // SAFETY: the zone is open, and ends once.
            unsafe { sys::___tracy_emit_zone_end(self.0) };
        }
    }

    /// A fiber's row in the viewer. Tracy knows it by the address of its name.
    #[derive(Clone, Copy)]
    pub struct Track(&'static CStr);

    /// For each worker, how many tracks it has and which are unused.
    static TRACKS: Mutex<Vec<(usize, Vec<Track>)>> = Mutex::new(Vec::new());

    impl Track {
        /// `None` unless a viewer is attached.
        #[inline]
        pub fn take(worker: usize) -> Option<Self> {
            super::profiler_connected().then(|| Self::take_or_make(worker))?
        }

        fn take_or_make(worker: usize) -> Option<Self> {
            let mut tracks = TRACKS.lock();
            if tracks.len() <= worker {
                tracks.resize_with(worker + 1, Default::default);
            }
            let (made, unused) = &mut tracks[worker];
            if unused.is_empty() && *made < MOST_TRACKS_PER_WORKER {
                let name = CString::new(format!("worker {worker} fiber {made}")).ok()?;
                unused.push(Self(Box::leak(name.into_boxed_c_str())));
                *made += 1;
            }
            unused.pop()
        }

        pub fn give_back(self, worker: usize) {
            TRACKS.lock()[worker].1.push(self);
        }

        pub fn enter(self) {
            // SAFETY: the client is started and the name lives for ever.
            unsafe { sys::___tracy_fiber_enter(self.0.as_ptr()) };
        }

        pub fn leave(self) {
            // SAFETY: the client is started.
            unsafe { sys::___tracy_fiber_leave() };
        }
    }
}

#[cfg(not(feature = "tracy"))]
mod profiler {
    use super::Event;

    pub fn start_thread(_name: Option<&str>) {}

    #[inline]
    pub fn mark_frame() {}

    /// No value of this or of `Track` exists, so all code that needs one is compiled out.
    pub enum Zone {}

    impl Zone {
        #[inline]
        pub fn open(_event: Event) -> Option<Self> {
            None
        }

        #[inline]
        pub fn rename(&self, _name: &str) {}
    }

    #[derive(Clone, Copy)]
    pub enum Track {}

    impl Track {
        #[inline]
        pub fn take(_worker: usize) -> Option<Self> {
            None
        }

        pub fn give_back(self, _worker: usize) {}

        pub fn enter(self) {}

        pub fn leave(self) {}
    }
}
