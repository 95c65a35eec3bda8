//! The threads that run blocking calls: started on demand, retired when idle, ended with the system.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use super::blocking::BlockingCall;
use crate::base::threading::{Mutex, Parker, now};

/// Further calls wait their turn.
const MOST_THREADS: usize = 500;
const LONGEST_IDLE: Duration = Duration::from_secs(1);

/// Has a new thread call [`Seat::serve`], or else drops the seat.
type StartThread = Box<dyn Fn(Seat) + Send + Sync>;

#[derive(Default)]
struct State {
    /// Empty whenever `seats` is zero, so that no call is forgotten.
    calls: VecDeque<BlockingCall>,
    /// The newest is woken first, which lets the others retire.
    idle: Vec<Arc<Parker>>,
    /// Threads that serve, or are on their way.
    seats: usize,
    /// If there is a starter, the seats that it has yet to find threads for.
    to_start: Option<Vec<Seat>>,
    is_closed: bool,
}

pub(crate) struct BlockingPool {
    state: Mutex<State>,
    starter: Parker,
    start: StartThread,
}

impl BlockingPool {
    pub fn new(start: StartThread) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), starter: Parker::default(), start })
    }

    /// Queues `call`, and returns a seat if the caller is to start a thread for it. The call is
    /// dropped unrun if no thread can be had.
    pub(super) fn submit(self: &Arc<Self>, call: BlockingCall, is_lowly: bool) -> Option<Seat> {
        let mut state = self.state.lock();
        state.calls.push_back(call);
        if let Some(idle) = state.idle.pop() {
            drop(state);
            idle.unpark();
            return None;
        }
        if state.seats == MOST_THREADS {
            return None;
        }
        state.seats += 1;
        let seat = Seat(Some(self.clone()));
        let Some(to_start) = state.to_start.as_mut().filter(|_| is_lowly) else {
            return Some(seat);
        };
        to_start.push(seat);
        drop(state);
        self.starter.unpark();
        None
    }

    pub(super) fn start_thread(&self, seat: Seat) {
        // A panic in the host's hook has been printed, and has dropped the seat.
        let _ = panic::catch_unwind(AssertUnwindSafe(|| (self.start)(seat)));
    }

    /// Has `spawn` run the starter, which starts threads on behalf of those with a low priority. Where
    /// that is inherited, a thread may not raise it again.
    pub fn add_starter<E>(
        self: &Arc<Self>,
        spawn: impl FnOnce(Box<dyn FnOnce() + Send>) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.state.lock().to_start.is_none() {
            let pool = self.clone();
            spawn(Box::new(move || pool.start_for_others()))?;
            self.state.lock().to_start = Some(Vec::new());
        }
        Ok(())
    }

    fn start_for_others(&self) {
        loop {
            let mut state = self.state.lock();
            let (seat, is_closed) = (state.to_start.as_mut().and_then(Vec::pop), state.is_closed);
            drop(state);
            match seat {
                Some(seat) => self.start_thread(seat),
                None if is_closed => return,
                None => self.starter.park(None),
            }
        }
    }

    /// Tells the threads to return. Call it once no job is left.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.idle.drain(..).for_each(|idle| idle.unpark());
        self.starter.unpark();
    }
}

/// One thread's place in the pool.
pub(crate) struct Seat(Option<Arc<BlockingPool>>);

impl Seat {
    /// Runs calls until there have been none for a while, or the pool is closed.
    pub fn serve(mut self) {
        let (pool, parker) = (self.0.take().expect("it serves once"), Arc::new(Parker::default()));
        let mut retire_at = None;
        loop {
            let mut state = pool.state.lock();
            state.idle.retain(|idle| !Arc::ptr_eq(idle, &parker));
            if let Some(call) = state.calls.pop_front() {
                drop(state);
                call.run();
                retire_at = None;
            } else if state.is_closed || *retire_at.get_or_insert(now() + LONGEST_IDLE) <= now() {
                // Under the same lock as found no call, or one could be left to a thread that has gone.
                state.seats -= 1;
                return;
            } else {
                state.idle.push(parker.clone());
                drop(state);
                parker.park(retire_at);
            }
        }
    }
}

impl Drop for Seat {
    /// Its thread never came. If there is no other, the calls go back to their jobs.
    fn drop(&mut self) {
        let Some(pool) = &self.0 else { return };
        let mut state = pool.state.lock();
        state.seats -= 1;
        let unserved = (state.seats == 0).then(|| std::mem::take(&mut state.calls));
        drop(state);
        drop(unserved);
    }
}
