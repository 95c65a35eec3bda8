use std::thread;
use std::time::Duration;

use engine_jobs::{Cx, FrameGraph, JobSystem, ThisThread, ThreadSpec};

use crate::child::*;

fn allowed() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap().iter().map(|cpu| cpu.id).collect()
}

#[test]
fn workers_stay_in_the_mask_and_the_caller_is_never_pinned() {
    let output = in_child(|| {
        let all = allowed();
        let jobs = JobSystem::builder().workers(all.len()).build().unwrap();
        let mut pinned: Vec<_> = jobs.pinned_cpus().iter().flatten().copied().collect();
        pinned.dedup();
        assert!(pinned.len() == all.len() - 1 && pinned.iter().all(|cpu| all.contains(cpu)));
        assert_eq!((jobs.pinned_cpus()[0], allowed()), (None, all.clone()));

        let last = *all.last().unwrap();
        assert!(core_affinity::set_for_current(core_affinity::CoreId { id: last }));
        assert_eq!(JobSystem::new().unwrap().workers(), 1);
        let mut jobs = JobSystem::builder().workers(4).build().unwrap();
        jobs.enter(|cx| cx.for_each(0..2000, |_, _| assert_eq!(allowed(), [last]))).unwrap();
    });
    expect(&output, Ending::Exit, &[]);
}

/// Runs a job on a spawned worker that has been asleep, and gives the mask that it finds.
fn mask_in_a_job(jobs: &mut JobSystem) -> Vec<usize> {
    let (mut mask, mut graph) = (Vec::new(), FrameGraph::new());
    graph.job("look").on_worker("other").run(|_| mask = allowed());
    thread::sleep(Duration::from_millis(20));
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    mask
}

#[test]
fn a_job_finds_the_whole_mask_unless_pins_are_asked_for() {
    let (all, builder) = (allowed(), || JobSystem::builder().named_worker("other"));
    let mut jobs = builder().build().unwrap();
    assert_eq!(mask_in_a_job(&mut jobs), all);
    let host = |spec: ThreadSpec| thread::Builder::new().spawn(|| spec.run()).map(drop);
    assert_eq!(mask_in_a_job(&mut builder().pin(true).build().unwrap()).len(), 1);
    assert_eq!(mask_in_a_job(&mut builder().spawn_with(host).build().unwrap()), all);
    let mut jobs = builder().cpus([all[0]]).spawn_with(host).build().unwrap();
    assert_eq!(mask_in_a_job(&mut jobs), all[..1]);
    let error = builder().cpus([all[0]]).pin(false).build().unwrap_err();
    assert!(error.to_string().contains("pin(false)"), "{error}");
}

#[test]
fn background_threads_do_not_inherit_the_pin_of_the_worker_that_starts_them() {
    let (all, mut job, mut graph) = (allowed(), None, FrameGraph::new());
    let mut jobs = JobSystem::builder().cpus([all[0]]).named_worker("other").build().unwrap();
    let start = |cx: &Cx| job = Some(cx.handle().background("look").spawn(|_| allowed()));
    graph.job("start").on_worker("other").run(start);
    jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
    assert_eq!(job.unwrap().wait(&ThisThread).unwrap(), all);
}

#[test]
fn a_mask_that_is_set_from_outside_is_obeyed() {
    let output = in_child(|| {
        let all = allowed();
        let mut jobs = JobSystem::builder().named_worker("other").build().unwrap();
        // As `taskset -a` does. One of the single CPUs is the one that the worker sleeps on.
        for mask in all.chunks(1).flat_map(|one| [one, &all]) {
            thread::sleep(Duration::from_millis(20));
            for task in std::fs::read_dir("/proc/self/task").unwrap() {
                let id = task.unwrap().file_name().to_str().unwrap().parse().unwrap();
                // SAFETY: all-zero is the empty set, and the kernel is told the set's size.
                unsafe {
                    let mut set: libc::cpu_set_t = std::mem::zeroed();
                    mask.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
                    assert_eq!(libc::sched_setaffinity(id, size_of_val(&set), &set), 0);
                }
            }
            (0..2).for_each(|_| assert_eq!(mask_in_a_job(&mut jobs), mask));
        }
    });
    expect(&output, Ending::Exit, &[]);
}

#[test]
fn a_thread_started_inside_unpinned_may_use_every_cpu() {
    let all = allowed();
    let builder = JobSystem::builder().cpus([all[0]]).named_worker("spawner");
    let mut graph = FrameGraph::new();
    graph.job("compile shaders").on_worker("spawner").run(|cx| {
        assert_eq!(cx.unpinned(|| thread::spawn(allowed)).join().unwrap(), all);
        assert_eq!(allowed(), all[..1]);
    });
    builder.build().unwrap().run(&mut graph.compile().unwrap(), &mut ()).unwrap();
}

/// Has the kernel refuse `sched_setaffinity` to this thread and those that it starts, as a sandbox may.
fn forbid_pinning() {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_sched_setaffinity as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (on, none): (libc::c_ulong, libc::c_ulong) = (1, 0);
    // SAFETY: the kernel copies the filter, which is told its own length.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, none, none, none), 0);
        let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter), 0);
    }
}

#[test]
fn a_refused_pin_is_reported_and_the_jobs_still_run() {
    let output = in_child(|| {
        let all = core_affinity::get_core_ids().unwrap();
        let listed = |workers| {
            let cpus = std::iter::repeat_n(all[0].id, workers - 1);
            JobSystem::builder().cpus(cpus).workers(workers).named_worker("last")
        };
        assert_eq!(listed(2).build().unwrap().pinned_cpus(), [None, Some(all[0].id)]);
        forbid_pinning();
        let by_default = JobSystem::builder().named_worker("last");
        for builder in [listed(2), listed(8), by_default] {
            let mut jobs = builder.build().unwrap();
            let mut graph = FrameGraph::new();
            graph.job("where").on_worker("last").run(|cx| {
                cx.unpinned(|| ());
                cx.for_each(0..100, |_, _| assert_eq!(core_affinity::get_core_ids().unwrap(), all));
            });
            jobs.run(&mut graph.compile().unwrap(), &mut ()).unwrap();
            assert_eq!(jobs.pinned_cpus(), vec![None; jobs.workers()]);
        }
    });
    expect(&output, Ending::Exit, &[]);
}
