//! Noticing that a pinned worker shares its CPU with another busy thread.
//!
//! The kernel then stops the worker for a whole time slice in the middle of a job, and the frame
//! waits. Where that costs more than the worker gives, it is better off wherever the kernel puts it.

use std::time::{Duration, Instant};

use crate::base::os::Usage;

/// Less than any time slice, and more than a housekeeping thread takes.
const LOST_SLICE: Duration = Duration::from_millis(2);
/// For how many stretches of work the pin stays off. It is longer each time the CPU is still busy.
const SHORTEST_LEAVE: u32 = 512;
const LONGEST_LEAVE: u32 = 8192;

#[derive(Clone, Copy, Default)]
pub(crate) struct Crowding {
    woke: Option<(Instant, Usage)>,
    leave: u32,
    /// Stretches since the pin was last taken off.
    stretches: u32,
}

impl Crowding {
    pub fn wants_pin(&self) -> bool {
        self.stretches >= self.leave
    }

    pub fn note_waking(&mut self, now: Instant, usage: Usage) {
        self.woke = Some((now, usage));
    }

    pub fn note_sleeping(&mut self, now: Instant, usage: Usage) {
        let Some((woke, before)) = self.woke.take() else { return };
        let worked = usage.cpu_time.saturating_sub(before.cpu_time);
        let lost = (now - woke).saturating_sub(worked);
        let was_crowded = usage.preemptions > before.preemptions && lost > LOST_SLICE.max(worked);
        if was_crowded && self.wants_pin() {
            let is_still_busy = self.stretches < 2 * self.leave;
            self.leave =
                if is_still_busy { (4 * self.leave).min(LONGEST_LEAVE) } else { SHORTEST_LEAVE };
            self.stretches = 0;
        } else {
            self.stretches = self.stretches.saturating_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stretch(crowding: &mut Crowding, worked_ms: u64, lost_ms: u64, preemptions: u64) -> bool {
        let (start, cpu_time) = (Instant::now(), Duration::from_millis(worked_ms));
        crowding.note_waking(start, Usage::default());
        let end = start + cpu_time + Duration::from_millis(lost_ms);
        crowding.note_sleeping(end, Usage { cpu_time, preemptions });
        crowding.wants_pin()
    }

    #[test]
    fn only_a_slice_lost_to_another_thread_lifts_the_pin_and_for_longer_each_time() {
        let mut crowding = Crowding::default();
        assert!(stretch(&mut crowding, 2, 1, 1), "housekeeping");
        assert!(stretch(&mut crowding, 2, 9, 0), "a job that blocked");
        assert!(stretch(&mut crowding, 12, 4, 1), "a frame that gains more than it loses");
        for leave in [512, 2048, 8192, 8192] {
            assert!(!stretch(&mut crowding, 2, 4, 1));
            assert_eq!((1..).find(|_| stretch(&mut crowding, 2, 0, 0)), Some(leave));
        }
    }
}
