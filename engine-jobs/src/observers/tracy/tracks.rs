//! One worker's zones, each on the track of its fiber.
//!
//! A zone must end on the track where it began, and a viewer can come at any moment. The fiber that
//! is running just then has entered no track in that viewer's eyes, and may open zones of its own
//! before we hear of it. So that one fiber stays on its thread's track until it is released or the
//! viewer goes. Every other fiber enters a track as it starts or resumes.

use std::collections::HashMap;
use std::fmt::{self, Write};

use tracy_client::Client;

use super::client::{Connection, Location, Track, Zone};
use crate::base::event::RunId;
use crate::base::name::JobName;

static JOB: Location = Location::new(c"job", 0);
static SWITCH: Location = Location::new(c"switch", 0x808080);
static RESUME: Location = Location::new(c"resume", 0x808080);
static STEAL: Location = Location::new(c"steal", 0xd08020);
static WAIT: Location = Location::new(c"wait", 0xa03030);

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    /// No viewer has seen it since it last began to run.
    #[default]
    Unseen,
    /// It has just entered its track; its first zone will say for which viewer.
    Entering,
    OwnTrack(Connection),
    ThreadTrack(Connection),
    /// There was no track left for it, so it gets no zones.
    Nowhere,
}

#[derive(Default)]
struct Fiber {
    id: usize,
    place: Place,
    track: Option<Track>,
    jobs: Vec<(RunId, Zone)>,
    wait: Option<Zone>,
}

impl Fiber {
    fn enter(&mut self, worker: usize) {
        self.track = self.track.take().or_else(|| Track::take(worker));
        self.track.as_ref().inspect(|track| track.enter());
        self.place = if self.track.is_some() { Place::Entering } else { Place::Nowhere };
    }

    fn open(&mut self, location: &'static Location) -> Option<Zone> {
        let zone = (self.place != Place::Nowhere).then(|| Zone::open(location))??;
        let own = Place::OwnTrack(zone.connection());
        let is_on_own = [own, Place::Entering].contains(&self.place);
        self.place = if is_on_own { own } else { Place::ThreadTrack(zone.connection()) };
        Some(zone)
    }
}

#[derive(Default)]
pub struct Tracks {
    running: Fiber,
    /// Only those that a viewer has seen.
    suspended: HashMap<usize, Fiber>,
    switch: Option<Zone>,
    locations: HashMap<JobName, &'static Location>,
    text: String,
}

impl Tracks {
    pub fn take_fiber(&mut self, worker: usize, id: usize) {
        self.running.id = id;
        if Client::is_connected() {
            self.running.enter(worker);
        }
    }

    pub fn release_fiber(&mut self) {
        if let Some(track) = self.running.track.take().filter(|_| Client::is_connected()) {
            // This may be a new viewer, which would reject leaving a track that was never entered.
            track.enter();
            track.leave();
        }
        self.running.place = Place::Unseen;
    }

    pub fn start_job(&mut self, job: RunId, name: &JobName) {
        if !Client::is_connected() {
            return;
        }
        let location = self.locations.get(name).copied().or_else(|| {
            Location::of_job(name)
                .inspect(|&made| _ = self.locations.insert(name.to_string().into(), made))
        });
        if let Some(zone) = self.running.open(location.unwrap_or(&JOB)) {
            if location.is_none() {
                zone.rename(name);
            }
            self.running.jobs.push((job, zone));
        }
    }

    pub fn end_job(&mut self, job: RunId) {
        self.running.jobs.pop_if(|(open, _)| *open == job);
    }

    fn describe(&mut self, zone: &Zone, text: fmt::Arguments<'_>) {
        self.text.clear();
        let _ = self.text.write_fmt(text);
        zone.describe(&self.text);
    }

    pub fn suspend(&mut self, awaited: fmt::Arguments<'_>) {
        let mut fiber = std::mem::take(&mut self.running);
        fiber.wait = fiber.open(&WAIT).inspect(|zone| self.describe(zone, awaited));
        if let (Some(_), Place::OwnTrack(_), Some(track)) = (&fiber.wait, fiber.place, &fiber.track)
        {
            track.leave();
        }
        if fiber.place != Place::Unseen || fiber.track.is_some() || !fiber.jobs.is_empty() {
            self.suspended.insert(fiber.id, fiber);
        }
    }

    pub fn start_switch(&mut self) {
        self.switch = Zone::open(&SWITCH);
    }

    pub fn resume(&mut self, worker: usize, id: usize) {
        self.running = self.suspended.remove(&id).unwrap_or(Fiber { id, ..Fiber::default() });
        let fiber = &mut self.running;
        // A job that has kept its thread goes on with no switch. Only a zone can tell which viewer is there.
        match self.switch.take().or_else(|| Zone::open(&RESUME)).map(|zone| zone.connection()) {
            None => fiber.place = Place::Unseen,
            Some(viewer) if fiber.place == Place::ThreadTrack(viewer) => {}
            Some(viewer) => {
                fiber.enter(worker);
                if fiber.place == Place::Entering {
                    fiber.place = Place::OwnTrack(viewer);
                }
            }
        }
        fiber.wait = None;
    }

    pub fn note_steal(&mut self, victim: usize) {
        if let Some(zone) = Zone::open(&STEAL) {
            self.describe(&zone, format_args!("from worker {victim}"));
        }
    }
}
