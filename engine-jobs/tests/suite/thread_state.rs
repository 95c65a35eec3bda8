//! What belongs to a thread, and so could be lost or shared between its jobs: its stack and its
//! floating-point mode.
#![allow(unsafe_code)]

use std::hint::black_box;

use engine_jobs::{Cx, FiberCounter, FiberEvent};

use crate::support::{ANY, check};

#[cfg(unix)]
check! {
    fn main_thread_work_runs_on_the_threads_own_stack_while_that_is_free(jobs in ANY) {
        use engine_jobs::FrameGraph;

        use crate::support::{Count, stack_pointer};

        let top = stack_pointer();
        let is_there = move || (top - (256 << 10)..top).contains(&stack_pointer());
        assert!(jobs.enter(|_| is_there()).unwrap());
        let errand = jobs.background("errand").main_thread().spawn(move |_| is_there());
        jobs.pump(crate::support::ms(1)).unwrap();
        assert!(errand.try_take().unwrap().unwrap());

        let (met, there, mut graph) = (FiberCounter::new(), Count::default(), FrameGraph::new());
        let both = [(); 2].map(|()| {
            graph.job("waits").main_thread().try_run(|cx| {
                is_there().then(|| there.bump());
                met.done();
                Ok(met.wait(cx)?)
            })
        });
        graph.job("last").after_all(both).main_thread().run(|_| assert!(is_there()));
        let mut frame = graph.compile().unwrap();
        met.add(2);
        jobs.run(&mut frame, &mut ()).unwrap();
        assert_eq!(there.get(), 1);

        let mut nested = FrameGraph::new();
        nested.job("nested").main_thread().run(|_| assert!(is_there()));
        jobs.try_enter(|cx| cx.run(&mut nested.compile()?, &mut ())).unwrap();
    }
}

/// Has tiny results flushed to zero during `f`, as an audio library would.
fn flushing<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: only `flushes` computes in this mode, and the compiler cannot fold what that does.
    let flip = || unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("stmxcsr [{0}]", "xor dword ptr [{0}], 0x8000", "ldmxcsr [{0}]", in(reg) &mut 0u32);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {0}, fpcr", "eor {0}, {0}, 1 << 24", "msr fpcr, {0}", out(reg) _);
    };
    flip();
    (f(), flip()).0
}

fn flushes() -> bool {
    black_box(black_box(f32::MIN_POSITIVE) / black_box(4.0)).to_bits() == 0
}

check! {
    fn a_jobs_floating_point_mode_is_its_own_across_waits(jobs in ANY) {
        let (go, all, others) = (FiberEvent::new(), FiberCounter::new(), FiberCounter::new());
        let take_turns = |cx: &Cx, expected| {
            for _ in 0..20 {
                assert_eq!(flushes(), expected);
                go.wait(cx).and_then(|()| cx.yield_now()).unwrap();
            }
        };
        jobs.try_enter(|cx| {
            cx.scope(|s| {
                for _ in 0..8 {
                    s.spawn_counted(&all, |cx| flushing(|| take_turns(cx, true)));
                    s.spawn_counted(&all, |cx| take_turns(cx, false));
                }
                // This one may be run on top of the wait.
                s.spawn_counted(&others, |_| assert!(!flushes()));
                flushing(|| others.wait(cx))?;
                cx.yield_now()?;
                go.set();
                flushing(|| all.wait(cx).map(|()| assert!(flushes())))
            })
        })
        .unwrap();
        assert!(!flushes());
    }
}
