//! What makes `pump` repeatable in a system with one worker: its one background thread then runs
//! only while the caller waits for it. If the caller stops pumping, the thread runs free.

use std::time::{Duration, Instant};

use crate::base::threading::{Mutex, now};
use crate::worker::{Rule, WaitQueue};

enum State {
    Free,
    Stopped { since: Instant, has_work: bool },
    Pumped { deadline: Instant, has_had_a_turn: bool },
}

pub(super) struct Lockstep {
    state: Mutex<State>,
    /// Each holds at most one signal: for the thread, and for the caller.
    go: WaitQueue,
    stopped: WaitQueue,
}

impl Lockstep {
    pub fn new() -> Self {
        let state = Mutex::new(State::Stopped { since: now(), has_work: false });
        Self { state, go: WaitQueue::new(0), stopped: WaitQueue::new(0) }
    }

    pub fn is_pumped(&self) -> bool {
        matches!(*self.state.lock(), State::Pumped { .. })
    }

    /// Whether the thread may take a turn. If not, it must look afresh, and may have been held here.
    /// `has_work` gives `None` if it cannot tell before the thread has read its mail.
    pub fn admit(&self, has_work: impl FnOnce() -> Option<bool>) -> bool {
        // Asked under the lock, so that it sees all that came before the pump.
        let mut state = self.state.lock();
        let Some(has_work) = has_work() else { return false };
        match &mut *state {
            State::Free => return true,
            State::Pumped { deadline, has_had_a_turn }
                if has_work && (!*has_had_a_turn || now() < *deadline) =>
            {
                *has_had_a_turn = true;
                return true;
            }
            state @ State::Pumped { .. } => {
                *state = State::Stopped { since: now(), has_work };
                self.stopped.signal(Rule::TakeOne, |_| Some(1));
            }
            State::Stopped { .. } => {}
        }
        drop(state);
        self.go.block_thread(Rule::TakeOne, None);
        false
    }

    /// Lets the thread take one turn, and more until `deadline`. Returns whether it has work left.
    pub fn pump(&self, deadline: Instant, wake_thread: impl FnOnce()) -> bool {
        *self.state.lock() = State::Pumped { deadline, has_had_a_turn: false };
        self.go.signal(Rule::TakeOne, |_| Some(1));
        wake_thread();
        self.stopped.block_thread(Rule::TakeOne, None);
        !matches!(*self.state.lock(), State::Stopped { has_work: false, .. })
    }

    /// Lets the thread run until the next pump, if it has been stopped for this long.
    pub fn release_after(&self, neglect: Duration) {
        let mut state = self.state.lock();
        if matches!(*state, State::Stopped { since, .. } if now() - since >= neglect) {
            *state = State::Free;
            self.go.signal(Rule::TakeOne, |_| Some(1));
        }
    }
}
