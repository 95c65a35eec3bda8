//! The functions that the compiler calls for ThreadSanitizer. For a plain access it calls one first;
//! an atomic access it leaves to one altogether.
#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::ops::{BitAnd, BitOr, BitXor};

use crate::cache::{Access, CACHES, LINE_BYTES};
use crate::costs::{CALL, LOCKED, PAUSE};
use crate::threads::THREADS;

/// The sanitizer's number for that ordering.
const SEQ_CST: u32 = 5;

/// Exports a hook that takes up to five arguments. Its body also gets the address that it returns to.
macro_rules! hook {
    ([$($name:expr),+], |$a:tt: $A:ty, $b:tt: $B:ty, $c:tt: $C:ty, $site:tt| -> $R:ty $body:block) => {
        const _: () = {
            unsafe extern "C" fn body($a: $A, $b: $B, $c: $C, _: u32, _: u32, $site: usize) -> $R {
                $body
            }

            #[unsafe(naked)]
            #[unsafe(export_name = concat!("__tsan_", $($name),+))]
            unsafe extern "C" fn entry() {
                naked_asm!("mov r9, [rsp]", "jmp {}", sym body)
            }
        };
    };
}

macro_rules! plain_accesses {
    ($($bytes:literal)+) => {$(
        plain_accesses!(Read: "read", $bytes);
        plain_accesses!(Read: "unaligned_read", $bytes);
        plain_accesses!(Write: "write", $bytes);
        plain_accesses!(Write: "unaligned_write", $bytes);
    )+};
    ($access:ident: $name:literal, $bytes:literal) => {
        hook!([$name, $bytes], |address: usize, _: usize, _: usize, site| -> () {
            CACHES.access(address, Access::$access, site)
        });
    };
}

plain_accesses!(1 2 4 8 16);

/// Replaces the word by what `change` makes of it, and returns the old one.
///
/// # Safety
/// `word` is valid. M1 makes the step atomic.
#[inline(always)]
unsafe fn atomic<T: Copy>(
    word: *mut T,
    (access, site): (Access, usize),
    change: impl FnOnce(T) -> T,
) -> T {
    THREADS.let_others_catch_up();
    CACHES.access(word.addr(), access, site);
    // SAFETY: the caller's promise.
    unsafe {
        let old = word.read();
        if access != Access::AtomicRead {
            word.write(change(old));
        }
        old
    }
}

macro_rules! atomic_accesses {
    ($($bits:literal $T:ident)+) => {$(
        hook!(["atomic", $bits, "_load"], |word: *mut $T, _: u32, _: u32, site| -> $T {
            // SAFETY: the program was about to do this itself.
            unsafe { atomic(word, (Access::AtomicRead, site), |old| old) }
        });
        hook!(["atomic", $bits, "_store"], |word: *mut $T, new: $T, order: u32, site| -> $T {
            let access = if order == SEQ_CST { Access::Locked } else { Access::Write };
            // SAFETY: as above.
            unsafe { atomic(word, (access, site), |_| new) }
        });
        hook!(["atomic", $bits, "_compare_exchange_val"], |word: *mut $T, expected: $T, new: $T, site| -> $T {
            // SAFETY: as above.
            unsafe { atomic(word, (Access::Locked, site), |old| if old == expected { new } else { old }) }
        });
        atomic_accesses!($bits $T:
            "_exchange" (|_, new| new), "_fetch_add" ($T::wrapping_add), "_fetch_sub" ($T::wrapping_sub),
            "_fetch_and" ($T::bitand), "_fetch_or" ($T::bitor), "_fetch_xor" ($T::bitxor),
            "_fetch_umax" ($T::max), "_fetch_umin" ($T::min));
    )+};
    ($bits:literal $T:ident: $($name:literal ($combine:expr)),+) => {$(
        hook!(["atomic", $bits, $name], |word: *mut $T, operand: $T, _: u32, site| -> $T {
            let combine: fn($T, $T) -> $T = $combine;
            // SAFETY: as above.
            unsafe { atomic(word, (Access::Locked, site), |old| combine(old, operand)) }
        });
    )+};
}

atomic_accesses!(8 u8 16 u16 32 u32 64 u64);

fn access_bytes(start: *const u8, len: usize, access: Access, site: usize) {
    (0..len).step_by(LINE_BYTES).for_each(|at| CACHES.access(start.addr() + at, access, site));
}

macro_rules! copies {
    ($($name:literal)+) => {$(
        hook!([$name], |to: *mut u8, from: *const u8, len: usize, site| -> *mut u8 {
            access_bytes(from, len, Access::Read, site);
            access_bytes(to, len, Access::Write, site);
            // SAFETY: the program was about to do this itself.
            unsafe { to.copy_from(from, len) };
            to
        });
    )+};
}

copies!("memcpy" "memmove");

hook!(["memset"], |to: *mut u8, byte: u32, len: usize, site| -> *mut u8 {
    access_bytes(to, len, Access::Write, site);
    // SAFETY: the program was about to do this itself.
    unsafe { to.write_bytes(byte as u8, len) };
    to
});

#[unsafe(no_mangle)]
extern "C" fn __tsan_atomic_thread_fence(order: u32) {
    THREADS.spend(if order == SEQ_CST { LOCKED } else { 0 });
}

#[unsafe(no_mangle)]
extern "C" fn __tsan_func_entry() {
    THREADS.spend(CALL);
}

#[unsafe(no_mangle)]
extern "C" fn __tsan_func_exit() {}

#[unsafe(no_mangle)]
extern "C" fn __tsan_atomic_signal_fence() {}

#[unsafe(no_mangle)]
extern "C" fn __tsan_init() {}

/// The sanitizer has no hook for the `pause` instruction. `std_with_pause.rs` calls this in its place.
#[unsafe(no_mangle)]
extern "C" fn machine_pause() {
    THREADS.spend(PAUSE);
}
