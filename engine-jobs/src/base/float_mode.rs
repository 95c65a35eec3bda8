//! The rounding and flush-to-zero settings, which the processor keeps for each thread.
#![allow(unsafe_code)]

use std::arch::asm;
#[cfg(target_arch = "x86_64")]
use std::{
    arch::x86_64::{__cpuid, __m128},
    mem::transmute,
    sync::LazyLock,
};

#[derive(Clone, Copy, Default)]
pub(crate) struct FloatMode {
    controls: u32,
    /// C's `fesetround` sets these too, but never these alone.
    #[cfg(target_arch = "x86_64")]
    x87_controls: u16,
    /// What [`probe`] gives in this mode, where that is the quick way to tell it.
    #[cfg(target_arch = "x86_64")]
    probed: Option<[u32; 4]>,
}

impl FloatMode {
    #[cfg(target_arch = "x86_64")]
    pub fn current() -> Self {
        /// The probe would trap unless these exceptions are masked: denormal, underflow and inexact.
        const MASKS: u32 = 1 << 8 | 1 << 11 | 1 << 12;
        /// AMD's cores take as long to read the register as we take to switch fibers, but add denormals
        /// at full speed. With Intel's it is the other way round.
        static IS_AMD: LazyLock<bool> = LazyLock::new(|| __cpuid(0).ebx.to_le_bytes() == *b"Auth");
        let (controls, mut x87_controls) = (controls(), 0);
        // SAFETY: it only writes to `x87_controls`.
        unsafe {
            asm!("fnstcw [{}]", in(reg) &raw mut x87_controls, options(nostack, preserves_flags))
        };
        Self { controls, x87_controls, probed: (*IS_AMD && controls & MASKS == MASKS).then(probe) }
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn current() -> Self {
        Self { controls: controls() }
    }

    #[inline(always)]
    pub fn is_current(&self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if let Some(probed) = self.probed {
            return probe() == probed;
        }
        controls() == self.controls
    }

    /// Calls `f`, which must not unwind, in this mode.
    #[inline(always)]
    pub fn during(self, f: impl FnOnce()) {
        if self.is_current() { f() } else { self.switch_during(f) }
    }

    #[cold]
    #[inline(never)]
    fn switch_during(self, f: impl FnOnce()) {
        let outer = self.replace();
        f();
        outer.replace();
    }

    fn replace(self) -> Self {
        let outer = Self::current();
        // SAFETY: the thread has been in this mode before, and code that ran in it is about to go on.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &self.controls, in(reg) &self.x87_controls, options(nostack, readonly));
            #[cfg(target_arch = "aarch64")]
            asm!("msr fpcr, {}", in(reg) u64::from(self.controls), options(nostack, nomem));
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

/// Four sums. The first two tell the rounding modes apart, the third shows whether denormal results are
/// flushed to zero, and the last whether denormal inputs are.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn probe() -> [u32; 4] {
    const TINY: f32 = f32::MIN_POSITIVE;
    const LEFT: [f32; 4] = [1.0, -1.0, 1.5 * TINY, TINY];
    const RIGHT: [f32; 4] = [0.75 * f32::EPSILON, -0.75 * f32::EPSILON, -TINY, 0.5 * TINY];
    // SAFETY: all three types are 16 plain bytes. The compiler would fold an ordinary sum.
    unsafe {
        let [mut sums, right] = [LEFT, RIGHT].map(|lanes| transmute::<[f32; 4], __m128>(lanes));
        asm!("addps {}, {}", inout(xmm_reg) sums, in(xmm_reg) right, options(nomem, nostack));
        transmute::<__m128, [u32; 4]>(sums)
    }
}
