//! Keeping each worker on a CPU of its own, clear of the caller, which is never pinned.
//!
//! The kernel chooses a thread's CPU as it wakes, and likes the waker's. It can then take many
//! milliseconds to part the two. So by default a worker is pinned while it sleeps, and only then: its
//! jobs, and the threads that they start, find the whole mask.

use crate::base::atomic::{AtomicUsize, Relaxed};
use crate::base::os::{self, CpuMask, ThreadId};
use crate::base::threading::Mutex;

const NONE: usize = usize::MAX;

#[derive(Default)]
struct Thread {
    id: Option<ThreadId>,
    /// While it is pinned, the mask that it had before.
    outer: Option<CpuMask>,
    /// How many calls of `lifted` it is inside.
    lifts: usize,
}

struct Pin {
    cpu: AtomicUsize,
    /// Held to change its mask.
    thread: Mutex<Thread>,
}

impl Pin {
    fn cpu(&self) -> Option<usize> {
        Some(self.cpu.load(Relaxed)).filter(|&cpu| cpu != NONE)
    }

    /// Returns false if the thread may not use its CPU, or the system refuses.
    fn put_on(&self, thread: &mut Thread) -> bool {
        let pin = |(id, cpu)| {
            let outer = CpuMask::of(id).filter(|outer| outer.contains(cpu))?;
            CpuMask::only(cpu).apply_to(id).then_some(outer)
        };
        thread.outer = thread.outer.take().or_else(|| thread.id.zip(self.cpu()).and_then(pin));
        thread.outer.is_some()
    }

    /// A mask that has been set from outside meanwhile stays. If that is the pin's one CPU, only
    /// `witness` shows it.
    fn take_off(&self, thread: &mut Thread, witness: Option<ThreadId>) {
        if let (Some(outer), Some(id), Some(cpu)) = (thread.outer.take(), thread.id, self.cpu())
            && let pin = Some(CpuMask::only(cpu))
            && CpuMask::of(id) == pin
            && witness.and_then(CpuMask::of) != pin
        {
            outer.apply_to(id);
        }
    }
}

pub(crate) struct Pins {
    /// The caller's entry holds the CPU that is left free for it, if workers may move there.
    pins: Box<[Pin]>,
    /// Whether they stay on during jobs.
    are_hard: bool,
    /// A thread whose mask changes only with the whole process's.
    witness: Mutex<Option<ThreadId>>,
}

impl Pins {
    pub fn new(cpus: impl IntoIterator<Item = Option<usize>>, are_hard: bool) -> Self {
        let pin =
            |cpu: Option<_>| Pin { cpu: cpu.unwrap_or(NONE).into(), thread: Mutex::default() };
        Self { pins: cpus.into_iter().map(pin).collect(), are_hard, witness: Mutex::default() }
    }

    /// Makes this thread the witness.
    pub fn witness_here(&self) {
        *self.witness.lock() = os::current_thread();
    }

    /// Gives this thread the process's mask, in place of that of the thread that started it.
    pub fn free_this_thread(&self) {
        let mask = self.witness.lock().and_then(CpuMask::of);
        mask.zip(os::current_thread()).map(|(mask, id)| mask.apply_to(id));
    }

    /// Call as `worker`'s thread starts. It moves to its CPU, as far as the system allows.
    pub fn start(&self, worker: usize) {
        let (pin, thread) = (&self.pins[worker], &mut *self.pins[worker].thread.lock());
        thread.id = os::current_thread();
        if !pin.put_on(thread) {
            pin.cpu.store(NONE, Relaxed);
        } else if !self.are_hard {
            pin.take_off(thread, None);
        }
    }

    pub fn cpu_of(&self, worker: usize) -> Option<usize> {
        self.pins[worker].cpu().filter(|_| worker > 0)
    }

    pub fn worker_on_this_cpu(&self) -> Option<usize> {
        let here = os::current_cpu()?;
        self.pins.iter().position(|pin| pin.cpu() == Some(here))
    }

    /// Calls `sleep`, which runs no job, on `worker`'s thread.
    pub fn while_asleep<R>(&self, worker: usize, sleep: impl FnOnce() -> R) -> R {
        if self.are_hard || self.cpu_of(worker).is_none() {
            return sleep();
        }
        let (pin, witness) = (&self.pins[worker], *self.witness.lock());
        pin.put_on(&mut pin.thread.lock());
        let result = sleep();
        pin.take_off(&mut pin.thread.lock(), witness);
        result
    }

    /// Calls `f`, on `worker`'s thread, with a hard pin taken off.
    pub fn lifted<R>(&self, worker: usize, f: impl FnOnce() -> R) -> R {
        struct Lifted<'a>(&'a Pin);
        impl Drop for Lifted<'_> {
            fn drop(&mut self) {
                let thread = &mut *self.0.thread.lock();
                thread.lifts -= 1;
                _ = thread.lifts == 0 && self.0.put_on(thread);
            }
        }
        let _lifted = self.are_hard.then(|| {
            let (pin, thread) = (&self.pins[worker], &mut *self.pins[worker].thread.lock());
            thread.lifts += 1;
            pin.take_off(thread, None);
            Lifted(pin)
        });
        f()
    }

    /// The worker whose CPU the caller has landed on gets the one that it left.
    #[inline]
    pub fn make_way_for_caller(&self) {
        if let Some(left) = self.pins[0].cpu()
            && let Some(here) = os::current_cpu().filter(|&here| here != left)
        {
            self.swap(left, here);
        }
    }

    #[cold]
    fn swap(&self, left: usize, here: usize) {
        if let Some(pin) = self.pins.iter().find(|pin| pin.cpu() == Some(here)) {
            let thread = &mut *pin.thread.lock();
            let was_pinned = thread.outer.is_some();
            pin.take_off(thread, *self.witness.lock());
            pin.cpu.store(left, Relaxed);
            _ = was_pinned && pin.put_on(thread);
        }
        self.pins[0].cpu.store(here, Relaxed);
    }
}
