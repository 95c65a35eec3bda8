//! Things to wait on. Each is a number and a rule over the one wait queue.

mod auto_reset_event;
mod counter;
mod event;
mod mutex;
mod semaphore;
mod waiter;

pub use auto_reset_event::FiberAutoResetEvent;
pub use counter::{CounterTicket, FiberCounter};
pub use event::FiberEvent;
pub use mutex::{FiberMutex, FiberMutexGuard};
pub use semaphore::{FiberSemaphore, Permit};
pub(crate) use waiter::wait;
pub use waiter::{ThisThread, Waiter};
