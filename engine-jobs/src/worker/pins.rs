//! Which CPU each worker is pinned to, and keeping those CPUs clear of the unpinned caller.

use core_affinity::CoreId;

use crate::base::atomic::{Acquire, AtomicUsize, Relaxed, Release};
use crate::base::os;

const NONE: usize = usize::MAX;

struct Pin {
    cpu: AtomicUsize,
    thread: AtomicUsize,
}

/// The caller's entry holds the CPU that is left free for it.
pub(crate) struct Pins(Box<[Pin]>);

impl Pins {
    pub(super) fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| Pin { cpu: NONE.into(), thread: 0.into() }).collect())
    }

    /// Pins this thread, as far as the system allows.
    pub fn pin(&self, worker: usize, cpu: usize) {
        if core_affinity::set_for_current(CoreId { id: cpu }) {
            self.0[worker].thread.store(os::current_thread(), Relaxed);
            self.0[worker].cpu.store(cpu, Release);
        }
    }

    /// Lets workers move to `cpu` when the caller takes theirs.
    pub fn leave_to_caller(&self, cpu: usize) {
        self.0[0].cpu.store(cpu, Relaxed);
    }

    pub fn cpu_of(&self, worker: usize) -> Option<usize> {
        Some(self.0[worker].cpu.load(Acquire)).filter(|&cpu| worker > 0 && cpu != NONE)
    }

    /// The kernel likes to wake a thread on its waker's CPU, and can then take many milliseconds to
    /// part the two. So the worker whose CPU the caller has landed on gets the one that it left.
    #[inline]
    pub(super) fn make_way_for_caller(&self) {
        let left = self.0[0].cpu.load(Relaxed);
        if left != NONE
            && let Some(here) = os::current_cpu().filter(|&here| here != left)
            && let Some(pin) = self.0.iter().find(|pin| pin.cpu.load(Acquire) == here)
            && os::confine(pin.thread.load(Relaxed), &[left])
        {
            pin.cpu.store(left, Relaxed);
            self.0[0].cpu.store(here, Relaxed);
        }
    }
}
