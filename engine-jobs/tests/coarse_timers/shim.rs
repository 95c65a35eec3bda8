//! Makes this program's timed sleeps as coarse as another system's. It stands in for the C library's
//! `syscall`, through which the standard library sleeps.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

const NANOS: i64 = 1_000_000_000;

static TICK: AtomicI64 = AtomicI64::new(1);

/// Rounds every later timeout up to a multiple of `tick`.
pub fn set_tick(tick: Duration) {
    TICK.store(tick.as_nanos().max(1) as i64, Relaxed);
}

/// # Safety
/// As for the function that it replaces.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: i64,
    a: i64,
    b: i64,
    c: i64,
    mut d: i64,
    e: i64,
    f: i64,
) -> i64 {
    let (mut time, result): (_, i64);
    // SAFETY: the caller's promise. This kind of wait takes a time on the monotonic clock, or null.
    unsafe {
        if number == libc::SYS_futex
            && b as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET
            && d != 0
        {
            time = *(d as *const libc::timespec);
            let due = time.tv_sec.saturating_mul(NANOS).saturating_add(time.tv_nsec);
            libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time);
            let (now, tick) = (time.tv_sec * NANOS + time.tv_nsec, TICK.load(Relaxed));
            let due = due.saturating_add((now - due).rem_euclid(tick));
            (time.tv_sec, time.tv_nsec) = (due / NANOS, due % NANOS);
            d = &raw const time as i64;
        }
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
        if (-4095..0).contains(&result) {
            *libc::__errno_location() = -result as i32;
            return -1;
        }
    }
    result
}
