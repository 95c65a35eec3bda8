//! The calls of Tracy's that `tracy-client` does not wrap.
//!
//! Each needs a started client, which [`Tracy::new`](super::Tracy::new) sees to.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::LazyLock;

use parking_lot::Mutex;
use tracy_client::sys;

use crate::base::name::JobName;

/// A capture fails beyond 32,767 locations, and the game needs some too.
const MOST_LOCATIONS: usize = 8192;
/// Tracy slows to a crawl with many thousands of tracks.
const MOST_TRACKS_PER_WORKER: usize = 2048;

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(1024)]
}

fn leak(text: &str) -> &'static CStr {
    let text = CString::new(clipped(text).replace('\0', " ")).expect("it has no nul now");
    Box::leak(text.into_boxed_c_str())
}

/// What Tracy groups zones by.
pub struct Location(sys::___tracy_source_location_data);

// SAFETY: it only points to static text.
unsafe impl Sync for Location {}

impl Location {
    pub const fn new(name: &'static CStr, color: u32) -> Self {
        let (name, file) = (name.as_ptr(), c"engine-jobs".as_ptr());
        Self(sys::___tracy_source_location_data { name, function: name, file, line: 0, color })
    }

    /// The one for jobs of this name, while there is room for more.
    pub fn of_job(name: &JobName) -> Option<&'static Self> {
        static KNOWN: LazyLock<Mutex<HashMap<JobName, &Location>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock();
        if known.len() < MOST_LOCATIONS && !known.contains_key(name) {
            // The name may be in a library that gets unloaded.
            known.insert(name.to_string().into(), Box::leak(Box::new(Self::new(leak(name), 0))));
        }
        known.get(name).copied()
    }
}

/// Tells one viewer's visit from the next.
pub type Connection = u64;

/// Ends when dropped, unless its viewer has gone.
pub struct Zone(sys::___tracy_c_zone_context);

impl Zone {
    /// `None` unless a viewer is attached.
    pub fn open(location: &'static Location) -> Option<Self> {
        // SAFETY: the location is static.
        let zone = unsafe { sys::___tracy_emit_zone_begin(&location.0, 1) };
        (zone.active != 0).then(|| Self(zone))
    }

    pub fn connection(&self) -> Connection {
        self.0.connectionId
    }

    pub fn rename(&self, name: &str) {
        let name = clipped(name);
        // SAFETY: Tracy copies the text, which is within its limit.
        unsafe { sys::___tracy_emit_zone_name(self.0, name.as_ptr().cast(), name.len()) };
    }

    pub fn describe(&self, text: &str) {
        let text = clipped(text);
        // SAFETY: as in `rename`.
        unsafe { sys::___tracy_emit_zone_text(self.0, text.as_ptr().cast(), text.len()) };
    }
}

impl Drop for Zone {
    fn drop(&mut self) {
        // SAFETY: the zone is open, and ends once.
        unsafe { sys::___tracy_emit_zone_end(self.0) };
    }
}

/// A fiber's row in the viewer. Tracy knows it by the address of its name, so names are never freed,
/// and are shared by all systems.
pub struct Track {
    name: &'static CStr,
    worker: usize,
}

/// For each worker, how many names it has and which are unused.
static NAMES: Mutex<Vec<(usize, Vec<&CStr>)>> = Mutex::new(Vec::new());

impl Track {
    pub fn take(worker: usize) -> Option<Self> {
        let mut names = NAMES.lock();
        let workers = names.len().max(worker + 1);
        names.resize_with(workers, Default::default);
        let (made, unused) = &mut names[worker];
        if unused.is_empty() && *made < MOST_TRACKS_PER_WORKER {
            unused.push(leak(&format!("worker {worker} fiber {made}")));
            *made += 1;
        }
        unused.pop().map(|name| Self { name, worker })
    }

    pub fn enter(&self) {
        // SAFETY: the name lives for ever.
        unsafe { sys::___tracy_fiber_enter(self.name.as_ptr()) };
    }

    pub fn leave(&self) {
        // SAFETY: the call takes no pointer.
        unsafe { sys::___tracy_fiber_leave() };
    }
}

impl Drop for Track {
    fn drop(&mut self) {
        NAMES.lock()[self.worker].1.push(self.name);
    }
}
