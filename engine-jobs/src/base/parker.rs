//! Where one thread sleeps. An `unpark` that comes first ends the next `park` at once, and a `park` may
//! return early.
#![allow(unsafe_code)]

pub use platform::Parker;

#[cfg(not(windows))]
mod platform {
    use std::sync::{Condvar, Mutex, PoisonError};
    use std::time::Instant;

    #[derive(Default)]
    pub struct Parker {
        unparked: Mutex<bool>,
        condvar: Condvar,
    }

    impl Parker {
        pub fn park(&self, deadline: Option<Instant>) {
            let mut unparked = self.unparked.lock().unwrap_or_else(PoisonError::into_inner);
            if !*unparked {
                unparked = match deadline.map(|at| at.saturating_duration_since(Instant::now())) {
                    None => self.condvar.wait(unparked).unwrap_or_else(PoisonError::into_inner),
                    Some(time) => {
                        let waited = self.condvar.wait_timeout(unparked, time);
                        waited.unwrap_or_else(PoisonError::into_inner).0
                    }
                };
            }
            *unparked = false;
        }

        pub fn unpark(&self) {
            *self.unparked.lock().unwrap_or_else(PoisonError::into_inner) = true;
            self.condvar.notify_one();
        }
    }
}

/// A wait's own timeout lasts until the next tick, up to 15.6 ms away. A high-resolution timer does not,
/// and leaves the process's timer resolution alone.
#[cfg(windows)]
mod platform {
    use std::ffi::c_void;
    use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle, RawHandle};
    use std::ptr::null;
    use std::time::Instant;

    const HIGH_RESOLUTION: u32 = 2;
    const TIMER_ALL_ACCESS: u32 = 0x1F_0003;
    const INFINITE: u32 = u32::MAX;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn CreateEventW(
            security: *const c_void,
            manual: i32,
            set: i32,
            name: *const u16,
        ) -> HandleOrNull;
        fn CreateWaitableTimerExW(
            security: *const c_void,
            name: *const u16,
            flags: u32,
            access: u32,
        ) -> HandleOrNull;
        fn SetEvent(event: RawHandle) -> i32;
        fn SetWaitableTimer(
            timer: RawHandle,
            due: &i64,
            period: i32,
            routine: *const c_void,
            argument: *const c_void,
            resume: i32,
        ) -> i32;
        fn WaitForMultipleObjects(
            count: u32,
            handles: *const RawHandle,
            all: i32,
            millis: u32,
        ) -> u32;
    }

    pub struct Parker {
        event: OwnedHandle,
        /// Windows has had these since 2018.
        timer: Option<OwnedHandle>,
    }

    impl Default for Parker {
        fn default() -> Self {
            // SAFETY: null asks for no name and the usual rights.
            let (event, timer) = unsafe {
                let timer =
                    CreateWaitableTimerExW(null(), null(), HIGH_RESOLUTION, TIMER_ALL_ACCESS);
                (CreateEventW(null(), 0, 0, null()), timer)
            };
            Self {
                event: event.try_into().expect("the process is out of handles"),
                timer: timer.try_into().ok(),
            }
        }
    }

    impl Parker {
        pub fn park(&self, deadline: Option<Instant>) {
            let time = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let millis =
                time.map_or(INFINITE, |it| it.as_micros().div_ceil(1000).min(1 << 30) as u32);
            let timer = time.zip(self.timer.as_ref()).map(|(time, timer)| {
                // A negative count of 100 ns is from now.
                let due = -(time.as_nanos().div_ceil(100).clamp(1, 1 << 60) as i64);
                // SAFETY: the handle is open, and there is no routine.
                unsafe { SetWaitableTimer(timer.as_raw_handle(), &due, 0, null(), null(), 0) };
                timer.as_raw_handle()
            });
            let handles = [self.event.as_raw_handle(), timer.unwrap_or_default()];
            // SAFETY: as many as are counted are open.
            unsafe {
                WaitForMultipleObjects(1 + u32::from(timer.is_some()), handles.as_ptr(), 0, millis)
            };
        }

        pub fn unpark(&self) {
            // SAFETY: the handle is open.
            unsafe { SetEvent(self.event.as_raw_handle()) };
        }
    }
}
