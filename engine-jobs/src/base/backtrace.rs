//! The calls that a suspended fiber is in, read from another thread.
#![allow(unsafe_code)]

use std::arch::asm;
use std::fmt;
use std::path::Path;

const MOST_CALLS: usize = 256;

/// The calls that a job is in, the innermost first. Printing it looks up their names and lines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Backtrace(Vec<usize>);

/// Where an unwinder can start. `tools/engine_jobs_gdb.py` reads this too.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Registers {
    pc: usize,
    sp: usize,
    fp: usize,
}

impl Registers {
    /// They serve for as long as the calling function has not returned.
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, fp);
        // SAFETY: it only reads registers.
        unsafe {
            cfg_select! {
                target_arch = "x86_64" => asm!(
                    "lea {}, [rip]", "mov {}, rsp", "mov {}, rbp",
                    out(reg) pc, out(reg) sp, out(reg) fp, options(nomem, preserves_flags),
                ),
                _ => asm!(
                    "adr {}, .+4", "mov {}, sp", "mov {}, x29",
                    out(reg) pc, out(reg) sp, out(reg) fp, options(nomem, preserves_flags),
                ),
            }
        }
        Self { pc, sp, fp }
    }
}

impl Backtrace {
    /// # Safety
    /// The calls that `from` is in stay as they are meanwhile, up to one whose stack pointer `is_base`.
    pub(crate) unsafe fn of(from: Registers, is_base: impl Fn(usize) -> bool) -> Self {
        let mut calls = Vec::new();
        let mut visit =
            |pc, sp| !is_base(sp) && calls.len() < MOST_CALLS && (calls.push(pc), true).1;
        // SAFETY: the caller's promise.
        unsafe { walk(from, &mut visit) };
        Self(calls)
    }

    /// Whether it has no calls: the job is running, or the platform is one of Apple's.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Whether a call in `file` is one of the dozens that lie between those of any job.
fn is_plumbing(file: &Path) -> bool {
    let base = Path::new(file!()).parent().unwrap_or(Path::new(""));
    let folders =
        [base, &base.with_file_name("worker"), Path::new("library/core"), Path::new("library/std")];
    file.ancestors().any(|above| folders.iter().any(|folder| above.ends_with(folder)))
}

/// Each call takes one line, indented by the format's width. Those in the scheduler and the standard
/// library are left out.
impl fmt::Display for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (indent, mut lines) = (f.width().unwrap_or(0), Vec::new());
        for &pc in &self.0 {
            let mut is_known = false;
            backtrace::resolve(pc as _, |symbol| {
                let Some(name) = symbol.name().map(|name| format!("{name:#}")) else { return };
                // Generic arguments can run to thousands of characters.
                let name = name.split('<').next().filter(|it| !it.is_empty()).unwrap_or(&name);
                is_known = true;
                lines.extend(match symbol.filename().zip(symbol.lineno()) {
                    Some((file, _)) if is_plumbing(file) => None,
                    Some((file, line)) => Some(format!("{name} at {}:{line}", file.display())),
                    None => Some(name.to_owned()),
                });
            });
            lines.extend((!is_known).then(|| format!("{pc:#x}")));
        }
        lines.iter().try_for_each(|line| writeln!(f, "{:indent$}{line}", ""))
    }
}

/// It is given each call's return address and stack pointer, and returns whether to go on.
type Visit<'a> = dyn FnMut(usize, usize) -> bool + 'a;

cfg_select! {
    windows => {
        unsafe fn walk(from: Registers, visit: &mut Visit<'_>) {
            use windows_sys::Win32::System::Diagnostics::Debug::{CONTEXT, RtlLookupFunctionEntry, RtlVirtualUnwind};
            #[repr(align(16))]
            struct Aligned(CONTEXT);
            // SAFETY: the promise made to `Backtrace::of`; and all-zero is a valid context.
            unsafe {
                let Aligned(context) = &mut std::mem::zeroed();
                (context.Rip, context.Rsp, context.Rbp) = (from.pc as u64, from.sp as u64, from.fp as u64);
                while visit(context.Rip as usize, context.Rsp as usize) {
                    let (mut image, mut data, mut frame, none) = (0, std::ptr::null_mut(), 0, std::ptr::null_mut());
                    let entry = RtlLookupFunctionEntry(context.Rip, &mut image, std::ptr::null_mut());
                    if entry.is_null() {
                        return;
                    }
                    RtlVirtualUnwind(0, image, context.Rip, entry, context, &mut data, &mut frame, none);
                }
            }
        }
    }
    target_vendor = "apple" => {
        unsafe fn walk(_: Registers, _: &mut Visit<'_>) {}
    }
    _ => {
        unsafe fn walk(from: Registers, visit: &mut Visit<'_>) {
            extern "C" fn trace(f: &mut &mut dyn FnMut(&backtrace::Frame) -> bool) {
                backtrace::trace(f);
            }
            let mut is_past_ours = false;
            let mut visit = |frame: &backtrace::Frame| {
                is_past_ours |= frame.ip().addr() == from.pc;
                !is_past_ours || visit(frame.ip().addr(), frame.sp().addr())
            };
            // SAFETY: the promise made to `Backtrace::of`. A panic cannot leave `trace`.
            unsafe { call_as_if_from(&mut (&mut visit as _), trace, from.pc, from.sp, from.fp) };
        }

        /// Calls `f` from a frame whose unwinding table says that its caller has these registers.
        #[unsafe(naked)]
        unsafe extern "C" fn call_as_if_from<T>(data: &mut T, f: extern "C" fn(&mut T), pc: usize, sp: usize, fp: usize) {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                ".cfi_startproc",
                "push rbx", "push r12", "push r13",
                "mov r12, rdx", "mov rbx, rcx", "mov r13, r8",
                ".cfi_def_cfa rbx, 0", ".cfi_register rip, r12", ".cfi_register rbp, r13",
                "call rsi",
                "pop r13", "pop r12", "pop rbx", "ret",
                ".cfi_endproc",
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                ".cfi_startproc",
                "stp x19, x20, [sp, #-32]!", "stp x21, x30, [sp, #16]",
                "mov x20, x2", "mov x19, x3", "mov x21, x4",
                ".cfi_def_cfa x19, 0", ".cfi_register x30, x20", ".cfi_register x29, x21",
                "blr x1",
                "ldp x21, x30, [sp, #16]", "ldp x19, x20, [sp], #32", "ret",
                ".cfi_endproc",
            );
        }
    }
}
