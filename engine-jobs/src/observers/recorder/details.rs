//! Decodes what happens inside a job's turn: its loops, and its time off the core.

use std::collections::HashMap;

use super::recording::{Details, Loop, Part, Pause, PauseKind};
use super::ring::{Entry, Kind};

/// A thread that is off its core for fewer nanoseconds has only served an interrupt.
const SHORTEST_PAUSE: u64 = 100_000;

#[derive(Default)]
pub(super) struct DetailDecoder {
    out: Details,
    /// The latest loop of each id.
    loops: HashMap<u64, usize>,
    /// For each job, the loops and the parts that it is in. A part's loop may not be recorded.
    open_loops: HashMap<u32, Vec<usize>>,
    open_parts: HashMap<u32, Vec<(Option<usize>, u64, u64)>>,
    threads: Vec<Thread>,
}

#[derive(Clone, Default)]
struct Thread {
    last_entry: u64,
    /// When its usage was last noted, and as what.
    usage: Option<(u64, [u64; 2])>,
}

impl DetailDecoder {
    pub fn new(threads: usize) -> Self {
        Self { threads: vec![Thread::default(); threads], ..Self::default() }
    }

    /// `job` was running on `worker` up to this entry.
    pub fn apply(&mut self, now: u64, worker: u32, job: Option<u32>, entry: &Entry) {
        let thread = &mut self.threads[worker as usize];
        let (start, [first, second]) =
            (std::mem::replace(&mut thread.last_entry, now), entry.values);
        match (entry.kind, job) {
            (Kind::Usage, _) => {
                let before = thread.usage.replace((now, entry.values));
                let Some(((then, [on_core, blocks]), job)) = before.zip(job) else { return };
                // Any entry that comes long after a sample takes the next, so only the last gap can be long.
                let lost =
                    (now - then).saturating_sub(first.saturating_sub(on_core)).min(now - start);
                let kind = match second {
                    u64::MAX => PauseKind::Unknown,
                    _ if second > blocks => PauseKind::Blocked,
                    _ => PauseKind::Preempted,
                };
                self.out.pauses.extend((lost >= SHORTEST_PAUSE).then_some(Pause {
                    job,
                    start,
                    end: now,
                    lost,
                    kind,
                }));
            }
            (Kind::LoopStarted, Some(job)) => {
                self.loops.insert(first, self.out.loops.len());
                self.open_loops.entry(job).or_default().push(self.out.loops.len());
                self.out.loops.push(Loop {
                    job,
                    start: now,
                    end: now,
                    items: second,
                    parts: Vec::new(),
                });
            }
            (Kind::LoopEnded, Some(job)) => {
                let ended = self.open_loops.get_mut(&job).and_then(Vec::pop);
                ended.inspect(|&ended| self.out.loops[ended].end = now);
            }
            (Kind::PartStarted, Some(job)) => {
                let of = self.loops.get(&first).copied();
                self.open_parts.entry(job).or_default().push((of, now, second));
            }
            (Kind::PartEnded, Some(job)) => {
                if let Some((Some(of), start, first_item)) =
                    self.open_parts.get_mut(&job).and_then(Vec::pop)
                {
                    let items = first.saturating_sub(first_item);
                    self.out.loops[of].parts.push(Part {
                        job,
                        start,
                        end: now,
                        first: first_item,
                        items,
                    });
                }
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> Details {
        // An id is an address, which something that is not recorded as a loop may have had later.
        for Loop { end, parts, .. } in &mut self.out.loops {
            parts.retain(|part| part.start <= *end && part.items > 0);
        }
        self.out
    }
}
