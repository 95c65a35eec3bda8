//! Windows, where CPUs come in groups of up to 64. We number them `64 * group + index`.
#![allow(unsafe_code)]

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::ptr;
use std::sync::LazyLock;

use windows_sys::Win32::System::Kernel::PROCESSOR_NUMBER;
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
use windows_sys::Win32::System::SystemInformation::{
    CpuSetInformation, GROUP_AFFINITY, GetSystemCpuSetInformation, SYSTEM_CPU_SET_INFORMATION,
};
use windows_sys::Win32::System::Threading::{
    FlushProcessWriteBuffers, GetCurrentProcess, GetCurrentProcessorNumberEx, GetCurrentThread,
    GetCurrentThreadId, GetProcessAffinityMask, GetThreadGroupAffinity, OpenThread,
    SetThreadGroupAffinity, SetThreadIdealProcessorEx, SetThreadPriority, THREAD_PRIORITY_LOWEST,
    THREAD_QUERY_INFORMATION, THREAD_SET_INFORMATION,
};

use super::{Cpu, SoftPin};

pub const CAN_PIN: bool = true;
pub const SOFT_PIN: SoftPin = SoftPin::Hint;
/// A new thread gets the process's.
pub const THREADS_INHERIT_MASKS: bool = false;

const GROUP: usize = 64;

fn number(group: u16, index: u8) -> usize {
    GROUP * usize::from(group) + usize::from(index)
}

/// In many versions of Wine, on which Linux players run Windows games, that call does nothing.
pub fn can_fence_all_threads() -> bool {
    // SAFETY: both names end in a NUL, and that library is always loaded.
    static IS_WINE: LazyLock<bool> = LazyLock::new(|| unsafe {
        GetProcAddress(
            GetModuleHandleA(c"ntdll.dll".as_ptr().cast()),
            c"wine_get_version".as_ptr().cast(),
        )
        .is_some()
    });
    !*IS_WINE
}

pub fn fence_all_threads() {
    // SAFETY: the call takes no pointer.
    unsafe { FlushProcessWriteBuffers() };
}

pub fn current_cpu() -> Option<usize> {
    let mut cpu = PROCESSOR_NUMBER::default();
    // SAFETY: the call fills in `cpu`, and keeps no pointer.
    unsafe { GetCurrentProcessorNumberEx(&mut cpu) };
    Some(number(cpu.Group, cpu.Number))
}

/// Every CPU of the machine, or none if the system does not say.
fn all_cpus() -> Vec<Cpu> {
    let mut length = 0;
    // SAFETY: with no buffer, the call only gives the length that it needs.
    unsafe { GetSystemCpuSetInformation(ptr::null_mut(), 0, &mut length, GetCurrentProcess(), 0) };
    let mut words = vec![0u64; (length as usize).div_ceil(size_of::<u64>())];
    let start = words.as_mut_ptr();
    // SAFETY: the buffer is aligned for the records, and has the `length` that the call is told.
    let records = unsafe {
        let mut written = 0;
        match GetSystemCpuSetInformation(start.cast(), length, &mut written, GetCurrentProcess(), 0)
        {
            0 => &[],
            _ => std::slice::from_raw_parts(start.cast(), written.min(length) as usize),
        }
    };
    parse_cpu_sets(records)
}

/// Each record gives its own size, which later versions of Windows may raise.
fn parse_cpu_sets(mut records: &[u8]) -> Vec<Cpu> {
    let mut cpus = Vec::new();
    while records.len() >= size_of::<SYSTEM_CPU_SET_INFORMATION>() {
        // SAFETY: there are enough bytes, and the record and its union hold only integers.
        let (record, set) = unsafe {
            let record = records.as_ptr().cast::<SYSTEM_CPU_SET_INFORMATION>().read_unaligned();
            (record, record.Anonymous.CpuSet)
        };
        if record.Type == CpuSetInformation {
            // Every index counts from the start of the group.
            cpus.push(Cpu {
                id: number(set.Group, set.LogicalProcessorIndex),
                core: number(set.Group, set.CoreIndex),
                cache: Some(number(set.Group, set.LastLevelCacheIndex)),
                // A higher class is faster. Doubling makes each a tier of its own.
                speed: 1 << set.EfficiencyClass.min(63),
            });
        }
        records = records.get(record.Size as usize..).filter(|_| record.Size > 0).unwrap_or(&[]);
    }
    cpus
}

/// The process's mask, if it has been narrowed. That also keeps it to one group.
fn process_limit() -> Option<CpuMask> {
    let (mut bits, mut system) = (0, 0);
    // SAFETY: the call fills in the two masks, and keeps no pointer.
    let is_known = unsafe { GetProcessAffinityMask(GetCurrentProcess(), &mut bits, &mut system) };
    // Both are zero once the process has threads in several groups.
    let is_narrowed = is_known != 0 && bits != system;
    is_narrowed.then(|| Some(CpuMask { bits, ..CpuMask::of(current_thread()?)? }))?
}

pub fn allowed_cpus() -> Vec<usize> {
    let limit = process_limit();
    let ids = all_cpus().into_iter().map(|cpu| cpu.id);
    ids.filter(|&id| limit.as_ref().is_none_or(|limit| limit.contains(id))).collect()
}

pub fn describe_cpus(ids: &[usize]) -> Vec<Cpu> {
    let all = all_cpus();
    let find = |id| all.iter().copied().find(|cpu| cpu.id == id).unwrap_or(Cpu::unknown(id));
    ids.iter().copied().map(find).collect()
}

pub type ThreadId = u32;

pub fn current_thread() -> Option<ThreadId> {
    // SAFETY: the call takes no pointer.
    Some(unsafe { GetCurrentThreadId() })
}

fn open(thread: ThreadId) -> Option<OwnedHandle> {
    let access = THREAD_QUERY_INFORMATION | THREAD_SET_INFORMATION;
    // SAFETY: the call returns null, or a new handle that nothing else closes.
    unsafe { HandleOrNull::from_raw_handle(OpenThread(access, 0, thread)) }.try_into().ok()
}

/// Makes `cpu` the thread's ideal processor, which it runs on whenever that is free.
pub fn prefer_cpu(thread: ThreadId, cpu: usize) -> bool {
    let group = CpuMask::only(cpu).group;
    let ideal = PROCESSOR_NUMBER { Group: group, Number: (cpu % GROUP) as u8, Reserved: 0 };
    let set_ideal = || {
        // SAFETY: the handle is open, and the call only reads `ideal`.
        open(thread).is_some_and(|handle| unsafe {
            SetThreadIdealProcessorEx(handle.as_raw_handle(), &ideal, ptr::null_mut()) != 0
        })
    };
    let is_set = set_ideal();
    if CpuMask::of(thread).is_none_or(|mask| mask.group == group) {
        return is_set;
    }
    // Before Windows 11, a thread stays in its group unless its mask moves it.
    let members = allowed_cpus().into_iter().map(CpuMask::only).filter(|one| one.group == group);
    let bits = members.fold(0, |bits, one| bits | one.bits);
    bits != 0 && CpuMask { group, bits }.apply_to(thread) && set_ideal()
}

/// The CPUs that a thread may run on in its primary group.
#[derive(Clone, PartialEq)]
pub struct CpuMask {
    group: u16,
    bits: usize,
}

impl CpuMask {
    pub fn only(cpu: usize) -> Self {
        Self { group: (cpu / GROUP) as u16, bits: 1 << (cpu % GROUP) }
    }

    pub fn of(thread: ThreadId) -> Option<Self> {
        let (handle, mut mask) = (open(thread)?, GROUP_AFFINITY::default());
        // SAFETY: the handle is open, and the call fills in `mask`.
        let is_known = unsafe { GetThreadGroupAffinity(handle.as_raw_handle(), &mut mask) };
        (is_known != 0).then_some(Self { group: mask.Group, bits: mask.Mask })
    }

    fn contains(&self, cpu: usize) -> bool {
        let one = Self::only(cpu);
        self.group == one.group && self.bits & one.bits != 0
    }

    /// Whether a thread with this mask may be pinned to `cpu`. A mask says nothing of other groups.
    pub fn allows(&self, cpu: usize) -> bool {
        self.contains(cpu) || self.group != Self::only(cpu).group && process_limit().is_none()
    }

    pub fn apply_to(&self, thread: ThreadId) -> bool {
        let mask = GROUP_AFFINITY { Mask: self.bits, Group: self.group, Reserved: [0; _] };
        // SAFETY: the handle is open, and the call only reads `mask`.
        open(thread).is_some_and(|handle| unsafe {
            SetThreadGroupAffinity(handle.as_raw_handle(), &mask, ptr::null_mut()) != 0
        })
    }
}

/// A worker that spins above the normal priority would starve the caller.
pub fn set_frame_priority() {}

pub fn lower_priority() {
    // SAFETY: the handle stands for this thread, and needs no closing.
    unsafe { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_LOWEST) };
}

/// The timer resolution is the whole process's, and so the host's to choose.
pub fn sharpen_timers() {}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lays out a `SYSTEM_CPU_SET_INFORMATION` byte by byte.
    fn record(size: u8, kind: u8, [group, index, core, cache, class]: [u8; 5]) -> Vec<u8> {
        let mut bytes = vec![size, 0, 0, 0, kind, 0, 0, 0, 0, 1, 0, 0];
        bytes.extend([group, 0, index, core, cache, 0, class]);
        bytes.resize(size.into(), 0);
        bytes
    }

    #[test]
    fn cpu_sets_are_numbered_across_groups_whatever_the_size_of_a_record() {
        let records = [
            record(32, 0, [0, 1, 0, 0, 1]),
            record(48, 7, [0, 2, 2, 0, 0]),
            record(40, 0, [1, 1, 0, 0, 1]),
            record(32, 0, [1, 18, 18, 16, 0]),
        ];
        let cpu = |id, core, cache, speed| Cpu { id, core, cache: Some(cache), speed };
        let expected = [cpu(1, 0, 0, 2), cpu(65, 64, 64, 2), cpu(82, 82, 80, 1)];
        assert_eq!(parse_cpu_sets(&records.concat()), expected);
        assert_eq!(parse_cpu_sets(&[0; 31]), []);
    }

    #[test]
    fn a_mask_holds_cpus_of_its_own_group_and_bars_none_of_another() {
        let mask = CpuMask::only(70);
        assert_eq!((mask.group, mask.bits), (1, 1 << 6));
        assert!(mask.contains(70) && !mask.contains(6) && !mask.allows(71));
        assert_eq!(mask.allows(6), process_limit().is_none());
    }
}
