//! The simulated threads, and whose turn it is.
#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::cell::Cell;
use std::ops::Deref;

use crate::costs::LEAD;

pub const MOST_THREADS: usize = 128;
/// A time that still fits in a key of the queue.
pub const NEVER: u64 = u64::MAX / MOST_THREADS as u64;

/// Lets the machine keep its state in statics.
pub struct Global<T>(pub T);

// SAFETY: M1.
unsafe impl<T> Sync for Global<T> {}

impl<T> Deref for Global<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// The threads that are not running, by when they go on. It is a tournament tree whose keys are a time
/// and then a thread: node `n` holds the lesser of nodes `2n` and `2n + 1`.
struct Queue([Cell<u64>; 2 * MOST_THREADS]);

impl Queue {
    fn set(&self, thread: usize, due: u64) {
        let (mut node, mut key) =
            (MOST_THREADS + thread, due.min(NEVER) * MOST_THREADS as u64 + thread as u64);
        while node > 0 {
            self.0[node].set(key);
            (node, key) = (node / 2, key.min(self.0[node ^ 1].get()));
        }
    }

    fn entry(&self, node: usize) -> (u64, usize) {
        let key = self.0[node].get();
        (key / MOST_THREADS as u64, key as usize % MOST_THREADS)
    }

    fn first(&self) -> (u64, usize) {
        self.entry(1)
    }
}

pub struct Thread {
    stack_pointer: Cell<usize>,
    /// The address of its thread-local storage.
    locals: Cell<usize>,
    /// The futex that it waits on; zero for none.
    pub futex: Cell<usize>,
    pub asleep_since: Cell<Option<u64>>,
    started_at: Cell<u64>,
    slept: Cell<u64>,
}

pub struct Threads {
    all: [Thread; MOST_THREADS],
    count: Cell<usize>,
    running: Cell<usize>,
    /// The running thread's clock, and the time at which its turn is over.
    now: Cell<u64>,
    turn_ends: Cell<u64>,
    queue: Queue,
}

pub static THREADS: Global<Threads> = Global(Threads {
    all: [const {
        Thread {
            stack_pointer: Cell::new(0),
            locals: Cell::new(0),
            futex: Cell::new(0),
            asleep_since: Cell::new(None),
            started_at: Cell::new(0),
            slept: Cell::new(0),
        }
    }; _],
    count: Cell::new(1),
    running: Cell::new(0),
    now: Cell::new(0),
    turn_ends: Cell::new(NEVER),
    queue: Queue([const { Cell::new(u64::MAX) }; _]),
});

impl Threads {
    pub fn all(&self) -> &[Thread] {
        &self.all[..self.count.get()]
    }

    #[inline]
    pub fn running(&self) -> usize {
        self.running.get()
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.now.get()
    }

    #[inline]
    pub fn spend(&self, time: u64) {
        self.now.set(self.now() + time);
    }

    /// Call before anything that another thread could see or change.
    #[inline]
    pub fn let_others_catch_up(&self) {
        if self.now() > self.turn_ends.get() {
            self.go_on_at(self.now());
        }
    }

    pub fn sleep_until(&self, due: u64) {
        let (thread, start) = (&self.all[self.running()], self.now());
        thread.asleep_since.set(Some(start));
        self.go_on_at(due.max(start));
        thread.asleep_since.set(None);
        thread.slept.set(thread.slept.get() + self.now().saturating_sub(start));
    }

    /// Changes when another thread goes on.
    pub fn reschedule(&self, thread: usize, change: impl FnOnce(u64) -> u64) {
        self.queue.set(thread, change(self.queue.entry(MOST_THREADS + thread).0));
        self.turn_ends.set(self.queue.first().0 + LEAD);
    }

    /// The time that all threads together have been awake.
    pub fn cpu_time(&self) -> u64 {
        let awake = |thread: &Thread| {
            let until = thread.asleep_since.get().unwrap_or(self.now());
            until.saturating_sub(thread.started_at.get() + thread.slept.get())
        };
        self.all().iter().map(awake).sum()
    }

    /// Adds a thread that calls `entry` at the time `due`, and returns its number.
    ///
    /// # Safety
    /// The stack below `stack_top` and the thread-local storage at `locals` are its alone, for good.
    pub unsafe fn add(
        &self,
        (stack_top, locals): (usize, usize),
        entry: extern "C" fn() -> !,
        due: u64,
    ) -> usize {
        let number = self.count.replace(self.count.get() + 1);
        let (thread, return_slot) = (&self.all[number], (stack_top & !15) - 16);
        // SAFETY: the caller's promise.
        unsafe { (return_slot as *mut usize).write(entry as usize) };
        thread.stack_pointer.set(return_slot - SAVED_REGISTERS * 8);
        thread.locals.set(locals);
        thread.started_at.set(due);
        self.all[self.running()].locals.set(own_locals());
        self.reschedule(number, |_| due);
        number
    }

    #[inline(never)]
    fn go_on_at(&self, due: u64) {
        self.queue.set(self.running(), due);
        let (now, next) = self.queue.first();
        assert!(now < NEVER, "every simulated thread is asleep for good");
        self.reschedule(next, |_| NEVER);
        self.now.set(now);
        let (from, to) = (&self.all[self.running.replace(next)], &self.all[next]);
        if !std::ptr::eq(from, to) {
            // SAFETY: `to` was left by this function, or made by `add` to look so.
            unsafe { switch(from.stack_pointer.as_ptr(), to.stack_pointer.get(), to.locals.get()) };
        }
    }
}

#[unsafe(naked)]
pub extern "C" fn own_locals() -> usize {
    naked_asm!("rdfsbase rax", "ret")
}

const SAVED_REGISTERS: usize = 6;

#[unsafe(naked)]
unsafe extern "C" fn switch(save_in: *mut usize, stack_pointer: usize, locals: usize) {
    naked_asm!(
        ".irp saved, rbx, rbp, r12, r13, r14, r15",
        "push \\saved",
        ".endr",
        "mov [rdi], rsp",
        "wrfsbase rdx",
        "mov rsp, rsi",
        ".irp saved, r15, r14, r13, r12, rbp, rbx",
        "pop \\saved",
        ".endr",
        "ret",
    )
}
