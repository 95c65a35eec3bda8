//! Building blocks that know nothing of workers or graphs.

pub(crate) mod alarm;
pub(crate) mod arenas;
pub(crate) mod atomic;
pub(crate) mod backtrace;
pub(crate) mod biased;
pub(crate) mod bit_set;
pub(crate) mod coroutine;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod float_mode;
pub(crate) mod fork;
pub(crate) mod frame_scratch;
pub(crate) mod link;
pub(crate) mod list;
#[cfg(engine_jobs_model)]
pub(crate) mod model;
pub(crate) mod name;
#[cfg_attr(engine_jobs_model, allow(dead_code))]
pub(crate) mod os;
pub(crate) mod overflow;
#[cfg(not(engine_jobs_model))]
mod parker;
pub(crate) mod queue;
pub(crate) mod shared_list;
pub(crate) mod slots;
pub(crate) mod spans;
pub(crate) mod spin_lock;
pub(crate) mod stack;
pub(crate) mod thread_stack;
pub(crate) mod threading;
pub(crate) mod timer_heap;
pub(crate) mod word_lock;
