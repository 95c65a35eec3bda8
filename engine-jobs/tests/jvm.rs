//! Calls into a real JVM from main-thread work. `tools/verify jvm` runs it, with `LIBJVM` set.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_void};
use std::mem::transmute;
use std::ptr::{null, null_mut};
use std::time::Duration;

use engine_jobs::{FrameGraph, JobSystem};

type Object = *mut c_void;
/// It points to JNI's table of functions.
type Env = *mut *const *const c_void;

#[repr(C)]
struct Arguments {
    version: i32,
    option_count: i32,
    options: *const c_void,
    ignores_unknown: u8,
}

#[derive(Clone, Copy)]
struct Abs {
    env: Env,
    class: Object,
    method: Object,
}

// SAFETY: the test calls it only on the thread that made it.
unsafe impl Send for Abs {}

impl Abs {
    /// Starts the JVM, and looks up `Math.abs`.
    fn start() -> Self {
        let path = CString::new(std::env::var("LIBJVM").unwrap()).unwrap();
        let arguments =
            Arguments { version: 0x1_0008, option_count: 0, options: null(), ignores_unknown: 0 };
        let (mut vm, mut env): (Object, Env) = (null_mut(), null_mut());
        // SAFETY: these are the types, and the places in the table, that JNI specifies.
        unsafe {
            let create = libc::dlsym(
                libc::dlopen(path.as_ptr(), libc::RTLD_NOW),
                c"JNI_CreateJavaVM".as_ptr(),
            );
            assert!(!create.is_null(), "{path:?} is not a JVM");
            let create: extern "C" fn(&mut Object, &mut Env, &Arguments) -> i32 = transmute(create);
            assert_eq!(create(&mut vm, &mut env, &arguments), 0);
            let find_class: extern "C" fn(Env, *const c_char) -> Object = transmute(*(*env).add(6));
            let find_method: extern "C" fn(Env, Object, *const c_char, *const c_char) -> Object =
                transmute(*(*env).add(113));
            let class = find_class(env, c"java/lang/Math".as_ptr());
            Self { env, class, method: find_method(env, class, c"abs".as_ptr(), c"(I)I".as_ptr()) }
        }
    }

    /// `None` if Java threw.
    fn of(self, value: i64) -> Option<i32> {
        // SAFETY: as in `start`.
        unsafe {
            let call: extern "C" fn(Env, Object, Object, &i64) -> i32 =
                transmute(*(*self.env).add(131));
            let has_thrown: extern "C" fn(Env) -> u8 = transmute(*(*self.env).add(228));
            let clear: extern "C" fn(Env) = transmute(*(*self.env).add(17));
            let result = call(self.env, self.class, self.method, &value);
            let result = (has_thrown(self.env) == 0).then_some(result);
            clear(self.env);
            result
        }
    }
}

#[test]
#[ignore = "needs a JVM"]
fn main_thread_work_can_call_java() {
    let abs = Abs::start();
    for workers in [1, 2, 3, 8] {
        let mut jobs = JobSystem::builder().workers(workers).build().unwrap();
        assert_eq!(jobs.enter(|_| abs.of(-1)).unwrap(), Some(1));

        let mut graph = FrameGraph::new();
        let other = graph.job("other").run(|_| {});
        graph.job("java").after(other).main_thread().try_run(|cx| {
            cx.sleep(Duration::from_micros(50))?;
            assert_eq!(abs.of(-2), Some(2));
            Ok(())
        });
        let mut frame = graph.compile().unwrap();
        (0..100).for_each(|_| jobs.run(&mut frame, &mut ()).unwrap());

        let errand = jobs.background("errand").main_thread().spawn(move |_| abs.of(-3));
        jobs.pump(Duration::from_millis(1)).unwrap();
        assert_eq!(errand.try_take().unwrap().unwrap(), Some(3));

        // The JVM refuses any stack that lies below the thread's, as one that is mapped later does.
        assert_eq!(jobs.try_enter(|cx| cx.with_large_stack(|_| abs.of(-4))).unwrap(), None);
    }
}
