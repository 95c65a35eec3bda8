//! The rounding and flush-to-zero settings, which the processor keeps for each thread.
#![allow(unsafe_code)]

use std::arch::asm;

/// On x86-64, the controls of SSE and then of the x87. C's `fesetround` sets both, so the first is enough
/// to tell whether there has been a change.
#[derive(Clone, Copy, Default)]
pub(crate) struct FloatMode(u32, u16);

impl FloatMode {
    pub fn current() -> Self {
        #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut))]
        let mut x87 = 0;
        #[cfg(target_arch = "x86_64")]
        // SAFETY: it only writes to `x87`.
        unsafe {
            asm!("fnstcw [{}]", in(reg) &raw mut x87, options(nostack, preserves_flags));
        }
        Self(controls(), x87)
    }

    /// Calls `f`, which must not unwind, in this mode.
    #[inline(always)]
    pub fn during(self, f: impl FnOnce()) {
        let outer = (controls() != self.0).then(|| self.replace());
        f();
        outer.map(Self::replace);
    }

    #[cold]
    #[inline(never)]
    fn replace(self) -> Self {
        let outer = Self::current();
        // SAFETY: the thread has been in this mode before, and code that ran in it is about to go on.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &self.0, in(reg) &self.1, options(nostack, readonly));
            #[cfg(target_arch = "aarch64")]
            asm!("msr fpcr, {} /* {:w} */", in(reg) u64::from(self.0), in(reg) self.1, options(nostack, nomem));
        }
        outer
    }
}

#[inline(always)]
fn controls() -> u32 {
    // SAFETY: it only copies a register.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => {
                /// These record what has happened, and control nothing.
                const FLAGS: u32 = 0x3F;
                let mut word = std::mem::MaybeUninit::<u32>::uninit();
                asm!("stmxcsr [{}]", in(reg) word.as_mut_ptr(), options(nostack, preserves_flags));
                word.assume_init() & !FLAGS
            }
            _ => {
                let word: u64;
                asm!("mrs {}, fpcr", out(reg) word, options(nomem, nostack, preserves_flags));
                word as u32
            }
        }
    }
}
