//! Giving back the memory that pools have grown by and no longer use.

use std::time::Duration;

use super::history::Clock;
use crate::base::stack::{Stack, StackPool};
use crate::base::threading::{now, thread};
use crate::worker::Pool;

/// What has gone unused for this long is given back.
const PERIOD: Duration = Duration::from_secs(4);
/// The pauses keep the watchdog from taking a worker's core for long.
const STACKS_AT_A_TIME: usize = 32;
const PAUSE: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(super) struct Trimmer<'a> {
    unused: Vec<(&'a StackPool, Stack)>,
}

impl<'a> Trimmer<'a> {
    /// Takes one round at most.
    pub fn trim(&mut self, pools: impl Iterator<Item = &'a Pool>, clock: Clock) {
        let is_due = clock.round.is_multiple_of(clock.rounds_in(PERIOD));
        for pool in pools.filter(|pool| is_due && !pool.limits.fixed) {
            pool.memory.slots.trim();
            for stacks in [&*pool.memory.stacks, &pool.memory.large_stacks] {
                self.unused.extend(stacks.trim().into_iter().map(|stack| (stacks, stack)));
            }
        }
        let end = now() + clock.period();
        while !self.unused.is_empty() && now() < end {
            let some = self.unused.drain(self.unused.len().saturating_sub(STACKS_AT_A_TIME)..);
            some.for_each(|(stacks, stack)| stacks.unmap(stack));
            thread::sleep(PAUSE);
        }
        if self.unused.is_empty() {
            self.unused.shrink_to_fit();
        }
    }
}
