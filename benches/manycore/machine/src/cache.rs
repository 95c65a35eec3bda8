//! Which cores hold each cache line, and what it costs to get one. A cache never fills up.
#![allow(unsafe_code)]

use std::cell::Cell;

use crate::costs::{ACCESS, LOCKED, NANOSECOND, OVERLAPPING_MISSES};
use crate::threads::{Global, THREADS};

pub const LINE_BYTES: usize = 64;
/// Lines are kept in a table by their address. One that another pushes out costs nothing to get back.
const LINES: usize = 1 << 20;
/// Stalls are summed for each address in this much of the executable.
const CODE_BYTES: usize = 1 << 23;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    AtomicRead,
    /// A read-modify-write, or a sequentially consistent store.
    Locked,
}

#[derive(Clone, Copy)]
struct Line {
    number: usize,
    /// A bit for each core with a copy.
    holders: u128,
    /// Until then it is on its way to a writer, and everyone else queues for it.
    settles_at: u64,
}

pub struct Caches {
    pub transfer: Cell<u64>,
    lines: [Cell<Line>; LINES],
    stalls: [Cell<u64>; CODE_BYTES],
}

pub static CACHES: Global<Caches> = Global(Caches {
    transfer: Cell::new(0),
    lines: [const { Cell::new(Line { number: 0, holders: 0, settles_at: 0 }) }; _],
    stalls: [const { Cell::new(0) }; _],
});

unsafe extern "C" {
    safe static __executable_start: u8;
}

impl Caches {
    /// Charges the running thread for an access by the call that returns to `site`.
    #[inline(always)]
    pub fn access(&self, address: usize, access: Access, site: usize) {
        THREADS.spend(ACCESS + if access == Access::Locked { LOCKED } else { 0 });
        let (number, core) = (address / LINE_BYTES, 1 << THREADS.running());
        let slot = &self.lines[(number ^ (number / LINES).wrapping_mul(0x9E37_79B1)) % LINES];
        let (line, writes) = (slot.get(), matches!(access, Access::Write | Access::Locked));
        if line.number != number {
            slot.set(Line { number, holders: core, settles_at: 0 });
        } else if line.holders & core == 0 || writes && line.holders != core {
            self.miss(slot, access, site);
        }
    }

    #[inline(never)]
    fn miss(&self, slot: &Cell<Line>, access: Access, site: usize) {
        let (line, core, now) = (slot.get(), 1 << THREADS.running(), THREADS.now());
        let overlapped = self.transfer.get() / OVERLAPPING_MISSES;
        let arrives_at = line.settles_at.max(now) + self.transfer.get();
        let shared = Line { holders: line.holders | core, ..line };
        let (line, stall) = match access {
            Access::Read => (shared, overlapped),
            Access::AtomicRead => (shared, arrives_at - now),
            // The store buffer hides most of this from the writer, but not from the next reader.
            Access::Write => {
                let settles_at = line.settles_at.max(now + self.transfer.get());
                (Line { holders: core, settles_at, ..line }, overlapped)
            }
            Access::Locked => {
                (Line { holders: core, settles_at: arrives_at, ..line }, arrives_at - now)
            }
        };
        slot.set(line);
        THREADS.spend(stall);
        let offset = (site - 1).wrapping_sub((&raw const __executable_start).addr());
        self.stalls.get(offset).inspect(|total| total.set(total.get() + stall));
    }

    pub fn take_stalls(&self) -> Vec<(u64, u64)> {
        let stalls = (0..).zip(&self.stalls).filter(|(_, total)| total.get() > 0);
        stalls.map(|(offset, total)| (offset, total.take() / NANOSECOND)).collect()
    }
}
