//! Which CPU each worker is pinned to, and keeping those CPUs clear of the unpinned caller.

use std::cell::Cell;

use core_affinity::CoreId;

use super::crowding::Crowding;
use crate::base::atomic::{AtomicUsize, Relaxed};
use crate::base::os;
use crate::base::threading::{self, Mutex};

const NONE: usize = usize::MAX;

struct Pin {
    cpu: AtomicUsize,
    /// The thread's id, and how many reasons there are to have its pin off. Held to change its affinity.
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

    /// For as many more threads, which may use every CPU.
    pub fn without_pins(&self) -> Self {
        Self::new(self.allowed.clone(), vec![None; self.pins.len()])
    }

    /// Pins this thread, as far as the system allows.
    pub fn pin(&self, worker: usize) {
        self.pins[worker].thread.lock().0 = os::current_thread();
        // The thread that started this one may be pinned.
        os::confine(os::current_thread(), &self.allowed);
        if self.cpu_of(worker).is_some_and(|id| !core_affinity::set_for_current(CoreId { id })) {
            self.pins[worker].cpu.store(NONE, Relaxed);
        }
    }

    pub fn cpu_of(&self, worker: usize) -> Option<usize> {
        Some(self.pins[worker].cpu.load(Relaxed)).filter(|&cpu| worker > 0 && cpu != NONE)
    }

    /// Takes `worker`'s pin off, or undoes one such call.
    fn set_lifted(&self, worker: usize, lifted: bool) {
        let (thread, depth) = &mut *self.pins[worker].thread.lock();
        let Some(cpu) = self.cpu_of(worker) else { return };
        *depth = if lifted { *depth + 1 } else { *depth - 1 };
        os::confine(*thread, if *depth > 0 { &self.allowed } else { std::slice::from_ref(&cpu) });
    }

    /// Calls `f`, on `worker`'s thread, with the pin taken off.
    pub fn lifted<R>(&self, worker: usize, f: impl FnOnce() -> R) -> R {
        struct Lifted<'a>(&'a Pins, usize);
        impl Drop for Lifted<'_> {
            fn drop(&mut self) {
                self.0.set_lifted(self.1, false);
            }
        }
        self.set_lifted(worker, true);
        let _lifted = Lifted(self, worker);
        f()
    }

    /// Calls `sleep` on `worker`'s thread, and lifts or restores its pin by how it has been faring.
    /// CPUs that the user listed are kept to.
    pub(crate) fn around_sleep<R>(
        &self,
        worker: usize,
        crowding: &Cell<Crowding>,
        sleep: impl FnOnce() -> R,
    ) -> R {
        if self.cpu_of(worker).is_none() || self.pins[0].cpu.load(Relaxed) == NONE {
            return sleep();
        }
        let mut now = crowding.get();
        now.note_sleeping(threading::now(), os::thread_usage());
        if now.wants_pin() != crowding.get().wants_pin() {
            self.set_lifted(worker, !now.wants_pin());
        }
        let result = sleep();
        now.note_waking(threading::now(), os::thread_usage());
        crowding.set(now);
        result
    }

    /// The kernel likes to wake a thread on its waker's CPU, and can then take many milliseconds to
    /// part the two. So the worker whose CPU the caller has landed on gets the one that it left.
    #[inline]
    pub(crate) fn make_way_for_caller(&self) {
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
