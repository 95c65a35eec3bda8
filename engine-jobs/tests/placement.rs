//! Where workers run and at what priority, as each system itself reports it. Linux's masks are
//! tested in `process/affinity.rs`.
#![allow(unsafe_code)]

use engine_jobs::{Cx, FrameGraph, JobSystem, ThisThread};

/// Calls `look` in a job on the worker named "other".
fn on_a_worker<T: Send>(jobs: &mut JobSystem, look: impl Fn(&Cx) -> T + Send + Sync) -> T {
    let (mut seen, mut graph) = (None, FrameGraph::new());
    graph.job("look").on_worker("other").run(|cx| seen = Some(look(cx)));
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    seen.unwrap()
}

/// What `priority` gives on a frame's worker, and on a background thread.
fn priorities<T: Send + 'static>(priority: fn() -> T) -> (T, T) {
    let mut jobs = JobSystem::builder().workers(2).named_worker("other").build().unwrap();
    let job =
        on_a_worker(&mut jobs, |cx| cx.handle().background("look").spawn(move |_| priority()));
    (on_a_worker(&mut jobs, |_| priority()), job.wait(&ThisThread).unwrap())
}

#[cfg(any(target_os = "linux", target_os = "android"))]
#[test]
fn background_threads_are_nicer_than_workers() {
    // SAFETY: the call takes no pointer.
    let nice = || unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
    assert_eq!(priorities(nice), (nice(), (nice() + 13).min(19)));
}

#[cfg(target_vendor = "apple")]
#[test]
fn workers_are_interactive_and_background_threads_are_utilities() {
    use libc::qos_class_t::*;
    let class = || {
        let (mut class, mut offset) = (QOS_CLASS_UNSPECIFIED, 0);
        // SAFETY: the call fills in the two values, and keeps no pointer.
        unsafe { libc::pthread_get_qos_class_np(libc::pthread_self(), &mut class, &mut offset) };
        class as u32
    };
    assert_eq!(priorities(class), (QOS_CLASS_USER_INTERACTIVE as u32, QOS_CLASS_UTILITY as u32));
}

#[cfg(any(target_os = "android", target_vendor = "apple"))]
#[test]
fn nothing_is_pinned_by_default_and_only_android_pins_when_asked() {
    let builder = || JobSystem::builder().workers(2);
    assert_eq!(builder().build().unwrap().pinned_cpus(), [None, None]);
    let is_pinned = builder().pin(true).build().map(|jobs| jobs.pinned_cpus()[1].is_some());
    assert_eq!(is_pinned.ok(), cfg!(target_os = "android").then_some(true));
}

#[cfg(windows)]
mod windows {
    use std::sync::RwLock;

    use engine_jobs::Builder;
    use windows_sys::Win32::System::Kernel::PROCESSOR_NUMBER;
    use windows_sys::Win32::System::SystemInformation::GROUP_AFFINITY;
    use windows_sys::Win32::System::Threading::*;

    use super::*;

    /// Written by the test that narrows it.
    static PROCESS_MASK: RwLock<()> = RwLock::new(());

    fn builder() -> Builder {
        JobSystem::builder().named_worker("other")
    }

    fn mask() -> Vec<usize> {
        let mut mask = GROUP_AFFINITY::default();
        // SAFETY: the call fills in `mask`.
        assert_ne!(unsafe { GetThreadGroupAffinity(GetCurrentThread(), &mut mask) }, 0);
        let bits = (0..64).filter(|bit| mask.Mask >> bit & 1 == 1);
        bits.map(|bit| 64 * usize::from(mask.Group) + bit).collect()
    }

    /// `None` under Wine, which has no ideal processors.
    fn ideal() -> Option<usize> {
        let (mut cpu, mut before) = <(PROCESSOR_NUMBER, PROCESSOR_NUMBER)>::default();
        // SAFETY: the calls keep no pointer, and the second sets what the first has found.
        let works = unsafe {
            GetThreadIdealProcessorEx(GetCurrentThread(), &mut cpu) != 0
                && SetThreadIdealProcessorEx(GetCurrentThread(), &cpu, &mut before) != 0
        };
        works.then_some(64 * usize::from(cpu.Group) + usize::from(cpu.Number))
    }

    #[test]
    fn background_threads_have_a_low_priority() {
        // SAFETY: the calls take no pointer.
        let priority = || unsafe { GetThreadPriority(GetCurrentThread()) };
        assert_eq!(priorities(priority), (THREAD_PRIORITY_NORMAL, THREAD_PRIORITY_LOWEST));
    }

    #[test]
    fn by_default_a_worker_keeps_its_mask_and_reports_its_ideal_processor() {
        let _whole = PROCESS_MASK.read();
        let mut jobs = builder().workers(2).build().unwrap();
        let (seen, ideal) = on_a_worker(&mut jobs, |_| (mask(), ideal()));
        assert_eq!(seen.len(), mask().len());
        // The caller may since have landed on it, and so moved the worker.
        let kept = jobs.pinned_cpus();
        assert_eq!((kept[0], kept[1].is_some()), (None, ideal.is_some()));
    }

    #[test]
    fn a_hard_pin_holds_except_inside_unpinned() {
        let _whole = PROCESS_MASK.read();
        let all = mask();
        for &cpu in &all {
            let mut jobs = builder().cpus([cpu]).build().unwrap();
            assert_eq!(jobs.pinned_cpus(), [None, Some(cpu)]);
            let masks = on_a_worker(&mut jobs, |cx| [mask(), cx.unpinned(mask), mask()]);
            assert_eq!(masks, [vec![cpu], all.clone(), vec![cpu]]);
        }
        let mut jobs = builder().workers(2).pin(true).build().unwrap();
        assert_eq!(on_a_worker(&mut jobs, |_| mask()).len(), 1);
    }

    #[test]
    fn the_process_mask_limits_the_workers_and_their_pins() {
        let _narrowed = PROCESS_MASK.write();
        let set = |cpus: &[usize]| {
            let bits = cpus.iter().fold(0, |bits, cpu| bits | 1 << (cpu % 64));
            // SAFETY: the calls take no pointer.
            assert_ne!(unsafe { SetProcessAffinityMask(GetCurrentProcess(), bits) }, 0);
        };
        let all = mask();
        set(&all[..1]);
        let workers = JobSystem::new().unwrap().workers();
        let outside = builder().cpus([all[0] + 1]).build().map(drop);
        set(&all);
        assert_eq!(workers, 1);
        assert!(outside.unwrap_err().to_string().contains("may use only"));
    }
}
