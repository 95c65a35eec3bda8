//! A handler for `SIGSEGV` and `SIGBUS`, and a stack for it to run on.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{fmt, mem, ptr};

use super::table;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
const SIGNAL_STACK_BYTES: usize = 64 << 10;

type Action = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// For each signal, the handler that ours passes faults on to.
static NEXT: [AtomicUsize; 2] = [const { AtomicUsize::new(libc::SIG_DFL) }; _];

pub fn this_thread() -> usize {
    // SAFETY: the call takes no pointer, and POSIX allows it in a handler.
    unsafe { libc::pthread_self() as usize }
}

fn action_for(signal: c_int) -> libc::sigaction {
    // SAFETY: all-zero is a valid `sigaction`, which the call only fills in.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

pub struct Handler {
    /// For each signal, what ours replaced, for as long as ours may be called.
    replaced: [Option<libc::sigaction>; 2],
    /// Ours as it was installed: a function need not have the same address everywhere.
    address: usize,
}

impl Handler {
    pub const fn new() -> Self {
        Self { replaced: [None; _], address: 0 }
    }

    /// Whether ours is `current`, or may be what that passes faults on to.
    fn is_in_chain(&self, index: usize, current: &libc::sigaction) -> bool {
        self.replaced[index].is_some_and(|replaced| {
            ![libc::SIG_DFL, libc::SIG_IGN, replaced.sa_sigaction].contains(&current.sa_sigaction)
        })
    }

    pub fn install(&mut self) {
        self.address = handle as Action as usize;
        for (index, signal) in SIGNALS.into_iter().enumerate() {
            let current = action_for(signal);
            // Going on top of a handler that calls ours would make a circle.
            if self.is_in_chain(index, &current) || current.sa_sigaction == self.address {
                continue;
            }
            NEXT[index].store(current.sa_sigaction, Release);
            self.replaced[index] = Some(current);
            // The earlier handler runs inside ours, and must get the mask and the terms that it asked
            // for. One that counts on `SA_RESETHAND` would otherwise be called for ever.
            let mut ours = current;
            ours.sa_sigaction = self.address;
            ours.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
            // SAFETY: `handle` has the `SA_SIGINFO` shape.
            unsafe { libc::sigaction(signal, &ours, ptr::null_mut()) };
        }
    }

    /// Returns false if a handler has been installed over ours, and so may still call it.
    pub fn remove(&mut self) -> bool {
        for (index, signal) in SIGNALS.into_iter().enumerate() {
            let current = action_for(signal);
            if current.sa_sigaction == self.address {
                if let Some(replaced) = self.replaced[index].take() {
                    // SAFETY: it is what the host had installed.
                    unsafe { libc::sigaction(signal, &replaced, ptr::null_mut()) };
                }
            } else if !self.is_in_chain(index, &current) {
                self.replaced[index] = None;
            }
        }
        self.replaced.iter().all(Option::is_none)
    }
}

/// If this code is in a loaded library, takes a reference to that which is never given up.
pub fn keep_code_loaded() {
    // SAFETY: all-zero is a valid `Dl_info`, and the name is the loader's own. Nothing new is loaded.
    unsafe {
        let mut library: libc::Dl_info = mem::zeroed();
        if libc::dladdr(handle as *const c_void, &mut library) != 0 {
            libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        }
    }
}

struct Stderr;

impl fmt::Write for Stderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the pointer and length are those of `text`.
        unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
        Ok(())
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, as does a handler that passes a fault on, unless it
    // has none. On the supported targets, a handler that takes one argument ignores the others.
    unsafe {
        let fault = info.as_ref();
        if fault.is_some_and(|fault| table::explain(fault.si_addr().addr(), &mut Stderr)) {
            libc::abort();
        }
        match NEXT[usize::from(signal != SIGNALS[0])].load(Acquire) {
            next @ (libc::SIG_DFL | libc::SIG_IGN) => {
                libc::signal(signal, next);
                // A fault happens again, and so keeps its address for the core file. Only
                // Linux's codes are known to tell it from a signal that was sent.
                if !cfg!(target_os = "linux") || fault.is_none_or(|fault| fault.si_code <= 0) {
                    libc::raise(signal);
                }
            }
            next => mem::transmute::<usize, Action>(next)(signal, info, context),
        }
    }
}

thread_local! {
    /// How many watches this thread has, and the stack that they gave it. It has no destructor,
    /// which would keep a library loaded, or be called after it had gone.
    static STACK: Cell<(usize, Option<SignalStack>)> = const { Cell::new((0, None)) };
}

/// Gives this thread a stack for signal handlers unless it has a good one. Rust's is too small
/// for a crash reporter that expected the thread's own.
pub fn prepare_thread() {
    let (watches, stack) = STACK.take();
    STACK.set((watches + 1, stack.or_else(SignalStack::install)));
}

/// Undoes one `prepare_thread`.
pub fn release_thread() {
    match STACK.take() {
        (1, Some(stack)) => stack.withdraw(),
        (watches, stack) => STACK.set((watches - 1, stack)),
    }
}

struct SignalStack {
    memory: *mut [mem::MaybeUninit<u8>],
    replaced: libc::stack_t,
}

impl SignalStack {
    fn current() -> libc::stack_t {
        // SAFETY: all-zero is a valid `stack_t`, which the call only fills in.
        unsafe {
            let mut stack = mem::zeroed();
            libc::sigaltstack(ptr::null(), &mut stack);
            stack
        }
    }

    fn install() -> Option<Self> {
        let mut replaced = Self::current();
        if replaced.ss_flags & libc::SS_DISABLE != 0 {
            // Apple's systems check the size even of a stack that is turned off.
            replaced.ss_size = SIGNAL_STACK_BYTES;
        } else if replaced.ss_size >= SIGNAL_STACK_BYTES {
            return None;
        }
        let memory = Box::into_raw(Box::new_uninit_slice(SIGNAL_STACK_BYTES));
        let ours = libc::stack_t { ss_sp: memory.cast(), ss_flags: 0, ss_size: memory.len() };
        // SAFETY: the memory is freed only once the kernel has let go of it.
        unsafe { libc::sigaltstack(&ours, ptr::null_mut()) };
        Some(Self { memory, replaced })
    }

    fn withdraw(self) {
        let current = Self::current();
        // Rust turns the stack off, and frees its own, as a thread ends. A host that has put another
        // in the place of ours may put ours back later, so then the memory has to stay.
        let is_unused = current.ss_flags & libc::SS_DISABLE != 0
            || current.ss_sp == self.memory.cast()
                // SAFETY: it is what the thread had, and its owner has not withdrawn it.
                && unsafe { libc::sigaltstack(&self.replaced, ptr::null_mut()) } == 0;
        if is_unused {
            // SAFETY: it came from a box, and the kernel has let go of it.
            drop(unsafe { Box::from_raw(self.memory) });
        }
    }
}
