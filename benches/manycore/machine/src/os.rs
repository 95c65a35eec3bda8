//! The machine's operating system: the C library's functions for threads, sleep, clocks and CPUs.
#![allow(unsafe_code)]

use std::arch::asm;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::{cpu_set_t, pthread_attr_t, pthread_t, timespec};

use crate::costs::{self, NANOSECOND, SYSTEM_CALL, WAKE_DELAY};
use crate::threads::{Global, MOST_THREADS, NEVER, THREADS, own_locals};

const SECOND: u64 = 1_000_000_000 * NANOSECOND;
/// What a lender keeps of its stack.
const KEPT_BYTES: usize = 4096;

type Start = extern "C" fn(*mut c_void) -> *mut c_void;
type Call = (Start, *mut c_void);

pub static CORES: Global<Cell<usize>> = Global(Cell::new(1));
pub static WAKES: Global<Cell<u64>> = Global(Cell::new(0));
pub static BARRIERS: Global<Cell<u64>> = Global(Cell::new(0));
static STARTS: Global<[Cell<Option<Call>>; MOST_THREADS]> = Global([const { Cell::new(None) }; _]);
/// The stack and the thread-local storage that the newest lender has given.
static LENT: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// A call to the real kernel, which gives an error as a negative number.
unsafe fn kernel(number: c_long, [a, b, c, d, e]: [c_long; 5]) -> c_long {
    let result;
    // SAFETY: the caller knows what the call needs.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, out("rcx") _, out("r11") _, options(nostack));
    }
    result
}

fn with_errno(result: c_long) -> c_long {
    if result < 0 {
        // SAFETY: it is the running thread's own.
        unsafe { *libc::__errno_location() = -result as c_int };
    }
    result.max(-1)
}

/// A real thread that only lends its stack and its thread-local storage to a simulated one (M1).
extern "C" fn lend(_: *mut c_void) -> *mut c_void {
    let marker = 0u8;
    LENT[0].store((&raw const marker).addr() - KEPT_BYTES, SeqCst);
    LENT[1].store(own_locals(), SeqCst);
    loop {
        // SAFETY: the call takes no pointer.
        unsafe { kernel(libc::SYS_pause, [0; _]) };
    }
}

/// Nothing can join the thread afterwards, so the program must exit with its threads alive.
extern "C" fn run_thread() -> ! {
    STARTS[THREADS.running()].get().inspect(|(start, argument)| _ = start(*argument));
    THREADS.sleep_until(NEVER);
    unreachable!("nothing wakes a thread that has ended")
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: Start,
    argument: *mut c_void,
) -> c_int {
    type Create = extern "C" fn(*mut pthread_t, *const pthread_attr_t, Start, usize) -> c_int;
    // SAFETY: that is the C library's function, and the lender never uses what it has lent.
    unsafe {
        let real = libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr());
        let failure = std::mem::transmute::<*mut c_void, Create>(real)(id, attributes, lend, 0);
        while failure == 0 && LENT[1].load(SeqCst) == 0 {
            kernel(libc::SYS_sched_yield, [0; _]);
        }
        if failure == 0 {
            let lent = LENT.each_ref().map(|word| word.swap(0, SeqCst)).into();
            STARTS[THREADS.add(lent, run_thread, THREADS.now() + WAKE_DELAY)]
                .set(Some((start, argument)));
        }
        failure
    }
}

fn picoseconds(time: &timespec) -> u64 {
    (time.tv_sec as u64).saturating_mul(SECOND).min(NEVER) + time.tv_nsec as u64 * NANOSECOND
}

fn enter_kernel() {
    THREADS.spend(SYSTEM_CALL);
    THREADS.let_others_catch_up();
}

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: c_int, time: &mut timespec) -> c_int {
    THREADS.spend(costs::CLOCK_READ);
    THREADS.let_others_catch_up();
    let now = match clock {
        libc::CLOCK_PROCESS_CPUTIME_ID => THREADS.cpu_time(),
        _ => THREADS.now(),
    };
    (time.tv_sec, time.tv_nsec) = ((now / SECOND) as _, (now % SECOND / NANOSECOND) as _);
    0
}

#[unsafe(no_mangle)]
extern "C" fn clock_nanosleep(_clock: c_int, flags: c_int, time: &timespec) -> c_int {
    let from = if flags == libc::TIMER_ABSTIME { 0 } else { THREADS.now() };
    THREADS.sleep_until(from + picoseconds(time) + WAKE_DELAY);
    0
}

#[unsafe(no_mangle)]
extern "C" fn nanosleep(time: &timespec) -> c_int {
    clock_nanosleep(libc::CLOCK_MONOTONIC, 0, time)
}

#[unsafe(no_mangle)]
extern "C" fn sched_yield() -> c_int {
    enter_kernel();
    0
}

#[unsafe(no_mangle)]
extern "C" fn sched_getcpu() -> c_int {
    THREADS.running() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn sched_setaffinity() -> c_int {
    enter_kernel();
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sched_getaffinity(_thread: c_int, bytes: usize, set: *mut cpu_set_t) -> c_int {
    enter_kernel();
    // SAFETY: the caller gives that many bytes.
    unsafe {
        set.cast::<u8>().write_bytes(0, bytes);
        (0..CORES.get()).for_each(|core| libc::CPU_SET(core, &mut *set));
    }
    0
}

/// The real machine's CPUs and quotas are none of the program's business.
#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: the caller gives a C string.
    let result = unsafe {
        match [b"/sys/" as &[u8], b"/proc/"]
            .map(|it| CStr::from_ptr(path).to_bytes().starts_with(it))
        {
            [false, false] => kernel(libc::SYS_open, [path as _, flags as _, mode as _, 0, 0]),
            _ => -c_long::from(libc::ENOENT),
        }
    };
    with_errno(result) as c_int
}

/// The keys of hash maps decide the order in which memory is freed, and so later addresses.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(bytes: *mut u8, len: usize) -> usize {
    // SAFETY: the caller gives that many bytes.
    unsafe { bytes.write_bytes(0, len) };
    len
}

fn futex_wait(word: &u32, expected: u32, deadline: u64) -> c_long {
    if *word != expected {
        return -c_long::from(libc::EAGAIN);
    }
    let futex = &THREADS.all()[THREADS.running()].futex;
    futex.set(std::ptr::from_ref(word).addr());
    THREADS.spend(costs::FALLING_ASLEEP);
    THREADS.sleep_until(deadline + WAKE_DELAY);
    if futex.take() == 0 { 0 } else { -c_long::from(libc::ETIMEDOUT) }
}

fn futex_wake(address: usize, most: usize) -> c_long {
    let waiters = THREADS.all().iter().enumerate().filter(|(_, it)| it.futex.get() == address);
    waiters.take(most).fold(0, |woken, (number, thread)| {
        thread.futex.set(0);
        WAKES.update(|count| count + 1);
        THREADS.spend(costs::WAKING);
        THREADS.reschedule(number, |due| due.min(THREADS.now() + WAKE_DELAY));
        woken + 1
    })
}

fn membarrier() -> c_long {
    BARRIERS.update(|count| count + 1);
    THREADS.spend(costs::BARRIER);
    for (number, thread) in THREADS.all().iter().enumerate() {
        if number != THREADS.running() && thread.asleep_since.get().is_none() {
            THREADS.spend(costs::INTERRUPT / 10);
            THREADS.reschedule(number, |due| due + costs::INTERRUPT);
        }
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
) -> c_long {
    enter_kernel();
    // SAFETY: the caller gives what each call needs.
    with_errno(unsafe {
        let deadline =
            |from| (d as *const timespec).as_ref().map_or(NEVER, |it| from + picoseconds(it));
        match (number, b as c_int & libc::FUTEX_CMD_MASK) {
            (libc::SYS_futex, libc::FUTEX_WAIT) => {
                futex_wait(&*(a as *const u32), c as u32, deadline(THREADS.now()))
            }
            (libc::SYS_futex, libc::FUTEX_WAIT_BITSET) => {
                futex_wait(&*(a as *const u32), c as u32, deadline(0))
            }
            (libc::SYS_futex, _) => futex_wake(a as usize, c as u32 as usize),
            (libc::SYS_membarrier, _) => membarrier(),
            (libc::SYS_gettid, _) => c_long::from(i32::MAX) - THREADS.running() as c_long,
            _ => kernel(number, [a, b, c, d, e]),
        }
    })
}
