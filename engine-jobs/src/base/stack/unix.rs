//! Stacks from `mmap` or from the host's memory, each above a guard.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;

pub use ::corosensei;
use corosensei::stack::StackPointer;

use super::HostMemory;

/// Wider than a page, since C code may skip ahead without probing.
pub const GUARD_BYTES: usize = 16 << 10;
/// Stack tops would all share one cache set if they all ended on a page boundary.
const STAGGER_STEP: usize = 64 * 3;
const STAGGER_RANGE: usize = 2048;
/// Linux 6.13 can guard pages without splitting the mapping, of which a process gets 65,530.
const HAS_GUARD_ADVICE: bool = cfg!(any(target_os = "linux", target_os = "android"));
const MADV_GUARD_INSTALL: libc::c_int = 102;
const MADV_GUARD_REMOVE: libc::c_int = 103;

fn page_size() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub struct Stack {
    limit: StackPointer,
    base: StackPointer,
    /// `GUARD_BYTES`, or a page if that is more.
    guard_bytes: u32,
    mapped_by_us: bool,
}

#[inline]
pub fn extent(stack: &Stack) -> Range<usize> {
    stack.limit.get() + stack.guard_bytes as usize - GUARD_BYTES..stack.base.get()
}

// SAFETY: `Source::make` puts a guard at `limit`, and usable memory from there up to `base`.
unsafe impl corosensei::stack::Stack for Stack {
    #[inline]
    fn base(&self) -> StackPointer {
        self.base
    }

    #[inline]
    fn limit(&self) -> StackPointer {
        self.limit
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        let start = self.limit.get() as *mut c_void;
        // SAFETY: the memory is this stack's, and nothing runs on a stack that is being dropped.
        unsafe {
            if self.mapped_by_us {
                libc::munmap(start, self.base.get() - self.limit.get());
            } else {
                // Whatever walks the host's heap, such as a leak checker, would fault on it.
                remove_guard(start, self.guard_bytes as usize);
            }
        }
    }
}

pub struct Source {
    /// What is left of the host's memory, if it gave any.
    host: Option<Range<usize>>,
    page: usize,
}

impl Source {
    pub fn new(memory: Option<HostMemory>) -> Self {
        Self::with_pages_of(page_size(), memory)
    }

    fn with_pages_of(page: usize, memory: Option<HostMemory>) -> Self {
        let host = memory.map(|memory| {
            let start = memory.as_mut_ptr().expose_provenance();
            start.next_multiple_of(page)..start + memory.len()
        });
        Self { host, page }
    }

    pub fn make(&mut self, size: usize, serial: usize) -> io::Result<Stack> {
        // `Builder::stack_memory` promises this length.
        let guard = GUARD_BYTES.next_multiple_of(self.page);
        let length = guard + (size + STAGGER_RANGE).next_multiple_of(self.page);
        let start = match &mut self.host {
            Some(left) if left.len() < length => {
                return Err(io::Error::from_raw_os_error(libc::ENOMEM));
            }
            Some(left) => {
                left.start += length;
                left.start - length
            }
            None => map(length)?,
        };
        let limit = StackPointer::new(start).expect("memory is never at address zero");
        let base = limit.saturating_add(length - serial * STAGGER_STEP % STAGGER_RANGE);
        let mapped_by_us = self.host.is_none();
        let stack = Stack { limit, base, guard_bytes: guard as u32, mapped_by_us };
        // SAFETY: the pages are ours alone and hold nothing yet.
        unsafe { install_guard(start as *mut c_void, guard)? };
        Ok(stack)
    }
}

fn map(length: usize) -> io::Result<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // `MAP_STACK` keeps huge pages away, which would make whole stacks resident.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let flags = flags | libc::MAP_NORESERVE | libc::MAP_STACK;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new anonymous mapping touches nothing that exists.
    match unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start.expose_provenance()),
    }
}

/// # Safety
/// The pages hold nothing that is still needed.
unsafe fn install_guard(start: *mut c_void, length: usize) -> io::Result<()> {
    static ADVICE_WORKS: OnceLock<bool> = OnceLock::new();
    // SAFETY: the caller's promise. `access` only asks the kernel to read the address.
    unsafe {
        let advised = HAS_GUARD_ADVICE
            && libc::madvise(start, length, MADV_GUARD_INSTALL) == 0
            // Emulators accept the advice and ignore it.
            && *ADVICE_WORKS.get_or_init(|| {
                check(libc::access(start.cast(), libc::F_OK))
                    .is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT))
            });
        if advised { Ok(()) } else { check(libc::mprotect(start, length, libc::PROT_NONE)) }
    }
}

/// # Safety
/// The pages were given to `install_guard`, and no stack lies above them any more.
unsafe fn remove_guard(start: *mut c_void, length: usize) {
    // SAFETY: the caller's promise. Each call does nothing to a guard of the other kind.
    unsafe {
        if HAS_GUARD_ADVICE {
            libc::madvise(start, length, MADV_GUARD_REMOVE);
        }
        libc::mprotect(start, length, libc::PROT_READ | libc::PROT_WRITE);
    }
}

/// The distance from the top of a stack with this `extent` to its lowest resident page.
pub fn depth(extent: Range<usize>) -> Option<usize> {
    let usable = extent.start + GUARD_BYTES..extent.end;
    let mut resident = vec![0u8; usable.len().div_ceil(page_size())];
    // SAFETY: the buffer has a byte for each page, and the call fails if one is not mapped.
    let status =
        unsafe { libc::mincore(usable.start as _, usable.len(), resident.as_mut_ptr().cast()) };
    check(status).ok()?;
    Some(resident.iter().skip_while(|&&page| page & 1 == 0).count() * page_size())
}

#[cfg(test)]
mod tests {
    use std::mem::MaybeUninit;

    use super::*;

    #[test]
    fn the_documented_memory_is_just_enough_whatever_the_size_of_a_page() {
        const STACKS: usize = 5;
        // The default `stack_size` and its quarter, then a size that is no multiple of a page.
        let cases = [(320, 4, 340), (320, 16, 352), (320, 64, 448), (127, 16, 160), (127, 64, 256)];
        for (size, page, each) in cases.map(|(a, b, c)| (a << 10, b << 10, c << 10)) {
            if page < page_size() {
                continue;
            }
            let length = STACKS * each + page;
            let mapped = map(length + 2 * page).unwrap();
            // The worst alignment, which wastes all but a byte of a page.
            let start = mapped.next_multiple_of(page) + 1;
            // SAFETY: the range is inside the new mapping, which outlives the source and its stacks.
            let memory =
                unsafe { std::slice::from_raw_parts_mut(start as *mut MaybeUninit<u8>, length) };
            let mut source = Source::with_pages_of(page, Some(memory));
            for serial in 0..STACKS {
                let stack = source.make(size, serial).unwrap();
                assert_eq!(stack.limit.get(), start - 1 + page + serial * each);
                assert!(extent(&stack).len() >= GUARD_BYTES + size);
            }
            assert!(source.make(size, STACKS).is_err());
            // SAFETY: every stack in the mapping has been dropped.
            unsafe { libc::munmap(mapped as *mut c_void, length + 2 * page) };
        }
    }
}
