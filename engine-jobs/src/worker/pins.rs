//! Which CPU each worker is pinned to, and keeping those CPUs clear of the unpinned caller.

use core_affinity::CoreId;
use parking_lot::Mutex;

use crate::base::atomic::{AtomicUsize, Relaxed};
use crate::base::os;

const NONE: usize = usize::MAX;

struct Pin {
    cpu: AtomicUsize,
    /// The thread's id, and how many calls of `lifted` it is inside. Held to change its affinity.
    thread: Mutex<(usize, usize)>,
}

pub(crate) struct Pins {
    /// The caller's entry holds the CPU that is left free for it, if workers may move there.
    pins: Box<[Pin]>,
    allowed: Vec<usize>,
}

impl Pins {
    pub fn new(allowed: Vec<usize>, cpus: Vec<Option<usize>>) -> Self {
        let pin =
            |cpu: Option<usize>| Pin { cpu: cpu.unwrap_or(NONE).into(), thread: Mutex::default() };
        Self { pins: cpus.into_iter().map(pin).collect(), allowed }
    }

    /// Pins this thread, as far as the system allows.
    pub fn pin(&self, worker: usize) {
        self.pins[worker].thread.lock().0 = os::current_thread();
        if self.cpu_of(worker).is_some_and(|id| !core_affinity::set_for_current(CoreId { id })) {
            self.pins[worker].cpu.store(NONE, Relaxed);
        }
    }

    pub fn cpu_of(&self, worker: usize) -> Option<usize> {
        Some(self.pins[worker].cpu.load(Relaxed)).filter(|&cpu| worker > 0 && cpu != NONE)
    }

    /// Calls `f`, on `worker`'s thread, with the pin taken off.
    pub fn lifted<R>(&self, worker: usize, f: impl FnOnce() -> R) -> R {
        struct Lifted<'a>(&'a Pin);
        impl Drop for Lifted<'_> {
            fn drop(&mut self) {
                let (thread, depth) = &mut *self.0.thread.lock();
                *depth -= 1;
                if *depth == 0 {
                    os::confine(*thread, &[self.0.cpu.load(Relaxed)]);
                }
            }
        }
        let _lifted = self.cpu_of(worker).map(|_| {
            let (thread, depth) = &mut *self.pins[worker].thread.lock();
            *depth += 1;
            os::confine(*thread, &self.allowed);
            Lifted(&self.pins[worker])
        });
        f()
    }

    /// The kernel likes to wake a thread on its waker's CPU, and can then take many milliseconds to
    /// part the two. So the worker whose CPU the caller has landed on gets the one that it left.
    #[inline]
    pub(super) fn make_way_for_caller(&self) {
        let left = self.pins[0].cpu.load(Relaxed);
        if left != NONE
            && let Some(here) = os::current_cpu().filter(|&here| here != left)
            && let Some(pin) = self.pins.iter().find(|pin| pin.cpu.load(Relaxed) == here)
            && let (thread, 0) = &*pin.thread.lock()
            && os::confine(*thread, &[left])
        {
            pin.cpu.store(left, Relaxed);
            self.pins[0].cpu.store(here, Relaxed);
        }
    }
}
