//! Keeping each worker on a CPU of its own, clear of the caller, which is never pinned.
//!
//! The kernel chooses a thread's CPU as it wakes, and likes the waker's. It can then take many
//! milliseconds to part the two. So by default a worker is pinned while it sleeps, and only then: its
//! jobs, and the threads that they start, find the whole mask. That is on Linux: Windows takes a hint
//! instead, and Android and Apple's systems are left to choose.

use crate::base::atomic::{AtomicUsize, Relaxed};
use crate::base::os::{self, CpuMask, SoftPin, ThreadId};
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
            let outer = CpuMask::of(id).filter(|outer| outer.allows(cpu))?;
            CpuMask::only(cpu).apply_to(id).then_some(outer)
        };
        thread.outer = thread.outer.take().or_else(|| thread.id.zip(self.cpu()).and_then(pin));
        thread.outer.is_some()
    }

    /// Returns false if the system refuses.
    fn hint(&self, thread: &Thread) -> bool {
        thread.id.zip(self.cpu()).is_some_and(|(id, cpu)| os::prefer_cpu(id, cpu))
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
    /// The chosen CPU that no worker has. The caller may have strayed from it to a slower one.
    spare: AtomicUsize,
    /// `None` if they are hard, and so stay on during jobs.
    soft: Option<SoftPin>,
    /// A thread whose mask changes only with the whole process's.
    witness: Mutex<Option<ThreadId>>,
}

impl Pins {
    pub fn new(cpus: impl IntoIterator<Item = Option<usize>>, are_hard: bool) -> Self {
        Self::of_kind(cpus, (!are_hard).then_some(os::SOFT_PIN))
    }

    fn of_kind(cpus: impl IntoIterator<Item = Option<usize>>, soft: Option<SoftPin>) -> Self {
        let is_wanted = soft != Some(SoftPin::Never);
        let cpus = cpus.into_iter().map(|cpu| cpu.filter(|_| is_wanted).unwrap_or(NONE));
        let mut cpus = cpus.peekable();
        let spare = cpus.peek().copied().unwrap_or(NONE).into();
        let pins = cpus.map(|cpu| Pin { cpu: cpu.into(), thread: Mutex::default() }).collect();
        Self { pins, spare, soft, witness: Mutex::default() }
    }

    /// Makes this thread the witness.
    pub fn witness_here(&self) {
        *self.witness.lock() = os::current_thread();
    }

    /// Gives this thread the process's mask, in place of that of the thread that started it.
    pub fn free_this_thread(&self) {
        let mask = self.witness.lock().filter(|_| os::THREADS_INHERIT_MASKS).and_then(CpuMask::of);
        mask.zip(os::current_thread()).map(|(mask, id)| mask.apply_to(id));
    }

    /// Call as `worker`'s thread starts. It moves to its CPU, as far as the system allows.
    pub fn start(&self, worker: usize) {
        let (pin, thread) = (&self.pins[worker], &mut *self.pins[worker].thread.lock());
        thread.id = os::current_thread();
        // Before the host's hook, which may choose otherwise. A background thread lowers it later.
        os::set_frame_priority();
        let is_placed = match self.soft {
            Some(SoftPin::Hint) => pin.hint(thread),
            _ => pin.put_on(thread),
        };
        if !is_placed {
            pin.cpu.store(NONE, Relaxed);
        } else if self.soft.is_some() {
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
        if self.soft != Some(SoftPin::WhileAsleep) || self.cpu_of(worker).is_none() {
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
        let _lifted = self.soft.is_none().then(|| {
            let (pin, thread) = (&self.pins[worker], &mut *self.pins[worker].thread.lock());
            thread.lifts += 1;
            pin.take_off(thread, None);
            Lifted(pin)
        });
        f()
    }

    /// The worker whose CPU the caller has landed on gets the spare one.
    #[inline]
    pub fn make_way_for_caller(&self) {
        if let Some(left) = self.pins[0].cpu()
            && let Some(here) = os::current_cpu().filter(|&here| here != left)
        {
            self.swap(here);
        }
    }

    #[cold]
    fn swap(&self, here: usize) {
        if let Some(pin) = self.pins.iter().find(|pin| pin.cpu() == Some(here)) {
            let thread = &mut *pin.thread.lock();
            let was_pinned = thread.outer.is_some();
            pin.take_off(thread, *self.witness.lock());
            pin.cpu.store(self.spare.load(Relaxed), Relaxed);
            self.spare.store(here, Relaxed);
            _ = was_pinned && pin.put_on(thread);
            _ = self.soft == Some(SoftPin::Hint) && pin.hint(thread);
        }
        self.pins[0].cpu.store(here, Relaxed);
    }
}

#[cfg(all(test, not(engine_jobs_model)))]
mod tests {
    use super::*;

    #[test]
    fn a_caller_that_strays_to_a_slow_core_does_not_hand_it_to_a_worker() {
        let pins = Pins::of_kind([0, 2, 4].map(Some), Some(SoftPin::WhileAsleep));
        for (caller, workers) in [(16, [2, 4]), (2, [0, 4]), (17, [0, 4]), (4, [0, 2])] {
            pins.swap(caller);
            assert_eq!([pins.cpu_of(1), pins.cpu_of(2)], workers.map(Some));
        }
    }

    #[test]
    fn where_the_vendor_says_not_to_pin_no_worker_gets_a_cpu() {
        let cpu = os::allowed_cpus().first().copied();
        let pins = Pins::of_kind([cpu, cpu], Some(SoftPin::Never));
        let mask = || os::current_thread().and_then(CpuMask::of);
        let before = mask();
        pins.start(1);
        assert_eq!(pins.cpu_of(1), None);
        assert!(pins.while_asleep(1, mask) == before);
    }
}
