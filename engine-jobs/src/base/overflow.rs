//! Turns a fault in a fiber's guard page into a message, and passes every other fault on.
#![allow(unsafe_code)]

use std::fmt;

pub(crate) use platform::*;

/// Writes a message and returns true if the faulting address is a fiber's overflow. It runs in a
/// signal handler, so it must not allocate or lock.
pub(crate) type Explain = fn(usize, &mut dyn fmt::Write) -> bool;

#[cfg(unix)]
mod platform {
    use std::ffi::{c_int, c_void};
    use std::sync::OnceLock;
    use std::{fmt, mem, ptr};

    use super::Explain;

    const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
    const SIGNAL_STACK_BYTES: usize = 64 << 10;

    static INSTALLED: OnceLock<(Explain, [libc::sigaction; 2])> = OnceLock::new();

    /// Installs the handler, once for the whole process.
    pub fn install_handler(explain: Explain) {
        INSTALLED.get_or_init(|| {
            // SAFETY: all-zero is a valid `sigaction`, and `handle` has the `SA_SIGINFO` shape.
            let earlier = SIGNALS.map(|signal| unsafe {
                let [mut ours, mut earlier]: [libc::sigaction; 2] = mem::zeroed();
                ours.sa_sigaction = handle as *const () as usize;
                ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
                libc::sigaction(signal, &ours, &mut earlier);
                earlier
            });
            (explain, earlier)
        });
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
        // A fault that beats `install_handler` to its end simply happens again.
        let Some((explain, earlier)) = INSTALLED.get() else { return };
        let earlier = &earlier[usize::from(signal != SIGNALS[0])];
        // SAFETY: the kernel passes a valid `info`, and the earlier handler is called in the shape
        // that its own flags declare.
        unsafe {
            if explain((*info).si_addr().addr(), &mut Stderr) {
                libc::abort();
            }
            match earlier.sa_sigaction {
                libc::SIG_DFL | libc::SIG_IGN => {
                    libc::sigaction(signal, earlier, ptr::null_mut());
                    libc::raise(signal);
                }
                handler if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
                    mem::transmute::<usize, Handler>(handler)(signal, info, context);
                }
                handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
            }
        }
    }

    /// Gives this thread a stack for signal handlers unless it has a good one. Rust's is too small
    /// for a crash reporter that expected the thread's own.
    pub fn ensure_signal_stack() {
        thread_local! {
            static OURS: SignalStack = SignalStack::install();
        }
        // A thread that is already ending goes without.
        let _ = OURS.try_with(|_| ());
    }

    struct SignalStack(Vec<u8>);

    impl SignalStack {
        fn install() -> Self {
            // SAFETY: all-zero is a valid `stack_t`; `drop` withdraws the memory before freeing it.
            unsafe {
                let mut stack: libc::stack_t = mem::zeroed();
                libc::sigaltstack(ptr::null(), &mut stack);
                if stack.ss_flags & libc::SS_DISABLE == 0 && stack.ss_size >= SIGNAL_STACK_BYTES {
                    return Self(Vec::new());
                }
                let mut memory = vec![0; SIGNAL_STACK_BYTES];
                stack.ss_sp = memory.as_mut_ptr().cast();
                (stack.ss_size, stack.ss_flags) = (SIGNAL_STACK_BYTES, 0);
                libc::sigaltstack(&stack, ptr::null_mut());
                Self(memory)
            }
        }
    }

    impl Drop for SignalStack {
        fn drop(&mut self) {
            if !self.0.is_empty() {
                let off = libc::stack_t {
                    ss_sp: ptr::null_mut(),
                    ss_flags: libc::SS_DISABLE,
                    ss_size: SIGNAL_STACK_BYTES,
                };
                // SAFETY: disabling passes no memory to the kernel.
                unsafe { libc::sigaltstack(&off, ptr::null_mut()) };
            }
        }
    }
}

/// Windows raises its usual stack overflow exception on a fiber, which Rust reports.
#[cfg(not(unix))]
mod platform {
    pub fn install_handler(_explain: super::Explain) {}

    pub fn ensure_signal_stack() {}
}
